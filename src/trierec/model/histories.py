"""Every user's events in a model's numbers: arrays for those that it has read in bulk, and live ones beside them."""

import math
from collections.abc import Callable, Iterable, KeysView, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from trierec.data.attributes import Attributes
from trierec.data.events import Events
from trierec.data.frames import TEXT
from trierec.data.guests import guest_numbers
from trierec.data.ids import IdIndex, id_text, same_type
from trierec.data.sequences import Sequences
from trierec.evidence.voters import Voters
from trierec.model.appending import BYTES, appended
from trierec.model.meanings import ROW, Meanings, State
from trierec.model.tokens import Tokens
from trierec.ranking.ensemble import Ensemble
from trierec.record.keys import LIVE, Coded, numbers, stated_times
from trierec.record.people import People
from trierec.record.record import Record, are_barred
from trierec.scorers.timeline import Counted
from trierec.search.clicks import Clicks

NO_ROWS = np.zeros(0, ROW)
T = TypeVar("T")

MANY = 300
"""From this many live events on, those that simply follow their users' are appended all at once."""

_SAME_MOMENT, _SHORT = 5e-7, 200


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

    Attributes:
        clicks: What users chose after the words that they typed.
        changes: Grows with each change.
        have_weights: Whether some of the model's weights belong to single users.
    """

    def __init__(self, record: Record, items: IdIndex, ensemble: Ensemble, first: pd.Series | None) -> None:
        known, self.meanings = record.known(), Meanings(ensemble.settings.data)
        self.tokens = Tokens(record, ensemble.settings.data)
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
        codes, names = pd.factorize(np.append(first.astype(TEXT).to_numpy(object), known.users.names))
        self._numbers = dict(zip(names.tolist(), range(len(names)), strict=True))
        users, rows = codes[len(first) :][known.users.codes], self.rows(known.events, known.items, items)
        rows["imported"], order = known.sources != LIVE, np.flatnonzero(rows["item"] >= 0)
        order, self.clicks = order[np.argsort(rows["time"][order], kind="stable")], Clicks()
        if known.events["query"].null_count < len(rows):
            queries = Coded.of(known.events["query"])
            some = (queries.codes >= 0) & (rows["item"] >= 0) & (rows["state"] == State.LIKED)
            queries, searchers = (Coded(each.codes[some], each.names) for each in (queries, known.users))
            self.clicks = Clicks.of(queries, searchers, rows["item"][some], rows["time"][some])
        order = _grouped(order, users)
        self._rows, users = rows.take(order), users[order]
        self._rows["state"] = self.meanings.states(self._rows, users)
        self._offsets = np.append(0, np.cumsum(np.bincount(users, minlength=len(names))))
        self._live: dict[str, np.ndarray] = {}
        self._derived: dict[object, Any] = {}
        self._table: tuple[int, Table] | None = None
        self._voters: Voters | None = None
        self._voting, self._unsettled = (math.nan, True), set[str]()
        self.changes, self._has_guests = 0, ensemble.settings.data.order_column is not None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_derived": {}}

    def copy(self) -> Self:
        """Return histories that change apart from these."""
        other = copy(self)
        other._live, other._merged = {user: rows.copy() for user, rows in self._live.items()}, dict(self._merged)
        other._derived, other._unsettled = dict(self._derived), set()
        other._voters, other.tokens = self._voters and self._voters.copy(), self.tokens.copy()
        other.clicks = self.clicks.copy()
        return other

    def rows(self, events: Events, ids: Coded, items: IdIndex) -> np.ndarray:
        """Return events as `ROW`s, in their order. An item that the model lacks is -1."""
        rows, types = np.zeros(len(events), ROW), Coded.of(events["event"])
        rows["time"], rows["stated"] = numbers(events, "timestamp"), stated_times(events)
        rows["item"], rows["quantity"] = items.find(ids.names.tolist())[ids.codes], numbers(events, "quantity")
        rows["name"] = np.array([*map(self.meanings.number, types.names.tolist()), 0])[types.codes]
        rows["state"] = self.meanings.table["state"][rows["name"]]
        rows["context"] = self.tokens.numbers(events["context"])
        return rows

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
        return self._numbers.get(self.person(user), -1)

    def label(self, user: object) -> object:
        """Return a known user's ID in the type that the log had, and any other as it is."""
        if not (self._has(name := id_text(user)) or self._has(name := name.removesuffix(".0"))):
            return user
        is_integer = self._like.dtype.kind == "i" and name.removeprefix("-").isdecimal() and str(int(name)) == name
        return int(name) if is_integer else name

    def of(self, user: object) -> np.ndarray:
        """Return all of a user's events as `ROW`s, oldest first."""
        return self._own(self.person(user))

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
            self._table = self.changes, self._tabled(self._live.copy())
        return self._table[1]

    def stored(self) -> Table:
        """Return the histories as they were read in bulk, which every worker has alike, without erased users."""
        names = np.array(list(self._numbers), object)
        erased = names[self._people.erased_until(names) > -np.inf].tolist()
        return self._tabled({user: NO_ROWS for user in erased if user in self._live})

    def barring(self, item: int) -> list[str]:
        """Return the users for whom an event outside their history bars an item."""
        rows, names = (
            np.flatnonzero((self._rows["item"] == item) & (self._rows["state"] == State.BARRING)),
            list(self._numbers),
        )
        users = {*(names[each] for each in self._offsets.searchsorted(rows, "right") - 1), *self._live.copy()}
        return [
            user for user in users if ((own := self._own(user))["state"][own["item"] == item] == State.BARRING).any()
        ]

    def _tabled(self, live: dict[str, np.ndarray]) -> Table:
        names = [*self._numbers, *(user for user in live if user not in self._numbers)]
        rows, users = self._rows, np.repeat(np.arange(len(self._numbers)), np.diff(self._offsets))
        if live:
            touched = pd.Index(names).get_indexer(list(live))
            kept = ~np.isin(users, touched)
            rows = np.frombuffer(b"".join(each.tobytes() for each in (rows[kept], *live.values())), ROW)
            users = np.append(users[kept], np.repeat(touched, list(map(len, live.values()))))
        order = _grouped(np.flatnonzero(rows["state"] >= State.DISLIKED), users)
        lengths, meanings = (
            np.bincount(users[order], minlength=len(names)),
            self.meanings.table.take(rows["name"][order]),
        )
        present = (lengths > 0) | (np.arange(len(names)) < self._fixed)
        types = meanings["type"].copy() if self.meanings.types.names else None
        offsets, items = np.append(0, np.cumsum(lengths[present])), rows["item"][order].astype(np.int64)
        context = self.tokens.of_events(rows["context"][order], names, users[order]) if self.tokens.width else None
        events = Sequences(offsets, items, rows["time"][order], np.arange(present.sum()), types, context=context)
        ids = same_type(self._like, pd.Series(names, dtype=TEXT, name="user_id")[present].reset_index(drop=True))[1]
        return Table(ids, events, meanings["bought"].copy())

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
        named, new, first = [persons[user] for user in users], np.zeros(len(rows), dtype=bool), None
        if len(rows) >= MANY:
            codes, distinct = pd.factorize(np.array(named, object))
            skew = 1 + float(abs(offsets).max())
            first = appended(list(map(self._own, distinct)), codes, rows, skew, table["returns"], reach)
            self._live |= {distinct[user]: own for user, own in first.histories.items()}
            new |= first.taken
        taken, places = self._add_each(named, rows, offsets, reach, new)
        if first is not None:
            places, shift = np.append(places, first.numbers), len(taken.items)
            parts = (taken, replace(first.counted, places=first.counted.places + shift))
            columns = zip(*(vars(each).values() for each in parts), strict=True)
            taken = Counted(*(np.concatenate(each) for each in columns if each[0] is not None))
            taken, places = taken[places.argsort()], np.sort(places)
        liking, own = [named[each] for each in places.tolist()], rows.take(places)
        context = self.tokens.of_events(own["context"], liking, slice(None))
        taken = replace(taken, types=table["type"][own["name"]], context=context)
        self.changes += 1
        if self._voters is not None:
            self._voters.add(self._voters.slots(liking), taken.items[taken.places], taken.times)
        self._revise_voters()
        return taken, new

    def _add_each(
        self, persons: Sequence[str], rows: np.ndarray, offsets: np.ndarray, reach: int, new: np.ndarray
    ) -> tuple[Counted, np.ndarray]:
        """Take in the events that `new` does not mark yet, and mark the new ones.

        Returns:
            The positive ones, still without their types and tokens, and the place of each among `rows`.
        """
        flat: list[int] = []
        counted: list[float] = []
        returning, liked, waiting = self.meanings.table["returns"].tolist(), int(State.LIKED), np.flatnonzero(~new)
        for number, row, offset in zip(
            waiting.tolist(), rows.take(waiting).tolist(), offsets[waiting].tolist(), strict=True
        ):
            time, stated, item, _, quantity, state, _, name = row
            own = self._own(person := persons[number])
            # Most histories are short, and a list is quicker than an array for those.
            had = own["item"].tolist() if len(own) < _SHORT else own["item"]
            alike = self._telling(own[own["item"] == item], time, stated, offset).tolist() if item in had else []
            if alike and (same := _same_event(alike, row, offset)) is not None:
                if same[7] == 0 and name:
                    # The event has come again with its type, which takes the place of the unknown one.
                    own = own.copy()
                    own["name"][(own["item"] == item) & (own["stated"] == same[1]) & (own["name"] == 0)] = name
                    self._settle(person, own)
                continue
            new[number], place = True, len(own)
            if place and time < own.item(-1)[0]:
                place = int(own["time"].searchsorted(time, "right"))
            grown = _inserted(own, place, row, person in self._live)
            if quantity < 0 or returning[name] or (alike and any(each[4] < 0 or returning[each[7]] for each in alike)):
                state = self._settle(person, grown.copy())["state"][place]
            else:
                self._live[person] = grown
            if state == liked:
                near, states = slice(max(place - reach, 0), place), own["state"]
                if isinstance(had, list) and min(states[near].tolist(), default=liked) == liked:
                    before = had[near]
                else:
                    before = own["item"][:place][states[:place] == liked][-reach:].tolist()
                earlier = alike and [each[0] for each in alike if each[5] == liked and each[0] <= time]
                flat += before
                counted += len(flat), len(before), earlier[-1] if earlier else math.nan, time, number
                flat.append(item)
        kinds = (np.int64, np.int64, np.float64, np.float64, np.int64)
        places, depths, previous, times, own = (np.array(counted[at::5], kind) for at, kind in enumerate(kinds))
        blank = np.zeros(len(own), np.int8), np.zeros((len(own), 0), np.int64)
        return Counted(np.array(flat, np.int64), places, depths, previous, times, *blank), own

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
                own, theirs = self._own(target), self._own(user)
                held = own.tolist()
                theirs = theirs[
                    [
                        _same_event([each for each in held if each[2] == row[2]], row, 0) is None
                        for row in theirs.tolist()
                    ]
                ]
                both = np.frombuffer(own.tobytes() + theirs.tobytes(), ROW)
                self._settle(target, both[np.argsort(both["time"], kind="stable")])
                self._merged[user] = target
                self._settle(user, NO_ROWS.copy())
                self.tokens.merge(user, target)
                self.clicks.merge(user, target)
        if people.erasures:
            self._people, self._derived = self._people.joined(People(erasures=people.erasures)), {}
            self.tokens.erase(people)
            self.clicks = self.clicks.without(people.erased_until)
            names = np.array([*self._numbers, *self._live, *self._merged], object)
            until = people.erased_until(names)
            for user, time in zip(names[until > -np.inf].tolist(), until[until > -np.inf].tolist(), strict=True):
                self._settle(user, (own := self._own(user))[own["time"] > time])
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
            (ids, events, _), self._unsettled = self.table(), set()
            if held_out is not None:
                starts, ends = (each[events.rows] for each in held_out(self))
                events = events.where((events.positions < starts) | (events.positions >= ends))
            self._voters = Voters.of(self.meanings.types.positive(events), ids.astype(TEXT).to_numpy(object), since)
        return self._voters

    def _revise_voters(self) -> None:
        """Tell the voters of the users whose earlier events have changed."""
        while self._unsettled:
            rows = self._own(person := self._unsettled.pop())
            if self._voters is not None:
                rows = rows[rows["state"] == State.LIKED]
                self._voters.replace(person, rows["item"], rows["time"])

    def are_barred(self, events: Events) -> np.ndarray:
        """Mark the events that an erasure bars."""
        return are_barred(events, self._people)

    def _telling(self, alike: np.ndarray, time: float, stated: float, offset: float) -> np.ndarray:
        """Return those of a user's events on one item that a new one depends on, so that a bot's do not slow it."""
        if len(alike) < 50:
            return alike
        telling = (abs(alike["stated"] - stated) < 1) | (abs(alike["stated"] - stated - offset) < 1)
        telling |= (alike["quantity"] < 0) | self.meanings.table["returns"][alike["name"]]
        telling[np.flatnonzero((alike["state"] == State.LIKED) & (alike["time"] <= time))[-1:]] = True
        return alike[telling]

    def _has(self, name: str) -> bool:
        return name in self._numbers or name in self._live or name in self.tokens

    def _own(self, person: str) -> np.ndarray:
        if (rows := self._live.get(person)) is not None:
            return rows
        number = self._numbers.get(person)
        return NO_ROWS if number is None else self._rows[self._offsets[number] : self._offsets[number + 1]]

    def _settle(self, person: str, rows: np.ndarray) -> np.ndarray:
        """Give a user an array of events that nobody reads yet, and work out what each of them does."""
        rows["state"] = self.meanings.states(rows, np.zeros(len(rows), np.int64))
        self._live[person] = rows
        self._unsettled.add(person)
        return rows


def other_spellings(name: str, guests: bool = True) -> list[str]:
    """Return what else a record may call the user with an ID. An order's number is not taken for its guest."""
    if name.removesuffix(".0").removeprefix("-").isdecimal():
        return [name[:-2]] * name.endswith(".0")
    return [str(guest_numbers([name])[0])] if guests else []


def has_users_weights(kinds: Iterable[str], user_tokens: int) -> bool:
    """Tell whether scorers of some kinds have weights that belong to single users."""
    return any(kind == "caser" or (kind == "generator" and user_tokens > 0) for kind in kinds)


def _grouped(order: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Sort some rows by their users, and keep their order within each. This is quicker than a stable sort."""
    return order[np.sort(users[order].astype(np.int64) << 32 | np.arange(len(order))) & 0xFFFFFFFF]


def _same_event(alike: list[tuple], row: tuple, offset: float) -> tuple | None:
    """Return the event that has a row's key, among its user's events on its item. See `record.keys`."""
    _, stated, _, _, quantity, _, _, name = row
    exported = (stated + offset, math.floor(stated), math.floor(stated + offset))
    found = [
        each
        for each in alike
        if (
            abs(each[1] - stated) < _SAME_MOMENT
            or (each[6] and any(abs(each[1] - time) < _SAME_MOMENT for time in exported))
        )
        and (each[7] == name or not each[7] or not name)
        and (each[4] < 0) == (quantity < 0)
    ]
    return next((each for each in found if each[7] == name), found[0]) if found else None


def _inserted(own: np.ndarray, place: int, row: tuple, is_live: bool) -> np.ndarray:
    """Return a user's events with one more. The newest goes into spare room behind them, where no reader looks."""
    count, room = len(own), own.base
    if not (is_live and place == count and isinstance(room, np.ndarray) and len(room) > count):
        room = np.empty(count + 2 + count // 2, ROW)
        target, source = room.view(BYTES), own.view(BYTES)
        target[:place], target[place + 1 : count + 1] = source[:place], source[place:]
    room[place] = row
    return room[: count + 1]
