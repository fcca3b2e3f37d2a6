"""What a user's own events say: about the request as a whole, and about the items that they had before."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trierec.data.sequences import Sequences

SESSION = 3600.0
"""Events this many seconds before the newest count half as much as part of the present visit."""

OWN_PAST = 1000
"""The newest events of a history that are looked through for repeats."""


class History(NamedTuple):
    """One user's events, oldest first, and the time of the request; NaN if that is not known."""

    items: np.ndarray
    times: np.ndarray
    types: np.ndarray
    at: float

    def newest(self, count: int) -> "History":
        """Return the last events."""
        return History(self.items[-count:], self.times[-count:], self.types[-count:], self.at)


def histories_in(batch: Sequences) -> Iterator[History]:
    """Yield each history of a batch."""
    for row in range(len(batch)):
        events, at = slice(*batch.offsets[row : row + 2]), np.nan if batch.at is None else float(batch.at[row])
        yield History(batch.items[events], batch.times[events], batch.event_types[events], at)


def profiles(history: History, decay: float, types: int) -> np.ndarray:
    """Weigh the events in several ways, `[events, 5 + types]`.

    The ways are: the last event alone, the one before it, by recency, all alike, by nearness in time, and by recency
    within each type.
    """
    ages = np.arange(len(history.items))[::-1]
    recency, nearness = decay**ages, 1 / (1 + (history.times[-1] - history.times) / SESSION)
    by_type = recency[:, None] * (history.types[:, None] == np.arange(types))
    return np.column_stack([ages == 0, ages == 1, recency, np.ones(len(ages)), nearness, by_type]).astype(np.float32)


def request_features(history: History, types: int) -> np.ndarray:
    """Return the history's length and pace, the time since its last event, and that event's type, `[5 + types]`."""
    times, timed = history.times, not np.isnan(history.at)
    gap, step = max(history.at - times[-1], 0.0) if timed else 0.0, times[-1] - times[-2:][0]
    lengths = (len(times), len(times) - np.searchsorted(times, times[-1] - SESSION))
    return np.concatenate([[timed], np.log1p([gap, step, *lengths]), history.types[-1] == np.arange(types)])


def habit_features(history: History, types: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the history's distinct items, and how often and how lately the user had each, `[items, 7 + types]`.

    The first column is the strength of the habit. Events at one timestamp are one visit.
    """
    items, places = np.unique(history.items, return_inverse=True)
    visits = np.cumsum(np.diff(history.times, prepend=history.times[0]) > 0)
    since = visits[-1] - visits
    last = np.zeros(len(items), np.int64)
    last[places] = np.arange(len(places))
    weights = 1 / (1.0 + since)
    sums = [weights, np.ones(len(places)), 0.8**since, *(weights * (history.types == each) for each in range(types))]
    strength, count, *rest = (np.bincount(places, each) for each in sums)
    waited = np.maximum(np.fmax(history.at, history.times[-1]) - history.times[last], 0) / 60
    columns = [10 * strength, count, 10 * count / (since[0] + 1), since[last], len(places) - 1 - last, waited, *rest]
    return items, np.log1p(np.column_stack(columns))
