"""The bodies of answers, for the OpenAPI document."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from trierec.serving.schema import Id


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
    score: float | None = Field(description="Higher is better. In `/rerank`, null for an item that is unknown.")
    rank: int = Field(description="From 1, counted over all pages.")
    bought_before: bool = Field(description="Whether the user or the history has it as a purchase.")
    columns: dict[str, Any] | None = Field(default=None, description="The catalogue's cells, as far as asked for.")
    title: str | None = Field(default=None, description="Present if the catalogue has one.")
    because: list[str | int] | None = Field(
        default=None, description="With `explain`: items of the history, nearest first."
    )
    reason: str | None = Field(default=None, description='With `explain`: a phrase such as "often follows X".')


class RecommendResponse(BaseModel):
    """The recommended items, best first."""

    items: list[Recommendation]
    fallback: bool = Field(description="Nothing was known of the user, so these are the recently popular items.")
    unknown_items: list[Id] = Field(description="The IDs that the catalogue lacks, as they were sent.")
    note: str | None = Field(default=None, description="Present if the list is empty, and says why.")


class Prospect(BaseModel):
    """A user of an audience."""

    user_id: str | int
    score: float = Field(description="Higher is better.")
    rank: int


class AudienceResponse(RecommendResponse):
    """The users, best first."""

    items: list[Prospect]  # type: ignore[assignment]


class ItemsResponse(BaseModel):
    """What became of the items."""

    items: int = Field(description="Those that can be recommended now.")
    new_items: int = Field(description="Those that were added to the catalogue.")
    skipped: int = Field(description="Those that the model's item rules leave out.")


class Removal(BaseModel):
    """An item that is no longer recommended."""

    removed: bool


class Forgetting(BaseModel):
    """A user of whom the folder holds no events any more."""

    forgotten: bool = Field(description="False if nothing was known of the user.")


class Readiness(BaseModel):
    """Whether to send requests here."""

    status: Literal["ready", "busy", "stopping"]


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
