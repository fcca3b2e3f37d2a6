"""Baselines that count and learn nothing."""

import sys
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from trierec.config.settings import Settings
from trierec.data import disk
from trierec.data.sequences import Sequences
from trierec.evidence.pairs import count_pairs, no_pairs, slots_for, strongest
from trierec.evidence.trends import recent_shares
from trierec.scorers.base import Scorer
from trierec.scorers.catalogue import Catalogue
from trierec.scorers.timeline import Counted


class Popularity(Scorer):
    """Scores an item by the log of its training events."""

    def encode(self, histories: Sequences) -> int:
        return len(histories)

    def score_all(self, state: int) -> Tensor:
        return self.counts.log1p().expand(state, -1)


class Trend(Popularity):
    """Scores an item by the log of its share of the recent training events."""

    shares: Tensor

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.register_buffer("shares", torch.zeros(len(catalogue.counts)))

    def fit(self, events: Sequences) -> None:
        self.shares = torch.from_numpy(recent_shares(events, len(self.counts))).to(self.device)

    def grow(self, catalogue: Catalogue) -> None:
        self.shares = nn.functional.pad(self.shares, (0, len(self.counts) - len(self.shares)))

    def score_all(self, state: int) -> Tensor:
        return (self.shares + 1e-5).log().expand(state, -1)


class SparseScorer(Scorer):
    """Scores the few items for which `encode` has evidence by its log, and the rest by popularity, below them."""

    backbone, floor = False, 1.0
    """The evidence is divided by this before the log is taken."""

    def score_all(self, state: sparse.csr_array) -> Tensor:
        return self._scores(state.toarray(), self.counts)

    def score(self, state: sparse.csr_array, items: Tensor) -> Tensor:
        rows = np.repeat(np.arange(len(items)), items.shape[1])
        return self._scores(state[rows, items.flatten().cpu().numpy().copy()].reshape(items.shape), self.counts[items])

    def _scores(self, evidence: np.ndarray, counts: Tensor) -> Tensor:
        evidence_ = torch.as_tensor(evidence, dtype=torch.float32, device=self.device)
        return (evidence_ / self.floor + 1e-3 * counts.log1p()).log1p_()

    def _by_history(self, histories: Sequences, weights: np.ndarray) -> sparse.csr_array:
        shape = (len(histories), len(self.counts))
        return sparse.csr_array((weights.astype(np.float32), (histories.rows, histories.items)), shape=shape)


class Repeat(SparseScorer):
    """Scores an item by how often the user has had it; popularity breaks ties."""

    def encode(self, histories: Sequences) -> sparse.csr_array:
        return self._by_history(histories, np.ones(len(histories.items)))


class Habit(SparseScorer):
    """Scores an item by how often and how lately the user has had it, and by how often users come back to it."""

    returns: Tensor

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.floor, self.forgetting = settings.counting.habit_floor, settings.counting.forgetting
        self.register_buffer("returns", torch.ones(len(catalogue.counts)))

    def fit(self, events: Sequences) -> None:
        """Count each item's events per user who has had it, drawn towards 1 where there are few."""
        totals, users = (
            disk.counts(events.items, len(self.counts), each) + 4 for each in (None, events.first_occurrences())
        )
        self.returns = torch.tensor(totals / users, dtype=torch.float32, device=self.device)

    def grow(self, catalogue: Catalogue) -> None:
        self.returns = nn.functional.pad(self.returns, (0, len(self.counts) - len(self.returns)), value=1.0)

    def encode(self, histories: Sequences) -> sparse.csr_array:
        visits = np.cumsum(~histories.tied)
        since = visits[np.arange(len(visits)) + histories.ages] - visits
        return self._by_history(
            histories, (1.0 + since) ** -self.forgetting * self.returns.cpu().numpy()[histories.items]
        )


class Cooccurrence(SparseScorer):
    """Scores an item by how often, and how closely, it has stood next to the history's newest items."""

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.evidence, self.counting = settings.evidence, settings.counting
        self.history, self.floor = settings.evidence.history, settings.counting.pair_floor
        self.pairs = sparse.csr_array((len(catalogue.counts),) * 2, dtype=np.float32)

    def fit(self, events: Sequences) -> None:
        size, counted = len(self.counts), Counted.of(events, self.evidence.reach)
        pairs = no_pairs(size, slots_for(size, sys.maxsize))
        count_pairs(
            pairs, counted.items, counted.places, counted.depths, counted.repeated, self.evidence.gap_decay, False
        )
        near, strengths = strongest(pairs, self.counting.neighbours, self.counting.backward)
        strengths /= np.sqrt(pairs.events + 1)[:, None]
        starts = np.append(0, np.cumsum((taken := strengths != 0).sum(1))).astype(np.int32)
        self.pairs = sparse.csr_array((strengths[taken], near[taken], starts), shape=(size, size))
        self.pairs.sort_indices()

    def grow(self, catalogue: Catalogue) -> None:
        self.pairs.resize((len(self.counts),) * 2)

    def encode(self, histories: Sequences) -> sparse.csr_array:
        histories = histories.newest(self.history)
        return self._by_history(histories, self.evidence.age_decay**histories.ages) @ self.pairs

    def get_extra_state(self) -> Any:
        """Return the pairs as one tensor of rows, columns and the bits of their weights."""
        pairs = self.pairs.tocoo()
        return torch.from_numpy(np.stack([pairs.row, pairs.col, pairs.data.view(np.int32)]).astype(np.int32))

    def set_extra_state(self, state: Any) -> None:
        rows, columns, bits = state.cpu().numpy()
        self.pairs = sparse.csr_array((bits.view(np.float32), (rows, columns)), shape=(len(self.counts),) * 2)
