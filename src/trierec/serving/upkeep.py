"""Folding a served folder's journal into its files, apart from all requests.

That reads the descriptions of new items, which may load the text encoder, and it keeps the journal short. One process
does it, and every server then loads the result as it would any other save.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import Timeout

from trierec.record.journal import Journal
from trierec.storage import folder as folders
from trierec.storage.home import open_shop, save_shop
from trierec.storage.shared import Folder

logger = logging.getLogger(__name__)

RETRY_SECONDS = 60.0

REST = 4
"""After a round or a load, none starts for so many times as long, unless somebody waits for it."""


class Upkeep:
    """Runs one round at a time, in a thread that does not keep the process alive.

    Args:
        done: Called after each round that went well.
    """

    def __init__(self, folder: Folder, done: Callable[[], None]) -> None:
        self._folder, self._done = folder, done
        self._lock, self._idle, self._wanted, self._retry_at = threading.Lock(), threading.Event(), "", 0.0
        self._rested_at = 0.0
        self._idle.set()

    @contextmanager
    def resting_after(self) -> Iterator[None]:
        """Time some work, so that a large model's rounds and loads take only a small part of the time."""
        started = time.monotonic()
        yield
        self._rested_at = max(self._rested_at, time.monotonic() + REST * (time.monotonic() - started))

    def start(self, version: str, *, is_awaited: bool) -> threading.Event:
        """Start a round for the folder with a checksum that begins so, and return what is set when none runs."""
        with self._lock:
            self._wanted = version
            if self._idle.is_set() and time.monotonic() >= max(self._retry_at, 0 if is_awaited else self._rested_at):
                self._idle.clear()
                threading.Thread(target=self._run, name="trierec-upkeep", daemon=True).start()
        return self._idle

    def _run(self) -> None:
        try:
            folder = self._folder.resolve()
            Journal(folder).engine.check_writable()
            with self.resting_after(), suppress(Timeout), folders.turn(folder, folders.UPKEEP, RETRY_SECONDS):
                _fold(folder, self._wanted)
            self._done()
        except Exception as error:
            logger.warning("The journal is not folded into the model's folder for now: %s", error)
            self._retry_at = time.monotonic() + RETRY_SECONDS
        finally:
            self._idle.set()


def _fold(folder: Folder, version: str) -> None:
    """Save the folder's model with all that it has read, unless another process gets there first."""
    if not folders.read_config(folder)["checksum"].startswith(version):
        return
    shop, home = open_shop(folder, None)
    with folders.locked(folder, RETRY_SECONDS):
        if folders.read_config(folder)["checksum"] == home.checksum:
            save_shop(shop, home, folder, None)
