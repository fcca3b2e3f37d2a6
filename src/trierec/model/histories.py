"""What a model knows of its users: their events under all of their IDs, their attributes, and what they typed."""

import math
from collections.abc import Callable, Iterable, KeysView, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from trierec.data import disk
from trierec.data.attributes import Attributes
from trierec.data.events import Events
from trierec.data.frames import TEXT
from trierec.data.guests import guest_numbers
from trierec.data.ids import IdIndex, id_text, same_type
from trierec.data.sequences import Sequences
from trierec.evidence.voters import Voters
from trierec.model.appending import BYTES
from trierec.model.bulk import Bulk, as_rows
from trierec.model.ledger import NO_ROWS, Ledger
from trierec.model.meanings import ROW, Meanings, State
from trierec.model.tokens import Tokens
from trierec.ranking.ensemble import Ensemble
from trierec.record.keys import Coded
from trierec.record.people import People
from trierec.record.record import Record, are_barred
from trierec.scorers.timeline import Counted

T = TypeVar("T")


class Table(NamedTuple):
    """The users who have a history, a sequence for each, and marks on the events that are purchases."""

    ids: pd.Series
    events: Sequences
    bought: np.ndarray


class Histories:
    """One thread may change it while others read.

    Args:
        items: Finds the model's items. Events of any other are left out.
        first: The users who get the first numbers. Their IDs' type is that of all, as far as it can be.
        bulk: What `bulk` gave for the same arguments, so that the record's events need not be read.

    Attributes:
        clicks: What users chose after the words that they typed.
        changes: Grows with each change.
        have_weights: Whether some of the model's weights belong to single users.
    """

    def __init__(
        self, record: Record, items: IdIndex, ensemble: Ensemble, first: pd.Series | None, bulk: Bulk | None = None
    ) -> None:
        self.meanings = Meanings(ensemble.settings.data, bulk.types if bulk else ())
        self.tokens = Tokens(record, ensemble.settings.data, bulk.contexts if bulk else None)
        first = pd.Series([], dtype=TEXT) if first is None else first
        # Users to whom weights belong keep their numbers, even with no event left.
        self.have_weights = len(first) > 0 and has_users_weights(
            (each.kind for each in ensemble.origins.values()), ensemble.settings.model.user_tokens
        )
        self._like, self._fixed, self._people = (
            first[:0],
            len(first) * self.have_weights,
            People(erasures=record.people.erasures),
        )
        self._merged = {user: into for user, (_, into) in record.people.merges.items()}
        bulk = bulk or Bulk.of(record.known(), items, first, self.meanings, self.tokens)
        self._ledger, self.clicks = Ledger(bulk, self.meanings), bulk.clicks()
        self._source, self._first = (record, len(items), ensemble.settings.data), first
        self._derived: dict[object, Any] = {}
        self._table: tuple[int, Table] | None = None
        self._voters: Voters | None = None
        self._voting = (math.nan, True)
        self.changes, self._has_guests = 0, ensemble.settings.data.order_column is not None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_derived": {}}

    def copy(self) -> Self:
        """Return histories that change apart from these."""
        other = copy(self)
        other._ledger, other._merged, other._derived = self._ledger.copy(), dict(self._merged), dict(self._derived)
        other._voters, other.tokens = self._voters and self._voters.copy(), self.tokens.copy()
        other.clicks = self.clicks.copy()
        return other

    def rows(self, events: Events, ids: Coded, items: IdIndex) -> np.ndarray:
        """Return events as `ROW`s, in their order. An item that the model lacks is -1."""
        return as_rows(self.meanings, self.tokens, events, items.find(ids.names.tolist())[ids.codes])

    def bulk(self, record: Record, items: IdIndex, ensemble: Ensemble, first: pd.Series) -> Bulk:
        """Return what histories that are made from these arguments read, which these may have read already."""
        is_same = self._source == (record, len(items), ensemble.settings.data) and self._first.equals(first)
        return (self if is_same else type(self)(record, items, ensemble, first))._ledger.bulk

    def known_as(self, name: str) -> str:
        """Return the record's own spelling of an ID, which may be a whole float or a guest's anonymous ID."""
        if self._has(name):
            return name
        return next((each for each in other_spellings(name, self._has_guests) if self._has(each)), name)

    def person(self, user: object) -> str:
        """Return the ID under which a user's events are kept."""
        name = self.known_as(id_text(user))
        while name in self._merged:
            name = self._merged[name]
        return name

    @property
    def merged(self) -> KeysView[str]:
        """The IDs that were merged into others."""
        return self._merged.keys()

    def number(self, user: object) -> int:
        """Return the number of a user whom the model read in bulk, or -1."""
        return self._ledger.bulk.names.find(self.person(user))

    def label(self, user: object) -> object:
        """Return a known user's ID in the type that the log had, and any other as it is."""
        if not (self._has(name := id_text(user)) or self._has(name := name.removesuffix(".0"))):
            return user
        is_integer = self._like.dtype.kind == "i" and name.removeprefix("-").isdecimal() and str(int(name)) == name
        return int(name) if is_integer else name

    def of(self, user: object) -> np.ndarray:
        """Return all of a user's events as `ROW`s, oldest first."""
        return self._ledger.own(self.person(user))

    @property
    def ids(self) -> pd.Series:
        """The users who have a history."""
        return self.table().ids

    @property
    def events(self) -> Sequences:
        """Their histories."""
        return self.table().events

    def table(self) -> Table:
        """Return every history as it is now. That takes time in proportion to all events, once after each change."""
        if self._table is None or self._table[0] != self.changes:
            self._table = self.changes, self._tabled(self._ledger.live.copy())
        return self._table[1]

    def stored(self) -> Table:
        """Return the histories as they were read in bulk, which every worker has alike, without erased users."""
        names = np.array([user for user in self._ledger.live.copy() if self._ledger.bulk.names.find(user) >= 0], object)
        erased = names[self._people.erased_until(names) > -np.inf].tolist()
        return self._tabled(dict.fromkeys(erased, NO_ROWS))

    def barring(self, item: int) -> list[str]:
        """Return the users for whom an event outside their history bars an item."""
        return self._ledger.barring(item)

    def _tabled(self, live: dict[str, np.ndarray], since: float = -math.inf) -> Table:
        names, offsets, rows = self._ledger.joined(live)
        kept = disk.by_parts(lambda some: (some["time"] >= since) & (some["state"] >= State.DISLIKED), rows)
        lengths, rows = np.diff(disk.marked_before(kept, offsets)), disk.where(rows.view(BYTES), kept).view(ROW)
        present = (lengths > 0) | (np.arange(len(names)) < self._fixed)
        names, offsets = names[present].reset_index(drop=True), np.append(0, np.cumsum(lengths[present]))
        types, bought = (disk.take(self.meanings.table[each], rows["name"]) for each in ("type", "bought"))
        items, times = disk.as_type(rows["item"], np.int64), disk.as_type(rows["time"], np.float64)
        events = Sequences(offsets, items, times, np.arange(len(names)), types if self.meanings.types.names else None)
        if self.tokens.width:
            parts = replace(events, context=rows["context"]).parts()
            tokens = (self.tokens.of_events(each.tokens, names[each.users].tolist(), each.rows) for each in parts)
            events = replace(events, context=disk.joined(tokens))
        return Table(same_type(self._like, names.rename("user_id"))[1], events, bought)

    def rows_of(self, users: pd.Series) -> np.ndarray:
        """Return each user's place in `table`, or -1."""
        return IdIndex(self.ids).find([self.person(user) for user in users.tolist()])

    def derived(self, key: object, make: Callable[[], T]) -> T:
        """Return what a function makes of the histories, calling it only once until someone is erased."""
        if (found := self._derived.get(key)) is None:
            found = self._derived[key] = make()
        return found

    def add(
        self, users: Sequence[str], rows: np.ndarray, offsets: np.ndarray, reach: int
    ) -> tuple[Counted, np.ndarray]:
        """Take in events. It does not matter how they are batched.

        Args:
            offsets: The seconds by which each event's zone is ahead of UTC.
            reach: How many of a user's earlier events co-occur with a new one.

        Returns:
            The positive ones among the new events, to be counted, and marks on all new events.
        """
        persons, table = {user: self.person(user) for user in dict.fromkeys(users)}, self.meanings.table
        named = [persons[user] for user in users]
        taken, places, new = self._ledger.add(named, rows, offsets, reach)
        liking, own = [named[each] for each in places.tolist()], rows.take(places)
        context = self.tokens.of_events(own["context"], liking, slice(None))
        taken = replace(taken, types=table["type"][own["name"]], context=context)
        self.changes += 1
        if self._voters is not None:
            self._voters.add(self._voters.slots(liking), taken.items[taken.places], taken.times)
        self._revise_voters()
        return taken, new

    def note_queries(self, users: Iterable[str], rows: np.ndarray, queries: Iterable[str | None]) -> None:
        """Take in the words that led to some events."""
        events = zip(queries, users, rows[["item", "time", "state"]].tolist(), strict=True)
        self.clicks.add(
            (query, self.person(user), item, time)
            for query, user, (item, time, state) in events
            if query and state == State.LIKED
        )

    def describe(self, attributes: Attributes) -> None:
        """Take in users' attributes."""
        users, *rest = attributes.filter(~self.are_barred(attributes)).to_pydict().values()
        self.tokens.describe(zip(map(self.person, users), *rest, strict=True))
        self.changes += 1

    def are_forgotten(self, users: Iterable[str]) -> np.ndarray:
        """Mark the users who were erased and have had no event since."""
        names = np.array(list(users), object)
        marked = self._people.barred_until(names, np.array([], object)) > -np.inf
        marked[marked] = [not len(self.of(user)) for user in names[marked]]
        return marked

    def apply(self, people: People) -> None:
        """Merge and erase users."""
        for user, (_, into) in people.merges.items():
            if user not in self._merged and (target := self.person(into)) != user:
                self._ledger.take_over(target, user)
                self._merged[user] = target
                self._ledger.settle(user, NO_ROWS.copy())
                self.tokens.merge(user, target)
                self.clicks.merge(user, target)
        if people.erasures:
            self._people, self._derived = self._people.joined(People(erasures=people.erasures)), {}
            self.tokens.erase(people)
            self.clicks = self.clicks.without(people.erased_until)
            names = np.array([*self._ledger.bulk.names.all().tolist(), *self._ledger.live, *self._merged], object)
            until = people.erased_until(names)
            for user, time in zip(names[until > -np.inf].tolist(), until[until > -np.inf].tolist(), strict=True):
                self._ledger.settle(user, (own := self._ledger.own(user))[own["time"] > time])
                self._merged.pop(user, None)
        self.changes += 1
        self._revise_voters()

    def voters(self, since: float, held_out: Callable[[Self], tuple[np.ndarray, np.ndarray]] | None = None) -> Voters:
        """Return who has had what since a time. From the first call on, they follow every change.

        Args:
            held_out: Gives the positions in each history between which the events are left out.
        """
        if self._voters is None or self._voting != (since, held_out is None):
            self._voting = since, held_out is None
            ids, events, _ = self.table() if held_out else self._tabled(self._ledger.live.copy(), since)
            self._ledger.unsettled.clear()
            if held_out is not None:
                starts, ends = (each[events.rows] for each in held_out(self))
                events = events.where((events.positions < starts) | (events.positions >= ends))
            self._voters = Voters.of(self.meanings.types.positive(events), ids.astype(TEXT).to_numpy(object), since)
        return self._voters

    def _revise_voters(self) -> None:
        """Tell the voters of the users whose earlier events have changed."""
        while self._ledger.unsettled:
            rows = self._ledger.own(person := self._ledger.unsettled.pop())
            if self._voters is not None:
                rows = rows[rows["state"] == State.LIKED]
                self._voters.replace(person, rows["item"], rows["time"])

    def are_barred(self, events: Events) -> np.ndarray:
        """Mark the events that an erasure bars."""
        return are_barred(events, self._people)

    def _has(self, name: str) -> bool:
        return name in self._ledger or name in self.tokens


def other_spellings(name: str, guests: bool = True) -> list[str]:
    """Return what else a record may call the user with an ID. An order's number is not taken for its guest."""
    if name.removesuffix(".0").removeprefix("-").isdecimal():
        return [name[:-2]] * name.endswith(".0")
    return [str(guest_numbers([name])[0])] if guests else []


def has_users_weights(kinds: Iterable[str], user_tokens: int) -> bool:
    """Tell whether scorers of some kinds have weights that belong to single users."""
    return any(kind == "caser" or (kind == "generator" and user_tokens > 0) for kind in kinds)
