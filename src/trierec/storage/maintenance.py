"""What is done to a folder without loading its model: restoring, setting imports aside and erasing.

After a change here the current version is behind its record, so the next load counts afresh.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral

import pandas as pd

from trierec.errors import TrieRecError
from trierec.model.histories import has_users_weights
from trierec.model.intake import check_forgettable, erasure
from trierec.record.journal import Journal
from trierec.record.record import Record
from trierec.storage import facts
from trierec.storage import folder as folders
from trierec.storage.facts import Contents
from trierec.storage.folder import Config
from trierec.storage.migrations import cause_of, kinds_of
from trierec.storage.shared import Folder


@dataclass(frozen=True)
class Version:
    """The weights of one training or update.

    Attributes:
        number: Counts the folder's versions, from 1.
        saved: The time in UTC, in ISO 8601. Format 1 recorded neither this nor the cause.
        current: Whether it is the one that is loaded and served.
    """

    number: int
    saved: str | None
    cause: str
    current: bool

    def __str__(self) -> str:
        return f"version {self.number} ({self.cause}{f', saved {self.saved}' if self.saved else ''})"


def versions(folder: Folder) -> list[Version]:
    """Return the versions that a folder keeps, the last saved first."""
    kept = folders.kept(folders.read_config(folder))
    return sorted((_version(each, each is kept[0]) for each in kept), key=lambda each: -each.number)


def restore(folder: Folder, number: int | None = None) -> str:
    """Make an earlier version the current one, and say what was done. No version is deleted, and no fact changes.

    Args:
        number: The version. Unset, it is the one that was current before.
    """
    if number is not None and (isinstance(number, bool) or not isinstance(number, Integral)):
        raise TrieRecError(f"A version is a whole number, not {number!r}. `trierec versions` lists them.")
    with folders.changing(folder), folders.drafting(folder) as drafts:
        contents = Contents.of(folder, folders.read_config(folder), journal=False)
        kept, numbers = contents.versions, [each["version"]["number"] for each in contents.versions]
        if number is None and len(kept) < 2:
            raise TrieRecError(f"{folder} has no previous version. One is kept when new weights are saved over others.")
        if number == numbers[0]:
            raise TrieRecError(
                f"Version {number} is the current version of {folder}. `trierec versions` lists the others."
            )
        if number is not None and number not in numbers:
            raise TrieRecError(
                f"{folder} has no version {number}. Choose from: {', '.join(map(str, sorted(numbers)))}."
            )
        target = kept[1 if number is None else numbers.index(number)]
        folders.verified(folder, target)
        facts.publish(
            folder, drafts, [target, *(each for each in kept if each is not target)], contents.record, contents.mark
        )
    return (
        f"Restored the weights of {_version(target, True)}, in place of {_version(kept[0], False)}.\n"
        "The events and the catalogue are as they were. `trierec imports` can set a bad import aside."
    )


def record_of(folder: Folder) -> Record:
    """Return all facts of a folder."""
    return folders.read(folder, lambda config: Contents.of(folder, config)).whole


def imports(folder: Folder) -> pd.DataFrame:
    """Return a row for each import of a folder, the newest first."""
    rows = [(each.name, each.time, each.source, each.events.rows, each.set_aside) for each in record_of(folder).imports]
    table = pd.DataFrame(rows[::-1], columns=["name", "imported", "source", "events", "set_aside"])
    return table.assign(imported=pd.to_datetime(table["imported"].round(), unit="s", utc=True))


def set_aside(folder: Folder, name: str, aside: bool) -> None:
    """Leave an import out of everything, or bring it back."""
    _edit(folder, lambda contents: contents.whole.setting_aside(name, aside))


def forget(folder: Folder, ids: Sequence) -> bool:
    """Erase some users from a folder, and tell whether it knew any of them."""
    with folders.changing(folder):
        contents = Contents.of(folder, folders.read_config(folder))
        for version in filter(folders.has_histories, contents.versions):
            check_forgettable(has_users_weights(kinds_of(version), version["settings"]["model"].get("user_tokens", 0)))
        change, known = erasure(contents.whole, ids)
        Journal(folder).append([change])
        purge(folder)
    return known


def purge(folder: Folder, patience: float | None = None) -> bool:
    """Move the journal into a folder's files, without what its erasures bar. Tell whether those had anything to lose.

    Args:
        patience: The most seconds to wait for another writer.
    """
    contents, record = _edit(folder, lambda contents: contents.whole, patience)
    return _events_in(record) < _events_in(contents.record) + sum(len(each.events) for each in contents.tail)


def _events_in(record: Record) -> int:
    return sum(each.rows for each in (*record.live, *(batch.events for batch in record.imports)))


def _edit(folder: Folder, edit: Callable[[Contents], Record], patience: float | None = None) -> tuple[Contents, Record]:
    with folders.changing(folder, patience), folders.drafting(folder) as drafts:
        contents = Contents.of(folder, folders.read_config(folder))
        facts.publish(folder, drafts, contents.versions, record := edit(contents), contents.mark)
    return contents, record


def _version(config: Config, current: bool) -> Version:
    return Version(config["version"]["number"], config["version"]["saved"], cause_of(config), current)
