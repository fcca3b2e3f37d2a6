"""The features that the counts give each candidate of a request.

Each group has a function that names its columns and one that sets them. A weighting is saved with the names that it
reads, so a feature may be added or moved. One whose meaning changes needs a new name.
"""

import math

import numpy as np

from trierec.evidence.pairs import AFTER, BEFORE, Pairs, find
from trierec.evidence.trends import Trends, present
from trierec.jit import inner_kernel, inner_loop, loop_kernel
from trierec.kernels.layers import log1p
from trierec.kernels.shortlists import cell_of, no_cells, place_of
from trierec.scorers.history import SESSION

WAYS = ("last", "second last", "by recency", "all alike", "by time")
"""The ways of weighing a history's events. Each type of event adds one more, by recency within that type."""

PROFILES = len(WAYS)

OWN_PAST = 1000
"""The newest events of a history that are looked through for repeats."""


def _typed(name: str, types: int) -> list[str]:
    return [f"{name} {number}" for number in range(types)]


def request_names(types: int) -> list[str]:
    """Name the columns of `fill_request`."""
    history = ["timed", "pause", "last gap", "length", "length of the visit"]
    return [*history, *_typed("last event has type", types), "events of the last item", "events"]


def pair_names(types: int) -> list[str]:
    """Name the columns of `fill_pairs`."""
    directions, ways = ("next", "after", "before"), [*WAYS, *_typed("type", types)]
    weighed = [f"{direction}, {way}" for direction in directions for way in ways]
    return [*weighed, *(f"{direction}, unscaled" for direction in directions), "paired events"]


def habit_names(types: int) -> list[str]:
    """Name the columns of `fill_habits`."""
    own = ["strength", "count", "rate", "visits since", "events since", "minutes since", "faded count"]
    return [*own, *_typed("strength of type", types), "others come back", "variety"]


def trend_names(half_lives: list[float], types: int) -> list[str]:
    """Name the columns of `fill_trends`."""
    return ["known", "has events", "age", "idle", *_typed("scale", len(half_lives)), *_typed("type", types)]


@inner_kernel
def fill_request(
    out: np.ndarray,
    events: np.ndarray,
    items: np.ndarray,
    history: np.ndarray,
    times: np.ndarray,
    types: np.ndarray,
    at: float,
) -> None:
    """Set the history's length and pace, the time since its last event, its type, and the events of two items.

    Args:
        events: The events of each item.
    """
    timed, row = not math.isnan(at), np.zeros(out.shape[1], np.float32)
    row[0] = timed
    if len(history):
        row[1] = math.log1p(max(at - times[-1], 0.0) if timed else 0.0)
        row[2], row[3] = math.log1p(times[-1] - times[max(len(times) - 2, 0)]), math.log1p(len(times))
        row[4], row[-2] = math.log1p(len(times) - place_of(times, times[-1] - SESSION)), math.log1p(events[history[-1]])
        if types[-1] < len(row) - 7:
            row[5 + types[-1]] = 1
    for place, item in enumerate(items):
        row[-1] = log1p(events[item])
        for column, value in enumerate(row):
            out[place, column] = value


@inner_loop
def fill_pairs(
    out: np.ndarray,
    pairs: Pairs,
    items: np.ndarray,
    history: np.ndarray,
    times: np.ndarray,
    types: np.ndarray,
    decay: float,
) -> None:
    """Set each direction's co-occurrence under each profile, that with the last item, and the events that have any."""
    ways = (out.shape[1] - 4) // 3
    for event, source in enumerate(history):
        age, scale = len(history) - 1 - event, 30 / math.sqrt(pairs.events[source] + 1)
        profile = (1.0 * (age == 0), 1.0 * (age == 1), decay**age, 1.0, 1 / (1 + (times[-1] - times[event]) / SESSION))
        for row, item in enumerate(items):
            slot = find(pairs.neighbours, source, item)
            if slot >= 0:
                for direction in range(3):
                    weight = pairs.weights[source, slot, direction]
                    for way in range(PROFILES):
                        out[row, direction * ways + way] += weight * scale * profile[way]
                    if PROFILES + types[event] < ways:
                        out[row, direction * ways + PROFILES + types[event]] += weight * scale * profile[2]
                    if age == 0:
                        out[row, 3 * ways + direction] = weight
                out[row, -1] += pairs.weights[source, slot, AFTER] + pairs.weights[source, slot, BEFORE] > 0
    for row in range(len(out)):
        for column in range(out.shape[1]):
            out[row, column] = log1p(out[row, column])


@loop_kernel
def fill_trends(out: np.ndarray, trends: Trends, items: np.ndarray) -> None:
    """Set a one, whether each item has events yet, its age, its idle time and its counts, `[items, 4 + counts]`."""
    now, one = present(trends.clock), np.float32(1)
    for row, item in enumerate(items):
        out[row, 0] = 1
        if not math.isnan(trends.spans[0, item]):
            out[row, 1] = 1
            for which in range(2):
                out[row, 2 + which] = math.log(np.float32(1 + max(now - trends.spans[which, item], 0.0) / 60))
            for count, rate in enumerate(trends.rates):
                # A count below that is lost in a float32.
                key = trends.keys[count, item] - rate * trends.clock[0]
                if key > -20:
                    out[row, 4 + count] = math.log(one + np.float32(10) * math.exp(np.float32(key)))


@inner_kernel
def habit_features(
    history: np.ndarray, times: np.ndarray, types: np.ndarray, at: float, kinds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the history's distinct items, and how often and how lately the user had each, `[items, 7 + kinds]`.

    The first column is the strength of the habit. Events at one timestamp are one visit. The logarithms are left to
    `fill_habits`, which needs few of them.
    """
    events, newest = min(len(history), OWN_PAST), len(history) - 1
    items, habits, cells = np.empty(events, np.int64), np.zeros((events, 7 + kinds), np.float32), no_cells(events)
    count, since, faded = 0, 0, 1.0
    for event in range(newest, newest - events, -1):
        if event < newest and times[event + 1] > times[event]:
            since, faded = since + 1, 0.8 * faded
        cell = cell_of(cells, items, history[event])
        if cells[cell] < 0:
            waited = (at if at > times[newest] else times[newest]) - times[event]
            habits[count, 3], habits[count, 4], habits[count, 5] = since, newest - event, waited / 60
            cells[cell], items[count], count = count, history[event], count + 1
        own = habits[cells[cell]]
        own[0], own[1], own[6] = own[0] + 10 / (1 + since), own[1] + 1, own[6] + faded
        if types[event] < kinds:
            own[7 + types[event]] += 1 / (1 + since)
    for place in range(count):
        habits[place, 2] = 10 * habits[place, 1] / (since + 1)
    return items[:count], habits[:count]


@inner_loop
def fill_habits(
    out: np.ndarray, pairs: Pairs, items: np.ndarray, past: np.ndarray, habits: np.ndarray, events: int
) -> None:
    """Set what `habit_features` found in so many events, how often others come back, and the history's variety."""
    for place, item in enumerate(past):
        row = place_of(items, item)
        if row < len(items) and items[row] == item:
            for column in range(habits.shape[1]):
                out[row, column] = log1p(habits[place, column])
    for row, item in enumerate(items):
        out[row, -2] = (pairs.repeats[item] + 1) / (pairs.events[item] + 4)
        out[row, -1] = len(past) / min(max(events, 1), OWN_PAST)
