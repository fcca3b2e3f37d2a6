"""The HTTP routes."""

import asyncio
import itertools
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import Field, create_model
from pydantic_core import to_json

from trierec import __version__
from trierec.arguments import require
from trierec.errors import ReadOnlyError, TrieRecError
from trierec.loop.experiment import Name
from trierec.queries import QUERIES, request_type
from trierec.queries.columns import VisibleColumns
from trierec.queries.request import ListRequest
from trierec.queries.request import Request as Query
from trierec.serving.access import Access, LocalOnly, confine
from trierec.serving.batching import WorkQueue
from trierec.serving.changes import add_changes
from trierec.serving.live import LiveModel
from trierec.serving.metrics import Measured, Metrics
from trierec.serving.page import add_page
from trierec.serving.replies import (
    AudienceResponse,
    Health,
    Readiness,
    RecommendResponse,
)
from trierec.serving.responder import Reply
from trierec.serving.routes import body_of
from trierec.serving.tracking import KEPT_DAYS, Tracker
from trierec.serving.visitors import add_visitors, identify
from trierec.storage.shared import Folder, locate

BATCH, QUEUE, HEAVY_QUEUE, RESULTS_QUEUE = 32, 512, 64, 4
LIGHT_K, LIGHT_BYTES = 50, 16_384
"""A request past either is heavy. Those are answered one at a time in a queue of their own, and hold up no other."""

HAND_OVER = 25
"""A crowded worker closes the connection after one reply in so many, so that an idler one can take the client."""


def create_app(
    folder: str | os.PathLike[str] | Folder,
    *,
    store: str | None = None,
    api_key: str | None = None,
    device: str = "auto",
    read_key: str | None = None,
    token_secret: str | None = None,
    public_columns: Sequence[str] = (),
    cors: Sequence[str] = (),
    unsafe_no_key: bool = False,
    experiment: str | os.PathLike[str] | None = None,
    keep_shown: float = KEPT_DAYS,
    shared: Path | None = None,
) -> FastAPI:
    """Load a model and return the ASGI app that serves it. During its lifespan, the app follows the folder.

    Args:
        folder: A saved model, as a path or a URL.
        store: The PostgreSQL database of a shared model's record. Unset, it is `$TRIEREC_STORE`.
        api_key: If given, every route with data needs it, as a bearer token or in `X-API-Key`.
        device: `auto` or `cpu`, which are the same here; `cuda`; or one GPU of several, such as `cuda:1`.
        read_key: A second key, which only gets lists that name no user, with public columns.
        token_secret: What the shop signs its users' tokens with. A token also gets that user's own lists.
        public_columns: The columns that are public beside those that a shop shows anyway.
        cors: The origins, such as `https://shop.example`, whose pages may call the server; `*` for all.
        unsafe_no_key: Without any key, answer under any name and address, and not only as localhost.
        experiment: The TOML file of an experiment to run. The app follows its changes.
        keep_shown: The days for which what was shown is kept. With 0, nothing is recorded.
        shared: An empty folder through which the apps of several processes share the weights in memory.

    Raises:
        TrieRecError: The folder holds no working model, or a key, an origin, a column or the experiment is faulty.
    """
    access = Access(api_key, read_key, token_secret, cors, unsafe_no_key)
    live = LiveModel(locate(folder, store, "folder"), device, shared)
    names = [public_columns] if isinstance(public_columns, str) else public_columns
    public_columns = [VisibleColumns(live.current.responder.predictor).find(name) for name in names]
    require(isinstance(keep_shown, int | float) and keep_shown >= 0, "keep_shown", keep_shown, "0 or more days")
    tracker = Tracker(live, None if experiment is None else Path(experiment).expanduser(), keep_shown)

    def work(requests: list[Query]) -> list[Reply | TrieRecError]:
        live.keep_up()
        outcomes = tracker.respond(requests)
        metrics.count_batch(outcomes)
        return outcomes

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with live.watching(), tracker.watching():
            counting = asyncio.create_task(metrics.follow_swaps())
            yield
            counting.cancel()

    light, heavy = WorkQueue(work, BATCH, QUEUE, inline=True), WorkQueue(work, 1, HEAVY_QUEUE)
    metrics, crowded_replies = Metrics(live, {"light": light, "heavy": heavy}), itertools.count(1)
    app = FastAPI(title="trierec", summary="Next-item recommendations.", version=__version__, lifespan=lifespan)
    app.state.stopping, app.state.tracker = False, tracker
    if access.origins:
        headers = ["Authorization", "X-API-Key"]
        app.add_middleware(CORSMiddleware, allow_origins=access.origins, allow_methods=["*"], allow_headers=headers)
    if access.is_open:
        app.add_middleware(LocalOnly, origins=access.origins, any_host=unsafe_no_key)
    app.add_middleware(Measured, metrics=metrics)
    public, private, users = access.router(False), access.router(True), access.router(True, users=True)

    def add_query(name: str, kind: Any) -> None:
        router, reply = (public, RecommendResponse) if issubclass(kind, ListRequest) else (private, AudienceResponse)
        described: dict[str, Any] = {"summary": name.replace("-", " ").capitalize(), "description": kind.__doc__}
        if router is public:
            shelf = Field(default=name, description="What the results call this place on your site.")
            kind = create_model(kind.__name__, __base__=kind, __doc__=kind.__doc__, shelf=(Name, shelf))

        async def answer(request: Request, asked: kind) -> Response:
            queue = heavy
            if isinstance(asked, ListRequest):
                confine(asked, identify(request, access, live), public_columns)
                is_small = asked.size <= LIGHT_K and len(await request.body()) <= LIGHT_BYTES
                queue = light if is_small and not asked.exact else heavy
            must_wait, pending = queue.is_busy, queue.submit(asked)
            found = await (_unless_gone(request, pending) if must_wait else pending)
            response = Response(to_json(found), media_type="application/json")
            if shared is not None and queue.is_crowded and next(crowded_replies) % HAND_OVER == 0:
                response.headers["Connection"] = "close"
            return response

        async def direct(request: Request) -> Response:
            access.caller(request)
            return await answer(request, await body_of(request, kind))

        vars(answer)["direct"] = direct if router is public else None
        router.post(f"/{name}", operation_id=name.replace("-", "_"), response_model=reply, **described)(answer)

    for name in QUERIES:
        add_query(name, request_type(name))
    add_changes(private, users, tracker, access, metrics, light)
    add_visitors(public, access)
    add_page(app, public, private, live, access, public_columns)

    def figures(experiment: str | None) -> dict[str, Any]:
        # SciPy takes a second and tens of megabytes, which a server that is never asked does without.
        from trierec.loop.results import results

        with suppress(ReadOnlyError):
            tracker.flush()
        return results(live.folder, experiment)

    reports: WorkQueue[str | None, dict] = WorkQueue(lambda names: list(map(figures, names)), 1, RESULTS_QUEUE)

    @private.get("/results", operation_id="results")
    async def show_results(response: Response, experiment: str | None = None) -> dict[str, Any]:
        """Return what each shelf and arm has earned, and the verdict of an experiment: by default, the latest."""
        response.headers["Cache-Control"] = "no-store"
        return await reports.submit(experiment)

    @app.head("/ready", include_in_schema=False)
    @app.get("/ready", operation_id="ready", responses={503: {"model": Readiness, "description": "It should not."}})
    async def ready(response: Response) -> Readiness:
        """Say whether this server should get requests. It should not while it is stopping or its queue is full."""
        is_busy = len(light) >= QUEUE
        response.status_code = 503 if app.state.stopping or is_busy else 200
        return Readiness(status="stopping" if app.state.stopping else "busy" if is_busy else "ready")

    @app.head("/health", include_in_schema=False)
    @app.get("/health", operation_id="health")
    async def health(request: Request) -> Health:
        """Say which model is answering. The status code is 200 for as long as one is."""
        current, error = live.current, live.error or live.journal_error or tracker.arms.error
        trusted = access.is_trusted(request)
        return Health(
            status="ok" if error is None else "stale",
            model=current.responder.model.name,
            version=current.version,
            loaded_at=current.loaded_at,
            items=int(current.responder.model.active.sum()),
            update_error=error if trusted else None,
        )

    @private.get("/metrics", operation_id="metrics", response_class=PlainTextResponse)
    async def show_metrics() -> Response:
        """Return metrics in Prometheus' text format."""
        metrics.count_swaps()
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for router in (public, users, private):
        app.include_router(router)
    return app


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
