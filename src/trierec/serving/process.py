"""The processes that do nothing but serve: their socket, their threads and uvicorn."""

import asyncio
import gc
import logging
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import pyarrow as pa
import uvicorn
from fastapi import FastAPI
from threadpoolctl import threadpool_limits
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

from trierec.errors import TrieRecError
from trierec.plugins import load_plugin
from trierec.serving.access import is_loopback
from trierec.serving.app import create_app
from trierec.serving.metrics import count_across_processes
from trierec.storage.folder import has_histories, read_config
from trierec.storage.shared import Folder, SharedFolder

logger = logging.getLogger(__name__)

MOST_THREADS = 4
"""Batches are small, so that further PyTorch threads would mostly wait for each other."""

CLIENT_SECONDS = 30.0
"""The time that a client has to read a reply and to send the whole of its next request."""

_UVICORN: dict[str, Any] = {
    "log_level": "warning",
    "access_log": False,
    "timeout_graceful_shutdown": 30,
    # A worker cannot answer its supervisor while it compiles.
    "timeout_worker_healthcheck": 300,
}


def listen(host: str, port: int, anywhere: bool) -> socket.socket:
    """Return a listening socket. Unless it may be `anywhere`, its address must be a loopback.

    Raises:
        TrieRecError: It is not, or the port is in use, or the address is not this machine's.
    """
    if not host:
        raise TrieRecError("--host is empty. Give 127.0.0.1 for this machine alone, or 0.0.0.0 for every interface.")
    if not (anywhere or is_loopback(host)):
        raise TrieRecError(
            f"Without a key, anyone who can reach {host} could list your customers and change the model. Set "
            "TRIEREC_API_KEY, or use --host 127.0.0.1. If something else guards the port, add --unsafe-no-key."
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise TrieRecError(f"Cannot listen on {host} port {port}: {reason}. Choose another --port or --host.") from None
    # asyncio leaves Nagle's algorithm on for such a socket, which holds each reply's body back for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class TimedProtocol(HttpToolsProtocol):
    """Drops a client that keeps the server waiting. uvicorn's own timeout ends with a request's first byte."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait_for_client(True)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self.cycle is not None and not self.cycle.response_complete and not self.flow.write_paused:
            self._wait_for_client(False)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._wait_for_client(True)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._wait_for_client(True)

    def connection_lost(self, exc: Exception | None) -> None:
        self._wait_for_client(False)
        super().connection_lost(exc)

    def _wait_for_client(self, waiting: bool) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self.loop.call_later(CLIENT_SECONDS, self.transport.abort) if waiting else None


class _Workers(Multiprocess):
    """uvicorn's supervisor, which also waits for its workers to load, and passes a second signal on to them."""

    greeting = ""

    def init_processes(self) -> None:
        super().init_processes()
        for worker in self.processes:
            while not (self.signal_queue or worker.wait_until_ready(1)):
                if worker.exitcode is not None:
                    self.terminate_all()
                    self.join_all()
                    raise TrieRecError(f"A worker ended with status {worker.exitcode} before it had loaded the model.")
        print(self.greeting, flush=True)

    def join_all(self) -> None:
        for worker in self.processes:
            while worker.exitcode is None:
                worker.process.join(0.1)
                if self.signal_queue:
                    self.signal_queue.clear()
                    self.terminate_all()


def run(
    folder: Folder, listener: socket.socket, threads: int | None, drain: float, workers: int = 1, **options: Any
) -> None:
    """Serve a model until the process is told to stop. Requests in progress are answered first.

    Args:
        options: For `create_app`, and the `plugins` that each process runs first.
    """
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    greeting = f"Serving {folder} on {url} (API docs: {url}/docs)"
    if (workers > 1 or isinstance(folder, SharedFolder)) and not has_histories(read_config(folder)):
        logger.warning("This model has no histories, so an event is known only to the worker that took it in.")
    if workers == 1:
        app = _load(folder, threads, options)

        def started() -> FastAPI:
            _drain_first(app, drain)
            print(greeting, flush=True)
            return app

        uvicorn.Server(uvicorn.Config(started, factory=True, http=TimedProtocol, **_UVICORN)).run([listener])
        return
    with tempfile.TemporaryDirectory(prefix="trierec-") as shared:
        start = partial(_start_worker, folder, threads or 1, drain, options | {"shared": Path(shared)})
        config = uvicorn.Config(start, factory=True, workers=workers, http=TimedProtocol, **_UVICORN)
        supervisor = _Workers(config, [listener])
        supervisor.greeting = greeting
        supervisor.run()


def _start_worker(folder: Folder, threads: int, drain: float, options: dict[str, Any]) -> FastAPI:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("trierec").setLevel(logging.INFO)
    threading.Thread(target=_stop_with_supervisor, args=(options["shared"],), daemon=True).start()
    count_across_processes(options["shared"])
    try:
        app = _load(folder, threads, options)
    except (TrieRecError, OSError) as error:
        sys.exit(f"Error: {error}")
    _drain_first(app, drain)
    return app


def _stop_with_supervisor(shared: Path) -> None:
    """If the supervisor is killed, free the port and clear up in its place."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        shutil.rmtree(shared, ignore_errors=True)
        os.kill(os.getpid(), signal.SIGINT)


def _drain_first(app: FastAPI, seconds: float) -> None:
    """Have the app say for a while after SIGTERM that it is not ready, and only then let uvicorn's handler stop it."""
    stop: Any = signal.getsignal(signal.SIGTERM)

    def handle(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGTERM and seconds and not app.state.stopping:
            timer = threading.Timer(seconds, stop, (number, None))
            timer.daemon = True
            timer.start()
        else:
            stop(number, frame)
        app.state.stopping = True

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)


def _load(folder: Folder, threads: int | None, options: dict[str, Any]) -> FastAPI:
    # PyTorch reads this if it is ever loaded. Its threads spin while they wait, so a core is left for the event loop.
    count = threads or min(max(int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1) - 1, 1), MOST_THREADS)
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(count)
    # Compiled code gives up the GIL, and would wait 5 ms to get it back from a thread that loads an update.
    sys.setswitchinterval(0.0005)
    # Arrow's own allocator keeps tens of megabytes for itself.
    pa.set_memory_pool(pa.system_memory_pool())
    for file in options.pop("plugins", ()):
        load_plugin(file)
    gc.disable()
    try:
        app = create_app(folder, **options)
        threadpool_limits(1, "blas")
        # A full collection would otherwise stop every request while it walks the libraries' objects.
        gc.freeze()
    finally:
        gc.enable()
    return app
