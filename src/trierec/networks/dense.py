"""Scorers that compare one vector for the history with one vector per item."""

import sys
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from trierec.config.settings import DenseSettings, Settings
from trierec.data.sequences import Sequences
from trierec.networks.softmax import softmax_loss
from trierec.scorers.base import Catalogue, Scorer, empty_table
from trierec.scorers.batch import Batch

MOST_ID_EMBEDDINGS = 200_000
"""Where items have content, only the busiest this many get an embedding of their own. It bounds a step's cost."""


class VectorScorer(Scorer):
    """The base of the dense scorer and the item-ID baselines. A subclass supplies `states`.

    Attributes:
        rows: Each item's row in `embedding`. Items that have no training events share row 0.
        table: Every item's output vector, kept while the scorer is in evaluation mode.
    """

    rows: Tensor
    table: Tensor

    def __init__(self, settings: DenseSettings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.settings, self.history = settings, settings.history or 20
        known = np.argsort(-catalogue.counts, kind="stable")[: np.count_nonzero(catalogue.counts)]
        self._room = sys.maxsize - 1 if catalogue.content is None else MOST_ID_EMBEDDINGS
        known = known[: self._room]
        rows = np.zeros(len(catalogue.counts), dtype=np.int64)
        rows[known] = np.arange(1, len(known) + 1)
        self.register_buffer("rows", torch.from_numpy(rows))
        self.register_buffer("table", torch.empty(0), persistent=False)
        self.embedding = nn.Embedding(len(known) + 1, settings.width)
        nn.init.normal_(self.embedding.weight, std=0.02)

    @classmethod
    def build(cls, settings: Settings, catalogue: Catalogue) -> Self:
        return cls(settings.dense, catalogue if cls.reads_content else replace(catalogue, content=None))

    def states(self, batch: Batch) -> Tensor:
        """Return the vector that predicts after each slot, `[rows, slots, width]`.

        A scorer that is not `packed` need only return that of the last slot, `[rows, 1, width]`.
        """
        raise NotImplementedError

    def item_vectors(self, items: Tensor) -> Tensor:
        """Return the vectors whose dot product with a state is the items' logit."""
        return self.embedding(self.rows[items])

    def grow(self, catalogue: Catalogue) -> None:
        self.rows = nn.functional.pad(self.rows, (0, len(self.counts) - len(self.rows)))
        known = ((self.rows == 0) & (self.counts > 0)).nonzero()[:, 0]
        weight = self.embedding.weight.data
        known = known[self.counts[known].argsort(descending=True, stable=True)][: max(self._room + 1 - len(weight), 0)]
        self.rows[known] = torch.arange(len(known), device=self.device) + len(weight)
        # An item's first embedding is the one that it shared, so its scores do not jump.
        self.embedding = nn.Embedding.from_pretrained(torch.cat([weight, weight[:1].expand(len(known), -1)]), False)

    def forward(self, batch: Batch) -> Tensor:
        states = self.states(batch)
        targets = batch.targets[:, -states.shape[1] :]
        return self.softmax_loss(states[targets >= 0], targets[targets >= 0])

    def softmax_loss(self, states: Tensor, targets: Tensor) -> Tensor:
        """Return the cross-entropy over the catalogue, or over a sample that is weighted to stand for it."""
        items, chances = self.sample_items(self.settings.negatives)
        if len(items) == len(self.counts):
            return softmax_loss(states, self.item_vectors(items), torch.zeros_like(chances), targets)
        items, places = torch.cat([targets, items]).unique(return_inverse=True)
        # An item is also among the columns whenever it is another row's target.
        missed = (1 - chances[items]) * torch.exp(-len(targets) * self.counts[items] / self.counts.sum())
        # PyTorch compiles a bfloat16 kernel for each new shape, so the columns come in few sizes.
        padding = (0, -len(items) % 128)
        offsets = nn.functional.pad(-torch.log1p(-missed), padding, value=-torch.inf)
        vectors = self.item_vectors(nn.functional.pad(items, padding))
        return softmax_loss(states, vectors, offsets, places[: len(targets)])

    def sample_items(self, count: int) -> tuple[Tensor, Tensor]:
        """Draw about `count` distinct items, the popular ones more often. Also return every item's chance."""
        if len(self.counts) <= count:
            return torch.arange(len(self.counts), device=self.device), torch.ones(len(self.counts), device=self.device)
        weights = (self.counts + 1).sqrt()
        chances = (weights * (count / weights.sum())).clamp_(max=1)
        return (torch.rand_like(chances) < chances).nonzero()[:, 0], chances

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        with torch.no_grad():
            items = torch.arange(0 if mode else len(self.counts), device=self.device)
            table = empty_table(len(items), self.item_vectors(items[:0]).shape[1], self.device)
            # Chunks that fit the processor's cache.
            for chunk, vectors in zip(items.split(2048), table.split(2048), strict=True):
                vectors.copy_(self.item_vectors(chunk))
        self.table = table
        return self

    def encode(self, histories: Sequences) -> Tensor:
        return self.states(Batch.of(histories, self.history).to(self.device))[:, -1].float()

    def score_all(self, state: Tensor) -> Tensor:
        return state @ self.table.T

    def score(self, state: Tensor, items: Tensor) -> Tensor:
        return (self.table[items] @ state[:, :, None])[:, :, 0]

    def item_table(self) -> np.ndarray:
        return self.table.cpu().numpy()
