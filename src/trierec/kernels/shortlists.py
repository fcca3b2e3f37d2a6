"""The best items of a score, enough of them for a list with or without the seen ones."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from trierec.jit import exact_kernel, loop_kernel

FEW, EVERYTHING = 64, np.zeros(0, np.bool_)


@loop_kernel
def place_of(ordered: np.ndarray, value: float) -> int:
    """Return what `np.searchsorted` does, which takes far longer to compile."""
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < value else (low, middle)
    return low


@loop_kernel
def contains(ordered: np.ndarray, item: int) -> bool:
    """Tell whether a sorted array has an item."""
    place = place_of(ordered, item)
    return place < len(ordered) and ordered[place] == item


@exact_kernel
def top_unseen(
    items: np.ndarray, scores: np.ndarray, floor: float, seen: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best `count` items above `floor`, and the best `count` that are not in the sorted array `seen`."""
    best, values = np.empty((2, count), np.int64), np.empty((2, count))
    sizes, least = np.zeros(2, np.int64), floor
    for number, score in enumerate(scores):
        if score > least:
            for row in range(1 if contains(seen, items[number]) else 2):
                if sizes[row] < count or score > values[row, -1]:
                    place, sizes[row] = min(sizes[row], count - 1), min(sizes[row] + 1, count)
                    while place and values[row, place - 1] < score:
                        best[row, place], values[row, place] = best[row, place - 1], values[row, place - 1]
                        place -= 1
                    best[row, place], values[row, place] = items[number], score
            least = values[1, -1] if sizes[1] == count else floor
    return best[0, : sizes[0]], best[1, : sizes[1]]


def distinct(items: np.ndarray) -> np.ndarray:
    """Return what `np.unique` does for a few numbers, in a third of its time."""
    (ordered := items.astype(np.int64).reshape(-1)).sort()
    return _without_repeats(ordered)


@exact_kernel
def _without_repeats(ordered: np.ndarray) -> np.ndarray:
    count = 0
    for item in ordered:
        if not count or item != ordered[count - 1]:
            ordered[count], count = item, count + 1
    return ordered[:count]


def top_of(scores: np.ndarray, k: int, mask: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the places and the values of the best `k` scores that a mask marks. At a tie the earlier place wins."""
    if k <= FEW and scores.dtype == np.float32:
        return _few_best(scores, k, EVERYTHING if mask is None else mask)
    places = np.arange(len(scores)) if mask is None else np.flatnonzero(mask)
    if len(places) > 4 * k:
        values = scores if mask is None else scores[places]
        least = np.partition(values, -k)[-k]
        places = np.append(places[values > least], places[values == least][:k])
    places = places[np.argsort(-scores[places], kind="stable")[:k]]
    return places, scores[places]


@exact_kernel
def _few_best(scores: np.ndarray, k: int, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    best, values, count = np.empty(k, np.int64), np.empty(k, np.float32), 0
    for number, score in enumerate(scores):
        if (count < k or score > values[k - 1]) and (not len(mask) or mask[number]):
            place, count = min(count, k - 1), min(count + 1, k)
            while place and values[place - 1] < score:
                best[place], values[place] = best[place - 1], values[place - 1]
                place -= 1
            best[place], values[place] = number, score
    return best[:count], values[:count]


@exact_kernel
def outside(items: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Mark the items that are not among the others. Both ascend."""
    marked, place = np.empty(len(items), np.bool_), 0
    for row, item in enumerate(items):
        while place < len(others) and others[place] < item:
            place += 1
        marked[row] = place == len(others) or others[place] != item
    return marked


@exact_kernel
def no_cells(most: int) -> np.ndarray:
    """Return an empty hash table for up to so many numbers. A cell holds -1, or a number's place in an array."""
    size = 8
    while size < 2 * most:
        size *= 2
    return np.full(size, -1, np.int32)


@loop_kernel
def cell_of(cells: np.ndarray, numbers: np.ndarray, number: int) -> int:
    """Return the cell that has a number's place in `numbers`, or the free one in which that belongs."""
    cell = (number * 40503) & (len(cells) - 1)
    while cells[cell] >= 0 and numbers[cells[cell]] != number:
        cell = (cell + 1) & (len(cells) - 1)
    return cell


@exact_kernel
def sorted_distinct(lists: list[np.ndarray], items: int) -> np.ndarray:
    """Return the numbers from 0 to below `items` that some lists have, ascending."""
    words, count = np.zeros(items // 64 + 1, np.uint64), 0
    for numbers in lists:
        for number in numbers:
            if 0 <= number < items:
                words[number >> 6], count = words[number >> 6] | np.uint64(1) << np.uint64(number & 63), count + 1
    found, count = np.empty(count, np.int64), 0
    for place, word in enumerate(words):
        while word:
            found[count] = 64 * place + trailing_zeros(word)  # type: ignore[call-arg]
            count, word = count + 1, word & (word - np.uint64(1))
    return found[:count]
