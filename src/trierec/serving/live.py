"""The model that is being served, which follows its folder."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from trierec.errors import TrieRecError
from trierec.serving.responder import Responder
from trierec.storage import codec
from trierec.storage.folder import read_config

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
VERSION_DIGITS = 12
RETRY_SECONDS = 60.0
"""An update that failed is tried again as soon as a file changes, and otherwise after this long."""


@dataclass(frozen=True)
class Loaded:
    """A warm model, the start of its folder's checksum, and the Unix time at which it was ready."""

    responder: Responder
    version: str
    loaded_at: float


class LiveModel:
    """Holds a folder's newest model that works. A batch reads `current` once, so a swap never splits it.

    Attributes:
        error: Why the folder's present model is not the one being served, or None.
        swaps: The updates that were loaded; `failures` counts the attempts that failed.
    """

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.folder, self.device = folder, device
        self.current = self._load({})
        self.error: str | None = None
        self.swaps = self.failures = 0
        self._failed_on: object = None
        self._retry_at = 0.0

    def refresh(self) -> None:
        """Load the folder's model if it has changed. Whatever goes wrong, the old one keeps answering."""
        listing = self._listing()
        if listing == self._failed_on and time.monotonic() < self._retry_at:
            return
        try:
            if not read_config(self.folder)["checksum"].startswith(self.current.version):
                self.current = self._load(self.current.responder.conditions.copy())
                self.swaps += 1
                logger.info("Now serving version %s.", self.current.version)
            self.error = self._failed_on = None
        except Exception as error:
            # While files are still being copied in, it is too early to call the update damaged.
            if self._listing() == listing:
                self.error = str(error) if isinstance(error, TrieRecError) else f"{type(error).__name__}: {error}"
                self.failures += 1
                self._failed_on, self._retry_at = listing, time.monotonic() + RETRY_SECONDS
                logger.warning("Still serving version %s. The update failed: %s", self.current.version, self.error)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Refresh in a thread of its own for the length of a block."""
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(POLL_SECONDS):
                self.refresh()

        thread = threading.Thread(target=watch, name="trierec-watch")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _load(self, conditions: Mapping[str, Any]) -> Loaded:
        model, checksum = codec.load_version(self.folder, self.device)
        responder = Responder(model)
        responder.warm(conditions)
        return Loaded(responder, checksum[:VERSION_DIGITS], time.time())

    def _listing(self) -> dict[str, tuple[int, int]]:
        try:
            stats = {path.name: path.stat() for path in self.folder.iterdir()}
        except OSError:
            return {}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}
