"""What goes over the wire, and the limits on it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, field_validator

from trierec.errors import TrieRecError, suggest

MOST_BYTES = 1_048_576
MOST_K = 1_000
MOST_HISTORY = 10_000
MOST_LISTED = 50_000
MOST_COLUMNS, MOST_VALUES = 32, 10_000
"""The columns that a `where` may name, and the values that its lists may hold in all."""

Id = str | int | FiniteFloat
History = Annotated[list[Id], Field(max_length=MOST_HISTORY, fail_fast=True)]
Listed = Annotated[list[Id], Field(max_length=MOST_LISTED, fail_fast=True)]


class RecommendRequest(BaseModel):
    """A user, a history or both. With neither, the answer is the recently popular items."""

    model_config = ConfigDict(extra="forbid", strict=True, json_schema_extra={"examples": [{"history": [], "k": 10}]})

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

    @field_validator("where")
    @classmethod
    def _bounded(cls, where: dict[str, Any] | None) -> dict[str, Any] | None:
        tests = [each.values() if isinstance(each, dict) else [each] for each in (where or {}).values()]
        count = sum(len(operand) for operands in tests for operand in operands if isinstance(operand, list))
        if count > MOST_VALUES:
            raise ValueError(f"its lists hold {count:,} values, and the limit is {MOST_VALUES:,}")
        return where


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

    status: Literal["ok", "stale"] = Field(description="stale: the folder has changed, and could not be loaded.")
    model: str = Field(description="Its method or preset.")
    version: str = Field(description="The start of the checksum in its config.json.")
    loaded_at: float = Field(description="Unix seconds.")
    items: int = Field(description="The items that can be recommended.")
    update_error: str | None = Field(description="Why it is stale. Where there is an API key, shown only with it.")


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str


def parse_request(body: bytes) -> RecommendRequest:
    """Read a request's JSON.

    Raises:
        TrieRecError: It is malformed or past a limit. The message names the first fault and never repeats much input.
    """
    try:
        return RecommendRequest.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
    kind, place, message = first["type"], first["loc"], first["msg"].removeprefix("Value error, ")
    if not place:
        raise TrieRecError(f'{message}. Send a JSON object in UTF-8, such as {{"history": ["a", "b"], "k": 10}}.')
    field = str(place[0])[:60]
    if kind == "extra_forbidden":
        raise TrieRecError(f"There is no field {field!r}. {suggest(field, RecommendRequest.model_fields)}")
    if kind == "too_long":
        raise TrieRecError(f"{field} is past its limit of {first['ctx']['max_length']:,} entries. Send fewer.")
    # A fault in a union is reported once for each member, and the first member of an ID is str.
    if place[-1] == "str":
        raise TrieRecError(f"{field}{list(place[1:-1]) or ''} must be an ID: text or a finite number.")
    raise TrieRecError(f"{field}: {message}.")
