"""What a shop's pages may do: get a token for a new visitor, send that user's events, and merge at login."""

import secrets
import time
from collections import Counter
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field

from trierec.data.context import read_values
from trierec.data.event_types import role_of
from trierec.data.ids import id_text
from trierec.model import Model
from trierec.serving.access import Access, Caller
from trierec.serving.live import LiveModel
from trierec.serving.routes import Problem

TOKEN_SECONDS = 180 * 86_400
EVENTS_A_MINUTE, VISITORS_A_MINUTE = 300, 600
"""What each worker takes from one token's user, and what it gives to one address."""

PAGE_EVENTS = ("impression", "click", "view", "cart", "add_to_cart", "like", "dislike")
PAGE_FIELDS = ("user_id", "item_id", "event", "request_id", "timestamp", "query", "context")

TOO_MANY: dict[int | str, Any] = {429: {"model": Problem, "description": "The caller is past its rate."}}


class Visitor(BaseModel):
    """A new anonymous user."""

    user_id: str
    token: str | None = Field(description="Null if the server has no key, and so needs none.")
    expires: int = Field(description="Unix seconds.")


class Rate:
    """Counts what each caller does in the present minute."""

    def __init__(self, most: int, what: str) -> None:
        self._most, self._what, self._minute, self._counts = most, what, 0.0, Counter[str]()

    def spend(self, caller: str, count: int = 1) -> None:
        """Count some more, or refuse them."""
        if (minute := time.time() // 60) != self._minute:
            self._minute, self._counts = minute, Counter()
        if self._counts[caller] + count > self._most:
            raise HTTPException(429, f"The limit is {self._most} {self._what} a minute.", {"Retry-After": "60"})
        self._counts[caller] += count


def identify(request: Request, access: Access, live: LiveModel) -> Caller:
    """Return who has sent a request. A visitor's token ends with the merge, or it would open the customer's lists."""
    if (caller := access.caller(request)).is_visitor:
        live.keep_up()
        if caller.user in live.current.responder.model.histories.merged:
            message = "This visitor has logged in. Use the customer's token, or get a new one from POST /visitors."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
    return caller


def own_events(events: list[dict[str, Any]], user: str, model: Model) -> list[dict[str, Any]]:
    """Return what a token may send of some events: without their times, and only those of items on offer.

    Raises:
        HTTPException: One is another user's, could be a purchase, or describes its item.
        TrieRecError: Its context has another column than the model's context columns, such as an attribute.
    """
    for event in events:
        if id_text(event.get("user_id", user)) != user:
            raise HTTPException(403, "The token is another user's.")
        if event.get("event") not in PAGE_EVENTS or role_of(event["event"], model.settings.data) == "purchase":
            raise HTTPException(403, f"With a token, `event` is one of {', '.join(PAGE_EVENTS)}, and no purchase.")
        if event.keys() - PAGE_FIELDS:
            raise HTTPException(403, "With a token, an event has only item_id, event, request_id, query and context.")
        read_values(event.get("context", {}), model.settings.data.context_columns, "context")
    found = model.stock.index.find([each["item_id"] for each in events]).tolist()
    return [
        {name: cell for name, cell in event.items() if name != "timestamp"} | {"user_id": user}
        for event, item in zip(events, found, strict=True)
        if item >= 0 and model.active[item]
    ]


def add_visitors(public: APIRouter, access: Access) -> None:
    """Add the route that makes visitors."""
    rate = Rate(VISITORS_A_MINUTE, "new visitors")

    @public.post("/visitors", operation_id="visitors", responses=TOO_MANY)
    async def visitors(request: Request) -> Visitor:
        """Make an anonymous user, with a token for their own lists and events."""
        if not access.is_trusted(request):
            rate.spend(request.client.host if request.client else "")
        user, expires = f"visitor-{secrets.token_hex(12)}", int(time.time()) + TOKEN_SECONDS
        return Visitor(user_id=user, token=access.visitors_token(user, expires), expires=expires)
