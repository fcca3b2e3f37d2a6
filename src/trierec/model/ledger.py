"""Each person's events: one array for all that were read in bulk, and one for each person who has had any since."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from trierec.data import disk
from trierec.data.frames import TEXT
from trierec.model.appending import BYTES, appended
from trierec.model.bulk import Bulk
from trierec.model.meanings import ROW, Meanings, State
from trierec.scorers.timeline import Counted

NO_ROWS = np.zeros(0, ROW)

MANY = 300
"""From this many live events on, those that simply follow their users' are appended all at once."""

_SAME_MOMENT, _SHORT = 5e-7, 200


class Ledger:
    """Events as `ROW`s, each person's oldest first. One thread may change it while others read.

    Attributes:
        live: All events of the persons for whom any have changed since the `bulk` was read.
        unsettled: The persons whose earlier events have changed, until the owner takes them out.
    """

    def __init__(self, bulk: Bulk, meanings: Meanings) -> None:
        self.bulk, self.meanings = bulk, meanings
        self.live, self.unsettled = dict[str, np.ndarray](), set[str]()

    def __contains__(self, person: str) -> bool:
        return person in self.live or self.bulk.names.find(person) >= 0

    def copy(self) -> Self:
        """Return a ledger that changes apart from this one."""
        other = copy(self)
        other.live, other.unsettled = {person: rows.copy() for person, rows in self.live.items()}, set()
        return other

    def own(self, person: str) -> np.ndarray:
        """Return a person's events."""
        if (rows := self.live.get(person)) is not None:
            return rows
        bulk, number = self.bulk, self.bulk.names.find(person)
        return NO_ROWS if number < 0 else bulk.rows[bulk.offsets[number] : bulk.offsets[number + 1]]

    def joined(self, live: dict[str, np.ndarray]) -> tuple[pd.Series, np.ndarray, np.ndarray]:
        """Return the names, the offsets and the rows as `Bulk` has them, with some persons' events replaced."""
        names, offsets, rows = self.bulk.names.all(), self.bulk.offsets, self.bulk.rows
        if not live:
            return names, offsets, rows
        numbers = {person: self.bulk.names.find(person) for person in live}
        new, lengths, pieces, done = [person for person in live if numbers[person] < 0], np.diff(offsets), [], 0
        for number, person in sorted((number, person) for person, number in numbers.items() if number >= 0):
            pieces += [rows[done : offsets[number]], live[person]]
            lengths[number], done = len(live[person]), offsets[number + 1]
        rows = disk.joined(each.view(BYTES) for each in (*pieces, rows[done:], *(live[person] for person in new)))
        offsets = np.cumsum(np.concatenate([[0], lengths, [len(live[person]) for person in new]]), dtype=np.int64)
        return pd.concat([names, pd.Series(new, dtype=TEXT)], ignore_index=True), offsets, rows.view(ROW)

    def barring(self, item: int) -> list[str]:
        """Return the persons who have an event that bars an item."""

        def bars(rows: np.ndarray) -> np.ndarray:
            return (rows["item"] == item) & (rows["state"] == State.BARRING)

        found = self.bulk.offsets.searchsorted(np.flatnonzero(bars(self.bulk.rows)), "right") - 1
        return [each for each in {*self.bulk.names.all()[found], *self.live.copy()} if bars(self.own(each)).any()]

    def settle(self, person: str, rows: np.ndarray) -> np.ndarray:
        """Give a person an array of events that nobody reads yet, and work out what each of them does."""
        rows["state"] = self.meanings.states(rows, np.zeros(len(rows), np.int64))
        self.live[person] = rows
        self.unsettled.add(person)
        return rows

    def take_over(self, person: str, other: str) -> None:
        """Give a person those of another's events that they lack."""
        own, theirs = self.own(person), self.own(other)
        held = own.tolist()
        lacking = [_same_event([each for each in held if each[2] == row[2]], row, 0) is None for row in theirs.tolist()]
        both = np.frombuffer(own.tobytes() + theirs[lacking].tobytes(), ROW)
        self.settle(person, both[np.argsort(both["time"], kind="stable")])

    def add(
        self, persons: list[str], rows: np.ndarray, offsets: np.ndarray, reach: int
    ) -> tuple[Counted, np.ndarray, np.ndarray]:
        """Take in events, as `Histories.add` describes.

        Returns:
            The positive ones among the new, still without their types and tokens, the place of each among `rows`, and
            marks on all new events.
        """
        if len(rows) < MANY:
            return *self._add_each(persons, rows, offsets, reach, new := np.zeros(len(rows), dtype=bool)), new
        (codes, distinct), skew = pd.factorize(np.array(persons, object)), 1 + float(abs(offsets).max())
        first = appended(list(map(self.own, distinct)), codes, rows, skew, self.meanings.table["returns"], reach)
        self.live |= {distinct[user]: own for user, own in first.histories.items()}
        taken, places = self._add_each(persons, rows, offsets, reach, new := first.taken.copy())
        parts = (taken, replace(first.counted, places=first.counted.places + len(taken.items)))
        columns = zip(*(vars(each).values() for each in parts), strict=True)
        taken = Counted(*(np.concatenate(each) for each in columns if each[0] is not None))
        places = np.append(places, first.numbers)
        return taken[places.argsort()], np.sort(places), new

    def _add_each(
        self, persons: Sequence[str], rows: np.ndarray, offsets: np.ndarray, reach: int, new: np.ndarray
    ) -> tuple[Counted, np.ndarray]:
        """Take in the events that `new` does not mark yet, and mark the new ones."""
        flat: list[int] = []
        counted: list[float] = []
        returning, liked, waiting = self.meanings.table["returns"].tolist(), int(State.LIKED), np.flatnonzero(~new)
        for number, row, offset in zip(
            waiting.tolist(), rows.take(waiting).tolist(), offsets[waiting].tolist(), strict=True
        ):
            time, stated, item, _, quantity, state, _, name = row
            own = self.own(person := persons[number])
            # Most histories are short, and a list is quicker than an array for those.
            had = own["item"].tolist() if len(own) < _SHORT else own["item"]
            alike = self._telling(own[own["item"] == item], time, stated, offset).tolist() if item in had else []
            if alike and (same := _same_event(alike, row, offset)) is not None:
                if same[7] == 0 and name:
                    # The event has come again with its type, which takes the place of the unknown one.
                    own = own.copy()
                    own["name"][(own["item"] == item) & (own["stated"] == same[1]) & (own["name"] == 0)] = name
                    self.settle(person, own)
                continue
            new[number], place = True, len(own)
            if place and time < own.item(-1)[0]:
                place = int(own["time"].searchsorted(time, "right"))
            grown = _inserted(own, place, row, person in self.live)
            if quantity < 0 or returning[name] or (alike and any(each[4] < 0 or returning[each[7]] for each in alike)):
                state = self.settle(person, grown.copy())["state"][place]
            else:
                self.live[person] = grown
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

    def _telling(self, alike: np.ndarray, time: float, stated: float, offset: float) -> np.ndarray:
        """Return those of a user's events on one item that a new one depends on, so that a bot's do not slow it."""
        if len(alike) < 50:
            return alike
        telling = (abs(alike["stated"] - stated) < 1) | (abs(alike["stated"] - stated - offset) < 1)
        telling |= (alike["quantity"] < 0) | self.meanings.table["returns"][alike["name"]]
        telling[np.flatnonzero((alike["state"] == State.LIKED) & (alike["time"] <= time))[-1:]] = True
        return alike[telling]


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
