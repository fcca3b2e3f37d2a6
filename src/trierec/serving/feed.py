"""A served model and its folder's journal: each change is journalled first, then taken in the journal's order."""

import logging
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from trierec.data.attributes import NO_ATTRIBUTES
from trierec.data.events import NO_EVENTS
from trierec.errors import MovedError, StorageError, TrieRecError
from trierec.model import intake
from trierec.model.shop import Observed, Shop
from trierec.record.changes import Change
from trierec.record.journal import Journal
from trierec.record.overlap import overlap
from trierec.record.people import People
from trierec.serving.responder import Responder
from trierec.storage.folder import has_histories, has_model, read_config, stamp
from trierec.storage.home import Home
from trierec.storage.maintenance import record_of
from trierec.storage.shared import SharedFolder

logger = logging.getLogger(__name__)

UPKEEP_FACTS = 25_000
"""With this many facts in the journal, it is folded into the folder. So a start never has to read many more."""

BURST_FACTS, BURST_SECONDS, MOST_FACTS = 1000, 2.0, 1_000_000
"""While so many facts come at once, with shorter pauses, the fold waits until the journal has the most."""

WAIT_SECONDS = 60.0
"""The items that wait for a fold are gathered for so long."""

Receipt = dict[str, Any]
"""An `EventsResponse` as plain values."""


class Feed:
    """One model that follows a journal. Any thread may use `responder`; the other methods take turns.

    Attributes:
        durable: Whether what names a user is journalled. The folder of a model without histories must hold none of it.
    """

    def __init__(self, shop: Shop, home: Home) -> None:
        self.shop, self.home, self.journal = shop, home, Journal(home.folder)
        self.durable, self.responder = shop.model.trial is not None, Responder(shop.model)
        self._config_checked: object = None
        self._burst_until, self._items_due = 0.0, time.monotonic() + WAIT_SECONDS

    def needs_upkeep(self, stopping: bool) -> bool:
        """Tell whether the journal is long, or has items to read or add. A server that stops leaves it shorter."""
        most = UPKEEP_FACTS // 10 if stopping else MOST_FACTS if time.monotonic() < self._burst_until else UPKEEP_FACTS
        is_due = self.shop.waiting and time.monotonic() >= self._items_due
        return self.home.unsaved >= most or bool(is_due or self.shop.model.unread - self.home.unread)

    def has_unread(self, ids: Iterable) -> bool:
        """Tell whether the description of any of some items is still to be read."""
        return not self.shop.model.unread.isdisjoint(self.shop.model.stock.index.find(ids).tolist())

    def take(self, requests: Sequence[Sequence[dict[str, Any]]]) -> list[Receipt | TrieRecError]:
        """Journal the events of some requests in one write, and take them in. Return each receipt, or the refusal."""
        outcomes: list[tuple[Change, int] | TrieRecError] = []
        for events in requests:
            try:
                outcomes.append(intake.events_in(self.shop.model, events))
            except TrieRecError as error:
                outcomes.append(error)
        try:
            observed = self.commit([each[0] for each in outcomes if isinstance(each, tuple)])
        except StorageError as error:
            return [error if isinstance(each, tuple) else each for each in outcomes]
        return [self._receipt(*each, observed) if isinstance(each, tuple) else each for each in outcomes]

    def put(self, entries: list[dict[str, Any]]) -> dict[str, int]:
        """Add items and change known ones, and return the counts of an `ItemsResponse`."""
        before, change = len(self.shop.model.items), intake.items_in(self.shop.model, entries)
        self.commit([change])
        model = self.shop.model
        found = model.stock.index.find(change.items.cells)
        offered = int(model.active[found[found >= 0]].sum())
        return {"items": offered, "new_items": len(model.items) - before, "skipped": len(found) - offered}

    def remove(self, item_id: str, removed: bool) -> bool:
        """Remove an item or reinstate it. Return False if the catalogue lacks it."""
        stock = self.shop.model.stock
        if known := bool(stock.index.find([item_id])[0] >= 0 or item_id in stock.removed):
            self.commit([intake.removal(self.shop.model, [item_id], removed)])
        return known

    def commit(self, changes: Sequence[Change]) -> dict[str, Observed]:
        """Keep some changes and take them in. Return what became of the events of each, by its token."""
        changes = [each for each in changes if each]
        shared = changes if self.durable else [_impersonal(each) for each in changes]
        if shared := [each for each in shared if each]:
            self.journal.append(shared)
            self._confirm(shared)
        observed = self.read_journal({each.token for each in shared}) if shared else {}
        for change in () if self.durable else (each for each in changes if each.is_personal):
            (own,) = self._take(
                [Change(change.events, people=People(change.people.merges), attributes=change.attributes)]
            )
            observed[change.token] = replace(own, new_items=observed.get(change.token, own).new_items)
        return observed

    def read_journal(self, own: set[str] | None = None) -> dict[str, Observed]:
        """Take in the journal's new changes, those of other servers too, and say what became of each of `own`."""
        if not (changes := self.journal.after(self.home.mark, own or ())):
            return {}
        outcomes, size = self._take(changes), sum(each.size for each in changes)
        self.home = replace(self.home, mark=changes[-1].token, unsaved=self.home.unsaved + size)
        if size >= BURST_FACTS:
            self._burst_until = time.monotonic() + BURST_SECONDS
        return {change.token: outcome for change, outcome in zip(changes, outcomes, strict=True)}

    def succeed(self, old: "Feed") -> None:
        """Take over the live facts that only the last model has: in memory, or in a folder that was replaced."""
        follows = isinstance(self.home.folder, SharedFolder) or old.home.checksum.startswith(tuple(self.home.follows))
        is_saved = old.journal == self.journal and follows
        if is_saved and old.durable:
            return
        theirs = old.shop.record
        if old.journal != self.journal and has_model(old.home.folder):
            theirs = theirs.joined(record_of(old.home.folder), replacing=False)
        events = pa.concat_tables([NO_EVENTS, *(each.table() for each in theirs.live)])
        if not self.durable and self.home.version != old.home.version:
            # Without histories, only the time tells which events the new model has counted.
            events = events.filter(pc.field("timestamp") > self.shop.model.activity.newest)
        if not is_saved and len(events):
            by_time = self.shop.model.settings.data.model_copy(update={"time_format": None})
            events = events.filter(overlap(self.shop.record, events, by_time, check=False).new)
        change = (
            Change(events, people=People(theirs.people.merges))
            if is_saved
            else Change(events, theirs.items, theirs.people)
        )
        self.commit([self.shop.record.lacking(replace(change, attributes=theirs.live_attributes))])

    def _take(self, changes: Sequence[Change]) -> list[Observed]:
        if not self.shop.waiting:
            self._items_due = time.monotonic() + WAIT_SECONDS
        outcomes = self.shop.take(changes)
        if self.shop.model is not self.responder.model:
            self.responder = self.responder.following(self.shop.model)
        return outcomes

    def _confirm(self, written: Sequence[Change]) -> None:
        """Take some changes back if the journal is no longer the place for them.

        That is checked after the write, since a later move copies the journal and a later save scrubs it.
        """
        try:
            if (found := stamp(self.journal.folder)) == self._config_checked:
                return
            has_lost_histories = not has_histories(read_config(self.journal.folder)) and self.durable
        except MovedError:
            self.journal.withdraw(written)
            raise
        except (OSError, TrieRecError):
            logger.debug("The folder is damaged or being copied. Its journal is used all the same.")
            return
        if has_lost_histories:
            self.journal.scrub(written[-1].token)
            raise StorageError("The model is being replaced by one without histories. Send the request again.")
        self._config_checked = found

    def _receipt(self, change: Change, dropped: int, observed: dict[str, Observed]) -> Receipt:
        # A change that is not among them has been folded into the folder already, whose model is about to be served.
        outcome = observed.get(change.token, Observed(len(change.events)))
        return asdict(outcome) | {"skipped": outcome.skipped + dropped, "durable": self.durable}


def _impersonal(change: Change) -> Change:
    return replace(change, events=NO_EVENTS, attributes=NO_ATTRIBUTES, people=People(erasures=change.people.erasures))
