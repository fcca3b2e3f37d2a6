"""The HTTP routes."""

import logging
import os
import re
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from queue import Full
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from trierec import __version__
from trierec.arguments import as_folder
from trierec.devices import pick_device
from trierec.errors import TrieRecError
from trierec.serving.batching import Lane
from trierec.serving.feed import Receipt
from trierec.serving.live import LiveModel
from trierec.serving.metrics import Measured, Metrics
from trierec.serving.responder import Reply
from trierec.serving.schema import (
    MOST_BYTES,
    EventsRequest,
    EventsResponse,
    Health,
    Problem,
    RecommendRequest,
    RecommendResponse,
    body_schema,
    parse_request,
)
from trierec.storage.journal import JournalError, ReadOnlyError

logger = logging.getLogger(__name__)

BATCH, QUEUE, HEAVY_QUEUE = 32, 512, 64
LIGHT_K, LIGHT_BYTES = 50, 16_384
"""A request past either is heavy. Those are answered one at a time in a lane of their own, and hold up no other."""

EVENTS_BATCH, EVENTS_QUEUE = 64, 256
"""The requests with events that one write to the journal serves, and those that may wait for it."""

_UNAUTHORISED: dict[int | str, Any] = {401: {"model": Problem, "description": "The API key is missing or wrong."}}
_REFUSALS: dict[int | str, Any] = {
    413: {"model": Problem, "description": f"The body is larger than {MOST_BYTES:,} bytes."},
    422: {"model": Problem, "description": "The request is malformed or past a limit."},
    503: {"model": Problem, "description": "Too many requests are waiting. Try again after `Retry-After` seconds."},
}
_NOT_KEPT: dict[int | str, Any] = {
    403: {"model": Problem, "description": "The model's folder is read-only."},
    503: {"model": Problem, "description": "Too many requests are waiting, or the journal cannot be written."},
}


def create_app(folder: str | os.PathLike[str], *, api_key: str | None = None, device: str = "auto") -> FastAPI:
    """Load a model and return the ASGI app that serves it. During its lifespan, the app follows the folder.

    Args:
        folder: A saved model.
        api_key: If given, `/recommend`, `/events` and `/metrics` need it as a bearer token or in `X-API-Key`.
        device: `auto`, `cpu`, `cuda`, or one GPU of several, such as `cuda:1`.

    Raises:
        TrieRecError: The folder holds no working model, or the key could not be sent in a header.
    """
    if api_key is not None and not (isinstance(api_key, str) and re.fullmatch(r"[!-~]+", api_key)):
        raise TrieRecError("The API key is empty or has spaces or characters outside ASCII. Choose another.")
    live = LiveModel(as_folder(folder, "folder"), pick_device(device))

    def work(requests: list[RecommendRequest]) -> list[Reply | TrieRecError]:
        outcomes = live.current.responder.respond(requests)
        metrics.count_batch(outcomes)
        return outcomes

    def take(requests: list[EventsRequest]) -> list[Receipt | TrieRecError]:
        try:
            return live.take([each.model_dump(exclude_none=True)["events"] for each in requests])
        except Exception:  # Not left to the lane, whose second try could journal the events twice.
            logger.exception("Events could not be taken in.")
            return [JournalError("The events could not be taken in; the server's log says why.")] * len(requests)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with live.watching():
            yield

    lanes: dict[str, Lane[RecommendRequest, Reply]]
    lanes = {"light": Lane(work, BATCH, QUEUE), "heavy": Lane(work, 1, HEAVY_QUEUE)}
    intake: Lane[EventsRequest, Receipt] = Lane(take, EVENTS_BATCH, EVENTS_QUEUE)
    metrics = Metrics(live, {**lanes, "events": intake})
    app = FastAPI(title="trierec", summary="Next-item recommendations.", version=__version__, lifespan=lifespan)
    app.add_middleware(Measured, metrics=metrics)
    guard = [] if api_key is None else [Depends(_Guard(api_key))]
    unauthorised = _UNAUTHORISED if guard else {}

    @app.post(
        "/recommend",
        operation_id="recommend",
        response_model=RecommendResponse,
        responses=_REFUSALS | unauthorised,
        dependencies=guard,
        openapi_extra=body_schema(RecommendRequest),
    )
    async def recommend(request: Request) -> Response:
        """Recommend items for a user, a history or both."""
        body = await _read_body(request)
        with _refusing():
            asked = parse_request(body, RecommendRequest)
            reply = await lanes["heavy" if asked.k > LIGHT_K or len(body) > LIGHT_BYTES else "light"].submit(asked)
        return Response(to_json(reply), media_type="application/json")

    @app.post(
        "/events",
        operation_id="events",
        response_model=EventsResponse,
        responses=_REFUSALS | _NOT_KEPT | unauthorised,
        dependencies=guard,
        openapi_extra=body_schema(EventsRequest),
    )
    async def events(request: Request) -> Response:
        """Take in events. Once this has answered, they are on the disk and recommendations reflect them."""
        body = await _read_body(request)
        with _refusing():
            receipt = await intake.submit(parse_request(body, EventsRequest))
        metrics.count_receipt(receipt)
        return Response(to_json(receipt), media_type="application/json")

    @app.head("/health", include_in_schema=False)
    @app.get("/health", operation_id="health")
    async def health(request: Request) -> Health:
        """Say which model is answering. The status code is 200 for as long as one is."""
        current, error = live.current, live.error or live.journal_error
        trusted = api_key is None or _has_key(request, api_key)
        return Health(
            status="ok" if error is None else "stale",
            model=current.responder.model.name,
            version=current.version,
            loaded_at=current.loaded_at,
            items=int(current.responder.model.active.sum()),
            update_error=error if trusted else None,
        )

    @app.get(
        "/metrics", operation_id="metrics", response_class=PlainTextResponse, responses=unauthorised, dependencies=guard
    )
    async def show_metrics() -> Response:
        """Return metrics in Prometheus' text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


class _Guard:
    """Refuses a request without the key. The two unused arguments put the headers in the OpenAPI document."""

    def __init__(self, key: str) -> None:
        self.key = key

    async def __call__(
        self,
        request: Request,
        bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
        header: Annotated[str | None, Depends(APIKeyHeader(name="X-API-Key", auto_error=False))],
    ) -> None:
        if not _has_key(request, self.key):
            cure = "Send it as `Authorization: Bearer KEY` or `X-API-Key: KEY`."
            raise HTTPException(401, f"The API key is missing or wrong. {cure}", {"WWW-Authenticate": "Bearer"})


def _has_key(request: Request, key: str) -> bool:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    offered = [token.strip() if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", "")]
    return any(secrets.compare_digest(each.encode(), key.encode()) for each in offered)


@contextmanager
def _refusing() -> Iterator[None]:
    """Turn the reason why a request cannot be served into its status."""
    try:
        yield
    except ReadOnlyError as error:
        raise HTTPException(403, str(error)) from None
    except JournalError as error:
        raise HTTPException(503, str(error), {"Retry-After": "1"}) from None
    except TrieRecError as error:
        raise HTTPException(422, str(error)) from None
    except Full:
        raise HTTPException(503, "Too many requests are waiting. Try again.", {"Retry-After": "1"}) from None


async def _read_body(request: Request) -> bytes:
    """Routes read their own bodies, to stop at the limit and to parse and validate in one pass."""
    too_large = f"The body is larger than the limit of {MOST_BYTES:,} bytes. Send shorter lists."
    if (declared := request.headers.get("content-length", "")).isdecimal() and float(declared) > MOST_BYTES:
        raise HTTPException(413, too_large)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BYTES:
                raise HTTPException(413, too_large)
    except ClientDisconnect:
        raise HTTPException(422, "The connection closed before the body was complete.") from None
    return bytes(body)
