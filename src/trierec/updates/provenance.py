"""What a model remembers of its folder: where it came from, and what has changed since, for the list of versions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from trierec.model import Model
from trierec.storage import codec
from trierec.storage.folder import COPY, EVENTS, FORGETTING, locked, read_config
from trierec.storage.forgetting import forget
from trierec.storage.journal import Journal


@dataclass(frozen=True)
class Provenance:
    """The link between a model in memory and its folder.

    Attributes:
        home: The folder that it was loaded from or, if it was trained here, first saved to.
        checksum: What that folder's checksum was, if the model was loaded from it.
        changes: The kind and the description of each change that `home` lacks.
        forgotten: The users who have still to be removed from `home`.
    """

    home: Path | None = None
    checksum: str | None = None
    changes: tuple[tuple[str, str], ...] = ()
    forgotten: tuple = ()

    @property
    def journal(self) -> Journal | None:
        """The journal of the servers on its folder."""
        return None if self.home is None else Journal(self.home)

    def live_items(self) -> set[str]:
        """Return the IDs of the items in the journal."""
        pages = () if self.journal is None else self.journal.after(None)
        return {event["item_id"] for page in pages for record in page for event in record.events}

    def after(self, kind: str, description: str) -> Self:
        """Return the same with one more change. Live events are noted once, however many calls brought them."""
        if kind == EVENTS and (kind, description) in self.changes:
            return self
        return replace(self, changes=(*self.changes, (kind, description)))

    def forgetting(self, users: Sequence) -> Self:
        """Return the same with further users to remove. The list of versions does not name them."""
        return replace(self.after(FORGETTING, f"{len(users):,} users forgotten"), forgotten=(*self.forgotten, *users))

    def saved(self, model: Model, folder: Path, histories: bool) -> Self:
        """Save a model, and return its provenance from there on."""
        if self.home not in (None, folder.resolve()):
            self._save(model, folder, histories, None, ((COPY, "copied from another folder"), *self.changes))
            return self
        checksum = self._save(model, folder, histories, self.checksum, self.changes)
        return replace(self, home=folder.resolve(), checksum=self.checksum and checksum, changes=(), forgotten=())

    def _save(self, model: Model, folder: Path, histories: bool, replacing: str | None, changes: Sequence) -> str:
        checksum = codec.save(model, folder, histories, replacing, changes)
        if not self.forgotten:
            return checksum
        with locked(folder):
            is_ours, latest = read_config(folder)["checksum"] == checksum, forget(folder, self.forgotten)[0]
        return latest if is_ours else checksum
