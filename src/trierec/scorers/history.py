"""One user's events as scorers read them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trierec.data.sequences import Sequences

SESSION = 3600.0
"""Events this many seconds before the newest count half as much as part of the present visit."""

LONG_HISTORY = 2000
"""A ranker reads this many of a user's newest events. The older ones still count as seen and as bought."""

NOTHING = np.zeros(0, np.int64)


class History(NamedTuple):
    """One user's events, oldest first, and what else is known of a request.

    Attributes:
        at: The time of the request, or NaN.
        user: The `user_num`, or -1.
        context: The request's tokens, as in `Sequences`. It may have no entries if it has no tokens.
        among: Items that get their evidence whether or not anything puts them forward.
        turn: In a replay, how many of the timeline's events come before the request; -1 if the times say.
    """

    items: np.ndarray
    times: np.ndarray
    types: np.ndarray
    at: float
    user: int = -1
    context: np.ndarray = NOTHING
    among: np.ndarray = NOTHING
    turn: int = -1

    def newest(self, count: int) -> "History":
        """Return the last events."""
        return self.where(slice(-count, None))

    def where(self, events: np.ndarray | slice) -> "History":
        """Return the same request with only some of the events."""
        return History(self.items[events], self.times[events], self.types[events], *self[3:])


def steps_for(times: np.ndarray, baskets: bool) -> np.ndarray:
    """Return what stands for some times in a history that has none: a second for each event, or for each basket."""
    return np.cumsum(np.diff(times, prepend=-np.inf) > 0 if baskets else np.ones(len(times)), dtype=np.float64)


def histories_in(batch: Sequences) -> Iterator[History]:
    """Yield each history of a batch."""
    for row in range(len(batch)):
        events, at = slice(*batch.offsets[row : row + 2]), np.nan if batch.at is None else float(batch.at[row])
        request = (at, int(batch.users[row]), NOTHING if batch.asked is None else batch.asked[row])
        yield History(batch.items[events], batch.times[events], batch.event_types[events], *request)


def as_batch(histories: Sequence[History]) -> Sequences:
    """Return some histories as one batch."""
    items, times, types, at, users, context, *_ = zip(*histories, strict=True)
    offsets, asked = np.cumsum([0, *map(len, items)]), np.zeros((len(items), max(map(len, context))), np.int64)
    for row, tokens in enumerate(context):
        asked[row, : len(tokens)] = tokens
    events = (np.concatenate(items), np.concatenate(times), np.array(users), np.concatenate(types))
    return Sequences(offsets, *events, np.array(at), asked=asked)
