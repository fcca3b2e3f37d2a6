"""What is popular now, at several scales.

Counts fade with the number of later events, not with the clock. So a quiet month leaves the trends as they were, and
an event with a wrong time cannot wipe them out.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

RECENT = 7
"""The log's present time is the median of this many of its latest events."""

TYPE_HALF_LIFE = 1500.0
"""The half-life, in events, of an item's count of each type of event."""


class Trends(NamedTuple):
    """Faded counts of each item's events.

    Attributes:
        rates: How fast each count fades, as a logarithm per event: one for each scale, then one for each event type.
        keys: The logarithm of each count, plus its rate times the events so far, `[counts, items]`. So only the
            counts of an event's own item have to change.
        spans: The time of each item's first and of its latest event, `[2, items]`; NaN if it has none.
        clock: The events so far, the time of the first, and the times of the latest.
    """

    rates: np.ndarray
    keys: np.ndarray
    spans: np.ndarray
    clock: np.ndarray


def no_trends(items: int, half_lives: list[float], types: int) -> Trends:
    """Return the trends before any event."""
    rates = np.log(2) / np.array([*half_lives, *[TYPE_HALF_LIFE] * types], np.float64)
    return Trends(rates, np.full((len(rates), items), -np.inf), np.full((2, items), np.nan), np.zeros(2 + RECENT))


@njit(cache=True)
def present(clock: np.ndarray) -> float:
    """Return the time that the log has reached."""
    for time in clock[2:]:
        earlier = same = 0
        for other in clock[2:]:
            earlier, same = earlier + (other < time), same + (other == time)
        if earlier <= RECENT // 2 < earlier + same:
            return time
    return 0.0


@njit(cache=True, nogil=True)
def count_trends(trends: Trends, scales: int, items: np.ndarray, times: np.ndarray, types: np.ndarray) -> None:
    """Count some events. A late one has already faded as much as the log's usual pace implies."""
    rates, keys, spans, clock = trends
    for event, item in enumerate(items):
        time = times[event]
        if not clock[0]:
            clock[1:] = time
        now = present(clock)
        clock[0] += 1
        tick = clock[0] * (1 - min(max(now - time, 0.0) / max(now - clock[1], 1.0), 1.0))
        for scale in range(scales + 1):
            count = scale if scale < scales else scales + types[event]
            if count < len(rates):
                keys[count, item] = np.logaddexp(keys[count, item], rates[count] * tick)
        if np.isnan(spans[0, item]):
            spans[0, item] = spans[1, item] = max(time, now)
        elif time >= now:
            spans[1, item] = time
        clock[2 + int(clock[0]) % RECENT] = max(time, now)


def trend_features(trends: Trends, items: np.ndarray) -> np.ndarray:
    """Return whether items have events yet, their age, their idle time and their counts, `[items, 3 + counts]`."""
    counts = np.exp(trends.keys[:, items] - trends.rates[:, None] * trends.clock[0])
    ages = np.maximum(present(trends.clock) - trends.spans[:, items], 0)
    return np.vstack([~np.isnan(ages[0]), np.log1p(np.nan_to_num(ages) / 60), np.log1p(10 * counts)]).T
