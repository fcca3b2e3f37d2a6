"""The arrays that go in and out of a tokenizer, and their checks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trierec.errors import TrieRecError

_ROWS_PER_CHUNK = 8192


@dataclass(frozen=True)
class Features:
    """What a quantizer knows of some items. Every array is float32 with one row for each item."""

    vectors: np.ndarray
    """Content vectors `[items, width]`."""
    behaviour: np.ndarray | None = None
    """Vectors learned from the log, if the quantizer sets `needs_behaviour`."""
    fields: Sequence[np.ndarray] = ()
    """One array of vectors for each text field, coarse to fine, if the quantizer sets `needs_fields`."""

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: np.ndarray) -> "Features":
        behaviour = None if self.behaviour is None else self.behaviour[rows]
        return Features(self.vectors[rows], behaviour, [field[rows] for field in self.fields])

    def arrays(self) -> list[np.ndarray]:
        """Return the vectors, the behaviour vectors if there are any, and the fields."""
        return [self.vectors, *([] if self.behaviour is None else [self.behaviour]), *self.fields]


def signature(*arrays: np.ndarray) -> np.ndarray:
    """Return each item's place along one fixed direction, as float64 `[items]`.

    Equal rows get equal numbers and others, in practice, do not. Sorting by it gives an order that follows content
    alone and, unlike a hash, mostly survives rounding.
    """
    total = np.zeros(len(arrays[0]))
    for number, array in enumerate(arrays):
        direction = np.random.default_rng(number).standard_normal(array.shape[1])
        for start in range(0, len(array), _ROWS_PER_CHUNK):
            rows = slice(start, start + _ROWS_PER_CHUNK)
            # A matrix product may round a row differently at another place in the array.
            total[rows] += np.multiply(array[rows], direction, order="C").sum(axis=1)
    return total


def count_distinct(vectors: np.ndarray) -> int:
    """Return the number of different rows."""
    return len(np.unique(signature(vectors)))


def as_vectors(given: object, name: str, count: int | None = None) -> np.ndarray:
    """Return finite float32 `[items, width]`, with `count` rows if that is given, or raise `TrieRecError`."""
    try:
        vectors = np.asarray(given, np.float32)
    except (TypeError, ValueError) as error:
        raise TrieRecError(
            f"The {name} are not rows of numbers of one length. Give an array [items, width]."
        ) from error
    if vectors.ndim != 2 or not vectors.size:
        raise TrieRecError(f"The {name} have shape {vectors.shape}. Give a non-empty array [items, width].")
    if count is not None and len(vectors) != count:
        raise TrieRecError(f"There are {len(vectors)} {name} for {count} items. Give one for each item.")
    if len(bad := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
        raise TrieRecError(f"Row {bad[0]} of the {name} holds NaN or infinity. Give finite numbers for every item.")
    return vectors


def as_codes(given: object, name: str) -> np.ndarray:
    """Return non-negative int64 `[items, levels]`, or raise `TrieRecError`."""
    cure = "Give an array [items, levels] of integers from zero up."
    try:
        codes = np.asarray(given)
    except ValueError as error:
        raise TrieRecError(f"The {name} differ in length. {cure}") from error
    if codes.ndim != 2 or not codes.shape[1] or codes.dtype.kind not in "iub":
        raise TrieRecError(f"The {name} have shape {codes.shape} and type {codes.dtype}. {cure}")
    codes = codes.astype(np.int64, copy=False)
    if (codes < 0).any():
        raise TrieRecError(f"The {name} hold {codes.min()}. {cure}")
    return codes
