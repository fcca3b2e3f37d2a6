"""What goes over the wire, and the limits on it."""

import json
import math
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from trierec.data.ids import spell
from trierec.errors import TrieRecError, suggest

MOST_BYTES = 1_048_576
MOST_K = 1_000
MOST_HISTORY = 10_000
MOST_LISTED = 50_000
MOST_COLUMNS, MOST_VALUES = 32, 10_000
"""The columns that a `where` may name, and the values that its lists may hold in all."""

MOST_EVENTS, MOST_ID_LENGTH = 5_000, 256
MOST_FIELDS, MOST_TEXT, MOST_ENTRIES = 32, 10_000, 100
"""The fields with which an event may describe its item, the characters of one, and the entries of a list."""

_EXAMPLES: dict[str, Any] = {
    "RecommendRequest": {"history": ["a", "b"], "k": 10},
    "EventsRequest": {"events": [{"user_id": "u1", "item_id": "a"}]},
}


def _seconds(value: object) -> float:
    """Return Unix seconds. From 1973 to the year 5000, the size of a number gives a finer unit away."""
    try:
        if isinstance(value, str) and value[4:5] == "-":
            moment = datetime.fromisoformat(value)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        if isinstance(value, str | int | float) and not isinstance(value, bool) and math.isfinite(float(value)):
            seconds = float(value)
            while abs(seconds) >= 1e11:
                seconds /= 1000
            return seconds
    except (ValueError, OverflowError):
        pass
    raise ValueError("a time is Unix seconds or text in ISO 8601, such as 2026-03-01T12:00:00Z")


Time = Annotated[float, BeforeValidator(_seconds, json_schema_input_type=float | datetime)]
Id = str | int | FiniteFloat
History = Annotated[list[Id], Field(max_length=MOST_HISTORY, fail_fast=True)]
Listed = Annotated[list[Id], Field(max_length=MOST_LISTED, fail_fast=True)]


class RecommendRequest(BaseModel):
    """A user, a history or both. With neither, the answer is the recently popular items."""

    model_config = ConfigDict(
        extra="forbid", strict=True, json_schema_extra={"examples": [_EXAMPLES["RecommendRequest"]]}
    )

    user_id: Id | None = Field(default=None, description="A user of the training log. An ID may be text or a number.")
    history: History | None = Field(default=None, description="Item IDs, oldest first. They follow a known user's own.")
    k: int = Field(
        default=10, ge=1, le=MOST_K, description="Items to return. Fewer come back only if fewer pass the filters."
    )
    exclude_seen: bool | None = Field(
        default=None, description="Leave out the history's items. Default: as the model says."
    )
    where: Annotated[dict[str, Any], Field(max_length=MOST_COLUMNS)] | None = Field(
        default=None, description='Conditions on catalogue columns, such as `{"brand": ["OPI"], "price": {"lte": 20}}`.'
    )
    allow: Listed | None = Field(default=None, description="The only item IDs that may be recommended.")
    deny: Listed | None = Field(default=None, description="Item IDs that may not.")
    explain: bool = Field(default=False, description="Add to each item the nearest items of the history, as `because`.")
    at: Time | None = Field(
        default=None, description="The time to answer for; the user's later events are not read. Default: the clock."
    )

    @field_validator("where")
    @classmethod
    def _bounded(cls, where: dict[str, Any] | None) -> dict[str, Any] | None:
        tests = [each.values() if isinstance(each, dict) else [each] for each in (where or {}).values()]
        count = sum(len(operand) for operands in tests for operand in operands if isinstance(operand, list))
        if count > MOST_VALUES:
            raise ValueError(f"its lists hold {count:,} values, and the limit is {MOST_VALUES:,}")
        return where


class Event(BaseModel):
    """One event. Any further field is a column of the catalogue, such as `title`, and describes a new item."""

    model_config = ConfigDict(extra="allow", strict=True)

    user_id: Id = Field(description=f"Text or a number, of up to {MOST_ID_LENGTH} characters. It may be new.")
    item_id: Id = Field(description="The same.")
    timestamp: Time | None = Field(default=None, description="Unix seconds or ISO 8601. Default: the server's clock.")
    event: Annotated[str, Field(max_length=MOST_ID_LENGTH)] | None = Field(
        default=None, description="A type of event from the training log. Default: the most frequent."
    )

    @field_validator("user_id", "item_id")
    @classmethod
    def _spelled(cls, id: Id) -> str:
        if len(text := spell(id)) > MOST_ID_LENGTH:
            raise ValueError(f"an ID may have up to {MOST_ID_LENGTH} characters")
        return text

    @model_validator(mode="after")
    def _bounded(self) -> "Event":
        if len(extra := self.model_extra or {}) > MOST_FIELDS:
            raise ValueError(f"an event may have up to {MOST_FIELDS} further fields")
        for name, value in extra.items():
            entries = value if isinstance(value, list) else [value]
            if len(entries) > MOST_ENTRIES or not all(map(_is_cell, entries)):
                raise ValueError(
                    f"{name[:60]!r} must be a number, true, false, text of up to {MOST_TEXT:,} characters, "
                    f"or a list of up to {MOST_ENTRIES} of those"
                )
        return self


def _is_cell(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= MOST_TEXT
    return value is None or (isinstance(value, int | float) and abs(value) < 2**63)


class EventsRequest(BaseModel):
    """Events in any order. They are all acknowledged, or none is."""

    model_config = ConfigDict(extra="forbid", strict=True, json_schema_extra={"examples": [_EXAMPLES["EventsRequest"]]})

    events: list[Event] = Field(max_length=MOST_EVENTS, fail_fast=True)


class EventsResponse(BaseModel):
    """What became of the events."""

    events: int = Field(description="Those that were taken in.")
    duplicates: int = Field(description="Those that the model had already.")
    skipped: int = Field(description="Those with a placeholder ID, or that fail a rule, or whose item has no room yet.")
    new_items: int = Field(description="The items that they added to the catalogue.")
    durable: bool = Field(description="Whether they are on the disk. A model without histories keeps them in memory.")


class Recommendation(BaseModel):
    """A recommended item."""

    item_id: str | int = Field(description="In the type that it had in training.")
    score: float = Field(description="Higher is better.")
    rank: int = Field(description="From 1.")
    title: str | None = Field(default=None, description="Present if the catalogue has one.")
    because: list[str | int] | None = Field(
        default=None, description="With `explain`: items of the history, nearest first."
    )
    reason: str | None = Field(default=None, description='With `explain`: a phrase such as "often follows X".')


class RecommendResponse(BaseModel):
    """The recommended items, best first."""

    items: list[Recommendation]
    fallback: bool = Field(description="Nothing was known of the user, so these are the recently popular items.")
    unknown_items: list[Id] = Field(description="The IDs of the history that the catalogue lacks, as they were sent.")


class Health(BaseModel):
    """The model that is answering."""

    status: Literal["ok", "stale"] = Field(description="stale: the folder's model or journal cannot be read.")
    model: str = Field(description="Its method or preset.")
    version: str = Field(description="The start of the checksum in its config.json.")
    loaded_at: float = Field(description="Unix seconds.")
    items: int = Field(description="The items that can be recommended.")
    update_error: str | None = Field(description="Why it is stale. Where there is an API key, shown only with it.")


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str


Body = TypeVar("Body", RecommendRequest, EventsRequest)


def body_schema(kind: type[BaseModel]) -> dict[str, Any]:
    """Return the OpenAPI description of a request's body, for a route that reads its own."""
    schema = kind.model_json_schema()
    if definitions := schema.pop("$defs", None):
        schema["properties"]["events"]["items"] = definitions["Event"]
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def parse_request(body: bytes, kind: type[Body]) -> Body:
    """Read a request's JSON.

    Raises:
        TrieRecError: It is malformed or past a limit. The message names the first fault and never repeats much input.
    """
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)
    # A misspelt field is also reported as missing, which says less.
    first = next((each for each in faults if each["type"] == "extra_forbidden"), faults[0])
    fault, place, message = first["type"], first["loc"], first["msg"].removeprefix("Value error, ")
    if not place:
        raise TrieRecError(f"{message}. Send a JSON object in UTF-8, such as {json.dumps(_EXAMPLES[kind.__name__])}.")
    if fault == "extra_forbidden":
        field = str(place[0])[:60]
        raise TrieRecError(f"There is no field {field!r}. {suggest(field, kind.model_fields)}")
    # A fault in a union is reported once for each member, and the first member of an ID is str.
    is_id = place[-1] == "str"
    steps = place[:-1] if is_id else place
    path = "".join(f"[{each}]" if isinstance(each, int) else f".{each[:60]}" for each in steps).lstrip(".")
    if fault == "too_long":
        raise TrieRecError(f"{path} is past its limit of {first['ctx']['max_length']:,} entries. Send fewer.")
    raise TrieRecError(f"{path} must be an ID: text or a finite number." if is_id else f"{path}: {message}.")
