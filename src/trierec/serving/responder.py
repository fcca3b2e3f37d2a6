"""From parsed requests to the JSON of their answers, with one model."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from trierec.errors import TrieRecError
from trierec.memory import return_freed_memory
from trierec.model import Model
from trierec.queries.audience import Audience
from trierec.queries.columns import VisibleColumns
from trierec.queries.options import read_page
from trierec.queries.predictor import Answer, Predictor
from trierec.queries.recommend import Recommend
from trierec.queries.request import MOST_COLUMNS, ListRequest, Request, read_ids
from trierec.queries.search import Search
from trierec.queries.shelves import Shelf, fill
from trierec.queries.similar import Similar
from trierec.queries.together import BoughtTogether
from trierec.semantic_ids.text import cell_text, title_column

Reply = dict[str, Any]
"""A `RecommendResponse` as plain values."""


class Responder:
    """Answers batches of requests. It is safe to use from several threads.

    Attributes:
        conditions: A condition on each column that requests have filtered by, to warm the next model with.
        has_searched: Whether the next model should build its index of words too.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.predictor = model, Predictor(model)
        self.conditions: dict[str, Any] = {}
        self.has_searched = False
        # Plain arrays, since taking a few rows from a frame costs more than the rest of a reply.
        self._ids = model.items["item_id"].to_numpy()
        self._cells = model.items[column].to_numpy() if (column := title_column(model.items)) else None
        self._titles: dict[int, str] = {}

    def following(self, model: Model) -> "Responder":
        """Return the responder for a later state of the same model."""
        other = Responder(model)
        other.conditions, other.has_searched = self.conditions, self.has_searched
        return other

    def respond(
        self, requests: Sequence[Request], faded: Sequence[Mapping[int, float]] = ()
    ) -> list[Reply | TrieRecError]:
        """Return each request's reply, or the mistake in it.

        Args:
            faded: For each request, a factor for the scores of some items.
        """
        outcomes: dict[int, Reply | TrieRecError] = {}
        shelves: dict[int, list[Shelf]] = {}
        for number, request in enumerate(requests):
            try:
                if isinstance(request, ListRequest):
                    shelves[number] = self._shelves(request, faded[number] if faded else None)
                elif isinstance(request, Audience):
                    outcomes[number] = self._audience(request)
            except TrieRecError as error:
                outcomes[number] = error
        answers = iter(fill(self.predictor, [shelf for own in shelves.values() for shelf in own]))
        for number, own in shelves.items():
            outcomes[number] = self._reply([(shelf, next(answers)) for shelf in own])
        return [outcomes[number] for number in range(len(requests))]

    def cells(self, columns: Sequence[str], items: np.ndarray) -> list[dict[str, Any]]:
        """Return some items' values in some columns, as JSON has them."""
        visible = VisibleColumns(self.predictor)
        values = {name: [_plain(cell) for cell in visible.cells(name, items).array] for name in columns}
        return [{name: column[row] for name, column in values.items()} for row in range(len(items))]

    def check(self) -> None:
        """Build what a plain request needs, and check that the model answers.

        Raises:
            TrieRecError: It has items, and recommends none.
        """
        history = self._ids[[self.model.active.argmax()]].tolist()
        known = Recommend(history=history, exclude_seen=False)
        reply, *_ = self.respond([known, Recommend(history=history, deny=history), Recommend(user_id="")])
        if self.model.active.any() and (isinstance(reply, TrieRecError) or not reply["items"]):
            raise TrieRecError("The model recommends nothing: its scores are not finite. Train it again.")

    def warm(self, conditions: Mapping[str, Any], search: bool = False) -> None:
        """Build the indexes that are otherwise built on first use, which takes longer the more events there are."""
        if search:
            self.respond([Search(query="gift")])
        for column, condition in conditions.items():
            with suppress(TrieRecError):
                self._shelves(Recommend(where={column: condition}))
        history = self._ids[[self.model.active.argmax()]].tolist()
        with suppress(TrieRecError):
            self.respond(
                [Recommend(history=history, explain=True), BoughtTogether(items=history), Similar(items=history)]
            )
        return_freed_memory()

    def _shelves(self, request: ListRequest, faded: Mapping[int, float] | None = None) -> list[Shelf]:
        predictor, page = self.predictor, read_page(self.predictor, request)
        self.has_searched |= isinstance(request, Search)
        if faded:
            boosts = np.zeros(len(self._ids)) + (0 if page.rules.boosts is None else page.rules.boosts)
            for item in (each for each in faded if each < len(boosts)):
                boosts[item] += np.log(faded[item])
            page = replace(page, rules=replace(page.rules, boosts=boosts))
        if request.where and len(self.conditions) < MOST_COLUMNS:
            self.conditions.update(request.where)
        who = {"user": read_ids([request.user], "user_id")[0], "history": read_ids(request.history or (), "history")}
        now = max(time.time(), predictor.now)
        return [Shelf.of(predictor, request, page, *each, now=now, **who) for each in request.lists(predictor)]

    def _reply(self, filled: list[tuple[Shelf, Answer]]) -> Reply:
        items = [
            {"query_id": shelf.label, **item} if len(filled) > 1 else item
            for shelf, answer in filled
            for item in self._items(shelf, answer)
        ]
        first, answer = filled[0]
        unknown = [id for shelf, _ in filled[1:] for id in shelf.unknown]
        reply = {"items": items, "fallback": answer.fallback, "unknown_items": first.skipped + unknown}
        return reply if items else reply | {"note": first.note(answer)}

    def _items(self, shelf: Shelf, answer: Answer) -> list[dict[str, Any]]:
        request = shelf.request
        bought = set(self.predictor.bought(shelf.query).tolist())
        found = zip(answer.items.tolist(), self._ids[answer.items].tolist(), answer.scores.tolist(), strict=True)
        items = [
            {"item_id": id, "score": score, "rank": request.offset + place + 1, "bought_before": item in bought}
            for place, (item, id, score) in zip(answer.places.tolist(), found, strict=True)
        ]
        for item, title in zip(items, self._titles_of(answer.items), strict=True):
            if title:
                item["title"] = title
        for place in np.flatnonzero(self.model.are_new(answer.items)).tolist():
            items[place]["new"] = True
        if request.columns is not None:
            for item, cells in zip(items, self.cells(shelf.page.columns, answer.items), strict=True):
                item["columns"] = cells
        if request.explain:
            for item, why in zip(items, shelf.reasons(self.predictor, answer), strict=True):
                item["because"] = self._ids[why.items].tolist()
                item["reason"] = why.sentence(
                    next(filter(None, self._titles_of(why.items[:1])), None) or [*item["because"], ""][0]
                )
        for place, id in answer.unranked:
            items.insert(
                place, {"item_id": id, "score": None, "rank": request.offset + place + 1, "bought_before": False}
            )
        return items

    def _audience(self, request: Audience) -> Reply:
        reply: Reply = {"items": [], "fallback": False, "unknown_items": []}
        if self.predictor.item_index.find(read_ids([request.item], "item_id"))[0] < 0:
            return reply | {"unknown_items": [request.item], "note": "The catalogue lacks this item."}
        users = request.table(self.predictor).to_dict("records")
        return reply | ({"items": users} if users else {"note": "No user is left for this page."})

    def _titles_of(self, items: np.ndarray) -> list[str]:
        """Titles are cleaned when first needed: doing a million at the start would take seconds."""
        return [""] * len(items) if self._cells is None else [self._title(item) for item in items.tolist()]

    def _title(self, item: int) -> str:
        assert self._cells is not None
        if (title := self._titles.get(item)) is None:
            title = self._titles[item] = cell_text(self._cells[item])
        return title


def _plain(cell: Any) -> Any:
    if isinstance(cell, list | tuple | np.ndarray):
        return [_plain(each) for each in cell]
    if pd.isna(cell) or (isinstance(cell, float | np.floating) and not np.isfinite(cell)):
        return None
    if isinstance(cell, np.floating):
        # Through text, so that a float32 of 19.99 stays 19.99.
        return float(str(cell))
    if isinstance(cell, np.generic):
        return cell.item()
    return cell if isinstance(cell, str | int | float) else cell.isoformat() if isinstance(cell, date) else str(cell)
