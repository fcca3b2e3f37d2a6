"""A process that does nothing but serve: its socket, its threads and uvicorn."""

import gc
import ipaddress
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any, cast

import pyarrow as pa
import uvicorn
from fastapi import FastAPI
from threadpoolctl import threadpool_limits

from trierec.errors import TrieRecError
from trierec.serving.app import create_app
from trierec.serving.metrics import count_across_processes
from trierec.serving.workers import supervise
from trierec.storage.folder import has_histories, read_config

logger = logging.getLogger(__name__)

MOST_THREADS = 4
"""Batches are small, so that further PyTorch threads would mostly wait for each other."""


def listen(host: str, port: int) -> socket.socket:
    """Return a listening socket.

    Raises:
        TrieRecError: The port is in use, or the address is not this machine's.
    """
    if not host:
        raise TrieRecError("--host is empty. Give 127.0.0.1 for this machine alone, or 0.0.0.0 for every interface.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise TrieRecError(f"Cannot listen on {host} port {port}: {reason}. Choose another --port or --host.") from None
    # asyncio leaves Nagle's algorithm on for such a socket, which holds each reply's body back for 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    """On SIGTERM it first says for a while that it is not ready, so that a load balancer can stop sending requests."""

    drain = 0.0

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        state = cast(FastAPI, self.config.app).state
        if sig == signal.SIGTERM and self.drain and not state.stopping:
            timer = threading.Timer(self.drain, super().handle_exit, (sig, None))
            timer.daemon = True
            timer.start()
        else:
            super().handle_exit(sig, frame)
        state.stopping = True


def run(
    folder: Path, listener: socket.socket, threads: int | None, drain: float, workers: int = 1, **options: Any
) -> None:
    """Serve a model until the process is told to stop. Requests in progress are answered first.

    Args:
        options: For `create_app`.
    """
    host, port = listener.getsockname()[:2]

    def announce() -> None:
        if options["api_key"] is None and options["read_key"] is None and not ipaddress.ip_address(host).is_loopback:
            logger.warning(
                "Anyone who can reach this port can ask about any user and change the model. Set TRIEREC_API_KEY."
            )
        if workers > 1 and not has_histories(read_config(folder.expanduser())):
            logger.warning("This model has no histories, so an event is known only to the worker that took it in.")
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        print(f"Serving {folder} on {url} (API docs: {url}/docs)", flush=True)

    serve = partial(_serve, folder, listener, threads or (1 if workers > 1 else None), drain, options)
    if workers > 1:
        supervise(serve, workers, announce)
    else:
        serve(None, announce)


def _serve(
    folder: Path,
    listener: socket.socket,
    threads: int | None,
    drain: float,
    options: dict[str, Any],
    shared: Path | None,
    loaded: Callable[[], None],
) -> None:
    # PyTorch reads this if it is ever loaded. Its threads spin while they wait, so a core is left for the event loop.
    count = threads or min(max(int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1) - 1, 1), MOST_THREADS)
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(count)
    # Compiled code gives up the GIL, and would wait 5 ms to get it back from a thread that loads an update.
    sys.setswitchinterval(0.0005)
    if shared is not None:
        count_across_processes(shared)
    # Arrow's own allocator keeps tens of megabytes for itself.
    pa.set_memory_pool(pa.system_memory_pool())
    gc.disable()
    app = create_app(folder, shared=shared, **options)
    threadpool_limits(1, "blas")
    # A full collection would otherwise stop every request while it walks the libraries' objects.
    gc.freeze()
    gc.enable()
    loaded()
    server = _Server(uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=30))
    server.drain = drain
    server.run([listener])
