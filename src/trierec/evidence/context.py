"""Which items were had in each context: the pairs of a token and an item."""

import math
from typing import NamedTuple

import numpy as np

from trierec.evidence.tally import Tally, tallied, tally_up
from trierec.jit import inner_loop, loop_kernel

LEADERS = 48
"""The items that a token puts forward."""

FEWEST_ROWS, MOST_ROWS, PROBES = 2**10, 2**16, 8

TOTAL = -1
"""Paired with a token, it counts all of its events."""

_NAMES = ("total", "count", "share", "lift", "faded count")
WIDTH = len(_NAMES)


class Leaders(NamedTuple):
    """A hash table of the items with the most events of each token.

    Attributes:
        tokens: 0 in a free row.
        items: `[rows, LEADERS]`, like their `counts`; -1 in a free place.
    """

    tokens: np.ndarray
    items: np.ndarray
    counts: np.ndarray


def no_leaders(tokens: int) -> Leaders:
    """Return an empty table with room for so many tokens, and as many again."""
    rows = 2 ** math.ceil(math.log2(min(max(3 * tokens, FEWEST_ROWS), MOST_ROWS))) if tokens else 1
    return Leaders(
        np.zeros(rows, np.int64), np.full((rows, LEADERS), -1, np.int32), np.zeros((rows, LEADERS), np.float32)
    )


def context_names(columns: list[str]) -> list[str]:
    """Name the columns of `fill_context`."""
    return [f"{column}, {name}" for column in columns for name in _NAMES]


@loop_kernel
def row_of(leaders: Leaders, token: int) -> int:
    """Return a token's row or, if it has none, a free one or that of the rarest token among those it may have."""
    weakest = token & (len(leaders.tokens) - 1)
    for step in range(PROBES):
        row = (token + step) & (len(leaders.tokens) - 1)
        if leaders.tokens[row] == token or leaders.tokens[row] == 0:
            return row
        weakest = row if leaders.counts[row, 0] < leaders.counts[weakest, 0] else weakest
    return weakest


@loop_kernel
def count_context(tally: Tally, leaders: Leaders, items: np.ndarray, context: np.ndarray, tick: float) -> None:
    """Count some events, which come after `tick` others."""
    for event, item in enumerate(items):
        for token in context[event]:
            if token:
                tally_up(tally, token, TOTAL, 1.0, tick + event)
                _promote(leaders, token, item, tally_up(tally, token, item, 1.0, tick + event))


@inner_loop
def _promote(leaders: Leaders, token: int, item: int, count: float) -> None:
    """Keep a token's items in the order of their counts. Among equals, the latest comes first."""
    row = row_of(leaders, token)
    items, counts = leaders.items[row], leaders.counts[row]
    if leaders.tokens[row] != token:
        leaders.tokens[row] = token
        for place in range(LEADERS):
            items[place], counts[place] = -1, 0
    place = 0
    while place < LEADERS - 1 and items[place] != item:
        place += 1
    if counts[place] <= count:
        while place and counts[place - 1] <= count:
            items[place], counts[place], place = items[place - 1], counts[place - 1], place - 1
        items[place], counts[place] = item, count


@inner_loop
def fill_context(
    out: np.ndarray, tally: Tally, events: np.ndarray, items: np.ndarray, context: np.ndarray, tick: float
) -> None:
    """Set the features of each token. A lift says how much commoner an item is with it than among all `tick` events."""
    for column in range(min(len(context), out.shape[1] // WIDTH)):
        token = context[column]
        total = tallied(tally, token, TOTAL, tick)[0] if token else 0.0
        for row in range(len(items) if total else 0):
            (count, faded), own = tallied(tally, token, items[row], tick), out[row, WIDTH * column :]
            own[0], own[1], own[2] = math.log1p(total), math.log1p(count), math.log1p(1000 * count / (total + 5))
            own[3], own[4] = math.log((count + 0.5) / (events[items[row]] * total / tick + 0.5)), math.log1p(10 * faded)
