"""From parsed requests to the JSON of their answers, with one model."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from trierec.errors import TrieRecError
from trierec.inference.recommend import Answer, Predictor, Query
from trierec.model import Model
from trierec.semantic_ids.text import item_texts, title_column
from trierec.serving.schema import MOST_COLUMNS, RecommendRequest

Reply = dict[str, Any]
"""A `RecommendResponse` as plain values."""


class Responder:
    """Answers batches of requests. It is safe to use from several threads.

    Attributes:
        conditions: A condition on each column that requests have filtered by, to warm the next model with.
    """

    def __init__(self, model: Model, predictor: Predictor | None = None) -> None:
        self.model, self.predictor = model, predictor or Predictor(model)
        self.conditions: dict[str, Any] = {}
        # Plain arrays, since taking a few rows from a frame costs more than the rest of a reply.
        self._ids = model.items["item_id"].to_numpy()
        self._cells = model.items[column].to_numpy() if (column := title_column(model.items)) else None
        self._titles: dict[int, str] = {}

    def following(self, predictor: Predictor) -> "Responder":
        """Return the responder for a later predictor of the same model, whose catalogue may have grown."""
        other = Responder(predictor.model, predictor)
        other.conditions, other._titles = self.conditions, self._titles
        return other

    def respond(self, requests: Sequence[RecommendRequest]) -> list[Reply | TrieRecError]:
        """Return each request's reply, or the mistake in it."""
        outcomes: dict[int, Reply | TrieRecError] = {}
        queries: dict[int, Query] = {}
        for number, request in enumerate(requests):
            try:
                queries[number] = self._query(request)
            except TrieRecError as error:
                outcomes[number] = error
        for (number, query), answer in zip(queries.items(), self.predictor.answer(list(queries.values())), strict=True):
            outcomes[number] = self._reply(query, answer, requests[number].explain)
        return [outcomes[number] for number in range(len(requests))]

    def warm(self, conditions: Mapping[str, Any]) -> None:
        """Build all that is otherwise built on first use, and check that the model answers.

        Raises:
            TrieRecError: It has items, and recommends none.
        """
        for column, condition in conditions.items():
            with suppress(TrieRecError):
                self._query(RecommendRequest(where={column: condition}))
        history = self._ids[:1].tolist()
        known = RecommendRequest(history=history, exclude_seen=False, explain=True)
        reply, *_ = self.respond([known, RecommendRequest(history=history, deny=history), RecommendRequest(user_id="")])
        if self.model.active.any() and (isinstance(reply, TrieRecError) or not reply["items"]):
            raise TrieRecError("The model recommends nothing: its scores are not finite. Train it again.")

    def _query(self, request: RecommendRequest) -> Query:
        mask = self.predictor.mask(request.where, request.allow, request.deny)
        if request.where and len(self.conditions) < MOST_COLUMNS:
            self.conditions.update(request.where)
        asked = (request.user_id, request.history or (), request.k, request.exclude_seen, mask)
        return self.predictor.query(*asked, at=request.at, now=max(time.time(), self.predictor.now))

    def _reply(self, query: Query, answer: Answer, explain: bool) -> Reply:
        ranked = enumerate(zip(self._ids[answer.items].tolist(), answer.scores.tolist(), strict=True), 1)
        items = [{"item_id": id, "score": score, "rank": rank} for rank, (id, score) in ranked]
        for item, title in zip(items, self._titles_of(answer.items), strict=True):
            if title:
                item["title"] = title
        if explain:
            for item, why in zip(items, self.predictor.explain(query, answer), strict=True):
                item["because"] = self._ids[why.items].tolist()
                item["reason"] = why.sentence(
                    next(filter(None, [*self._titles_of(why.items[:1]), *item["because"]]), "")
                )
        return {"items": items, "fallback": answer.fallback, "unknown_items": query.unknown}

    def _titles_of(self, items: np.ndarray) -> list[str]:
        """Titles are cleaned when first needed: doing a million at the start would take seconds."""
        if self._cells is not None and (new := [item for item in items.tolist() if item not in self._titles]):
            self._titles.update(zip(new, item_texts(pd.DataFrame({"title": self._cells[new]}), ["title"]), strict=True))
        return [self._titles.get(item, "") for item in items.tolist()]
