"""What the request types of all queries build on.

A field's type and limits describe and check a body over HTTP. Python and the commands take more, such as arrays and
longer lists, so they fill the fields in unchecked. All three then go through the checks of `options.read_page`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, WithJsonSchema, model_validator

from trierec.config.reading import MOST_TOKENS
from trierec.data.context import LONGEST_VALUE
from trierec.data.ids import id_list, id_text, read_id
from trierec.errors import TrieRecError, suggest
from trierec.queries.explanations import Explanation, explain, explain_to
from trierec.queries.predictor import Predictor
from trierec.ranking.query import Query

VISITOR, CART = "(visitor)", "cart"
"""The labels of a history that is given without a user, and of items that are taken together."""

MOST_K, MOST_HISTORY, MOST_LISTED, MOST_LISTS = 1_000, 10_000, 50_000, 100
MOST_BOOSTS, MOST_PINS, MOST_CAPS = 32, 1_000, 32
MOST_COLUMNS, MOST_VALUES = 32, 10_000
"""The columns that a `where` may name, and the values that its lists may hold in all."""

MOST_PLACES = 10_000
"""The places of all lists of one answer over HTTP."""

Id = str | int | FiniteFloat
Listed = Annotated[list[Id], Field(max_length=MOST_LISTED, fail_fast=True)]
Subjects = Annotated[list[Id], Field(max_length=MOST_K, fail_fast=True)]
Where = Annotated[dict[str, Any], Field(max_length=MOST_COLUMNS)]
Time = Annotated[Any, WithJsonSchema({"type": ["string", "number", "null"]})]
Value = Annotated[str, Field(max_length=LONGEST_VALUE)] | bool | int | FiniteFloat | None
Rank = Annotated[int, Field(ge=1)]
Pins = Annotated[list[Id], Field(max_length=MOST_PINS)] | Annotated[dict[str, Rank], Field(max_length=MOST_PINS)]


def example(**body: Any) -> ConfigDict:
    """Return the configuration of a request type whose docs and refusals show this body."""
    return ConfigDict(json_schema_extra={"examples": [body]})


def read_ids(given: Any, what: str) -> list:
    """Return a caller's IDs as a list.

    Raises:
        TrieRecError: It is no collection of IDs, or one has a NUL or a lone surrogate.
    """
    ids = id_list(given, what)
    for id in ids:
        if isinstance(id, str) and not id.isprintable():
            read_id(id, what)
    return ids


class Request(BaseModel):
    """A query's arguments.

    Attributes:
        positional: The fields that its Python method takes without their names.
    """

    model_config = ConfigDict(extra="forbid", strict=True)

    positional: ClassVar[tuple[str, ...]] = ("k",)

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        """Return the request of a Python caller.

        Raises:
            TrieRecError: An argument is unknown, or one that is needed is missing.
        """
        for name in fields.keys() - cls.model_fields.keys():
            raise TrieRecError(f"This query has no argument {name!r}. {suggest(name, sorted(cls.model_fields))}")
        for name, field in cls.model_fields.items():
            if field.is_required() and name not in fields:
                raise TrieRecError(f"This query needs the argument {name!r}.")
        return cls.model_construct(**fields)


class Boost(BaseModel):
    """Multiplies the score of the items that meet some conditions. A factor below 1 buries them."""

    model_config = ConfigDict(extra="forbid", strict=True)

    where: Where
    factor: float = Field(gt=0, le=1e30)


class ListRequest(Request):
    """A request for a list of items. A query overrides the methods in which it differs from a list of popular items.

    Attributes:
        by_model: Whether the model ranks for the user. `scores` then serves only where nothing is known of them.
        for_users: Whether Python and the command take many `users` and `histories`, and every user if given none.
        drops_seen: What an unset `exclude_seen` means. With None, the model's choice holds.
        mixes: Whether past purchases are held to the model's share of the list, unless `max_repeats` is given.
        label: The column that tells the lists of a frame apart, if there can be several.
        value_scale: The part of its weight that a `value` has. It is less than 1 where scores are not chances.
    """

    model_config = example(k=10)

    by_model: ClassVar[bool] = False
    for_users: ClassVar[bool] = False
    drops_seen: ClassVar[bool | None] = False
    mixes: ClassVar[bool] = False
    label: ClassVar[str | None] = None
    value_scale: ClassVar[float] = 1

    user: Id | None = Field(default=None, alias="user_id", description="The user who will see the list.")
    history: Annotated[list[Id], Field(max_length=MOST_HISTORY, fail_fast=True)] | None = Field(
        default=None, description="Item IDs, oldest first. They follow a known user's own."
    )
    context: Annotated[dict[str, Value], Field(max_length=2 * MOST_TOKENS)] | None = Field(
        default=None, description="Values of the model's context columns, or of attributes for this request alone."
    )
    k: int = Field(default=10, ge=1, le=MOST_K, description="Items in each list, as far as so many pass the filters.")
    offset: int = Field(default=0, ge=0, le=MOST_K, description="Places to skip, for a later page.")
    exclude_seen: bool | None = Field(
        default=None, description="Leave out the user's past items. Default: the model's choice in recommend, else no."
    )
    where: Where | None = Field(
        default=None, description='Conditions on catalogue columns, such as {"brand": ["OPI"], "price": {"lte": 20}}.'
    )
    allow: Listed | None = Field(default=None, description="The only item IDs that may be listed.")
    deny: Listed | None = Field(default=None, description="Item IDs that may not be listed.")
    boost: Annotated[list[Boost], Field(max_length=MOST_BOOSTS)] | None = Field(
        default=None, description='Rules such as {"where": {"brand": "OPI"}, "factor": 2}. A factor below 1 buries.'
    )
    value: str | None = Field(
        default=None, description="A column such as price or margin: ranks by expected value, the chance times that."
    )
    value_weight: float = Field(
        default=1, ge=0, le=1, description="From 0 to 1: the power that the value is raised to."
    )
    pin: Pins | None = Field(default=None, description="Item IDs for the first places, or each with its rank.")
    max_per: Annotated[dict[str, Rank], Field(max_length=MOST_CAPS)] | None = Field(
        default=None, description="For some columns, the most items that may have one value."
    )
    max_repeats: int | None = Field(
        default=None, ge=0, description="The most items that the user has bought before. It replaces recommend's mix."
    )
    diversity: float = Field(default=0, ge=0, le=1, description="From 0 to 1: spreads a list over the trie's branches.")
    columns: Annotated[list[str], Field(max_length=MOST_COLUMNS)] | None = Field(
        default=None, description="Catalogue columns to return with each item."
    )
    explain: bool = Field(default=False, description="Add to each item a reason, and the items behind it as because.")
    exact: bool = Field(default=False, description="Return the true top k, where a beam could miss it.")
    at: Time = Field(default=None, description="The time to answer for. The user's later events are not read.")

    _public: Sequence[str] | None = None
    _shops: Collection[str] = ()

    def restrict(self, public_columns: Sequence[str] | None, shops_fields: Collection[str] = ()) -> None:
        """Mark this as the request of a caller without the API key, who may use these columns and the usual ones.

        Args:
            shops_fields: Those that the shop has set and not the caller. They may name any column.
        """
        self._public, self._shops = public_columns, shops_fields

    @property
    def shops_fields(self) -> Collection[str]:
        """What `restrict` was given."""
        return self._shops

    @property
    def public_columns(self) -> Sequence[str] | None:
        """What `restrict` was given, or None for a caller who may see everything."""
        return self._public

    @property
    def size(self) -> int:
        """The places that have to be ranked."""
        return self.offset + self.k

    def lists(self, predictor: Predictor) -> list[tuple[Any, list]]:
        """Return the label of each list that is wanted, and the IDs of the items that it is about."""
        return [(VISITOR, [])]

    def narrowed(self, predictor: Predictor, query: Query, items: np.ndarray) -> Query | str:
        """Return the user's query with the items that may be on the list about `items`, or say why there are none."""
        return query

    def scores(self, predictor: Predictor, items: np.ndarray) -> np.ndarray:
        """Return a score of 0 or more for every item of the catalogue, in the list about `items`."""
        return predictor.trending()

    def reasons(self, predictor: Predictor, query: Query, items: np.ndarray, listed: np.ndarray) -> list[Explanation]:
        """Return what is true of each `listed` item. Unless the model ranks, it is related to `items` alone."""
        return explain_to(predictor, query, listed) if self.by_model else explain(predictor, items, listed)

    def is_fallback(self) -> bool:
        """Tell whether `scores` stand in for the model's, since nothing is known of the user."""
        return self.by_model

    def unranked(self) -> list[tuple[int, Any]]:
        """Return the IDs that are on the list though no catalogue has them, each after its place from 0, ascending."""
        return []

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.where or self.boost:
            wheres = (self.where or {}, *(rule.where for rule in self.boost or ()))
            conditions = [each for where in wheres for each in where.values()]
            operands = [value for each in conditions for value in (each.values() if isinstance(each, dict) else [each])]
            if (count := sum(len(each) for each in operands if isinstance(each, list))) > MOST_VALUES:
                raise ValueError(f"where: its lists hold {count:,} values, and the limit is {MOST_VALUES:,}")
            if (count := len(conditions)) > 2 * MOST_COLUMNS:
                raise ValueError(f"where and boost have {count} conditions, and the limit is {2 * MOST_COLUMNS}")
        return self


class ItemsRequest(ListRequest):
    """A request for what goes with some items, which are themselves left out."""

    model_config = example(item_id="a", k=10)

    positional = ("items", "k")
    label = "query_id"

    item: Id | None = Field(default=None, alias="item_id", description="One item, in place of `items`.")
    items: Subjects | None = Field(default=None, description="Item IDs.")
    together: bool = Field(default=False, description="Make one list for all of the items, and not one for each.")

    @property
    def size(self) -> int:
        return super().size * self._count

    @property
    def _count(self) -> int:
        return 1 if self.together else len(self.items or ()) + (self.item is not None)

    def lists(self, predictor: Predictor) -> list[tuple[Any, list]]:
        given: Mapping[Any, Iterable] | Iterable | None = self.items
        if isinstance(given, Mapping):
            return [(label, read_ids(cart, "A cart")) for label, cart in given.items()]
        ids = [
            *read_ids([self.item] * (self.item is not None), "item"),
            *read_ids(() if given is None else given, "items"),
        ]
        if not ids or (self.together and len(ids) > 1):
            return [(CART, ids)]
        found = zip(ids, predictor.item_index.find(ids).tolist(), strict=True)
        return list({id_text(id) if item < 0 else item: (id, [id]) for id, item in found}.values())

    def narrowed(self, predictor: Predictor, query: Query, items: np.ndarray) -> Query | str:
        return replace(query, blocked=np.union1d(query.blocked, items)) if len(items) else NO_ITEMS

    @model_validator(mode="after")
    def _named(self) -> Self:
        if self.item is None and self.items is None:
            raise ValueError("The request needs item_id or items")
        if self._count > MOST_LISTS or self.size > MOST_PLACES:
            limits = f"{MOST_LISTS} lists and {MOST_PLACES:,} places in all"
            raise ValueError(f"Each item gets a list unless together is true, and the limits are {limits}")
        return self


NO_ITEMS = "No items were given."


def among(predictor: Predictor, query: Query, items: np.ndarray) -> Query:
    """Return a query that only some items can pass."""
    mask = np.zeros_like(predictor.model.active)
    mask[items] = True if query.mask is None else query.mask[items]
    return replace(query, mask=mask, k=min(query.k, len(items)))
