"""How alike two items are: the cosine of their vectors, or the share of a semantic ID that they have in common."""

from functools import cached_property

import numpy as np

from trierec.data import disk
from trierec.jit import exact_kernel, kernel

CELL = 1000
"""The items in an average cell of an index that is not exact."""

MOST_PAIRS = 2 * 10**9
"""The most pairs of items that are all compared."""


def comparable(content: np.ndarray) -> np.ndarray:
    """Return content as `similarity` takes it: vectors at unit length, semantic IDs as they are."""
    if content.dtype.kind != "f":
        return content
    lengths = np.sqrt(np.einsum("...w,...w->...", content, content))[..., None]
    if np.allclose(lengths, 1, atol=1e-5):
        return content
    return disk.stored(content / np.maximum(lengths, np.float32(1e-12)))


def similarity(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Compare each item of `left`, `[items, width]`, with each of `right`: `[items, others]`."""
    return left @ right.T if left.dtype.kind == "f" else _shared(np.asarray(left), np.asarray(right))


def between(content: np.ndarray, items: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Compare a few items with a few others, `[items, others]`. It copies no rows, and wakes no threads of BLAS."""
    return _dots(content, items, others) if content.dtype.kind == "f" else _shared(content[items], content[others])


def most_similar(left: np.ndarray, right: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of `right` that are most like each of `left`, `[items, up to count]`, and their similarities."""
    size, count = max(2**21 // len(right), 16), min(count, len(right))
    best = [best_of_rows(similarity(left[start : start + size], right), count) for start in range(0, len(left), size)]
    return np.concatenate([places for places, _ in best]), np.concatenate([values for _, values in best])


class Index:
    """Finds the items of a pool that are most like given ones.

    Args:
        content: That of every item, as `comparable` returns it.
        pool: The items to look among, the most important first.
        exact: Compare with the whole pool. Otherwise it is divided into cells, each around one of its items, and an
            item is compared only with the cell that it falls into.
    """

    def __init__(self, content: np.ndarray, pool: np.ndarray, exact: bool) -> None:
        self.content, self.pool, self.exact = content, np.sort(pool) if exact else pool, exact

    def nearest(self, items: np.ndarray, count: int) -> np.ndarray:
        """Return each item's nearest, `[items, up to count]`. If its cell has fewer, some are repeated."""
        if self.exact:
            return self.pool[most_similar(self.content[items], self._whole, count)[0]]
        centres, members, starts = self._cells
        found, cells = np.empty((len(items), min(count, len(self.pool))), np.int64), self._cell_of(items, centres)
        order = np.argsort(cells, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
            own = members[starts[cells[rows[0]]] : starts[cells[rows[0]] + 1]][: 8 * CELL]
            places = most_similar(self.content[items[rows]], self.content[own], count)[0]
            found[rows] = own[places[:, np.arange(found.shape[1]) % places.shape[1]]]
        return found

    @cached_property
    def _whole(self) -> np.ndarray:
        return self.content if len(self.pool) == len(self.content) else self.content[self.pool]

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        centres = self.content[self.pool[::CELL]]
        used, cells = np.unique(self._cell_of(self.pool, centres), return_inverse=True)
        return centres[used], self.pool[np.argsort(cells, kind="stable")], np.append(0, np.cumsum(np.bincount(cells)))

    def _cell_of(self, items: np.ndarray, centres: np.ndarray) -> np.ndarray:
        chunks = (items[start : start + 1024] for start in range(0, len(items), 1024))
        return np.concatenate([similarity(self.content[each], centres).argmax(1) for each in chunks])


def nearest(content: np.ndarray, items: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """Return the items of `among` that are most like each of `items`, `[items, up to count]`."""
    return Index(comparable(content), among, len(items) * len(among) <= MOST_PAIRS).nearest(items, count)


@exact_kernel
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


@kernel
def _dots(content: np.ndarray, items: np.ndarray, others: np.ndarray) -> np.ndarray:
    dots = np.empty((len(items), len(others)), np.float32)
    for row in range(len(items)):
        for column in range(len(others)):
            left, right, total = content[items[row]], content[others[column]], np.float32(0)
            for place in range(len(left)):
                total += left[place] * right[place]
            dots[row, column] = total
    return dots


@exact_kernel
def _shared(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    shares, levels = np.zeros((len(left), len(right)), np.float32), left.shape[1]
    for row in range(len(left)):
        for column in range(len(right)):
            depth = 0
            while depth < levels and left[row, depth] == right[column, depth]:
                depth += 1
            shares[row, column] = depth / levels
    return shares
