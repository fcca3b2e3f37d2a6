"""What a model remembers of its folder: where it came from, and what has changed since, for the list of versions."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from trierec.model import Model
from trierec.storage import codec
from trierec.storage.folder import COPY, EVENTS
from trierec.storage.journal import Journal


@dataclass(frozen=True)
class Provenance:
    """The link between a model in memory and its folder.

    Attributes:
        home: The folder that it was loaded from or, if it was trained here, first saved to.
        checksum: What that folder's checksum was, if the model was loaded from it.
        changes: The kind and the description of each change that `home` lacks.
    """

    home: Path | None = None
    checksum: str | None = None
    changes: tuple[tuple[str, str], ...] = ()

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

    def saved(self, model: Model, folder: Path, histories: bool) -> Self:
        """Save a model, and return its provenance from there on."""
        if self.home not in (None, folder.resolve()):
            codec.save(model, folder, histories, changes=((COPY, "copied from another folder"), *self.changes))
            return self
        checksum = codec.save(model, folder, histories, self.checksum, self.changes)
        return replace(self, home=folder.resolve(), checksum=self.checksum and checksum, changes=())
