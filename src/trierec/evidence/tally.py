"""Counts of pairs of any two numbers, in a table of bounded size."""

import math
from typing import NamedTuple

import numpy as np

from trierec.jit import loop_kernel

WAYS = 8
"""The slots in which a given pair can be. When all are taken, the smallest count makes room."""

FEWEST_SLOTS, MOST_SLOTS = 2**14, 2**22

COUNT, FADED, TICK = range(3)

HALF_LIFE = 2000.0
"""After so many later events, an event counts half in `FADED`."""


class Tally(NamedTuple):
    """A hash table.

    Attributes:
        keys: 0 in a free slot.
        values: The `COUNT`, the `FADED` count, and the number of the event that last changed it, `[slots, 3]`.
    """

    keys: np.ndarray
    values: np.ndarray


def no_tally(pairs: int) -> Tally:
    """Return an empty table with room for about so many pairs."""
    slots = 2 ** math.ceil(math.log2(min(max(pairs, FEWEST_SLOTS), MOST_SLOTS))) if pairs else WAYS
    return Tally(np.zeros(slots, np.int64), np.zeros((slots, 3), np.float32))


@loop_kernel
def pair_key(first: int, second: int) -> int:
    """Return a key other than 0 for two numbers."""
    mixed = (np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(mixed ^ (mixed >> np.uint64(29))) | 1  # type: ignore[return-value]


@loop_kernel
def _slot(tally: Tally, key: int) -> int:
    """Return the slot that has a key or, if none does, the one with the smallest count of those that may."""
    weakest = start = (key >> 24) & (len(tally.keys) - WAYS)
    for way in range(WAYS):
        if tally.keys[start + way] == key or tally.keys[start + way] == 0:
            return start + way
    for way in range(WAYS):
        weakest = start + way if tally.values[start + way, COUNT] < tally.values[weakest, COUNT] else weakest
    return weakest


@loop_kernel
def tallied(tally: Tally, first: int, second: int, tick: float) -> tuple[float, float]:
    """Return a pair's count, and its faded count after `tick` events."""
    key = pair_key(first, second)
    slot = _slot(tally, key)
    if tally.keys[slot] != key:
        return 0.0, 0.0
    fading = math.exp(min(tally.values[slot, TICK] - tick, 0.0) * (math.log(2) / HALF_LIFE))
    return float(tally.values[slot, COUNT]), tally.values[slot, FADED] * fading


@loop_kernel
def tally_up(tally: Tally, first: int, second: int, weight: float, tick: float) -> float:
    """Add to a pair's counts, and return the unfaded one."""
    (count, faded), key = tallied(tally, first, second, tick), pair_key(first, second)
    slot = _slot(tally, key)
    values, tally.keys[slot] = tally.values[slot], key
    values[COUNT], values[FADED], values[TICK] = count + weight, faded + weight, tick
    return count + weight
