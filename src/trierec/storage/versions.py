"""The versions that a folder keeps: listing them, and going back to one."""

from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from trierec.errors import TrieRecError
from trierec.storage import folder as folders
from trierec.storage.folder import EVENTS, REMOVAL, TRAINING, UPDATE, Config


@dataclass(frozen=True)
class Version:
    """One save of a model.

    Attributes:
        number: Counts the folder's saves, from 1.
        saved: The time in UTC, in ISO 8601. Format 1 recorded neither this nor the cause.
        cause: What had changed since the save before.
        current: Whether it is the one that is loaded and served.
    """

    number: int
    saved: str | None
    cause: str
    current: bool

    def __str__(self) -> str:
        return f"version {self.number} ({self.cause}{f', saved {self.saved}' if self.saved else ''})"


@dataclass(frozen=True)
class Restored:
    """What a restore did. As text, it is a short report.

    Attributes:
        undone: The versions whose changes the model no longer has, newest first.
        still_removed: The IDs of items that were removed after `version` was saved, and that stay removed.
        brought_back: The IDs of items whose removal was undone.
    """

    version: Version
    undone: list[Version]
    still_removed: list[str]
    brought_back: list[str]

    def __str__(self) -> str:
        lines = [f"Restored {self.version}.", *(f"This undid {each}." for each in self.undone)]
        if self.still_removed:
            lines.append(f"These items stay removed until `items add` names them: {_some(self.still_removed)}.")
        if self.brought_back:
            lines.append(f"These items are no longer removed: {_some(self.brought_back)}.")
        return "\n".join(lines)


def versions(folder: Path) -> list[Version]:
    """Return the versions that a folder keeps, the last saved first."""
    kept = folders.kept(folders.read_config(folder))
    return sorted((_version(each, each is kept[0]) for each in kept), key=lambda each: -each.number)


def restore(folder: Path, number: int | None = None) -> Restored:
    """Make an earlier version the current one. No version is deleted, and items that were removed stay removed.

    Args:
        number: The version. Unset, the last change is undone, even if it was a restore. Removals that followed an
            update or a training are passed over and stay; any other removal is itself the last change.
    """
    if number is not None and (isinstance(number, bool) or not isinstance(number, Integral)):
        raise TrieRecError(f"A version is a whole number, not {number!r}. `trierec versions` lists them.")
    with folders.changing(folder), folders.drafting(folder):
        current, *earlier = kept = folders.kept(folders.read_config(folder))
        if number is not None:
            place, undoing = _place_of(number, kept, folder), False
        elif earlier:
            place, undoing = _last_change(kept)
        else:
            raise TrieRecError(f"{folder} has no previous version. One is kept when a model is saved over another.")
        target = kept[place]
        folders.verified(folder, target)
        restored = target | {"restored": True} | ({} if undoing else {"still_removed": _removals(current)})
        folders.publish(folder, restored, [each for each in kept if each is not target])
    staying = removed_ids(restored)
    later = range(_number(target) + 1, _number(current) + 1)
    undone = [each for each in kept if _number(each) in later and (undoing or not _is_removal(each))]
    return Restored(
        _version(target, True),
        sorted((_version(each, False) for each in undone), key=lambda each: -each.number),
        sorted(staying - set(target.get("removed", ()))),
        sorted(set(_removals(current)) - staying) if "removed" in target else [],
    )


def removed_ids(config: Config) -> set[str]:
    """Return the IDs that were removed by name, before a version was saved or before it was restored."""
    return {*config.get("removed", ()), *config.get("still_removed", ())}


def _removals(config: Config) -> list[str]:
    """Return the removals as the user last left them, without those that only an earlier version has."""
    return config.get("still_removed" if "still_removed" in config else "removed", [])


def _last_change(kept: list[Config]) -> tuple[int, bool]:
    """Return the place of the version to go back to, and whether it comes back exactly as it was."""
    if kept[0].get("restored"):
        return 1, True
    place = next((place for place, each in enumerate(kept) if not _is_removal(each)), len(kept))
    if not place:
        return 1, False
    follows_update = place + 1 < len(kept) and _kinds(kept[place]) & {TRAINING, UPDATE}
    return (place + 1, False) if follows_update and not kept[place].get("restored") else (1, True)


def _place_of(number: int, kept: list[Config], folder: Path) -> int:
    numbers = list(map(_number, kept))
    if number == numbers[0]:
        raise TrieRecError(f"Version {number} is the current version of {folder}. `trierec versions` lists the others.")
    if number not in numbers:
        raise TrieRecError(f"{folder} has no version {number}. Choose from: {', '.join(map(str, sorted(numbers)))}.")
    return numbers.index(number)


def _number(config: Config) -> int:
    return config["version"]["number"]


def _kinds(config: Config) -> set[str]:
    return {kind for kind, _ in config["version"]["changes"]}


def _is_removal(config: Config) -> bool:
    return _kinds(config) - {EVENTS} == {REMOVAL}


def _version(config: Config, current: bool) -> Version:
    entry = config["version"]
    texts = [text for _, text in entry["changes"]] or ["saved without a change" if entry["saved"] else "not recorded"]
    more = [f"{len(texts) - 3:,} more changes"] if len(texts) > 4 else texts[3:]
    return Version(entry["number"], entry["saved"], "; ".join(texts[:3] + more), current)


def _some(ids: list[str]) -> str:
    return ", ".join(map(repr, ids[:5])) + (f" and {len(ids) - 5:,} more" if len(ids) > 5 else "")
