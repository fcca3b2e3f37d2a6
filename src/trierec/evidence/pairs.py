"""Which items co-occur, in a table of bounded size that an event updates in constant time."""

from typing import NamedTuple

import numpy as np

from trierec.jit import exact_kernel, loop_kernel
from trierec.kernels.products import prefetch

NEXT, AFTER, BEFORE = range(3)
"""A pair's weights: how often the neighbour came right after the item, soon after it, and shortly before it."""

WAYS = 16
"""The slots of an item's row in which a given neighbour can be. When all are taken, the weakest pair makes room."""

MOST_SLOTS = 2**24
"""The size of the table, as far as a row of two sets of ways for each item allows."""


class Pairs(NamedTuple):
    """A row of neighbours for each item.

    Attributes:
        neighbours: `[items, slots]`; -1 in a free slot.
        weights: `[items, slots, 3]`.
        events: The events of each item.
        repeats: Those of them whose user had the item before.
    """

    neighbours: np.ndarray
    weights: np.ndarray
    events: np.ndarray
    repeats: np.ndarray


def slots_for(items: int, events: int) -> int:
    """Return the width of a row: the more events an item has, the more neighbours it keeps."""
    return WAYS * int(max(min(np.clip(events / items, 8, 32), MOST_SLOTS / WAYS / items), 2))


def no_pairs(items: int, slots: int) -> Pairs:
    """Return an empty table."""
    counts = (np.zeros(items, np.float32) for _ in range(2))
    return Pairs(np.full((items, slots), -1, np.int32), np.zeros((items, slots, 3), np.float32), *counts)


def strongest(pairs: Pairs, count: int, backward: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
    """Return each item's strongest neighbours and their strengths, `[items, up to count]`; -1 in a free place."""
    near, damping = pairs.neighbours[:, :count].copy(), np.sqrt(np.sqrt(pairs.events + 1))
    found = np.empty(near.shape, np.float32)
    for rows in (slice(start, start + 4096) for start in range(0, len(near), 4096)):
        neighbours, weights = pairs.neighbours[rows], pairs.weights[rows]
        strengths = (weights[..., AFTER] + np.float32(backward) * weights[..., BEFORE]) / damping[neighbours]
        best = np.argsort(-strengths, axis=1, kind="stable")[:, :count]
        near[rows], found[rows] = np.take_along_axis(neighbours, best, 1), np.take_along_axis(strengths, best, 1)
    return near, found


@loop_kernel
def find(neighbours: np.ndarray, item: int, neighbour: int) -> int:
    """Return the slot of a pair in the item's row, or -1."""
    first = np.uint32(neighbour) % np.uint32(neighbours.shape[1] // WAYS) * WAYS
    ways, found = neighbours[item, first : first + WAYS], np.int32(-1)
    # Without an early exit, all ways are compared at once.
    for way in range(WAYS):
        found = max(found, np.int32(way) if ways[way] == np.int32(neighbour) else np.int32(-1))
    return int(first) + int(found) if found >= 0 else -1


@loop_kernel
def _send_for(neighbours: np.ndarray, weights: np.ndarray, item: int, neighbour: int) -> None:
    first = np.uint32(neighbour) % np.uint32(neighbours.shape[1] // WAYS) * WAYS
    prefetch(neighbours[item, first : first + WAYS + 1])  # type: ignore[call-arg]
    prefetch(weights[item, first : first + WAYS + 1])  # type: ignore[call-arg]


@loop_kernel
def _claim(neighbours: np.ndarray, weights: np.ndarray, item: int, neighbour: int) -> int:
    slot = find(neighbours, item, neighbour)
    if slot >= 0:
        return slot
    first, least = neighbour % (neighbours.shape[1] // WAYS) * WAYS, np.inf
    for each in range(first, first + WAYS):
        strength = weights[item, each, AFTER] + weights[item, each, BEFORE] / 2
        if strength < least:
            slot, least = each, strength
    neighbours[item, slot] = neighbour
    for direction in range(3):
        weights[item, slot, direction] = 0
    return slot


@loop_kernel
def count_pairs(
    pairs: Pairs,
    items: np.ndarray,
    events: np.ndarray,
    depths: np.ndarray,
    repeated: np.ndarray,
    decay: float,
    once: bool,
) -> None:
    """Count some events, in the order given.

    Args:
        items: Runs of one user's items, oldest first.
        events: Places in `items`.
        depths: For each event, how many of the items before it are paired with it.
        repeated: For each event, whether its user had the item before.
        decay: A pair's weight is multiplied by this for each event between the two.
        once: Pair an event only with the nearest of several on one item.
    """
    neighbours, weights = pairs.neighbours, pairs.weights
    for number, event in enumerate(events):
        # In a large table nearly every row is out of the cache, so those of the next event are sent for now.
        ahead = min(number + 1, len(events) - 1)
        for gap in range(1, depths[ahead] + 1):
            _send_for(neighbours, weights, items[events[ahead] - gap], items[events[ahead]])
            _send_for(neighbours, weights, items[events[ahead]], items[events[ahead] - gap])
        prefetch(items[max(events[min(number + 2, len(events) - 1)] - 10, 0) :][:17])  # type: ignore[call-arg]
        item, weight = items[event], 1.0
        pairs.events[item] += 1
        pairs.repeats[item] += repeated[number]
        for gap in range(1, depths[number] + 1):
            earlier, again = items[event - gap], False
            for nearer in range(1, gap if once else 0):
                again |= items[event - nearer] == earlier
            if not again:
                slot = _claim(neighbours, weights, earlier, item)
                weights[earlier, slot, NEXT] += gap == 1
                weights[earlier, slot, AFTER] += weight
                slot = _claim(neighbours, weights, item, earlier)
                weights[item, slot, BEFORE] += weight
            weight *= decay


@exact_kernel
def pair_scores(pairs: Pairs, history: np.ndarray, decay: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the items that co-occur with a history's, and how strongly. The newer ones of the history count more."""
    most = min(len(history) * pairs.neighbours.shape[1], len(pairs.events))
    # An open hash table, since clearing a score for every item of a large catalogue would cost more than the rest.
    size = min(4 * most + 1, len(pairs.events))
    places, found, scores = np.full(size, -1, np.int32), np.empty(most, np.int64), np.zeros(most, np.float32)
    count, weight = 0, 1.0
    for item in history[::-1]:
        scale = np.float32(weight / np.sqrt(pairs.events[item] + 1))
        for slot, neighbour in enumerate(pairs.neighbours[item]):
            if neighbour >= 0:
                cell = neighbour if neighbour < size else neighbour % size
                while places[cell] >= 0 and found[places[cell]] != neighbour:
                    cell = (cell + 1) % size
                if places[cell] < 0:
                    places[cell], found[count], count = count, neighbour, count + 1
                scores[places[cell]] += scale * (
                    pairs.weights[item, slot, AFTER] + pairs.weights[item, slot, BEFORE] / 2
                )
        weight *= decay
    for place in range(count):
        scores[place] /= np.sqrt(np.sqrt(pairs.events[found[place]] + np.float32(1)))
    return found[:count], scores[:count]
