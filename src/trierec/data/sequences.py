"""Many sequences of items, stored end to end."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

import numpy as np

from trierec.data import disk


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return `arange(start, start + length)` for each pair, joined."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1] if len(ends) else 0)


@dataclass(frozen=True)
class Sequences:
    """Sequence `n` is `items[offsets[n]:offsets[n + 1]]`, oldest first.

    The arrays of a long log are mapped from disk. Work on one through its `parts`, or judge it by its `sample`.

    Attributes:
        offsets: `[sequences + 1]`.
        items: The `item_num` of each event.
        times: The time of each event, in seconds.
        users: The `user_num` of each sequence, or -1 for a visitor.
        types: Each event's place in `data.event_types`, if the log has types.
        at: For histories, the time at which each is asked about; NaN or None where that is not known.
        context: Each event's tokens, `[events, columns]`, if the model has context. A token is an int64 that stands for
            one value of one context column or user attribute, and 0 for none.
        asked: For histories, the tokens of each one's request, `[sequences, columns]`.
    """

    offsets: np.ndarray
    items: np.ndarray
    times: np.ndarray
    users: np.ndarray
    types: np.ndarray | None = None
    at: np.ndarray | None = None
    context: np.ndarray | None = None
    asked: np.ndarray | None = None

    @classmethod
    def of(cls, lists: Sequence[Sequence[int] | np.ndarray]) -> "Sequences":
        """Make visitors' sequences from lists of `item_num`, with positions for times."""
        lengths = np.array([len(each) for each in lists], dtype=np.int64)
        items = np.concatenate([np.zeros(0, np.int64), *(np.asarray(each, dtype=np.int64) for each in lists)])
        times = ranges(np.zeros_like(lengths), lengths).astype(np.float64)
        return cls(np.append(0, np.cumsum(lengths)), items, times, np.full(len(lists), -1))

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, number: int) -> np.ndarray:
        return self.items[self.offsets[number] : self.offsets[number + 1]]

    def parts(self) -> Iterator["Sequences"]:
        """Yield ranges of the sequences that each fit in memory, without a copy."""
        if self._is_one_part:
            yield self
            return
        for rows in disk.ranges_of(self.offsets):
            offsets = self.offsets[rows.start : rows.stop + 1]
            yield self._of_events(itemgetter(slice(offsets[0], offsets[-1])), offsets - offsets[0], rows)

    def by_parts(self, function: Callable[["Sequences"], np.ndarray]) -> np.ndarray:
        """Return `function(self)`, for a function that treats each sequence by itself."""
        return function(self) if self._is_one_part else disk.joined(map(function, self.parts()))

    @property
    def sample(self) -> "Sequences":
        """The first part. Users are ordered by a hash, so it is a fair sample of them."""
        return self if self._is_one_part else self._first_part

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of events in each sequence."""
        return np.diff(self.offsets)

    @cached_property
    def rows(self) -> np.ndarray:
        """The number of the sequence that each event is in."""
        if disk.fits(len(self.items)):
            return np.repeat(np.arange(len(self)), self.lengths)
        return disk.joined(np.repeat(np.r_[rows], self.lengths[rows]) for rows in disk.ranges_of(self.offsets))

    @cached_property
    def ages(self) -> np.ndarray:
        """For each event, the number of later events in its sequence."""
        return self.by_parts(lambda part: part.offsets[1:].repeat(part.lengths) - 1 - np.arange(len(part.items)))

    @cached_property
    def positions(self) -> np.ndarray:
        """For each event, the number of earlier events in its sequence."""
        return self.by_parts(lambda part: np.arange(len(part.items)) - part.offsets[:-1].repeat(part.lengths))

    @cached_property
    def event_types(self) -> np.ndarray:
        """The type of each event. In a log without types, all have the first."""
        return np.zeros(len(self.items), np.int8) if self.types is None else self.types

    @cached_property
    def tokens(self) -> np.ndarray:
        """The `context`. Without any, it has no columns."""
        return np.zeros((len(self.items), 0), np.int64) if self.context is None else self.context

    @cached_property
    def tied(self) -> np.ndarray:
        """Whether each event has the time of the one before it in its sequence."""
        tied = np.zeros(len(self.items), dtype=bool)
        tied[1:] = self.times[1:] == self.times[:-1]
        tied[self.offsets[:-1][self.lengths > 0]] = False
        return tied

    @cached_property
    def in_order(self) -> np.ndarray:
        """The numbers of the events in the order of time.

        Where the clock is coarse, users take turns within one timestamp, as they did when the events came.
        """
        return disk.order_by(self.times, self.by_parts(_turns))

    def newest_time(self) -> float:
        """Return the time of the newest event. One that lies more than a day in the future is a mistake."""
        past = self.times <= time.time() + 86_400
        return float(self.times.max(initial=-np.inf, where=past if past.any() else True))

    def take(self, rows: np.ndarray, starts: np.ndarray | int = 0, ends: np.ndarray | None = None) -> "Sequences":
        """Return the sequences `rows`, each cut to the positions from `starts` up to `ends`."""
        lengths = (self.lengths[rows] if ends is None else ends) - starts
        firsts, offsets = self.offsets[rows] + starts, np.append(0, np.cumsum(lengths))
        if disk.fits(offsets[-1]):
            return self._of_events(itemgetter(ranges(firsts, lengths)), offsets, rows)
        spans = disk.ranges_of(offsets)
        return self._of_events(
            lambda each: disk.joined(each[ranges(firsts[s], lengths[s])] for s in spans), offsets, rows
        )

    def newest(self, count: int) -> "Sequences":
        """Return the last `count` events of each sequence."""
        return self.take(np.arange(len(self)), np.maximum(self.lengths - count, 0))

    def where(self, keep: np.ndarray) -> "Sequences":
        """Return the same sequences with only the events that `keep` marks."""
        return self._of_events(lambda each: disk.where(each, keep), disk.marked_before(keep, self.offsets), slice(None))

    def first_occurrences(self) -> np.ndarray:
        """Mark the events at which a sequence has an item for the first time."""
        return self.by_parts(_are_first)

    @property
    def _is_one_part(self) -> bool:
        return disk.fits(len(self.items)) or len(disk.ranges_of(self.offsets)) == 1

    @cached_property
    def _first_part(self) -> "Sequences":
        return next(self.parts())

    def _of_events(
        self, pick: Callable[[np.ndarray], np.ndarray], offsets: np.ndarray, rows: np.ndarray | slice
    ) -> "Sequences":
        types, context = (None if each is None else pick(each) for each in (self.types, self.context))
        at, asked = (None if each is None else each[rows] for each in (self.at, self.asked))
        return Sequences(offsets, pick(self.items), pick(self.times), self.users[rows], types, at, context, asked)


def _are_first(events: Sequences) -> np.ndarray:
    first = np.zeros(len(events.items), dtype=bool)
    first[np.unique(events.rows * (events.items.max(initial=0) + 1) + events.items, return_index=True)[1]] = True
    return first


def _turns(events: Sequences) -> np.ndarray:
    """Spread each user's events of one timestamp evenly from 0 to 1."""
    opens = np.flatnonzero(~events.tied)
    sizes = np.diff(opens, append=len(events.items))
    offsets = (np.random.default_rng(0).random(len(opens)) - opens).repeat(sizes)
    return (np.arange(len(events.items)) + offsets) / sizes.repeat(sizes)
