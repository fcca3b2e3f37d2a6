"""The best items of a score, enough of them for a list with or without the seen ones."""

import numpy as np
from numba import njit


@njit(cache=True)
def top_unseen(scores: np.ndarray, floor: float, seen: np.ndarray, count: int) -> np.ndarray:
    """Return the best `count` items above `floor`, and the best `count` that are not in the sorted array `seen`."""
    best, values, next_seen = np.full((2, count), -1), np.full((2, count), floor), 0
    for item, score in enumerate(scores):
        if score > values[1, -1]:
            while next_seen < len(seen) and seen[next_seen] < item:
                next_seen += 1
            for row in range(1 if next_seen < len(seen) and seen[next_seen] == item else 2):
                if score > values[row, -1]:
                    place = count - 1
                    while place and values[row, place - 1] < score:
                        best[row, place], values[row, place] = best[row, place - 1], values[row, place - 1]
                        place -= 1
                    best[row, place], values[row, place] = item, score
    found = best.ravel()
    return found[found >= 0]
