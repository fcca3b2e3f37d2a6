"""How alike two items are: the cosine of their vectors, or the share of a semantic ID that they have in common."""

import numpy as np
from numba import njit


def comparable(content: np.ndarray) -> np.ndarray:
    """Return content as `similarity` takes it: vectors at unit length, semantic IDs as they are."""
    if content.dtype.kind != "f":
        return content
    lengths = np.sqrt(np.einsum("...w,...w->...", content, content))[..., None]
    return content if np.allclose(lengths, 1, atol=1e-5) else content / np.maximum(lengths, np.float32(1e-12))


def similarity(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compare each item of `left`, `[items, width]`, with each of `right`: `[items, others]`."""
    return left @ right.T if left.dtype.kind == "f" else _shared(np.asarray(left), np.asarray(right))


def most_similar(left: np.ndarray, right: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of `right` that are most like each of `left`, `[items, up to count]`, and their similarities."""
    size, count = max(2**21 // len(right), 16), min(count, len(right))
    best = [best_of_rows(similarity(left[start : start + size], right), count) for start in range(0, len(left), size)]
    return np.concatenate([places for places, _ in best]), np.concatenate([values for _, values in best])


def nearest(content: np.ndarray, items: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """Return the items of `among` that are most like each of `items`, `[items, up to count]`."""
    return among[most_similar(comparable(content[items]), comparable(content[among]), count)[0]]


@njit(cache=True, nogil=True)
def best_of_rows(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and the values of each row's few best scores. At a tie the earlier column wins."""
    best, values = np.zeros((len(scores), count), np.int64), np.full((len(scores), count), -np.inf, np.float32)
    for row in range(len(scores)):
        least = values[row, -1]
        for column, score in enumerate(scores[row]):
            if score > least:
                place = count - 1
                while place and values[row, place - 1] < score:
                    best[row, place], values[row, place] = best[row, place - 1], values[row, place - 1]
                    place -= 1
                best[row, place], values[row, place] = column, score
                least = values[row, -1]
    return best, values


@njit(cache=True, nogil=True)
def _shared(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    shares, levels = np.zeros((len(left), len(right)), np.float32), left.shape[1]
    for row in range(len(left)):
        for column in range(len(right)):
            depth = 0
            while depth < levels and left[row, depth] == right[column, depth]:
                depth += 1
            shares[row, column] = depth / levels
    return shares
