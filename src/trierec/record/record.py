"""The record itself: its imports, its live events, and what was said of items and of people."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from trierec.data import disk
from trierec.data.attributes import NO_ATTRIBUTES, Attributes, newest
from trierec.data.events import NO_EVENTS, SCHEMA, Events
from trierec.data.frames import TEXT
from trierec.errors import TrieRecError, suggest
from trierec.record.changes import Change, Import, ItemFacts, Listing
from trierec.record.keys import LIVE, Coded, are_repeats, keys, numbers, stated_times
from trierec.record.people import People
from trierec.record.segments import Segment

SEGMENT_ROWS = 100_000
"""The most live events in a segment. An erasure rewrites only the segments that have the user."""

WHOLE_CATALOGUES = 5
"""The catalogues of this many imports are kept whole. Older ones keep only what the newest does not say again."""


@dataclass(frozen=True)
class Known:
    """Each event of a record once, those of imports first. Their text is in dictionaries.

    Attributes:
        users: The person whom each event belongs to, after merges.
        sources: The place of each event's import in the record, or `LIVE`.
    """

    events: Events
    users: Coded
    items: Coded
    sources: np.ndarray

    def where(self, kept: np.ndarray) -> "Known":
        """Return the marked events."""
        users, items = (Coded(disk.where(each.codes, kept), each.names) for each in (self.users, self.items))
        return Known(disk.filtered(self.events, kept), users, items, disk.where(self.sources, kept))


@dataclass(frozen=True)
class Record:
    """All facts of a shop. It is immutable: each method returns another, which shares the segments.

    Attributes:
        live: The events that came one request at a time, in that order.
        listings: The tables of items that were added outside an import.
        attributes: The users' attributes that were set outside one.
    """

    imports: tuple[Import, ...] = ()
    live: tuple[Segment, ...] = ()
    listings: tuple[Listing, ...] = ()
    items: ItemFacts = field(default_factory=ItemFacts)
    people: People = field(default_factory=People)
    attributes: Segment | None = None

    @property
    def all_listings(self) -> list[Listing]:
        """The tables of items that count."""
        return [*(listing for each in self.imports if not each.set_aside for listing in each.listings), *self.listings]

    @property
    def rows(self) -> int:
        """The number of its events, with the repeats and those that are set aside."""
        return sum(each.rows for each in (*(each.events for each in self.imports), *self.live))

    def known(self) -> Known:
        """Return the events that count."""
        parts, replaced = dict[int, Events](), np.zeros(0, np.uint64)
        for place, each in reversed(list(enumerate(self.imports))):
            if not each.set_aside:
                parts[place] = _without(table := each.events.coded(), replaced).select(SCHEMA.names)
                if "replaces" in table.column_names:
                    replaced = np.append(replaced, (found := table["replaces"].to_numpy())[found != 0])
        live = pa.concat_tables(each.coded() for each in self.live or [Segment.of(NO_EVENTS)])
        parts = dict(reversed(parts.items())) | {LIVE: _without(live, replaced)}
        events, source = (
            pa.concat_tables(parts.values()),
            np.repeat(np.array(list(parts), np.int16), list(map(len, parts.values()))),
        )
        users, items = self.persons(Coded.of(events["user_id"])), Coded.of(events["item_id"])
        return Known(events, users, items, source).where(~are_repeats(events, users.codes, items.codes, source))

    @property
    def live_attributes(self) -> Attributes:
        """The rows of `attributes`."""
        return NO_ATTRIBUTES if self.attributes is None else self.attributes.table()

    def known_attributes(self) -> Attributes:
        """Return the attributes that count, those of imports first."""
        imported = (each.attributes.table() for each in self.imports if each.attributes and not each.set_aside)
        return pa.concat_tables([*imported, self.live_attributes])

    def persons(self, users: Coded) -> Coded:
        """Return a column of users with each merged ID replaced by the one that it was merged into."""
        if not self.people.merges:
            return users
        codes, names = pd.factorize(np.array([self.people.person(name) for name in users.names.tolist()], object))
        return Coded(disk.take(codes, users.codes), names)

    def with_import(self, new: Import) -> Self:
        """Return the record with one more import, which has no event that an erasure bars."""
        imports = [*self.imports, _purged_import(new, self.people)]
        counting = [place for place, each in enumerate(imports) if not each.set_aside]
        for place in counting[-WHOLE_CATALOGUES - 1 : -WHOLE_CATALOGUES]:
            listings = tuple(reduce(_trimmed, new.listings, each) for each in imports[place].listings)
            imports[place] = replace(imports[place], listings=listings)
        return replace(self, imports=tuple(imports))

    def with_changes(self, changes: Sequence[Change]) -> Self:
        """Return the record with the facts of some requests. What an erasure among them bars is deleted."""
        people, live = self.people.joined(*(each.people for each in changes)), self.live
        if tables := [each.events for each in changes if len(each.events)]:
            last = live[-1:] if live and live[-1].rows < SEGMENT_ROWS else ()
            events = _unbarred(pa.concat_tables([*(each.table() for each in last), *tables]), people)
            live = (
                *live[: len(live) - len(last)],
                *(Segment.of(events[start : start + SEGMENT_ROWS]) for start in range(0, len(events), SEGMENT_ROWS)),
            )
        facts = [each.items for each in changes if each.items]
        attributes = self.attributes
        if said := [each.attributes for each in changes if len(each.attributes)]:
            attributes = Segment.of(newest(_unbarred(pa.concat_tables([self.live_attributes, *said]), people)))
        other = replace(
            self,
            live=live,
            attributes=attributes,
            listings=(*self.listings, *(listing for each in changes for listing in each.listings)),
            items=ItemFacts.newest([self.items, *facts]) if facts else self.items,
            people=people,
        )
        return other._purged() if any(each.people.erasures for each in changes) else other

    def joined(self, other: "Record", replacing: bool) -> Self:
        """Return the union with another record.

        Args:
            replacing: The other's imports are those that count, and any that only this one has are set aside.
        """
        theirs, names = {each.name: each for each in other.imports}, {each.name for each in self.imports}
        own = [theirs.get(each.name, replace(each, set_aside=True)) for each in self.imports] if replacing else []
        imports = (*(own or self.imports), *(each for each in other.imports if each.name not in names))
        events = pa.concat_tables([NO_EVENTS, *(each.table() for each in other.live if each not in self.live)])
        listings = tuple(each for each in other.listings if each not in self.listings)
        change = self.lacking(
            Change(events, other.items, other.people, listings=listings, attributes=other.live_attributes)
        )
        return replace(self, imports=imports).with_changes([change])._purged()

    def lacking(self, change: Change) -> Change:
        """Return a change without the events that are among this record's live ones, or that it bars."""
        held = [keys(each.coded()) for each in self.live if len(change.events)]
        return replace(
            change,
            events=_unbarred(_without(change.events, np.concatenate([np.zeros(0, np.uint64), *held])), self.people),
            attributes=_unbarred(change.attributes, self.people),
        )

    def setting_aside(self, name: str, aside: bool) -> Self:
        """Return the record with an import set aside, or brought back.

        Raises:
            TrieRecError: There is no such import.
        """
        if name not in (names := [each.name for each in self.imports]):
            raise TrieRecError(f"There is no import {name!r}. {suggest(name, names)}")
        imports = (replace(each, set_aside=aside) if each.name == name else each for each in self.imports)
        return replace(self, imports=tuple(imports))

    def without_people(self) -> Self:
        """Return the catalogue's part of the record. Erasures stay, since they name nobody."""
        imports = tuple(replace(each, events=Segment.of(NO_EVENTS), attributes=None) for each in self.imports)
        return replace(self, imports=imports, live=(), attributes=None, people=People(erasures=self.people.erasures))

    def last_word_of(self, users: Collection[str]) -> float:
        """Return the latest time that a fact about some users states, in UTC or in its own zone; -inf if none does."""
        latest = -np.inf
        for segment in (*(each.events for each in self.imports), *self.live):
            ids = Coded.of(segment.coded(["user_id"])["user_id"])
            if (own := pd.Index(ids.names).isin(users)[ids.codes]).any():
                latest = max(latest, last_word(segment.table(["timestamp", "stated_time", "utc_offset"]).filter(own)))
        for segment in filter(None, (*(each.attributes for each in self.imports), self.attributes)):
            said = segment.table(["user_id", "timestamp"]).to_pandas()
            latest = said["timestamp"][said["user_id"].isin(users)].to_numpy().max(initial=latest)
        return latest

    def _purged(self) -> Self:
        return replace(
            self,
            imports=tuple(_purged_import(each, self.people) for each in self.imports),
            live=tuple(_purged(each, self.people) for each in self.live),
            attributes=self.attributes and _purged(self.attributes, self.people),
        )


def last_word(events: Events) -> float:
    """Return the latest time that an export could give for one of some events. A time far ahead is a mistake."""
    local = stated_times(events) + np.fmax(numbers(events, "utc_offset"), 0)
    return float(np.minimum(local, numbers(events, "timestamp") + 86_400).max(initial=-np.inf))


def are_barred(events: Events, people: People) -> np.ndarray:
    """Mark the events, or the attributes, that an erasure bars."""
    if not people.erasures:
        return np.zeros(len(events), dtype=bool)
    users = Coded.of(events["user_id"])
    return numbers(events, "timestamp") <= disk.take(people.erased_until(users.names), users.codes)


def _unbarred(events: Events, people: People) -> Events:
    return disk.filtered(events, ~are_barred(events, people))


def _purged(segment: Segment, people: People) -> Segment:
    if people.erasures and (barred := are_barred(segment.coded(["user_id", "timestamp"]), people)).any():
        return Segment.of(disk.filtered(segment.table(), ~barred))
    return segment


def _purged_import(batch: Import, people: People) -> Import:
    attributes = batch.attributes and _purged(batch.attributes, people)
    return replace(batch, events=_purged(batch.events, people), attributes=attributes)


def _without(events: Events, replaced: np.ndarray) -> Events:
    return (
        disk.filtered(events, ~pd.Series(keys(events), copy=False).isin(replaced).to_numpy())
        if len(replaced)
        else events
    )


def _trimmed(old: Listing, newer: Listing) -> Listing:
    """Return a listing without the rows that a newer one has, so that a nightly catalogue is not kept for ever."""
    if old.kind != newer.kind or old.kind == "log" or old.time > newer.time:
        return old
    rows, others = old.rows.frame(), newer.rows.frame()
    again = rows["item_id"].astype(TEXT).isin(others["item_id"].astype(TEXT))
    if set(rows) - set(others):
        return old
    return Listing(old.time, "partial" if old.kind == "complete" else old.kind, Segment.of(rows[~again]))
