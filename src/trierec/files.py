"""Replacing a file in one step, so that no reader ever sees a part of it."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(target: Path, drafts: Path | None = None) -> Iterator[Path]:
    """Yield a draft to write. If the block ends well, it reaches the disk and takes the target's name and permissions.

    Args:
        drafts: The folder of the draft, on the target's file system. Unset, it is the target's own.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = (drafts or target.parent) / f".{secrets.token_hex(8)}.partial"
    draft.touch()
    try:
        # Read before the draft is written, since safetensors leaves its file readable by the owner alone.
        mode = (target if target.exists() else draft).stat().st_mode
        yield draft
        flush(draft)
        draft.chmod(mode)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk. Windows has no way to ask it of a folder."""
    if path.is_file() or os.name == "posix":
        descriptor = os.open(path, os.O_RDWR if path.is_file() else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
