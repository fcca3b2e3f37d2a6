"""The routes that write: events, changes to the catalogue and to users, merges and erasures."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Self

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from trierec.config.reading import MOST_TOKENS
from trierec.data.ids import LONGEST_ID
from trierec.data.sieve import MOST_VALUE
from trierec.errors import ReadOnlyError, StorageError, TrieRecError
from trierec.model import intake
from trierec.queries.request import Id, Value
from trierec.serving.access import Access
from trierec.serving.batching import WorkQueue
from trierec.serving.feed import Feed, Receipt
from trierec.serving.metrics import Metrics
from trierec.serving.routes import Problem, strict
from trierec.serving.tracking import Tracker
from trierec.serving.visitors import EVENTS_A_MINUTE, TOO_MANY, Rate, identify, own_events

logger = logging.getLogger(__name__)

MOST_EVENTS = 5_000
MOST_FIELDS, MOST_TEXT, MOST_ENTRIES = 32, 10_000, 100
"""The fields with which an event may describe its item, the characters of one, and the entries of a list."""

EVENTS_BATCH, EVENTS_QUEUE, CHANGES_QUEUE = 64, 256, 64
"""The requests with events that one write to the journal serves, those that may wait for it, and other changes."""

READING_SECONDS = 20.0
"""`PUT /items` waits this long for the descriptions that it brings to be read. No other request waits for them."""


class _Described(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True)

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if len(extra := self.model_extra or {}) > MOST_FIELDS:
            raise ValueError(f"it may have up to {MOST_FIELDS} further fields")
        for name, value in extra.items():
            entries = value if isinstance(value, list) else [value]
            if len(entries) > (MOST_TEXT if name == "embedding" else MOST_ENTRIES) or not all(map(_is_cell, entries)):
                raise ValueError(
                    f"{name[:60]!r} must be a number, true, false, text of up to {MOST_TEXT:,} characters, "
                    f"or a list of up to {MOST_ENTRIES} of those"
                )
        return self


class Event(_Described):
    """One event. A further field is a context column, an attribute, or a new item's column such as `title`."""

    user_id: Id | None = Field(default=None, description="It may be new. A guest has an `order_id` in its place.")
    item_id: Id = Field(description=f"Text or a number, of up to {LONGEST_ID} characters. It may be new.")
    timestamp: str | FiniteFloat | None = Field(default=None, description="Unix seconds or ISO 8601. Default: now.")
    event: Annotated[str, Field(max_length=LONGEST_ID)] | None = Field(default=None, description="Its type.")
    quantity: FiniteFloat | None = Field(default=None, description="Negative for a return.")
    request_id: Annotated[str, Field(max_length=LONGEST_ID)] | None = Field(
        default=None, description="That of the list which led to it."
    )
    value: FiniteFloat | None = Field(default=None, description=f"The money for all of it, from 0 to {MOST_VALUE:,}.")
    query: Annotated[str, Field(max_length=MOST_TEXT)] | None = Field(
        default=None, description="The words that led to it."
    )
    context: Annotated[dict[str, Value], Field(max_length=2 * MOST_TOKENS)] | None = Field(
        default=None, description="Values of the model's context columns. An attribute among them is set for the user."
    )


def _is_cell(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= MOST_TEXT
    return value is None or (isinstance(value, int | float) and abs(value) < 2**63)


class EventsRequest(BaseModel):
    """Events in any order. They are all acknowledged, or none is."""

    model_config = strict({"events": [{"user_id": "u1", "item_id": "a"}]})

    events: list[Event] = Field(max_length=MOST_EVENTS, fail_fast=True)


class Item(_Described):
    """A new item, or changes to a known one. Any further field is a column of the catalogue."""

    item_id: Id


class ItemsRequest(BaseModel):
    """Items to add or change. They are all acknowledged, or none is."""

    model_config = strict({"items": [{"item_id": "a", "price": 9.5}]})

    items: list[Item] = Field(max_length=MOST_EVENTS, fail_fast=True)


class User(_Described):
    """A user, who may be new. Any further field is an attribute that the model reads, and null empties it."""

    user_id: Id


class UsersRequest(BaseModel):
    """Users' attributes. They are all acknowledged, or none is."""

    model_config = strict({"users": [{"user_id": "u1", "country": "FR"}]})

    users: list[User] = Field(max_length=MOST_EVENTS, fail_fast=True)


class UsersResponse(BaseModel):
    """What became of the attributes."""

    users: int = Field(description="Those who got some. A user who was forgotten gets none until their next event.")


class EventsResponse(BaseModel):
    """What became of the events."""

    events: int = Field(description="Those that were taken in.")
    duplicates: int = Field(description="Those that the record had already.")
    skipped: int = Field(description="Those with a placeholder ID, or that fail a rule, or whose item has no room yet.")
    new_items: int = Field(description="The items that they added to the catalogue at once.")
    durable: bool = Field(description="Whether they are on the disk. Impressions of lists follow in a second.")
    unknown_types: list[str] = Field(
        default=[], description="Present if some types have no role, and so no effect yet."
    )


class ItemsResponse(BaseModel):
    """What became of the items."""

    items: int = Field(description="Those that can be recommended now.")
    new_items: int = Field(description="Those that were added to the catalogue.")
    skipped: int = Field(description="The others: removed, out of stock, or left out by the item rules.")


class Removal(BaseModel):
    """Whether an item is removed now."""

    removed: bool


class MergeRequest(BaseModel):
    """Two IDs of one person, as when a visitor logs in."""

    model_config = strict({"from": "visitor-7", "into": "u1"})

    user: Id = Field(alias="from", description="The ID whose events, past and future, are to be the other's.")
    into: Id


class LoginRequest(BaseModel):
    """The visitor who has just logged in as the caller."""

    model_config = strict({"token": "eyJ..."})

    token: str = Field(max_length=1000, description="What `POST /visitors` gave.")


class Merging(BaseModel):
    """Two IDs that are one person now."""

    merged: bool


class Forgetting(BaseModel):
    """A user of whom the folder holds no events any more."""

    forgotten: bool = Field(description="False if nothing was known of the user.")


def add_changes(
    router: APIRouter, users: APIRouter, tracker: Tracker, access: Access, metrics: Metrics, lists: WorkQueue
) -> None:
    """Add the routes that write to a router that needs the API key, and to one that takes `users`' tokens too.

    Events give way to the queue of `lists`.
    """
    live = tracker.live

    def take(requests: list[list[dict[str, Any]]]) -> list[Receipt | TrieRecError]:
        try:
            return tracker.take(requests)
        except Exception:  # Not left to the queue, whose second try could journal the events twice.
            logger.exception("Events could not be taken in.")
            return [StorageError("The events could not be taken in; the server's log says why.")] * len(requests)

    # Other workers cannot read the journal during a write, so a busy server writes seldom.
    arrivals: WorkQueue[list, Receipt] = WorkQueue(take, EVENTS_BATCH, EVENTS_QUEUE, yields_to=lists)
    changes: WorkQueue[Callable[[], Any], Any] = WorkQueue(lambda jobs: [job() for job in jobs], 1, CHANGES_QUEUE)
    metrics.queues.update(events=arrivals, changes=changes)

    rate = Rate(EVENTS_A_MINUTE, "events of one user")

    @users.post("/events", operation_id="events", response_model_exclude_defaults=True, responses=TOO_MANY)
    async def events(request: Request, body: EventsRequest) -> EventsResponse:
        """Take in events. Once this has answered, they are on the disk and recommendations reflect them."""
        given = body.model_dump(exclude_none=True)["events"]
        if (user := identify(request, access, live).user) is not None:
            rate.spend(user, len(given))
            given = own_events(given, user, live.current.responder.model)
        with _storing():
            receipt = await arrivals.submit(given)
        receipt["skipped"] += len(body.events) - len(given)
        metrics.count_receipt(receipt)
        return EventsResponse(**receipt)

    @router.put("/items", operation_id="put_items")
    async def put_items(body: ItemsRequest) -> ItemsResponse:
        """Add items, or change their stock, price or other columns. It acts at once."""
        entries = body.model_dump()["items"]
        with _storing():
            counts = await changes.submit(lambda: live.change(lambda feed: feed.put(entries)))
        if live.current.feed.has_unread(each["item_id"] for each in entries):
            await asyncio.to_thread(live.tend, READING_SECONDS)
        return ItemsResponse(**counts)

    @router.put("/users", operation_id="put_users")
    async def put_users(body: UsersRequest) -> UsersResponse:
        """Set users' attributes. It acts at once."""

        def put(feed: Feed) -> int:
            feed.commit([change := intake.users_in(feed.shop.model, body.model_dump()["users"])])
            return len(change.attributes["user_id"].unique())

        with _storing():
            return UsersResponse(users=await changes.submit(lambda: live.change(put)))

    lacking: dict[int | str, Any] = {404: {"model": Problem, "description": "The catalogue lacks the item."}}

    async def set_removed(item_id: str, removed: bool) -> Removal:
        with _storing():
            if not await changes.submit(lambda: live.change(lambda feed: feed.remove(item_id, removed))):
                raise HTTPException(404, f"The catalogue has no item {item_id[:60]!r}, so nothing was changed.")
        return Removal(removed=removed)

    @router.delete("/items/{item_id:path}", operation_id="remove_item", responses=lacking)
    async def remove_item(item_id: str) -> Removal:
        """Stop recommending an item, until it is reinstated. It acts at once."""
        return await set_removed(item_id, True)

    @router.post("/items/{item_id:path}/reinstate", operation_id="reinstate_item", responses=lacking)
    async def reinstate_item(item_id: str) -> Removal:
        """Undo an item's removal."""
        return await set_removed(item_id, False)

    async def merged(user: Id, into: Id) -> Merging:
        def merge(feed: Feed) -> None:
            feed.commit([intake.merging(feed.shop.model, {user: into})])

        with _storing():
            await changes.submit(lambda: live.change(merge))
        return Merging(merged=True)

    @router.post("/users/merge", operation_id="merge_users")
    async def merge_users(body: MergeRequest) -> Merging:
        """Make one ID's events those of another."""
        return await merged(body.user, body.into)

    @users.post("/visitors/merge", operation_id="merge_visitor", responses=TOO_MANY)
    async def merge_visitor(request: Request, body: LoginRequest) -> Merging:
        """Give a visitor's events to the customer whose token this is sent with. The visitor's token then ends."""
        if (caller := access.caller(request)).user is None or caller.is_visitor:
            raise HTTPException(403, "Send this with the token that the shop has signed for the customer.")
        rate.spend(caller.user, EVENTS_A_MINUTE // 10)
        return await merged(access.visitor_of(body.token), caller.user)

    @router.delete("/users/{user_id:path}", operation_id="forget_user")
    async def forget_user(user_id: str) -> Forgetting:
        """Erase a user's events, queries and attributes from the folder, and bar them from later imports."""
        with _storing():
            return Forgetting(forgotten=await changes.submit(lambda: live.forget(user_id)))


@contextmanager
def _storing() -> Iterator[None]:
    """Turn the reason why a change cannot be kept into its status."""
    try:
        yield
    except ReadOnlyError as error:
        raise HTTPException(403, str(error)) from None
    except (StorageError, OSError) as error:
        raise HTTPException(503, str(error), {"Retry-After": "1"}) from None
