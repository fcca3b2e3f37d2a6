"""Events in the order in which they are counted, and a walk along them that never runs ahead of a request."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from trierec.data import disk
from trierec.data.sequences import Sequences
from trierec.scorers.history import History


@dataclass(frozen=True)
class Counted:
    """Some events, each with the items that its user had just before.

    Attributes:
        items: Runs of one user's items, oldest first.
        places: Each event's place in `items`. The other arrays also have one entry for each event.
        depths: How many of the items before that place are the user's and co-occur with the event.
        previous: The time of the user's previous positive event on the same item; NaN if there is none.
        context: As in `Sequences`, `[events, columns]`.
        rows: The number of the event's sequence, if it is from a log.
    """

    items: np.ndarray
    places: np.ndarray
    depths: np.ndarray
    previous: np.ndarray
    times: np.ndarray
    types: np.ndarray
    context: np.ndarray
    rows: np.ndarray | None = None

    @classmethod
    def of(cls, events: Sequences, reach: int) -> "Counted":
        """Return all events of a log, in the order of time."""
        depths, previous = events.by_parts(lambda part: part.positions.clip(max=reach)), events.by_parts(_previous)
        columns = (depths, previous, events.times, events.event_types, events.tokens, events.rows)
        items = np.require(events.items, np.int64, ["C", "W"])
        return cls(items, events.in_order, *(disk.take(each, events.in_order) for each in columns))

    def parts(self) -> Iterator["Counted"]:
        """Yield the events a few at a time, in their order."""
        return (self[span] for span in disk.spans(len(self.places)))

    @property
    def repeated(self) -> np.ndarray:
        """Marks the events whose user had the item before."""
        return ~np.isnan(self.previous)

    def __getitem__(self, some: slice | np.ndarray) -> "Counted":
        columns = (self.places, self.depths, self.previous, self.times, self.types, self.context)
        rows = None if self.rows is None else self.rows[some]
        return Counted(self.items, *(each[some] for each in columns), rows=rows)  # type: ignore[misc]


def _previous(events: Sequences) -> np.ndarray:
    by_pair = np.argsort(events.rows.astype(np.int64) << 32 | events.items, kind="stable")
    earlier, later, previous = by_pair[:-1], by_pair[1:], np.full(len(by_pair), np.nan)
    again = (events.rows[earlier] == events.rows[later]) & (events.items[earlier] == events.items[later])
    previous[later[again]] = events.times[earlier[again]]
    return previous


@dataclass
class Timeline:
    """Hands a log to `observe`, piece by piece. Histories must come in the order of their `moment`."""

    events: Counted
    observe: Callable[[Counted], None]
    done: int = 0

    def advance(self, history: History) -> None:
        """Hand over the events before the request or, if its time is not known, up to the history's last."""
        times = self.events.times
        if (end := history.turn) < 0:
            end = int(times.searchsorted(moment(history), "right" if np.isnan(history.at) else "left"))
        if end < self.done:
            raise ValueError("A timeline cannot go back.")
        for part in self.events[self.done : end].parts() if end > self.done else ():
            self.observe(part)
        self.done = end


def moment(history: History) -> float:
    """Return the time of a request or, if that is not known, of its history's last event."""
    return float(history.times[-1] if np.isnan(history.at) else history.at)
