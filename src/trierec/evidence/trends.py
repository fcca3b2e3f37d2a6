"""What is popular now, at several scales.

Counts fade with the number of later events, not with the clock. So a quiet month leaves the trends as they were, and
an event with a wrong time cannot wipe them out.
"""

from typing import NamedTuple

import numpy as np

from trierec.data import disk
from trierec.data.sequences import Sequences
from trierec.jit import exact_kernel, loop_kernel
from trierec.kernels.products import prefetch
from trierec.kernels.shortlists import contains
from trierec.scorers.timeline import Counted

RECENT = 7
"""The log's present time is the median of this many of its latest events."""

LEADERS = 256
"""The leading items that are kept in order for each scale, so that no request has to scan the catalogue."""

TYPE_HALF_LIFE = 1500.0
"""The half-life, in events, of an item's count of each type of event."""

WINDOW = 2000
"""A user's event is not counted if their last one on that item lies within this many of the log's events."""


class Trends(NamedTuple):
    """Faded counts of each item's events.

    Attributes:
        rates: How fast each count fades, as a logarithm per event: one for each scale, then one for each event type.
        keys: The logarithm of each count, plus its rate times the events so far, `[counts, items]`. So only the
            counts of an event's own item have to change.
        spans: The time of each item's first and of its latest event, `[2, items]`; NaN if it has none.
        clock: The events so far, the time of the first, and the times of the latest.
        leaders: The items with the highest counts at each scale, best first, `[scales, LEADERS]`; -1 in a free place.
    """

    rates: np.ndarray
    keys: np.ndarray
    spans: np.ndarray
    clock: np.ndarray
    leaders: np.ndarray


def no_trends(items: int, half_lives: list[float], types: int) -> Trends:
    """Return the trends before any event."""
    rates = np.log(2) / np.array([*half_lives, *[TYPE_HALF_LIFE] * types], np.float64)
    keys, leaders = np.full((len(rates), items), -np.inf), np.full((len(half_lives), LEADERS), -1, np.int32)
    return Trends(rates, keys, np.full((2, items), np.nan), np.zeros(2 + RECENT), leaders)


def no_window() -> np.ndarray:
    """Return what `counting` remembers before any event: their number, and then the times of the latest."""
    return np.append(0.0, np.full(WINDOW, -np.inf))


@exact_kernel
def counting(window: np.ndarray, times: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Mark the events that count, so that pairs and trends count users. `window` takes all of them in."""
    counts = np.empty(len(times), np.bool_)
    for event, time in enumerate(times):
        oldest = 1 + int(window[0]) % WINDOW
        counts[event] = not previous[event] >= window[oldest]
        window[0], window[oldest] = window[0] + 1, time
    return counts


def recent_shares(events: Sequences, items: int) -> np.ndarray:
    """Return each item's share of a log's events, whose weight halves with each tenth of the log after them."""
    counted = Counted.of(events, 0)
    counts = counting(no_window(), counted.times, counted.previous)
    trends = no_trends(items, [max(counts.sum(), 1) / 10], 0)
    for span in disk.spans(len(counts)):
        part = counted[span][counts[span]]
        count_trends(trends, 1, part.items[part.places], part.times, part.types)
    return shares(trends.keys)


def shares(keys: np.ndarray) -> np.ndarray:
    """Return each item's share of some scales' counts, on average over the scales. Before any event, all are zero."""
    counts = np.exp(keys - keys.max(1, keepdims=True, initial=0), dtype=np.float32)
    return (counts / counts.sum(1, keepdims=True).clip(min=1)).mean(0)


@loop_kernel
def present(clock: np.ndarray) -> float:
    """Return the time that the log has reached."""
    for time in clock[2:]:
        earlier = same = 0
        for other in clock[2:]:
            earlier, same = earlier + (other < time), same + (other == time)
        if earlier <= RECENT // 2 < earlier + same:
            return time
    return 0.0


@loop_kernel
def count_trends(trends: Trends, scales: int, items: np.ndarray, times: np.ndarray, types: np.ndarray) -> None:
    """Count some events. A late one has already faded as much as the log's usual pace implies."""
    rates, keys, spans, clock, leaders = trends
    for event, item in enumerate(items):
        time, ahead = times[event], items[min(event + 2, len(items) - 1)]
        for count in range(len(keys)):
            prefetch(keys[count, ahead : ahead + 1])  # type: ignore[call-arg]
        if not clock[0]:
            for place in range(1, len(clock)):
                clock[place] = time
        now = present(clock)
        clock[0] += 1
        tick = clock[0] * (1 - min(max(now - time, 0.0) / max(now - clock[1], 1.0), 1.0))
        for scale in range(scales + 1):
            count = scale if scale < scales else scales + types[event]
            if count < len(rates):
                keys[count, item] = np.logaddexp(keys[count, item], rates[count] * tick)
        for scale in range(scales):
            _promote(leaders[scale], keys[scale], item)
        if np.isnan(spans[0, item]):
            spans[0, item] = spans[1, item] = max(time, now)
        elif time >= now:
            spans[1, item] = time
        clock[2 + int(clock[0]) % RECENT] = max(time, now)


@loop_kernel
def _promote(leaders: np.ndarray, keys: np.ndarray, item: int) -> None:
    """Move an item whose count has just risen to its place. No other item's order has changed."""
    if leaders[-1] >= 0 and keys[item] < keys[leaders[-1]]:
        return
    place = 0
    while leaders[place] >= 0 and leaders[place] != item and keys[leaders[place]] >= keys[item]:
        place += 1
        if place == len(leaders):
            return
    # Without an early exit, many places are compared at once.
    last = np.int32(len(leaders) - 1)
    for later in range(len(leaders)):
        last = min(last, np.int32(later) if leaders[later] == np.int32(item) else np.int32(len(leaders)))
    rest = leaders[place : last + 1]
    for later in range(len(rest) - 1):
        rest[np.uint32(len(rest) - 1 - later)] = rest[np.uint32(len(rest) - 2 - later)]
    leaders[place] = item


@exact_kernel
def leading(trends: Trends, seen: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` items of each trend, and the first `count` that are not in the sorted array `seen`."""
    found, size = np.empty(trends.leaders.size, np.int64), 0
    for leaders in trends.leaders:
        unseen = 0
        for place, item in enumerate(leaders):
            if item < 0 or unseen == count:
                break
            is_unseen = not contains(seen, np.int64(item))
            unseen += is_unseen
            if is_unseen or place < count:
                found[size], size = item, size + 1
    return found[:size]
