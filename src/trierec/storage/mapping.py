"""Weights that several processes share, by mapping one copy of their file into memory."""

import errno
import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock

from trierec.data import disk
from trierec.errors import TrieRecError
from trierec.kernels.layers import Arrays
from trierec.storage.shared import Fetched

_KINDS = {"F": "f", "I": "i", "U": "u", "B": "b"}
"""NumPy's kinds of number, by the first letter of their names in safetensors."""

_held: dict[Path, IO[bytes]] = {}
"""By its note, each copy that this process offers to the others."""


def read_weights(file: Path | Fetched) -> Arrays:
    """Return the arrays of a safetensors file, for this process alone."""
    with file.open("rb") as opened:
        return _views(disk.content_of(opened))


def mapped(place: Path, path: Path | Fetched) -> Arrays:
    """Return the arrays of a safetensors file as views of a copy, which the processes that name one `place` share.

    The file itself is not mapped, since the process would crash if someone wrote over it. The copy has no name, so
    the system frees it when the last process has let go of it, however that ends. Only Linux lets another process open
    such a file, and elsewhere each makes its own. A page that a process changes becomes its own.

    Raises:
        TrieRecError: The temporary folder has no room for the copy.
    """
    note, size = (
        place / f"{path.name.partition('.')[0]}.json",
        path.stat().st_size if isinstance(path, Path) else len(path.data),
    )
    source = [str(path), size, path.stat().st_mtime_ns] if isinstance(path, Path) else [path.name]
    with FileLock(place / "lock"):
        try:
            copy = _offered(note, source) or _copied(path)
            offer = {
                "source": source,
                "link": f"/proc/{os.getpid()}/fd/{copy.fileno()}",
                "id": _identity(copy.fileno()),
            }
            note.write_text(json.dumps(offer))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise TrieRecError(
                f"The temporary folder {tempfile.gettempdir()} has no room for the {size / 1e6:,.0f} MB of "
                "weights that the workers share. Free some, or set TMPDIR to another folder."
            ) from None
        if (earlier := _held.get(note)) is not None:
            earlier.close()
        _held[note] = copy
        data = np.asarray(np.memmap(copy, mode="c"))
    return _views(data)


def shared_numbers(place: Path, count: int) -> np.ndarray:
    """Return an array of int64 that every process which names the same place reads and writes."""
    with (place / "numbers").open("ab") as file:
        file.truncate(8 * count)
    return np.asarray(np.memmap(place / "numbers", np.int64, "r+"))


def _views(data: np.ndarray) -> Arrays:
    start, arrays = 8 + int(data[:8].view("<u8")[0]), {}
    for name, entry in json.loads(data[8:start].tobytes()).items():
        kind, bits = entry["dtype"][0], 8 if entry["dtype"] == "BOOL" else int(entry["dtype"][1:])
        own = data[start:][slice(*entry["data_offsets"])]
        arrays[name] = own.view(f"{_KINDS[kind]}{bits // 8}").reshape(entry["shape"])
    return arrays


def _offered(note: Path, source: list) -> IO[bytes] | None:
    """Open the copy that the last process made or opened, unless that has ended or had other weights."""
    with suppress(OSError, ValueError):
        offer = json.loads(note.read_text())
        if offer["source"] == source and _identity(offer["link"]) == offer["id"]:
            return Path(offer["link"]).open("rb")
    return None


def _copied(path: Path | Fetched) -> IO[bytes]:
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with path.open("rb") as file:
        shutil.copyfileobj(file, copy)
    copy.flush()
    return copy


def _identity(file: str | int) -> list[int]:
    stat = os.stat(file)
    return [stat.st_dev, stat.st_ino]
