"""A place in the ranking for items that have no events yet.

Most scorers bury such an item. So those that read content score it themselves, the others score the trained items most
like it in its place, and one offset sets the share of all lists that cold items take.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trierec.kernels.shortlists import top_of
from trierec.ranking.query import Allowed
from trierec.semantic_ids.similarity import comparable, similarity

MOST_COMPARED = 5000
"""The most cold items that a request is compared with."""


@dataclass(frozen=True)
class ColdStart:
    """The cold items of a catalogue.

    Attributes:
        items: Their `item_num`s, ascending.
        neighbours: The trained items most like each, `[cold items, neighbours]`.
        offset: What is added to their scores, as an array of no dimensions.
        content: The content of every item.
        likeness: Under a weighting, their own likeness to the history is added too, at this weight. A neighbour's
            counts alone would favour whatever resembles a bestseller.
    """

    items: np.ndarray
    neighbours: np.ndarray
    offset: np.ndarray
    content: np.ndarray
    likeness: np.ndarray = field(default_factory=lambda: np.zeros((), np.float32))

    @cached_property
    def mask(self) -> np.ndarray:
        """Marks the cold items, `[items]`."""
        return np.bincount(self.items, minlength=len(self.content)) > 0

    @cached_property
    def proxies(self) -> np.ndarray:
        """The neighbours of each cold item, and each other item itself as often, `[items, neighbours]`."""
        table = np.arange(len(self.content))[:, None].repeat(self.neighbours.shape[1], 1)
        table[self.items] = self.neighbours
        return table

    def closest(self, history: np.ndarray, best: np.ndarray, count: int, allowed: Allowed | None = None) -> np.ndarray:
        """Return the cold items that are most like the newest items of a history, or like the best ones for it.

        Of very many cold items, only those are compared that have one of those items, or its proxy, as a neighbour.
        """
        width = self.neighbours.shape[1]
        clues, items, content = np.append(history[-width:], best[:width]), self.items, None
        if len(items) > MOST_COMPARED:
            order, lenders = self._by_neighbour
            spans = (np.searchsorted(lenders, self.proxies[clues, 0] + step) for step in (0, 1))
            places = [order[start:end][: MOST_COMPARED // 10] for start, end in zip(*spans, strict=True)]
            items = items[np.unique(np.concatenate(places)) if any(map(len, places)) else [0]]
            content = comparable(self.content[items])
        alike = similarity(comparable(self.content[clues]), self._content if content is None else content).max(0)
        return items[top_of(alike, count, None if allowed is None else allowed.passes(items))[0]]

    @cached_property
    def _content(self) -> np.ndarray:
        return comparable(self.content[self.items])

    @cached_property
    def _by_neighbour(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.neighbours, axis=None, kind="stable")
        return order // self.neighbours.shape[1], self.neighbours.ravel()[order]
