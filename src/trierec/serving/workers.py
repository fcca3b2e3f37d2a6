"""Several processes that serve one socket, and the process that watches them."""

import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from trierec.errors import TrieRecError

logger = logging.getLogger(__name__)

Serve = Callable[[Path, Callable[[], None]], None]
"""Serves until it is told to stop, given the workers' common folder and what to call once its model is loaded."""


def supervise(serve: Serve, count: int, started: Callable[[], None]) -> None:
    """Run some workers until SIGTERM or Ctrl-C, and replace any that dies.

    Raises:
        TrieRecError: A worker could not start.
    """
    workers: list[multiprocessing.Process] = []
    stopping = threading.Event()
    owner = os.getpid()

    def stop(*_: object) -> None:
        if os.getpid() != owner:  # A worker has this handler for its first moments.
            os._exit(0)
        stopping.set()
        for worker in workers:
            worker.terminate()

    with tempfile.TemporaryDirectory(prefix="trierec-") as shared:

        def start() -> Any:
            reader, writer = multiprocessing.Pipe(duplex=False)
            workers.append(worker := multiprocessing.Process(target=_work, args=(serve, Path(shared), writer)))
            worker.start()
            writer.close()
            return reader

        earlier = {each: signal.signal(each, stop) for each in (signal.SIGINT, signal.SIGTERM)}
        try:
            for reader in [start() for _ in range(count)]:
                if (problem := _outcome(reader)) and not stopping.is_set():
                    raise TrieRecError(problem)
            started()
            while wait([each.sentinel for each in workers]) and not stopping.wait(1):
                for worker in [each for each in workers if not each.is_alive()]:
                    logger.warning("A worker ended with status %s. Starting another.", worker.exitcode)
                    workers.remove(worker)
                    if problem := _outcome(start()):
                        logger.warning("%s", problem)
        finally:
            if not stopping.is_set():
                stop()
            for worker in workers:
                worker.join()
            for number, handler in earlier.items():
                signal.signal(number, handler)


def _outcome(reader: Any) -> str:
    try:
        return str(reader.recv())
    except EOFError:
        return "A worker ended before it had loaded the model. It may have run out of memory."


def _work(serve: Serve, shared: Path, writer: Any) -> None:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_DFL)
    if hasattr(os, "setpgrp"):
        # Ctrl-C then reaches only the supervisor, so that a worker is not told to stop twice.
        os.setpgrp()
    threading.Thread(target=_outlive_nobody, daemon=True).start()
    try:
        serve(shared, lambda: writer.send(""))
    except TrieRecError as error:
        with suppress(OSError):
            writer.send(str(error))
        sys.exit(2)


def _outlive_nobody() -> None:
    """Stop this worker if its supervisor is killed, so that the port becomes free."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
