"""A given list in a user's order: by the list's own order, the user's dealings with its items, and the model.

The weights were fitted to Trivago's click-outs before the test period.
"""

from typing import Any

import numpy as np
from pydantic import Field, PrivateAttr

from trierec.arguments import require
from trierec.data.ids import id_text
from trierec.queries.explanations import Explanation, explain_to
from trierec.queries.options import is_number
from trierec.queries.predictor import Predictor
from trierec.queries.request import MOST_K, NO_ITEMS, VISITOR, ListRequest, Subjects, among, example, read_ids
from trierec.ranking.query import Query
from trierec.record.stock import Status

PLACE, FIRST = 0.98, 0.5
"""The weights of the logarithm of an item's place in the list, and of the first place."""

JUST_NOW, LAST, EVENTS = 4.4, 0.38, 0.68
"""Of how lately the user has dealt with an item, of its being their last, and of the logarithm of its events."""

FURTHER, DISTANCE, LEFT_TOP = 1.67, 0.93, 0.36
"""A user goes on down a list from the item that they dealt with last. The weights of coming after it, of the logarithm
of the distance from it, and the part of `PLACE` that goes."""

MOMENT, VISIT, UNTIMED_STEP = 10.0, 600.0, 60.0
"""The seconds after which `JUST_NOW` counts half, the same for the next three, and those between untimed events."""

MODEL = 0.5
"""The weight of the model's score. It is taken from the list's median, and squashed, so its scale hardly counts."""


class Rerank(ListRequest):
    """A list, such as search results, in the best order for a user, a history or both."""

    model_config = example(items=["a", "b", "c"], user_id="u1")

    positional = ("items", "user", "history", "k")

    items: Subjects = Field(description="Item IDs, in the order in which you would show them.")
    k: int | None = Field(default=None, ge=1, le=MOST_K, description="Items to keep. Default: all.")  # type: ignore[assignment]
    order_weight: float = Field(
        default=1,
        ge=0,
        le=1,
        description="From 0 to 1: how much the list's own order counts. Give 0 if it is by chance.",
    )

    _ids: list = PrivateAttr()
    _chances: np.ndarray = PrivateAttr()
    _unranked: list[tuple[int, Any]] = PrivateAttr()
    _is_fallback: bool = False

    @property
    def size(self) -> int:
        return min(self.offset + (self.k or MOST_K), len(self.items))

    def lists(self, predictor: Predictor) -> list[tuple[Any, list]]:
        self._ids, self._unranked = read_ids(self.items, "items"), []
        return [(VISITOR, self._ids)]

    def narrowed(self, predictor: Predictor, query: Query, items: np.ndarray) -> Query | str:
        weight, model = 1 if self.order_weight is None else self.order_weight, predictor.model
        require(is_number(weight) and 0 <= weight <= 1, "order_weight", weight, "a number from 0 to 1")
        # An item that the catalogue lacks gets a number past its end.
        strangers: dict[str, int] = {}

        def numbered(ids: list) -> list[int]:
            found = zip(ids, predictor.item_index.find(ids).tolist(), strict=True)
            size = len(model.active)
            return [
                item if item >= 0 else strangers.setdefault(id_text(id), size + len(strangers)) for id, item in found
            ]

        given: dict[int, Any] = {}
        for item, id in zip(numbered(ids := [id for id in self._ids if id is not None]), ids, strict=True):
            given.setdefault(item, id)
        if not given:
            return NO_ITEMS
        listed, history = np.array(list(given)), np.array(numbered(self.history or []), np.int64)
        logits = browsing(listed, *_dealings(predictor, query, history), weight)
        known = np.flatnonzero(listed < len(model.active))
        ranked = known[predictor.passing(query)[listed[known]]]
        own = predictor.scores_of(query, listed[ranked])
        self._is_fallback, own = own is None, predictor.log_trend()[listed[ranked]] if own is None else own
        logits[ranked] += MODEL * np.arcsinh(own - (np.median(own) if len(own) else 0))
        odds, self._chances = np.exp(logits - logits.max()), np.zeros(len(model.active))
        self._chances[listed[known]] = odds[known] / odds.sum()
        others = self._passing_unlisted(predictor, query, given)
        shown = {*listed[ranked].tolist(), *others}
        order = (item for item in listed[np.argsort(-logits, kind="stable")].tolist() if item in shown)
        self._unranked = [(place, others[item]) for place, item in enumerate(order) if item in others]
        return among(predictor, query, items) if len(items) else NO_ITEMS

    def scores(self, predictor: Predictor, items: np.ndarray) -> np.ndarray:
        return self._chances

    def is_fallback(self) -> bool:
        return self._is_fallback

    def unranked(self) -> list[tuple[int, Any]]:
        return self._unranked

    def reasons(self, predictor: Predictor, query: Query, items: np.ndarray, listed: np.ndarray) -> list[Explanation]:
        return explain_to(predictor, query, listed)

    def _passing_unlisted(self, predictor: Predictor, query: Query, given: dict[int, Any]) -> dict[int, Any]:
        """Return the items that no catalogue lists and that nothing rules out. They have no cells to meet a `where`."""
        model, blocked = predictor.model, set(query.blocked.tolist())
        left_out = {*map(id_text, () if self.deny is None else self.deny), *model.stock.removed}
        allowed = None if self.allow is None else set(map(id_text, self.allow))
        return {
            item: id if item >= len(model.active) else model.items["item_id"].iloc[[item]].item()
            for item, id in given.items()
            if (item >= len(model.active) or model.statuses[item] == Status.UNLISTED)
            and not (self.where or item in blocked or id_text(id) in left_out)
            and (allowed is None or id_text(id) in allowed)
        }


def browsing(listed: np.ndarray, dealt: np.ndarray, ages: np.ndarray, order_weight: float) -> np.ndarray:
    """Return the logit of each item of a list, given the items that the user has dealt with and the seconds since."""
    places = np.arange(len(listed))
    by_order, by_dealings = FIRST * (places == 0) - PLACE * np.log1p(places), np.zeros(len(listed))
    sorter = np.argsort(listed)
    found = sorter[np.searchsorted(listed, dealt, sorter=sorter).clip(max=len(listed) - 1)]
    if (hits := listed[found] == dealt).any():
        found, ages, last = found[hits], ages[hits], found[hits][-1]
        np.maximum.at(by_dealings, found, JUST_NOW / (1 + ages / MOMENT))
        by_dealings += EVENTS * np.log1p(np.bincount(found, minlength=len(listed))) + LAST * hits[-1] * (places == last)
        onwards = FURTHER * (places > last) - DISTANCE * np.log1p(abs(places - last)) + LEFT_TOP * np.log1p(places)
        by_order += onwards / (1 + ages[-1] / VISIT)
    return order_weight * by_order + by_dealings


def _dealings(predictor: Predictor, query: Query, history: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the items that a user may come back to, oldest first, and the seconds since each event.

    Where users do not repeat there are none. Nor is a purchase one: whether it is due again is for the model to say.
    """
    model, own = predictor.model, max(len(query.items) - int((history < len(predictor.model.active)).sum()), 0)
    data, types = model.settings.data, model.types
    if data.baskets or not model.figures.summary["users_repeat"]:
        return history[:0], np.zeros(0)
    looking = np.array([role == "interest" or not types.names for role in types.roles])[query.types[:own]]
    dealt = np.append(query.items[:own][looking], history)
    if np.isnan(query.at) or len(history):
        return dealt, UNTIMED_STEP * np.arange(len(dealt))[::-1]
    return dealt, np.maximum(query.at - query.times[looking], 0)
