"""A place in the ranking for items that have no events yet.

Most scorers bury such an item. So those that read content score it themselves, the others score the trained items most
like it in its place, and one offset sets the share of all lists that cold items take.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trierec.semantic_ids.similarity import comparable, similarity


@dataclass(frozen=True)
class ColdStart:
    """The cold items of a catalogue.

    Attributes:
        items: Their `item_num`s, ascending.
        neighbours: The trained items most like each, `[cold items, neighbours]`.
        offset: What is added to their scores, as an array of no dimensions.
        content: The content of every item.
    """

    items: np.ndarray
    neighbours: np.ndarray
    offset: np.ndarray
    content: np.ndarray

    @cached_property
    def mask(self) -> np.ndarray:
        """Marks the cold items, `[items]`."""
        return np.bincount(self.items, minlength=len(self.content)) > 0

    @cached_property
    def stand_ins(self) -> np.ndarray:
        """The neighbours of each cold item, and each other item itself as often, `[items, neighbours]`."""
        table = np.arange(len(self.content))[:, None].repeat(self.neighbours.shape[1], 1)
        table[self.items] = self.neighbours
        return table

    def closeness(self, history: np.ndarray, best: np.ndarray) -> np.ndarray:
        """Return how like each cold item is to the newest items of a history, or to the best ones for it."""
        width = self.neighbours.shape[1]
        return similarity(comparable(self.content[np.append(history[-width:], best[:width])]), self._content).max(0)

    @cached_property
    def _content(self) -> np.ndarray:
        return comparable(self.content[self.items])
