"""Long arrays, mapped from temporary files. Those have no name, so they go with the array however a process ends."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

import numpy as np

from trierec.errors import StorageError

PART = 2**21
"""The rows that are worked on at once."""

_PIECE = 1 << 24


def fits(rows: int) -> bool:
    """Tell whether so many rows are one part."""
    return rows <= PART


def is_light(size: int) -> bool:
    """Tell whether so many bytes stay in memory."""
    return size <= 16 * PART


def spans(rows: int) -> list[slice]:
    """Cut some rows into parts. No rows are one empty part."""
    return [slice(start, min(start + PART, rows)) for start in range(0, max(rows, 1), PART)]


def ranges_of(offsets: np.ndarray) -> list[slice]:
    """Cut sequences that lie end to end, between their `offsets`, into ranges of about one part each."""
    ends = np.unique(
        [*offsets.searchsorted([span.stop for span in spans(offsets[-1])][:-1]), len(offsets) - 1]
    ).tolist()
    return list(map(slice, [0, *ends], ends))


def thinned(rows: int) -> slice:
    """Return even steps through some rows, which make one part at most."""
    return slice(None, None, max(math.ceil(rows / PART), 1))


@contextmanager
def scratch(*, spooled: bool = False) -> Iterator[IO[bytes]]:
    """Yield a temporary file to write and then to map. One that is `spooled` stays in memory while it is light.

    Raises:
        StorageError: The temporary folder has no room.
    """
    try:
        with tempfile.SpooledTemporaryFile(16 * PART) if spooled else tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        raise no_room(error.strerror) from None


def no_room(reason: object) -> StorageError:
    """Return the error for a temporary folder that cannot be written to."""
    return StorageError(
        f"Cannot keep large data in the temporary folder {tempfile.gettempdir()}: {reason}. "
        "Free some space, or set TMPDIR to another folder."
    )


def mapped(file: IO[bytes], dtype: Any = np.uint8) -> np.ndarray:
    """Return the content of a file, which may be closed afterwards."""
    file.flush()
    return np.asarray(np.memmap(file, dtype, "r+"))


def joined(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Return one or more arrays of one type end to end."""
    rest, held, size = iter(parts), [], 0
    for part in rest:
        held.append(part)
        if not is_light(size := size + part.nbytes):
            break
    else:
        return held[0] if len(held) == 1 else np.concatenate(held)
    with scratch() as file:
        for each in chain(held, rest):
            file.write(np.ascontiguousarray(each, part.dtype).reshape(-1).view(np.uint8).data)
        return mapped(file, part.dtype).reshape(-1, *part.shape[1:])


def content_of(file: IO[bytes]) -> np.ndarray:
    """Return a copy of a file's bytes. The file itself is not mapped, since writing over it would crash the process."""
    pieces = (np.frombuffer(each, np.uint8) for each in iter(lambda: file.read(_PIECE), b""))
    return joined(chain([np.zeros(0, np.uint8)], pieces))


def stored(array: np.ndarray) -> np.ndarray:
    """Return a light array as it is, and a copy on disk of any other."""
    return joined([array])


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return an array of zeros to fill. Its file is written out at once, so that a full disk is an error here."""
    if is_light(size := math.prod(shape) * np.dtype(dtype).itemsize):
        return np.zeros(shape, dtype)
    zeros = np.zeros(min(size, _PIECE), np.uint8)
    return joined(zeros[: size - start] for start in range(0, size, _PIECE)).view(dtype).reshape(shape)


def by_parts(function: Callable[..., np.ndarray], *columns: Any) -> np.ndarray:
    """Return `function(*columns)`, for a function that treats each row by itself."""
    if fits(len(columns[0])):
        return function(*columns)
    return joined(function(*(each[span] for each in columns)) for span in spans(len(columns[0])))


def as_type(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return a contiguous copy of some type."""
    return by_parts(lambda some: some.astype(dtype), array)


def take(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return `array[places]`."""
    return by_parts(lambda some: array.take(some, 0), places)


def where(array: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Return `array[marked]`. If all of a long array is marked, it is not copied."""
    return array if not fits(len(array)) and marked.all() else by_parts(np.ndarray.__getitem__, array, marked)


def nonzero(marked: np.ndarray) -> np.ndarray:
    """Return the places that are marked."""
    return joined(np.flatnonzero(marked[span]) + span.start for span in spans(len(marked)))


def counts(codes: np.ndarray, size: int, marked: np.ndarray | None = None) -> np.ndarray:
    """Return how often each number from 0 up to `size` occurs, among all codes or the marked ones."""
    found = np.zeros(size, np.int64)
    for span in spans(len(codes)):
        kept = codes[span] >= 0
        found += np.bincount(codes[span][kept if marked is None else kept & marked[span]], minlength=size)
    return found


def marked_before(marked: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return how many rows are marked before each of some places, which ascend."""
    if fits(len(marked)):
        return np.append(0, np.cumsum(marked))[places]
    found, total = np.zeros(len(places), np.int64), 0
    for span in spans(len(marked)):
        running, own = total + np.cumsum(marked[span]), slice(*places.searchsorted([span.start, span.stop], "right"))
        found[own], total = running[places[own] - span.start - 1], running[-1]
    return found
