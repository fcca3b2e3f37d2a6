"""The HTTP server. `create_app` returns it as an ASGI app."""

from trierec.serving.app import create_app

__all__ = ["create_app"]
