"""A process that does nothing but serve: its socket, its threads and uvicorn."""

import gc
import ipaddress
import logging
import signal
import socket
import sys
import threading
from pathlib import Path
from types import FrameType
from typing import Any, cast

import torch
import uvicorn
from fastapi import FastAPI

from trierec.errors import TrieRecError
from trierec.serving.app import create_app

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


def run(folder: Path, listener: socket.socket, threads: int | None, drain: float, **options: Any) -> None:
    """Serve a model until the process is told to stop. Requests in progress are answered first.

    Args:
        options: For `create_app`.
    """
    # PyTorch's threads spin while they wait, so a core is left for the event loop.
    torch.set_num_threads(threads or min(max(torch.get_num_threads() - 1, 1), MOST_THREADS))
    # Each tensor operation gives up the GIL, and would wait 5 ms to get it back from a thread that loads an update.
    sys.setswitchinterval(0.0005)
    # A full collection would otherwise stop every request while it walks the libraries' objects.
    gc.freeze()
    app = create_app(folder, **options)
    host, port = listener.getsockname()[:2]
    if options["api_key"] is None and options["read_key"] is None and not ipaddress.ip_address(host).is_loopback:
        logger.warning(
            "Anyone who can reach this port can ask about any user and change the model. Set TRIEREC_API_KEY."
        )
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(f"Serving {folder} on {url} (API docs: {url}/docs)", flush=True)
    config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=30)
    server = _Server(config)
    server.drain = drain
    server.run([listener])
