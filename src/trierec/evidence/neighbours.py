"""How much an item's content is like that of a history's items."""

from copy import copy
from typing import Self

import numpy as np

from trierec.config.settings import Settings
from trierec.errors import TrieRecError
from trierec.jit import exact_kernel
from trierec.kernels.shortlists import distinct, top_unseen
from trierec.scorers.catalogue import Catalogue
from trierec.scorers.history import History
from trierec.semantic_ids.similarity import Index, between, comparable

SOURCES = 5
"""Beside other scorers, the neighbours of this many of a history's newest items are candidates."""

NAMES = ["score", "like the last", "like the second last", "like the nearest", "like the recent", "like all"]
FEATURES = len(NAMES)


class Neighbours:
    """Content similarity, without PyTorch. `ContentSimilarity` makes a scorer of it.

    No item counts as more like one of the history than that one's nearest neighbour is. So a seen item scores as a
    close neighbour would, and nothing in its score says that it was seen.

    Attributes:
        table: Each item's nearest items, itself included. They are found when it first turns up in a history.
        closest: The similarity of the nearest other one; NaN until then.
    """

    generates = live = False
    scans = reads_content = needs_content = True
    feature_names = NAMES

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        self.settings, self._scan_limit = settings.evidence, settings.search.scan_limit
        self._cover(catalogue)

    @classmethod
    def load(cls, settings: Settings, catalogue: Catalogue, arrays: dict[str, np.ndarray]) -> Self:
        """Build it again, with the neighbours that were saved."""
        self = cls(settings, catalogue)
        if "table" in arrays:
            self.table, self.closest = arrays["table"], arrays["closest"]
        return self

    def save(self) -> dict[str, np.ndarray]:
        """Return the neighbours, having found all of them, so that a server need not."""
        self.find(np.arange(len(self.table)))
        return {"table": self.table, "closest": self.closest}

    def grown(self, catalogue: Catalogue) -> Self:
        """Return a copy for a catalogue in which items were appended or changed."""
        other = copy(self)
        other._cover(catalogue)
        return other

    def item_table(self) -> None:
        """It learns no item vectors."""

    def read(self, history: History) -> np.ndarray:
        """Return the items that count, having found their neighbours."""
        self.find(items := history.items[-self.settings.history :])
        return items

    def shortlist(self, history: np.ndarray, count: int, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the best of the newest items' neighbours, and the best unseen ones."""
        near = self.near(history)
        return top_unseen(near, self.features(history, near)[:, 0].copy(), -np.inf, seen, count)

    def features(self, history: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return those of `NAMES`, for a history that was read."""
        alike = between(self.content, np.ascontiguousarray(items), history)
        return _summarise(alike, self.closest[history], self.settings.content_temperature)

    def near(self, history: np.ndarray) -> np.ndarray:
        """Return the neighbours of a history's newest items, ascending."""
        return distinct(self.table[history[-SOURCES:]])

    def find(self, items: np.ndarray) -> None:
        """Find the neighbours of those items that have none yet."""
        if (lacking := np.isnan(self.closest[items])).any():
            items = np.unique(items[lacking])
            self.table[items] = near = self._index.nearest(items, self.table.shape[1])
            self.closest[items] = _closest(self.content, items, near)

    def _cover(self, catalogue: Catalogue) -> None:
        if catalogue.content is None:
            raise TrieRecError("Content similarity needs item text, vectors or semantic IDs. Give one of them.")
        self.counts, self.content, items = catalogue.counts, comparable(catalogue.content), len(catalogue.counts)
        self._index = Index(self.content, np.argsort(-catalogue.counts, kind="stable"), items <= self._scan_limit)
        self.table = np.zeros((items, min(self.settings.content_neighbours + 1, items)), np.int32)
        self.closest = np.full(items, np.nan, np.float32)


def _closest(content: np.ndarray, items: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Pair by pair, since the last digit of a matrix product depends on which other items are in it."""
    closest = np.empty(len(items), np.float32)
    for start in range(0, len(items), 1024):
        own, others = items[start : start + 1024, None], near[start : start + 1024]
        if content.dtype.kind == "f":
            values = (content[others] * content[own]).sum(-1)
        else:
            values = (content[others] == content[own]).cumprod(-1).mean(-1)
        closest[start : start + 1024] = np.where(others == own, -1, values).max(1)
    return closest


@exact_kernel
def _summarise(alike: np.ndarray, closest: np.ndarray, temperature: float) -> np.ndarray:
    features, events = np.zeros((len(alike), FEATURES), np.float32), alike.shape[1]
    weights = 1 / np.arange(events, 0, -1)
    total = weights.sum()
    for row in range(len(alike)):
        score = recent = overall = last = before = 0.0
        nearest = -1.0
        for event in range(events):
            before, last = last, min(alike[row, event], closest[event])
            score += np.exp(np.float32(last / temperature)) * weights[event]
            recent, overall, nearest = recent + last * weights[event], overall + last, max(nearest, last)
        for column, value in enumerate((np.log1p(score), last, before, nearest, recent / total, overall / events)):
            features[row, column] = value
    return features
