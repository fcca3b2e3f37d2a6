"""Events in the order in which they are counted, and a walk along them that never runs ahead of a request."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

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
        order = in_order(events)
        by_pair = np.argsort(events.rows.astype(np.int64) << 32 | events.items, kind="stable")
        earlier, later, previous = by_pair[:-1], by_pair[1:], np.full(len(order), np.nan)
        again = (events.rows[earlier] == events.rows[later]) & (events.items[earlier] == events.items[later])
        previous[later[again]] = events.times[earlier[again]]
        columns = (
            events.positions.clip(max=reach),
            previous,
            events.times,
            events.event_types,
            events.tokens,
            events.rows,
        )
        return cls(np.array(events.items, np.int64), order, *(each[order] for each in columns))

    @property
    def repeated(self) -> np.ndarray:
        """Marks the events whose user had the item before."""
        return ~np.isnan(self.previous)

    def __getitem__(self, some: slice | np.ndarray) -> "Counted":
        columns = (self.places, self.depths, self.previous, self.times, self.types, self.context)
        rows = None if self.rows is None else self.rows[some]
        return Counted(self.items, *(each[some] for each in columns), rows=rows)  # type: ignore[misc]


def in_order(events: Sequences) -> np.ndarray:
    """Return the numbers of a log's events in the order of time.

    Where the clock is coarse, users take turns within one timestamp, as they did when the events came.
    """
    opens = np.flatnonzero(~events.tied)
    sizes = np.diff(opens, append=len(events.items))
    offsets = (np.random.default_rng(0).random(len(opens)) - opens).repeat(sizes)
    return np.lexsort(((np.arange(len(events.items)) + offsets) / sizes.repeat(sizes), events.times))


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
        if end > self.done:
            self.observe(self.events[self.done : end])
        self.done = end


def moment(history: History) -> float:
    """Return the time of a request or, if that is not known, of its history's last event."""
    return float(history.times[-1] if np.isnan(history.at) else history.at)
