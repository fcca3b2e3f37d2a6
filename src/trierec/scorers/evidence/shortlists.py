"""The best items of a score, enough of them for a list with or without the seen ones."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def top_unseen(items: np.ndarray, scores: np.ndarray, floor: float, seen: np.ndarray, count: int) -> np.ndarray:
    """Return the best `count` items above `floor`, and the best `count` that are not in the sorted array `seen`."""
    best, values = np.full((2, count), -1), np.full((2, count), floor)
    for number, score in enumerate(scores):
        if score > values[1, -1]:
            where = np.searchsorted(seen, items[number])
            for row in range(1 if where < len(seen) and seen[where] == items[number] else 2):
                if score > values[row, -1]:
                    place = count - 1
                    while place and values[row, place - 1] < score:
                        best[row, place], values[row, place] = best[row, place - 1], values[row, place - 1]
                        place -= 1
                    best[row, place], values[row, place] = items[number], score
    found = best.ravel()
    return found[found >= 0]


def top_of(scores: np.ndarray, k: int, mask: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the places and the values of the best `k` scores that a mask marks. At a tie the earlier place wins."""
    places = np.arange(len(scores)) if mask is None else np.flatnonzero(mask)
    if len(places) > 4 * k:
        values = scores if mask is None else scores[places]
        least = np.partition(values, -k)[-k]
        places = np.append(places[values > least], places[values == least][:k])
    places = places[np.argsort(-scores[places], kind="stable")[:k]]
    return places, scores[places]
