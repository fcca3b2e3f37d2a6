"""The one way from any request for items to a page of its list."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from trierec.arguments import require
from trierec.kernels.shortlists import top_of
from trierec.queries.explanations import Explanation
from trierec.queries.merchandising import LEAST_FACTOR, arrange
from trierec.queries.options import MOST_ITEMS, Page
from trierec.queries.predictor import NOTHING, Answer, Predictor
from trierec.queries.request import NO_ITEMS, ListRequest
from trierec.ranking.query import Query

VALUE_DEPTH = 300
"""A value reorders so much that asking for this many more items at once is quicker than asking again."""


@dataclass(frozen=True)
class Shelf:
    """One list of a request, in internal numbers.

    Attributes:
        query: The user, who may be nobody.
        items: The known ones of the items that it is about. `unknown` has the IDs of the others.
        empty: Why it has no items, if that is known before any are ranked.
    """

    request: ListRequest
    label: Any
    query: Query
    page: Page
    items: np.ndarray
    unknown: list[Any]
    empty: str | None

    @classmethod
    def of(
        cls, predictor: Predictor, request: ListRequest, page: Page, label: Any, ids: Sequence, **who: Any
    ) -> "Shelf":
        """Look up the list about some items. `who` is passed to `Predictor.query`."""
        require(len(ids) <= MOST_ITEMS, "The number of items in one list", len(ids), f"{MOST_ITEMS:,} or less")
        exclude_seen = request.drops_seen if request.exclude_seen is None else request.exclude_seen
        asked: dict[str, Any] = {"mask": page.mask, "at": page.at, "context": page.context}
        query = predictor.query(k=page.offset + page.k, exclude_seen=exclude_seen, **asked, **who)
        found = predictor.item_index.find(ids)
        items, unknown = np.unique(found[found >= 0]), [id for id, item in zip(ids, found, strict=True) if item < 0]
        if not isinstance(narrowed := request.narrowed(predictor, query, items), str):
            return cls(request, label, narrowed, page, items, unknown, None)
        empty = "The catalogue has none of the given items." if unknown and narrowed == NO_ITEMS else narrowed
        return cls(request, label, query, page, items, unknown, empty)

    @property
    def skipped(self) -> list[Any]:
        """All IDs of the request that the catalogue lacks."""
        return [*self.unknown, *self.query.unknown, *self.page.unknown_pins]

    def note(self, answer: Answer) -> str | None:
        """Return why the list is empty, if it is."""
        if answer.unranked:
            return None
        if len(answer.items) or self.empty:
            return self.empty
        return "The list ends before this page." if self.page.offset else "No item passes the filters and rules."

    def reasons(self, predictor: Predictor, answer: Answer) -> list[Explanation]:
        """Return why each item is on the list. A public caller is never told the name of one that is not on offer."""
        items = self.items if self.request.public_columns is None else self.items[predictor.model.active[self.items]]
        return self.request.reasons(predictor, self.query, items, answer.items)


def fill(predictor: Predictor, shelves: Sequence[Shelf]) -> list[Answer]:
    """Return the page of each shelf. Those that need only the model's top items are answered together."""
    answers: dict[int, Answer] = {}
    kinds = [(bool(each.request.exact), each.page.rules.repeat_share) for each in shelves]
    for kind in set(kinds):
        plain = [n for n, each in enumerate(shelves) if kinds[n] == kind and _is_plain(predictor, each)]
        answers.update(zip(plain, predictor.answer([shelves[n].query for n in plain], *kind), strict=True))
    return [_paged(each, answers[n] if n in answers else _alone(predictor, each)) for n, each in enumerate(shelves)]


def _paged(shelf: Shelf, answer: Answer) -> Answer:
    """Return the page of a list that is known from its start, with the IDs that no catalogue has in their places."""
    page = shelf.page
    if not (unranked := shelf.request.unranked()):
        return answer[page.offset :]
    rows = {item: row for row, item in enumerate(answer.items.tolist())}
    pins = {place: rows.pop(item) for place, item in sorted(page.rules.pins.items()) if item in rows}
    # An entry is the row of an item, or an ID in a tuple.
    entries: list[Any] = list(rows.values())
    for place, entry in (*((place, (id,)) for place, id in unranked), *pins.items()):
        entries.insert(place, entry)
    entries = entries[page.offset : page.offset + page.k]
    own = np.array([each for each in entries if isinstance(each, int)], np.int64)
    others = tuple((place, each[0]) for place, each in enumerate(entries) if isinstance(each, tuple))
    return Answer(answer.items[own], answer.scores[own], answer.fallback, others)


def _is_plain(predictor: Predictor, shelf: Shelf) -> bool:
    can_slice = shelf.request.exact or predictor.is_exact or not shelf.page.offset
    return shelf.request.by_model and can_slice and not (shelf.page.rules or shelf.empty)


def _alone(predictor: Predictor, shelf: Shelf) -> Answer:
    request, query, page = shelf.request, shelf.query, shelf.page
    if shelf.empty:
        return Answer(NOTHING, np.zeros(0), False)
    passing = predictor.passing(query)
    if request.by_model and predictor.model.ensemble.ranker.reads(query):
        # A beam's list depends on its width, so every page of it is searched equally widely.
        ample = 2 * query.k + VALUE_DEPTH * (request.value is not None)
        depth = ample if request.exact or predictor.is_exact else min(page.k, len(passing))
        best = partial(_by_model, predictor, query, bool(request.exact))
        return Answer(*arrange(best, page.rules, passing, predictor.bought(query), query.k, depth), False)
    scores = request.scores(predictor, shelf.items)
    if not page.rules:
        return Answer(*top_of(scores, query.k, passing), request.is_fallback())
    best = partial(top_of, np.log(np.maximum(scores, LEAST_FACTOR), dtype=np.float64))
    items, logarithms = arrange(best, page.rules, passing, predictor.bought(query), query.k, 4 * query.k)
    return Answer(items, np.exp(logarithms.clip(max=80)), request.is_fallback())


def _by_model(
    predictor: Predictor, query: Query, exact: bool, count: int, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    (answer,) = predictor.answer([replace(query, k=min(count, len(mask)), mask=mask)], exact)
    return answer.items, answer.scores
