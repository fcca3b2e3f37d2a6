"""A model together with its record. Whatever changes the facts changes both, by the same code everywhere."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import pyarrow as pa

from trierec.data.event_types import is_unknown
from trierec.data.events import NO_EVENTS
from trierec.data.frames import TEXT
from trierec.data.sequences import Sequences
from trierec.model.histories import Histories
from trierec.model.model import Activity, Model
from trierec.model.new_items import NONE_GIVEN, NewItems, read_given
from trierec.progress import Progress, silent
from trierec.record.changes import Change, ItemFacts, Listing
from trierec.record.keys import Coded, numbers
from trierec.record.record import Record
from trierec.record.segments import Segment
from trierec.record.stock import Status
from trierec.scorers.timeline import Counted

logger = logging.getLogger(__name__)

LOOSE_CHANGES = 10_000
"""After this many changes, they are packed into the record, where they take far less memory."""


@dataclass(frozen=True)
class Observed:
    """What became of some events.

    Attributes:
        events: Those that were taken in.
        duplicates: Those that the record had already.
        skipped: Those that lack a user or an item, fail the model's rules, are barred by an erasure, or whose item
            there was no room for.
        new_items: The items that were added to the catalogue for them.
        unknown_types: The types of event that have no role. They are kept, and have no effect until they get one.
    """

    events: int = 0
    duplicates: int = 0
    skipped: int = 0
    new_items: int = 0
    unknown_types: tuple[str, ...] = ()


class Shop:
    """Any thread may read `model`. One at a time may change it.

    Args:
        reading: Whether new descriptions are read at once. Otherwise their items are left as the model's `unread`.
            In a large catalogue, which takes seconds to grow, the items that events bring are then left `waiting`.

    Attributes:
        observers: Each is handed the live events that the model counts.
    """

    def __init__(self, model: Model, record: Record, reading: bool = True) -> None:
        self.model, self.reading, self._record = model, reading, record
        self._loose: list[Change] = []
        self._live_events, self.observers = 0, list[Callable[[Counted], None]]()
        self.waiting: set[str] = set()
        model.consult_voters()

    @property
    def record(self) -> Record:
        """Every fact that the model has read."""
        if self._loose:
            self._record, self._loose = self._record.with_changes(self._loose), []
        return self._record

    def copy(self) -> Self:
        """Return a shop that goes its own way from here."""
        return type(self)(self.model.copy(), self.record, self.reading)

    def take(self, changes: Sequence[Change], progress: Progress = silent, strict: bool = False) -> list[Observed]:
        """Take in some changes in their order, and say what became of the events of each.

        Args:
            strict: Raise if a description cannot be read, and change nothing.
        """
        before = len(self.model.items)
        self._take_items(changes, progress, strict)
        self._loose += changes
        outcomes, new = (
            [],
            set(self.model.items["item_id"].iloc[before:].astype(TEXT)) if len(self.model.items) > before else set(),
        )
        for change in changes:
            if change.people:
                self.model.histories.apply(change.people)
                self._drop_erased(change)
            if len(change.attributes):
                self.model.histories.describe(change.attributes)
            outcomes.append(
                replace(self._take_events(change), new_items=len(brought := new & change.items.cells.keys()))
            )
            new -= brought
        if len(self._loose) > LOOSE_CHANGES:
            self._record = self.record
        if self.model.trial is None and self._live_events > self.model.settings.live.room:
            self._make_room()
        return outcomes

    def rebuilt(
        self, record: Record, progress: Progress = silent, recount: bool = True, given: Sequence[Listing] | None = None
    ) -> Self:
        """Return a shop with the same weights that has read another record from its start.

        Args:
            recount: Make the live counts afresh. A model without histories has nothing to make them from.
            given: The listings of an import that is being made, whose vectors must fit and count for known items too.
        """
        model, data = self.model, self.model.settings.data
        stock = model.stock.afresh(record, data, [*model.ensemble.text_columns, *data.item_rules])
        trial = None if model.trial is None else model.trial.without(record.people)
        histories = Histories(record, stock.index, model.ensemble, None if trial is None else trial.ids)
        model = replace(model, histories=histories, trial=trial)
        added = len(stock.items) - len(model.items)
        beside = _companions(histories.events, len(model.items), len(stock.items)) if added else np.zeros(0, np.int64)
        new_items = NewItems(model, stock, NONE_GIVEN, NONE_GIVEN, beside, progress, self.reading)
        if given is None:
            model = _leniently(new_items, record.all_listings, record.items, len(model.items))
        else:
            vectors, codes = read_given(stock, given, ItemFacts())
            new_items = replace(new_items, given_vectors=vectors, given_codes=codes)
            model = new_items.taken_in()
            if lack := new_items.undescribed():
                logger.warning("%s They are placed beside items that they co-occur with.", lack)
        if recount := recount and trial is not None:
            activity = Activity.of(histories.events, model.types, len(model.items))
            model = replace(model, ensemble=model.ensemble.recounted(histories.events), activity=activity)
        else:
            model = model.copy()
        return type(self)(model.with_cold_start() if recount or added else model, record, self.reading)

    @property
    def _postpones(self) -> bool:
        return not self.reading and len(self.model.items) > self.model.settings.search.scan_limit

    def _take_items(self, changes: Sequence[Change], progress: Progress, strict: bool) -> None:
        listings = [listing for each in changes for listing in each.listings]
        facts, model = ItemFacts.newest(each.items for each in changes if each.items), self.model
        hints = {item: other for each in reversed(changes) for item, other in each.beside.items()}
        if hints and self._postpones:
            # What only an event has said of an item is weak, and so has a time below zero.
            later = {id for id in hints if all(n == "item_id" or t < 0 for n, (t, _) in facts.cells[id].items())}
            facts = replace(facts, cells={id: cells for id, cells in facts.cells.items() if id not in later})
            self.waiting |= later
        if not (listings or facts):
            return
        stock = model.stock.with_facts(listings, facts, model.settings.data)
        new = stock.items["item_id"].iloc[len(model.items) :].astype(TEXT).tolist()
        beside = model.stock.index.find([hints.get(id) for id in new])
        new_items = NewItems(model, stock, NONE_GIVEN, NONE_GIVEN, beside, progress, self.reading)
        if strict:
            vectors, codes = read_given(stock, listings, facts)
            model = replace(new_items, given_vectors=vectors, given_codes=codes).taken_in()
        else:
            model = _leniently(new_items, listings, facts, 0)
        # An item that comes with an event is not cold.
        self.model = model.with_cold_start() if self.reading and set(new) - set(hints) else model

    def _take_events(self, change: Change) -> Observed:
        if not len(events := change.events):
            return Observed()
        model, users = self.model, Coded.of(events["user_id"])
        rows = model.histories.rows(events, Coded.of(events["item_id"]), model.stock.index)
        kept = (rows["item"] >= 0) & ~model.histories.are_barred(events)
        offsets, reach = (
            np.where(np.isnan(zones := numbers(events, "utc_offset")), 0, zones)[kept],
            model.settings.evidence.reach,
        )
        statuses, rows = model.statuses, rows[kept]
        counted, new = model.histories.add(named := users.names[users.codes[kept]].tolist(), rows, offsets, reach)
        if events["query"].null_count < len(events):
            model.histories.note_queries(compress(named, new), rows[new], events["query"].to_numpy()[kept][new])
        model.ensemble.observe(counted)
        for observe in (model.activity.observe, *self.observers):
            observe(counted)
        model.activity.newest = float(rows["time"][new].max(initial=model.activity.newest))
        if (statuses[counted.items[counted.places][~counted.repeated]] == int(Status.UNLISTED)).any():
            self.model = replace(model)
        self._live_events += len(events)
        names = events["event"].drop_null().unique().to_pylist() if events["event"].null_count < len(events) else []
        unknown = tuple(name for name in names if is_unknown(name, model.settings.data))
        later = sum(id in self.waiting for id in events["item_id"].filter(~kept).to_pylist()) if self.waiting else 0
        return Observed(int(new.sum()) + later, int((~new).sum()), int((~kept).sum()) - later, 0, unknown)

    def _drop_erased(self, change: Change) -> None:
        if change.people.erasures:
            trial = self.model.trial
            self.model = replace(self.model, trial=None if trial is None else trial.without(change.people))

    def _make_room(self) -> None:
        """Keep the newer half of the events, which a model without histories holds in memory alone."""
        model, record = self.model, self.record
        self._live_events = model.settings.live.room // 2
        events = pa.concat_tables([NO_EVENTS, *(each.table() for each in record.live)])
        self._record = replace(record, live=(Segment.of(events[-self._live_events :]),))
        self.model = replace(model, histories=Histories(self._record, model.stock.index, model.ensemble, None))
        self.model.consult_voters()


def _leniently(new_items: NewItems, listings: Sequence[Listing], facts: ItemFacts, first: int) -> Model:
    """Take in items whose facts are acknowledged already, so that a description which fails holds up nothing."""
    try:
        vectors, codes = read_given(new_items.stock, listings, facts, first)
        return replace(new_items, given_vectors=vectors, given_codes=codes).taken_in()
    except Exception as error:  # Above all, the text encoder may be missing on a machine that only serves.
        logger.warning("The descriptions of some items wait for the next update, since they cannot be read: %s", error)
        return replace(new_items, reading=False).taken_in()


def _companions(events: Sequences, old: int, items: int) -> np.ndarray:
    """Return, for each new item, the old item that most often comes right before or after it, or -1."""

    def mixed_pairs(part: Sequences) -> np.ndarray:
        first = np.flatnonzero(part.ages > 0)
        left, right = part.items[first], part.items[first + 1]
        return (np.maximum(left, right) * old + np.minimum(left, right))[(left >= old) != (right >= old)]

    pairs, counts = np.unique(events.by_parts(mixed_pairs), return_counts=True)
    companions, order = np.full(items - old, -1), np.argsort(counts, kind="stable")
    companions[pairs[order] // old - old] = pairs[order] % old
    return companions
