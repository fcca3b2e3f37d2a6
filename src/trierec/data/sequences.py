"""Many sequences of items, stored end to end."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return `arange(start, start + length)` for each pair, joined."""
    ends = np.cumsum(lengths)
    return np.repeat(starts - (ends - lengths), lengths) + np.arange(ends[-1] if len(ends) else 0)


@dataclass(frozen=True)
class Sequences:
    """Sequence `n` is `items[offsets[n]:offsets[n + 1]]`, oldest first.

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

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of events in each sequence."""
        return np.diff(self.offsets)

    @cached_property
    def rows(self) -> np.ndarray:
        """The number of the sequence that each event is in."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def ages(self) -> np.ndarray:
        """For each event, the number of later events in its sequence."""
        return self.offsets[1:][self.rows] - 1 - np.arange(len(self.items))

    @cached_property
    def positions(self) -> np.ndarray:
        """For each event, the number of earlier events in its sequence."""
        return np.arange(len(self.items)) - self.offsets[self.rows]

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
        tied[1:] = (self.times[1:] == self.times[:-1]) & (self.rows[1:] == self.rows[:-1])
        return tied

    def newest_time(self) -> float:
        """Return the time of the newest event. One that lies more than a day in the future is a mistake."""
        past = self.times[self.times <= time.time() + 86_400]
        return float((past if len(past) else self.times).max())

    def take(self, rows: np.ndarray, starts: np.ndarray | int = 0, ends: np.ndarray | None = None) -> "Sequences":
        """Return the sequences `rows`, each cut to the positions from `starts` up to `ends`."""
        lengths = (self.lengths[rows] if ends is None else ends) - starts
        events = ranges(self.offsets[rows] + starts, lengths)
        return self._of_events(events, np.append(0, np.cumsum(lengths)), rows)

    def newest(self, count: int) -> "Sequences":
        """Return the last `count` events of each sequence."""
        return self.take(np.arange(len(self)), np.maximum(self.lengths - count, 0))

    def where(self, keep: np.ndarray) -> "Sequences":
        """Return the same sequences with only the events that `keep` marks."""
        return self._of_events(keep, np.append(0, np.cumsum(keep))[self.offsets], slice(None))

    def first_occurrences(self) -> np.ndarray:
        """Mark the events at which a sequence has an item for the first time."""
        first = np.zeros(len(self.items), dtype=bool)
        first[np.unique(self.rows * (self.items.max(initial=0) + 1) + self.items, return_index=True)[1]] = True
        return first

    def _of_events(self, events: np.ndarray, offsets: np.ndarray, rows: np.ndarray | slice) -> "Sequences":
        types, context = (None if each is None else each[events] for each in (self.types, self.context))
        at, asked = (None if each is None else each[rows] for each in (self.at, self.asked))
        return Sequences(offsets, self.items[events], self.times[events], self.users[rows], types, at, context, asked)
