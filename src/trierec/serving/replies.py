"""The bodies of answers, for the OpenAPI document."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from trierec.queries.request import Id


class Recommendation(BaseModel):
    """A recommended item."""

    query_id: Id | None = Field(default=None, description="Where several lists are asked for, the item of this one.")
    item_id: Id = Field(description="In the type that it had in training.")
    score: float | None = Field(description="Higher is better. In `/rerank`, null for an item that no catalogue lists.")
    rank: int = Field(description="From 1, counted over all pages.")
    bought_before: bool = Field(description="Whether the user or the history has it as a purchase.")
    new: bool | None = Field(default=None, description="Present if the model has learned from no event of the item.")
    columns: dict[str, Any] | None = Field(default=None, description="The catalogue's cells, as far as asked for.")
    title: str | None = Field(default=None, description="Present if the catalogue has one.")
    because: list[str | int] | None = Field(
        default=None, description="With `explain`: the items that speak for it, strongest first."
    )
    reason: str | None = Field(
        default=None,
        description='With `explain`: a phrase such as "often follows X". It is empty if nothing true can be said.',
    )


class _Listing(BaseModel):
    fallback: bool = Field(description="Nothing was known of the user, so these are the recently popular items.")
    unknown_items: list[Id] = Field(description="The IDs that the catalogue lacks, as they were sent.")
    note: str | None = Field(default=None, description="Present if the list is empty, and says why.")


class RecommendResponse(_Listing):
    """The recommended items, best first."""

    items: list[Recommendation]
    request_id: str = Field(description="Send it with the events that this list leads to.")
    experiment: str | None = Field(default=None, description="Present, like `arm`, if the list is part of one.")
    arm: str | None = None
    external: bool | None = Field(default=None, description="Present if the shop's old system is to fill the shelf.")


class Prospect(BaseModel):
    """A user of an audience."""

    user_id: str | int
    score: float = Field(description="Higher is better.")
    rank: int


class AudienceResponse(_Listing):
    """The users, best first."""

    items: list[Prospect]


class Readiness(BaseModel):
    """Whether to send requests here."""

    status: Literal["ready", "busy", "stopping"]


class Health(BaseModel):
    """The model that is answering."""

    status: Literal["ok", "stale"] = Field(description="stale: the model, the journal or the experiment is faulty.")
    model: str = Field(description="Its method or preset.")
    version: str = Field(description="The start of the checksum in its config.json.")
    loaded_at: float = Field(description="Unix seconds.")
    items: int = Field(description="The items that can be recommended.")
    update_error: str | None = Field(description="Why it is stale. Where there is an API key, shown only with it.")
