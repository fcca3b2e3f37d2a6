"""Who has had what lately, and the votes that the users most like a history cast for their other items.

It is personal data, so it is never saved: it is made from the histories, and follows them. What it holds depends on
the events alone and not on the order in which they came, so every server has the same.
"""

import math
import zlib
from collections.abc import Hashable, Iterable
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from trierec.data import disk
from trierec.data.sequences import Sequences
from trierec.jit import loop_kernel

START, LENGTH, ROOM = range(3)

MOST_EVENTS = 1_000_000
"""The voters of a larger log are those of its newest events."""


class Runs(NamedTuple):
    """A run of numbers for each row, oldest first: a user's distinct items, or an item's distinct users.

    Attributes:
        spans: Each row's `START`, `LENGTH` and `ROOM` in the next two. A run that outgrows its room moves to the end.
        times: When the user last had the item.
        used: How much of `numbers` is taken, as an array of one.
    """

    spans: np.ndarray
    numbers: np.ndarray
    times: np.ndarray
    used: np.ndarray


class Voters:
    """One thread may change it while others read `runs`.

    Attributes:
        since: Events before this time are left out.
        runs: Those of the users, and those of the items.
    """

    def __init__(self, since: float = -math.inf) -> None:
        self.since, self._slots, self._keys = since, dict[Hashable, int](), np.zeros(0, np.uint32)
        self.runs = _no_runs(), _no_runs()

    @classmethod
    def of(cls, events: Sequences, names: np.ndarray, since: float) -> Self:
        """Return the voters of some positive events, given a name for each sequence."""
        self, recent = cls(since), np.flatnonzero(events.times >= since)
        recent, slots = recent[np.argsort(events.times[recent], kind="stable")], self.slots_of(events, names)
        self.add(slots[events.offsets.searchsorted(recent, "right") - 1], events.items[recent], events.times[recent])
        return self

    def __deepcopy__(self, memo: dict) -> Self:
        """Counts only point to the voters, which belong to the histories."""
        return self

    def copy(self) -> Self:
        """Return voters that change apart from these."""
        other = copy(self)
        other._slots, other._keys = dict(self._slots), self._keys.copy()
        other.runs = Runs(*map(np.copy, self.runs[0])), Runs(*map(np.copy, self.runs[1]))
        return other

    def slots(self, names: Iterable[Hashable]) -> np.ndarray:
        """Return the rows of some users, giving one to each who is new."""
        slots, known, listed = self._slots, len(self._slots), list(names)
        found = np.array([slots.setdefault(name, len(slots)) for name in listed], np.int64)
        if len(slots) > known:
            self._keys, new = _longer(self._keys, len(slots)), np.flatnonzero(found >= known)
            self._keys[found[new]] = [zlib.crc32(str(listed[each]).encode()) for each in new.tolist()]
        return found

    def slots_of(self, events: Sequences, names: np.ndarray) -> np.ndarray:
        """Return a row for each sequence that has an event late enough to vote."""
        present = np.diff(disk.marked_before(events.times >= self.since, events.offsets)) > 0
        slots = np.zeros(len(events), np.int64)
        slots[present] = self.slots(names[present].tolist())
        return slots

    def add(self, slots: np.ndarray, items: np.ndarray, times: np.ndarray) -> None:
        """Take in positive events."""
        done, arrays = 0, (slots, np.ascontiguousarray(items, np.int64), np.ascontiguousarray(times, np.float64))
        while (done := _add(*self.runs, self._keys, *arrays, self.since, done)) < len(slots):
            self.runs = _roomier(self.runs[0], len(self._slots)), _roomier(self.runs[1], int(items.max()) + 1)

    def replace(self, name: Hashable, items: np.ndarray, times: np.ndarray) -> None:
        """Give a user these events in place of all earlier ones."""
        if name in self._slots:
            _remove(*self.runs, self._slots[name])
        if len(items):
            self.add(self.slots([name]).repeat(len(items)), items, times)


def window_start(times: np.ndarray) -> float:
    """Return the time from which a log's users vote."""
    newest = times[:0]
    for span in disk.spans(len(times)):
        newest = np.sort(np.append(newest, times[span]))[-MOST_EVENTS:]
    return float(newest[0]) if len(times) > MOST_EVENTS else -math.inf


def _no_runs() -> Runs:
    return Runs(np.zeros((0, 3), np.int64), np.zeros(0, np.int32), np.zeros(0), np.zeros(1, np.int64))


def _longer(array: np.ndarray, least: int) -> np.ndarray:
    if len(array) >= least:
        return array
    return np.concatenate([array, np.zeros((least + least // 2 - len(array), *array.shape[1:]), array.dtype)])


def _roomier(runs: Runs, rows: int) -> Runs:
    """Return a copy with so many rows, in which any run can move. Readers go on with the old one, whole."""
    least = int(runs.used[0]) + 2 * int(runs.spans[:, ROOM].max(initial=0)) + 1024
    sizes = (rows, least, least, 1)
    return Runs(*(np.array(_longer(each, size)) for each, size in zip(runs, sizes, strict=True)))


@loop_kernel
def _has_room(runs: Runs, row: int) -> bool:
    """Make room for one more in a run, if the arrays have it."""
    if row >= len(runs.spans):
        return False
    start, length, room, end = runs.spans[row, START], runs.spans[row, LENGTH], runs.spans[row, ROOM], runs.used[0]
    if length < room:
        return True
    if end + 2 * room + 2 > len(runs.numbers):
        return False
    for place in range(length):
        runs.numbers[end + place], runs.times[end + place] = runs.numbers[start + place], runs.times[start + place]
    runs.spans[row, START], runs.spans[row, ROOM], runs.used[0] = end, 2 * room + 2, end + 2 * room + 2
    return True


@loop_kernel
def _place(runs: Runs, row: int, number: int) -> int:
    """Return where a run has a number, or -1."""
    start = runs.spans[row, START]
    for place in range(start + runs.spans[row, LENGTH] - 1, start - 1, -1):
        if runs.numbers[place] == number:
            return place
    return -1


@loop_kernel
def _cut(runs: Runs, row: int, place: int) -> None:
    for each in range(place, runs.spans[row, START] + runs.spans[row, LENGTH] - 1):
        runs.numbers[each], runs.times[each] = runs.numbers[each + 1], runs.times[each + 1]
    runs.spans[row, LENGTH] -= 1


@loop_kernel
def _put(runs: Runs, row: int, number: int, time: float, keys: np.ndarray) -> None:
    """Add a number to a run. At one time, the order is that of the `keys` or, without them, of arrival."""
    start = runs.spans[row, START]
    place = start + runs.spans[row, LENGTH]
    while place > start and (
        runs.times[place - 1] > time
        or (runs.times[place - 1] == time and len(keys) > 0 and keys[runs.numbers[place - 1]] > keys[number])
    ):
        runs.numbers[place], runs.times[place], place = runs.numbers[place - 1], runs.times[place - 1], place - 1
    runs.numbers[place], runs.times[place] = number, time
    runs.spans[row, LENGTH] += 1


@loop_kernel
def _add(
    of_users: Runs,
    of_items: Runs,
    keys: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
    since: float,
    done: int,
) -> int:
    """Take in the events after the first `done`, and return how many are done when the arrays are full."""
    for event in range(done, len(users)):
        user, item, time = users[event], items[event], times[event]
        if time < since:
            continue
        if not (_has_room(of_users, user) and _has_room(of_items, item)):
            return event
        place = _place(of_users, user, item)
        if place >= 0:
            if of_users.times[place] > time:
                continue
            _cut(of_users, user, place)
            _cut(of_items, item, _place(of_items, item, user))
        _put(of_users, user, item, time, keys[:0])
        _put(of_items, item, user, time, keys)
    return len(users)


@loop_kernel
def _remove(of_users: Runs, of_items: Runs, user: int) -> None:
    if user < len(of_users.spans):
        start, length = of_users.spans[user, START], of_users.spans[user, LENGTH]
        of_users.spans[user, LENGTH] = 0
        for place in range(start, start + length):
            item = np.int64(of_users.numbers[place])
            _cut(of_items, item, _place(of_items, item, user))
