"""From requests in the caller's IDs to recommendations, several at a time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from trierec.data.conditions import ConditionIndex
from trierec.data.ids import IdIndex
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError
from trierec.inference.explanations import nearest_in_history
from trierec.model import Model
from trierec.ranking.fusion import FUSED
from trierec.scorers.filters import Filter

NOTHING = np.zeros(0, dtype=np.int64)


@dataclass(frozen=True)
class Query:
    """One request in internal numbers.

    Attributes:
        user: The `user_num`, or -1.
        items: The whole history, without the items in `unknown`.
        unknown: The IDs of the given history that the catalogue lacks.
        mask: The items that may be recommended, or None for all.
    """

    user: int
    items: np.ndarray
    times: np.ndarray
    unknown: list[Any]
    k: int
    exclude_seen: bool
    mask: np.ndarray | None


@dataclass(frozen=True)
class Answer:
    """Up to k `item_num`s, best first. With `fallback`, nothing was known, and they are the recently popular."""

    items: np.ndarray
    scores: np.ndarray
    fallback: bool


class Predictor:
    """Answers queries with one model. It is safe to use from several threads."""

    def __init__(self, model: Model) -> None:
        self.model, self.fusion = model, model.fusion
        self.item_index, self.conditions = IdIndex(model.items["item_id"]), ConditionIndex(model.items)
        self._active = None if model.active.all() else model.active

    @cached_property
    def user_index(self) -> IdIndex | None:
        """Finds a user's number, if the model has its users."""
        return None if self.model.users is None else IdIndex(self.model.users.ids)

    @cached_property
    def _by_trend(self) -> np.ndarray:
        return np.argsort(-self.model.trending, kind="stable")

    def mask(
        self, where: Mapping[str, Any] | None = None, allow: Iterable | None = None, deny: Iterable | None = None
    ) -> np.ndarray | None:
        """Return the items that pass, or None if all do. IDs that the catalogue lacks have no effect."""
        if where is None and allow is None and deny is None:
            return self._active
        mask = self.model.active.copy() if where is None else self.model.active & self.conditions.matches(where)
        if allow is not None:
            allowed = np.zeros_like(mask)
            allowed[self._known(allow)] = True
            mask &= allowed
        if deny is not None:
            mask[self._known(deny)] = False
        return mask

    def query(
        self,
        user: object = None,
        history: Sequence = (),
        k: int = 10,
        exclude_seen: bool | None = None,
        mask: np.ndarray | None = None,
        given_times: np.ndarray | None = None,
    ) -> Query:
        """Look up a request. A known user's stored events come first, then `history`; `mask` is from `mask`."""
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise TrieRecError(f"k is the number of items to recommend, so it must be 1 or more, not {k!r}.")
        found = self.item_index.find(history)
        number = -1 if user is None or self.user_index is None else int(self.user_index.find([user])[0])
        items, times = NOTHING, np.zeros(0)
        if number >= 0 and self.model.users is not None:
            stored = self.model.users.events.take(np.array([number]))
            items, times = stored.items, stored.times
        given = found[found >= 0]
        if given_times is None:
            # Without times, a given history follows the stored one, as one basket where the log has baskets.
            steps = np.ones(len(found)) if self.model.settings.data.baskets else np.cumsum(found >= 0)
            given_times = times[-1:].sum() + steps
        items, times = np.concatenate([items, given]), np.concatenate([times, given_times[found >= 0]])
        order = np.argsort(times, kind="stable")
        return Query(
            user=number,
            items=items[order],
            times=times[order],
            unknown=[item for item, place in zip(history, found, strict=True) if place < 0],
            k=min(int(k), len(self.model.items)),
            exclude_seen=bool(self.model.settings.data.exclude_seen if exclude_seen is None else exclude_seen),
            mask=self._active if mask is None else mask,
        )

    def answer(self, queries: Sequence[Query], exact: bool = False) -> list[Answer]:
        """Answer each query as it would be answered alone; with `exact`, by the true top k."""
        fusion = self.fusion.made_exact() if exact else self.fusion
        answers: dict[int, Answer] = {}
        # The width of the search follows k, so only queries that search equally widely can share a batch.
        search, by_width = self.model.settings.search, defaultdict(list)
        for number, query in enumerate(queries):
            if len(query.items):
                by_width[max(query.k, min(search.beam, search.candidates))].append(number)
            else:
                answers[number] = self._fallback(query)
        for k, numbers in by_width.items():
            histories = _histories([queries[number] for number in numbers])
            for rows in fusion.chunks(histories, k):
                batch = [queries[numbers[row]] for row in rows]
                ranking = fusion.rank(histories.take(rows), k, [self._filter(batch)])[0][FUSED]
                for row, query, items, scores in zip(rows, batch, *(t.cpu().numpy() for t in ranking), strict=True):
                    count = min(int(np.isfinite(scores).sum()), query.k)
                    answers[numbers[row]] = Answer(items[:count], scores[:count], fallback=False)
        return [answers[number] for number in range(len(queries))]

    def explain(self, query: Query, answer: Answer, count: int = 3) -> list[np.ndarray]:
        """Return, for each recommended item, the `item_num`s of up to `count` items of the history, nearest first."""
        return nearest_in_history(self.model, query.items, answer.items, count)

    def _known(self, ids: Iterable) -> np.ndarray:
        found = self.item_index.find(ids)
        return found[found >= 0]

    def _fallback(self, query: Query) -> Answer:
        items = (self._by_trend if query.mask is None else self._by_trend[query.mask[self._by_trend]])[: query.k]
        return Answer(items, self.model.trending[items], fallback=True)

    def _filter(self, queries: list[Query]) -> Filter:
        device = self.fusion.device
        seen = [np.unique(query.items) if query.exclude_seen else NOTHING for query in queries]
        rows = np.repeat(np.arange(len(seen)), [len(each) for each in seen])
        blocked = torch.from_numpy(np.stack([rows, np.concatenate(seen)])).to(device) if len(rows) else None
        masks = {id(query.mask): query.mask for query in queries}
        if list(masks) == [id(None)]:
            return Filter(blocked=blocked)
        table = np.stack([np.ones_like(self.model.active) if each is None else each for each in masks.values()])
        mask_of = [list(masks).index(id(query.mask)) for query in queries]
        return Filter(torch.from_numpy(table).to(device), torch.tensor(mask_of, device=device), blocked)


def _histories(queries: list[Query]) -> Sequences:
    return Sequences(
        np.cumsum([0, *(len(query.items) for query in queries)]),
        np.concatenate([query.items for query in queries]),
        np.concatenate([query.times for query in queries]),
        np.array([query.user for query in queries]),
    )
