"""The model that is being served, which follows its folder."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from trierec.errors import StorageError, TrieRecError
from trierec.memory import return_freed_memory
from trierec.model.intake import check_forgettable, erasure
from trierec.ranking.loading import Device
from trierec.record.journal import JOURNAL_FILES
from trierec.serving.feed import Feed, Receipt
from trierec.serving.responder import Responder
from trierec.serving.upkeep import Upkeep
from trierec.storage import maintenance
from trierec.storage.folder import read_config, stamp
from trierec.storage.home import open_shop
from trierec.storage.mapping import mapped, read_weights, shared_numbers
from trierec.storage.shared import Folder, SharedFolder, locate

logger = logging.getLogger(__name__)

POLL_SECONDS = 1.0
VERSION_DIGITS = 12
RETRY_SECONDS = 60.0
"""An update that failed is tried again as soon as a file changes, and otherwise after this long."""

KEEP_UP_SECONDS = 0.05

GATHER_SECONDS, RECONNECT_SECONDS = 0.02, 0.2
"""The pauses after reading what other hosts have written, so that a stream comes in batches, and after a failure."""

SHUTDOWN_SECONDS = 15.0
"""A server that stops waits this long for its journal to be folded in, so that the next start is quick."""

PATIENCE = 5.0
"""The seconds for which a request to forget a user waits for the folder."""

T = TypeVar("T")


@dataclass(frozen=True)
class Loaded:
    """A warm model with its live events, the start of its folder's checksum, and the Unix time when it was ready."""

    feed: Feed
    version: str
    loaded_at: float

    @property
    def responder(self) -> Responder:
        """What answers now. A live event that brings a new item replaces it."""
        return self.feed.responder


class LiveModel:
    """Holds a folder's newest model that works. A batch reads `current` once, so a swap never splits it.

    Args:
        shared: A folder through which several processes share the weights.
        number: The version to hold in place of the newest. Such a model only answers.

    Attributes:
        error: Why the folder's present model is not the one being served, or None.
        journal_error: Why the journal could not be read the last time, or None.
        swaps: The updates that were loaded; `failures` counts the attempts that failed.
    """

    def __init__(self, folder: Folder, device: str, shared: Path | None = None, number: int | None = None) -> None:
        self.folder, self.device, self._number = locate(folder), _pick(device), number
        self._read = read_weights if shared is None else partial(mapped, shared)
        self.error: str | None = None
        self.journal_error: str | None = None
        self._feeding, self._following = threading.Lock(), threading.Lock()
        self._writes = None if shared is None else shared_numbers(shared, 1)
        self._seen = [0]
        self._upkeep = Upkeep(self.folder, self.refresh)
        self.current = self._load()
        self.swaps = self.failures = 0
        self._failed_on: object = None
        self._retry_at = 0.0

    def take(self, requests: Sequence[Sequence[dict[str, Any]]]) -> list[Receipt | TrieRecError]:
        """Journal and observe the events of some requests. A swap comes wholly before that, or after."""
        self.keep_up()
        if self._is_cut_off:
            return [StorageError(self.journal_error)] * len(requests)
        with self._writing():
            return self.current.feed.take(requests)

    def keep_up(self) -> None:
        """Take in what another worker has just journalled, unless this one is busy with a long change."""
        latest = self._seen if self._writes is None else self._writes.tolist()
        if latest != self._seen and self._may_read():
            try:
                self._read_journal(self.current.feed)
                self._seen = latest
            finally:
                self._feeding.release()

    def at_version(self, number: int) -> "LiveModel":
        """Load a version of the same folder's weights."""
        return LiveModel(self.folder, str(self.device or "cpu"), number=number)

    def abreast_of(self, other: Loaded) -> Loaded:
        """Return the current model once it has the events that another has, unless it is busy with a long change."""
        if self.current.feed.home.mark != other.feed.home.mark and self._may_read():
            try:
                self._read_journal(self.current.feed)
            finally:
                self._feeding.release()
        return self.current

    def change(self, make: Callable[[Feed], T]) -> T:
        """Change the record through the feed, once it has all that other servers have written."""
        if self._is_cut_off:
            raise StorageError(self.journal_error)
        with self._writing():
            self._read_journal(self.current.feed)
            return make(self.current.feed)

    def forget(self, user: str) -> bool:
        """Erase a user, first for every worker and then from the folder's files. Tell whether they were known.

        Raises:
            StorageError: The folder cannot be written now. Asking again finishes the work.
        """

        def erase(feed: Feed) -> bool:
            check_forgettable(feed.shop.model.histories.have_weights)
            change, known = erasure(feed.shop.record, [user])
            feed.commit([change])
            return known

        known = self.change(erase)
        return (self.current.feed.durable and maintenance.purge(self.folder.resolve(), PATIENCE)) or known

    def tend(self, patience: float = 0, stopping: bool = False) -> None:
        """Have the journal folded into the folder if that is due, and wait up to some seconds for the result."""
        if self.current.feed.needs_upkeep(stopping):
            self._upkeep.start(self.current.version, is_awaited=patience > 0).wait(patience)

    def refresh(self) -> None:
        """Load the folder's model if it has changed, and other servers' events. The old model answers meanwhile."""
        if self._is_cut_off:
            self._follow_journal()
        with self._following:
            self._follow_model()
        self._follow_journal()

    @property
    def _is_cut_off(self) -> bool:
        """Whether the database is away. Each attempt may then take seconds, so only the background makes any."""
        return self.journal_error is not None and isinstance(self.folder, SharedFolder)

    def _may_read(self) -> bool:
        return not self._is_cut_off and self._feeding.acquire(timeout=KEEP_UP_SECONDS)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Write to the journal, and tell the other workers before the request is answered."""
        with self._feeding:
            try:
                yield
            finally:
                if self._writes is not None:
                    self._writes[0] = secrets.randbits(62)
        self.tend()

    def _follow_model(self) -> None:
        if self._is_cut_off:
            return
        listing = self._listing()
        if listing == self._failed_on and time.monotonic() < self._retry_at:
            return
        try:
            config, moved = read_config(self.folder), self.folder.resolve() != self.current.feed.journal.folder
            if moved or not config["checksum"].startswith(self.current.version):
                with self._upkeep.resting_after():
                    loaded, last = self._load(), self.current.responder
                    loaded.responder.warm(last.conditions.copy(), last.has_searched)
                self._swap(loaded)
                self.swaps += 1
                logger.info("Now serving version %s.", self.current.version)
            self.error = self._failed_on = None
        except Exception as error:
            if isinstance(error, StorageError) and isinstance(self.folder, SharedFolder):
                if str(error) != self.error:
                    logger.warning("Still serving version %s. %s", self.current.version, error)
                self.error = str(error)
            # While files are still being copied in, it is too early to call the update damaged.
            elif self._listing() == listing:
                self.error = str(error) if isinstance(error, TrieRecError) else f"{type(error).__name__}: {error}"
                self.failures += 1
                self._failed_on, self._retry_at = listing, time.monotonic() + RETRY_SECONDS
                logger.warning("Still serving version %s. The update failed: %s", self.current.version, self.error)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Refresh in a thread of its own for the length of a block."""
        stop = threading.Event()

        def watch() -> None:
            _logged(lambda: self.current.responder.warm({}))
            while not stop.wait(POLL_SECONDS):
                _logged(self.refresh)
                self.tend()

        threads = [threading.Thread(target=watch, name="trierec-watch")]
        if isinstance(self.folder, SharedFolder):
            threads.append(threading.Thread(target=self._listen, args=(self.folder, stop), name="trierec-listen"))
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()
            self.tend(SHUTDOWN_SECONDS, stopping=True)

    def _listen(self, folder: SharedFolder, stop: threading.Event) -> None:
        """Read the journal as soon as the database says that it has grown."""
        while not stop.is_set():
            with suppress(StorageError), folder.store.listening() as wait:
                _logged(self._follow_journal)
                while not stop.wait(GATHER_SECONDS):
                    if wait(POLL_SECONDS):
                        _logged(self._follow_journal)
            stop.wait(RECONNECT_SECONDS)

    def _follow_journal(self) -> None:
        with self._feeding:
            self._read_journal(self.current.feed)

    def _load(self) -> Loaded:
        feed = Feed(*open_shop(self.folder.resolve(), self.device, self._read, serving=True, number=self._number))
        self._read_journal(feed)
        feed.responder.check()
        return_freed_memory()
        return Loaded(feed, feed.home.checksum[:VERSION_DIGITS], time.time())

    def _swap(self, loaded: Loaded) -> None:
        """Bring a model up to the last event and serve it. Only events wait for this."""
        with self._feeding:
            if self._number is None:
                loaded.feed.succeed(self.current.feed)
            self._read_journal(loaded.feed)
            if self._is_cut_off:  # The old model has changes that this one lacks.
                raise StorageError(self.journal_error)
            self.current = loaded

    def _read_journal(self, feed: Feed) -> None:
        try:
            feed.read_journal()
            self.journal_error = None
        except StorageError as error:
            if str(error) != self.journal_error:
                logger.warning("Answering without the journal's newer events. %s", error)
            self.journal_error = str(error)

    def _listing(self) -> object:
        try:
            if isinstance(self.folder, SharedFolder):
                return stamp(self.folder)
            stats = {
                path.name: path.stat()
                for path in self.folder.iterdir()
                if not path.name.startswith((".", *JOURNAL_FILES))
            }
        except (OSError, StorageError):
            return {}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}


def _logged(step: Callable[[], None]) -> None:
    """Run a step of the thread that follows the folder, which no failure may end."""
    try:
        step()
    except Exception:
        logger.exception("The server goes on after an error.")


def _pick(device: str) -> Device:
    """A compiled model answers one request sooner than a GPU would, so PyTorch is loaded only if one is asked for."""
    if device in ("auto", "cpu"):
        return None
    from trierec.devices import pick_device

    return pick_device(device)
