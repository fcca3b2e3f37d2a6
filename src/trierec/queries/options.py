"""What every kind of query may ask of its list, checked and turned into internal numbers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np

from trierec.arguments import require
from trierec.data.context import read_values, tokens_of
from trierec.data.times import read_time
from trierec.errors import TrieRecError
from trierec.queries.columns import VisibleColumns
from trierec.queries.merchandising import Rules
from trierec.queries.mix import share_of
from trierec.queries.predictor import Predictor
from trierec.queries.request import MOST_BOOSTS, MOST_CAPS, MOST_PINS, Boost, ListRequest, read_ids
from trierec.queries.value import price_column, values_of, worth

MOST_ITEMS = 10_000
"""The longest cart, or list to rerank."""

MOST_OFFSET = 10**9
BOUGHT_BEFORE = "bought_before"


class Merchandising(TypedDict, total=False):
    """The arguments that shape a list.

    Attributes:
        offset: Skip this many places, for a later page.
        boost: Rules such as `{"where": {"brand": "OPI"}, "factor": 2}`. A factor below 1 buries.
        value: A column such as a price or a margin, to rank by expected value.
        value_weight: From 0 to 1, the power that the value is raised to. Less than 1 keeps more accuracy.
        pin: Item IDs for the first places, or a mapping from an item ID to its rank.
        max_per: The most items with one value of a column, such as `{"brand": 2}`.
        max_repeats: The most items that the user has bought before. In `recommend` it replaces the model's mix.
        diversity: From 0 to 1: how much an item loses for sharing a branch of the trie with an earlier one.
        columns: Catalogue columns to add to each item. `bought_before` is then added too.
    """

    offset: int
    boost: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    value: str | None
    value_weight: float
    pin: Mapping[Any, int] | Iterable | None
    max_per: Mapping[str, int] | None
    max_repeats: int | None
    diversity: float
    columns: Sequence[str] | None


class Options(Merchandising, total=False):
    """Those, and the filters and additions that `Recommender.recommend` describes."""

    exclude_seen: bool | None
    where: Mapping[str, Any] | None
    allow: Iterable | None
    deny: Iterable | None
    titles: bool
    explain: bool
    exact: bool
    at: object
    context: Mapping[str, Any] | None


@dataclass(frozen=True)
class Page:
    """The part of a list that is wanted, the items that may be on it, and what to say about each.

    Attributes:
        mask: The items that pass the filters, or None if all do.
        columns: The catalogue's names for the columns that were asked for.
        at: The time that is asked about, if one was given.
        unknown_pins: The pinned IDs that the catalogue lacks.
        context: The request's tokens, if it has any.
    """

    k: int
    offset: int
    mask: np.ndarray | None
    rules: Rules
    visible: VisibleColumns
    columns: list[str]
    at: float | None
    unknown_pins: list[Any]
    context: np.ndarray | None


def whole(value: Any, name: str, least: int) -> int:
    """Return an argument that must be a whole number."""
    holds = isinstance(value, int | Integral) and not isinstance(value, bool) and int(value) >= least
    require(holds, name, value, f"a whole number, {least} or more")
    return int(value)


def read_offset(value: Any) -> int:
    """Return the places that a request skips."""
    offset = whole(0 if value is None else value, "offset", 0)
    require(offset <= MOST_OFFSET, "offset", value, f"{MOST_OFFSET:,} or less")
    return offset


def read_page(predictor: Predictor, request: ListRequest) -> Page:
    """Check a request's options against the catalogue.

    Raises:
        TrieRecError: One is malformed or past its limit, or names a column that the caller's catalogue lacks.
    """
    model, visible = predictor.model, VisibleColumns(predictor, request.public_columns)
    seen_by = defaultdict(lambda: visible, {name: VisibleColumns(predictor) for name in request.shops_fields})
    # A query may read these and the pins again, and a generator can be read only once.
    request.allow = None if request.allow is None else read_ids(request.allow, "allow")
    request.deny = None if request.deny is None else read_ids(request.deny, "deny")
    mask = predictor.mask(None, request.allow, request.deny)
    if request.where is not None:
        mask = seen_by["where"].matches(request.where) & (model.active if mask is None else mask)
    diversity = 0.0 if request.diversity is None else request.diversity
    require(is_number(diversity) and 0 <= diversity <= 1, "diversity", diversity, "a number from 0 to 1")
    if diversity and model.ensemble.codes is None:
        raise TrieRecError(f"Diversity uses the branches of a trie, which {model.name} lacks. Use max_per.")
    columns: Any = [request.columns] if isinstance(request.columns, str) else request.columns
    require(isinstance(columns, Iterable | None), "columns", columns, "a list of the catalogue's columns")
    if request.pin is not None and not isinstance(request.pin, Mapping):
        request.pin = read_ids(request.pin, "pin")
    pins, unknown = _pins(predictor, request.pin)
    is_whole_list = request.k is None and type(request).model_fields["k"].default is None
    k = MOST_ITEMS if is_whole_list else min(whole(request.k, "k", 1), MOST_OFFSET)
    offset = read_offset(request.offset)
    repeats = None if request.max_repeats is None else whole(request.max_repeats, "max_repeats", 0)
    rules = Rules(
        _valued(predictor, seen_by["value"], request, _boosts(seen_by["boost"], request.boost)),
        pins,
        _caps(seen_by["max_per"], request.max_per),
        # A limit that cannot be reached is no rule, and lists without rules are ranked in batches.
        repeats if repeats is not None and repeats < offset + k + len(pins) else None,
        float(diversity),
        model.ensemble.codes if diversity else None,
        share_of(model.settings) if request.mixes and request.max_repeats is None else 1.0,
    )
    return Page(
        k,
        offset,
        mask,
        rules,
        visible,
        list(
            dict.fromkeys(visible.find(name) for name in (() if columns is None else columns) if name != BOUGHT_BEFORE)
        ),
        None if request.at is None else _time(predictor, request.at),
        unknown,
        None if request.context is None else _tokens(predictor, request),
    )


def _tokens(predictor: Predictor, request: ListRequest) -> np.ndarray:
    """Without the API key, attributes do not exist, even in errors."""
    data = predictor.model.settings.data
    is_trusted = request.public_columns is None
    values = read_values(request.context, data.token_columns if is_trusted else data.context_columns, "context")
    return np.array(tokens_of(values, data), np.int64)


def _time(predictor: Predictor, at: object) -> float:
    try:
        return read_time(at, predictor.model.settings.data)
    except TrieRecError as error:
        raise TrieRecError(f"at must be one time, such as '2026-03-01T12:00:00Z' or Unix seconds. {error}") from None


def is_number(value: object) -> bool:
    """Tell whether an argument is a number, and no truth value."""
    return isinstance(value, Real) and not isinstance(value, bool)


def _boosts(visible: VisibleColumns, given: Any) -> np.ndarray | None:
    if given is None:
        return None
    rules = [given] if isinstance(given, Mapping) else given
    example = 'a list of rules such as {"where": {"brand": "OPI"}, "factor": 2}'
    require(isinstance(rules, list | tuple), "boost", given, example)
    require(len(rules) <= MOST_BOOSTS, "The number of boosts", len(rules), f"{MOST_BOOSTS} or less")
    boosts = []
    for rule in (vars(each) if isinstance(each, Boost) else each for each in rules):
        require(isinstance(rule, Mapping) and set(rule) == {"where", "factor"}, "boost", rule, example)
        factor = rule["factor"]
        require(is_number(factor) and 0 < factor <= 1e30, "A boost's factor", factor, "above 0 and at most 1e30")
        boosts.append((math.log(factor), visible.matches(rule["where"])))
    return sum(step * matches for step, matches in boosts) if boosts else None  # type: ignore[return-value]


def _valued(
    predictor: Predictor, visible: VisibleColumns, request: ListRequest, boosts: np.ndarray | None
) -> np.ndarray | None:
    weight, active = 1 if request.value_weight is None else request.value_weight, predictor.model.active
    require(is_number(weight) and 0 <= weight <= 1, "value_weight", weight, "a number from 0 to 1")
    if request.value is None:
        return boosts
    name = (price_column(visible.names) if request.value == "price" else None) or request.value
    values = values_of(visible.cells(visible.find(name), np.arange(len(active))))
    require(bool((values[active] > 0).any()), "value", request.value, "a column with numbers above 0, such as prices")
    return weight * request.value_scale * worth(values, active) + (0 if boosts is None else boosts)


def _pins(predictor: Predictor, given: Any) -> tuple[dict[int, int], list[Any]]:
    if given is None:
        return {}, []
    ids = read_ids(list(given) if isinstance(given, Mapping) else given, "pin")
    require(len(ids) <= MOST_PINS, "The number of pins", len(ids), f"{MOST_PINS:,} or less")
    ranks = given.values() if isinstance(given, Mapping) else range(1, len(ids) + 1)
    places, items = [whole(rank, "The rank of a pin", 1) - 1 for rank in ranks], predictor.item_index.find(ids).tolist()
    known = {place: item for place, item in zip(places, items, strict=True) if item >= 0}
    if len(set(places)) < len(places) or len(set(known.values())) < len(known):
        raise TrieRecError("Two pins have the same rank or the same item. Give each item a rank of its own.")
    return known, [id for id, item in zip(ids, items, strict=True) if item < 0]


def _caps(visible: VisibleColumns, given: Any) -> tuple:
    if given is None:
        return ()
    require(isinstance(given, Mapping), "max_per", given, 'a mapping such as {"brand": 2}')
    require(len(given) <= MOST_CAPS, "The number of columns in max_per", len(given), f"{MOST_CAPS} or less")
    return tuple((visible.groups(name), whole(most, "A cap in max_per", 1)) for name, most in given.items())
