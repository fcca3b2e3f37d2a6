"""What turns requests into lists. It makes the batches; a subclass has the rule."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trierec.config.settings import SearchSettings
from trierec.cores import thread_pool
from trierec.data.event_types import EventTypes
from trierec.ranking.cold_start import ColdStart
from trierec.ranking.query import FUSED, Allowed, Query, Ranked
from trierec.scorers.history import History

FEW = 64
"""More queries than this are shared among the cores."""

Lists = dict[str, list[Ranked]]
"""A list for each history, by the name of the scorer, or as `FUSED` for the whole model."""


@dataclass(frozen=True)
class Ranker:
    """The base of both rules.

    Attributes:
        items: The size of the catalogue.
        on_cpu: Whether the scorers are on a CPU, where a batch should fit the cache.
    """

    settings: SearchSettings
    types: EventTypes
    cold: ColdStart | None
    items: int
    on_cpu: bool

    @property
    def is_exact(self) -> bool:
        """Whether it finds the true top k."""
        return True

    @property
    def is_compiled(self) -> bool:
        """Whether it does without PyTorch, which would spread a batch over the cores by itself."""
        return False

    def reads(self, query: Query) -> bool:
        """Tell whether a query has anything to rank by."""
        return len(query.items) > 0

    def made_exact(self) -> "Ranker":
        """Return the same with an exact search."""
        return self

    def chunks(self, histories: Sequence[History], k: int) -> Iterator[np.ndarray]:
        """Yield the rows of each batch, in the order in which they must be ranked."""
        raise NotImplementedError

    def rank(
        self, histories: Sequence[History], k: int, filters: Sequence[list[Allowed]], parts: bool = False
    ) -> list[Lists]:
        """Return a batch's top `k` under each filter and, with `parts`, that of each scorer that proposes."""
        raise NotImplementedError

    def rank_all(
        self, histories: Sequence[History], k: int, filters: Sequence[list[Allowed]], parts: bool = False
    ) -> Iterator[tuple[np.ndarray, list[Lists]]]:
        """Do the same for any number of histories. Yield the rows of each batch with its lists."""

        def answer(rows: np.ndarray) -> tuple[np.ndarray, list[Lists]]:
            own = [[each[row] for row in rows] for each in filters]
            return rows, self.rank([histories[row] for row in rows], k, own, parts)

        if len(histories) <= FEW or not self.is_compiled:
            yield from map(answer, self.chunks(histories, k))
            return
        with thread_pool() as pool:
            yield from pool.map(answer, self.chunks(histories, k))

    def top(self, queries: Sequence[Query], exact: bool = False) -> list[Ranked]:
        """Answer each query that it `reads`, as it would be answered alone; with `exact`, by the true top k."""
        ranker, found = self.made_exact() if exact else self, {}
        # The width of a beam follows k, so only queries that search equally widely can share a batch.
        by_width = defaultdict(list)
        for number, query in enumerate(queries):
            by_width[max(query.k, min(self.settings.beam, self.settings.candidates))].append(number)
        for k, numbers in by_width.items():
            own = [queries[number] for number in numbers]
            histories = [each.history for each in own]
            for rows, (lists,) in ranker.rank_all(histories, k, [[Allowed(each.mask, each.blocked) for each in own]]):
                for row, (items, scores) in zip(rows, lists[FUSED], strict=True):
                    found[numbers[row]] = items[: own[row].k], scores[: own[row].k]
        return [found[number] for number in range(len(queries))]

    def positive(self, history: History) -> History:
        """Return what scorers read: the events that are not negative or, if there are none, the last."""
        if not any(negative := self.types.negative):
            return history
        keep = ~np.array(negative)[history.types]
        keep[-1:] |= not keep.any()
        return history.where(keep)
