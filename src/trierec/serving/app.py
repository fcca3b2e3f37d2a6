"""The HTTP routes."""

import asyncio
import itertools
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from queue import Full
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from trierec import __version__
from trierec.arguments import as_folder
from trierec.data.ids import spell
from trierec.errors import TrieRecError
from trierec.serving.access import Keys, read_origins
from trierec.serving.batching import Lane
from trierec.serving.feed import Receipt
from trierec.serving.live import LiveModel
from trierec.serving.metrics import Measured, Metrics
from trierec.serving.page import attach_page
from trierec.serving.replies import (
    AudienceResponse,
    EventsResponse,
    Forgetting,
    Health,
    ItemsResponse,
    Problem,
    Readiness,
    RecommendResponse,
    Removal,
)
from trierec.serving.responder import Reply
from trierec.serving.schema import (
    MOST_BYTES,
    AudienceRequest,
    EventsRequest,
    ItemsRequest,
    RecommendRequest,
    RerankRequest,
    ShelfRequest,
    SimilarRequest,
    TogetherRequest,
    TrendingRequest,
    body_schema,
    parse_request,
)
from trierec.storage.journal import JournalError, ReadOnlyError

logger = logging.getLogger(__name__)

BATCH, QUEUE, HEAVY_QUEUE = 32, 512, 64
LIGHT_K, LIGHT_BYTES = 50, 16_384
"""A request past either is heavy. Those are answered one at a time in a lane of their own, and hold up no other."""

HAND_OVER = 25
"""A crowded worker closes the connection after one reply in so many, so that an idler one can take the client."""

EVENTS_BATCH, EVENTS_QUEUE = 64, 256
"""The requests with events that one write to the journal serves, and those that may wait for it."""

_REFUSALS: dict[int | str, Any] = {
    403: {"model": Problem, "description": "The key may only read, or the model's folder is read-only."},
    413: {"model": Problem, "description": f"The body is larger than {MOST_BYTES:,} bytes."},
    422: {"model": Problem, "description": "The request is malformed or past a limit."},
    503: {"model": Problem, "description": "A queue is full, or the folder cannot be written now. See `Retry-After`."},
}


def create_app(
    folder: str | os.PathLike[str],
    *,
    api_key: str | None = None,
    device: str = "auto",
    read_key: str | None = None,
    cors: Sequence[str] = (),
    shared: Path | None = None,
) -> FastAPI:
    """Load a model and return the ASGI app that serves it. During its lifespan, the app follows the folder.

    Args:
        folder: A saved model.
        api_key: If given, every route with data needs it, as a bearer token or in `X-API-Key`.
        device: `auto` or `cpu`, which are the same here; `cuda`; or one GPU of several, such as `cuda:1`.
        read_key: A second key, which only gets lists of items.
        cors: The origins, such as `https://shop.example`, whose pages may call the server; `*` for all.
        shared: An empty folder through which the apps of several processes share the weights in memory.

    Raises:
        TrieRecError: The folder holds no working model, or a key or an origin is malformed.
    """
    keys, origins = Keys(api_key, read_key), read_origins(cors)
    live = LiveModel(as_folder(folder, "folder"), device, shared)

    def work(requests: list[ShelfRequest | AudienceRequest]) -> list[Reply | TrieRecError]:
        live.keep_up()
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

    lanes: dict[str, Lane[ShelfRequest | AudienceRequest, Reply]]
    lanes = {"light": Lane(work, BATCH, QUEUE, inline=True), "heavy": Lane(work, 1, HEAVY_QUEUE)}
    # Other workers cannot read the journal during a write, so a busy server writes seldom.
    intake: Lane[EventsRequest, Receipt] = Lane(take, EVENTS_BATCH, EVENTS_QUEUE, yields_to=lanes["light"])
    changes: Lane[Callable[[], Any], Any] = Lane(lambda jobs: [job() for job in jobs], 1, HEAVY_QUEUE)
    metrics = Metrics(live, {**lanes, "events": intake, "changes": changes})
    crowded_replies = itertools.count(1)
    app = FastAPI(title="trierec", summary="Next-item recommendations.", version=__version__, lifespan=lifespan)
    app.state.stopping = False
    app.add_middleware(Measured, metrics=metrics)
    if origins:
        headers = ["Authorization", "X-API-Key"]
        app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=headers)

    def route(name: str, body: type[BaseModel] | None, reply: type[BaseModel], full: bool = True) -> dict[str, Any]:
        described = {"operation_id": name, "response_model": reply, "openapi_extra": body and body_schema(body)}
        return described | {"responses": _REFUSALS | keys.refusals, "dependencies": keys.guard(full)}

    def add_shelf(name: str, kind: type[ShelfRequest | AudienceRequest]) -> None:
        is_audience = kind is AudienceRequest
        described = route(
            name.replace("-", "_"), kind, AudienceResponse if is_audience else RecommendResponse, is_audience
        )

        @app.post(f"/{name}", summary=name.replace("-", " ").capitalize(), description=kind.__doc__, **described)
        async def shelf(request: Request) -> Response:
            body = await _read_body(request)
            with _refusing():
                asked: ShelfRequest | AudienceRequest = parse_request(body, kind)  # type: ignore[assignment]
                heavy = isinstance(asked, AudienceRequest) or asked.size > LIGHT_K or len(body) > LIGHT_BYTES
                lane = lanes["heavy" if heavy else "light"]
                must_wait, answer = lane.is_busy, lane.submit(asked)
                response = _json(await (_unless_gone(request, answer) if must_wait else answer))
            if shared is not None and lane.is_crowded and next(crowded_replies) % HAND_OVER == 0:
                response.headers["Connection"] = "close"
            return response

    for kind in (RecommendRequest, SimilarRequest, TogetherRequest, RerankRequest, TrendingRequest):
        add_shelf(kind.kind, kind)
    add_shelf("audience", AudienceRequest)

    @app.post("/events", **route("events", EventsRequest, EventsResponse))
    async def events(request: Request) -> Response:
        """Take in events. Once this has answered, they are on the disk and recommendations reflect them."""
        body = await _read_body(request)
        with _refusing():
            receipt = await intake.submit(parse_request(body, EventsRequest))
        metrics.count_receipt(receipt)
        return _json(receipt)

    @app.put("/items", **route("put_items", ItemsRequest, ItemsResponse))
    async def put_items(request: Request) -> Response:
        """Add items, change their stock, price or other columns, or bring removed ones back. It acts at once."""
        body = await _read_body(request)
        with _refusing():
            entries = parse_request(body, ItemsRequest).model_dump()["items"]
            return _json(await changes.submit(lambda: live.change(lambda feed: feed.put(entries))))

    removing = route("remove_item", None, Removal)
    removing["responses"] |= {404: {"model": Problem, "description": "The catalogue lacks the item."}}

    @app.delete("/items/{item_id:path}", **removing)
    async def remove_item(item_id: str) -> Response:
        """Stop recommending an item. It acts at once."""
        with _refusing():
            if not await changes.submit(lambda: live.change(lambda feed: feed.remove(item_id))):
                raise HTTPException(404, f"The catalogue has no item {item_id[:60]!r}, so nothing was removed.")
        return _json({"removed": True})

    @app.delete("/users/{user_id:path}", **route("forget_user", None, Forgetting))
    async def forget_user(user_id: str) -> Response:
        """Remove a user's events from the model, its older versions and the journal."""
        with _refusing():
            return _json({"forgotten": await changes.submit(lambda: live.forget(spell(user_id)))})

    @app.head("/ready", include_in_schema=False)
    @app.get("/ready", operation_id="ready", responses={503: {"model": Readiness, "description": "It should not."}})
    async def ready(response: Response) -> Readiness:
        """Say whether this server should get requests. It should not while it is stopping or its queue is full."""
        is_busy = len(lanes["light"]) >= QUEUE
        response.status_code = 503 if app.state.stopping or is_busy else 200
        return Readiness(status="stopping" if app.state.stopping else "busy" if is_busy else "ready")

    @app.head("/health", include_in_schema=False)
    @app.get("/health", operation_id="health")
    async def health(request: Request) -> Health:
        """Say which model is answering. The status code is 200 for as long as one is."""
        current, error = live.current, live.error or live.journal_error
        trusted = keys.may_write(request)
        return Health(
            status="ok" if error is None else "stale",
            model=current.responder.model.name,
            version=current.version,
            loaded_at=current.loaded_at,
            items=int(current.responder.model.active.sum()),
            update_error=error if trusted else None,
        )

    @app.get(
        "/metrics",
        operation_id="metrics",
        response_class=PlainTextResponse,
        responses={403: _REFUSALS[403]} | keys.refusals,
        dependencies=keys.guard(True),
    )
    async def show_metrics() -> Response:
        """Return metrics in Prometheus' text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    attach_page(app, live, keys)
    return app


def _json(content: object) -> Response:
    return Response(to_json(content), media_type="application/json")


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


async def _unless_gone(request: Request, answer: asyncio.Future[Reply]) -> Reply:
    """Wait for an answer, and take its request out of the queue if the client hangs up first."""
    # The body has been read, so the only message that can still come is that of a disconnection.
    gone = asyncio.ensure_future(request.receive())
    gone.add_done_callback(lambda _: answer.cancel())
    try:
        return await answer
    except asyncio.CancelledError:
        if not gone.done():
            raise
        raise HTTPException(499, "The client has closed the connection.") from None
    finally:
        gone.cancel()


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
