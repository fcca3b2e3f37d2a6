"""Item-to-item recommendation by content, which learns nothing."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from trierec.config.settings import Settings
from trierec.data.sequences import Sequences
from trierec.evidence.neighbours import FEATURES, Neighbours
from trierec.scorers.base import Scorer
from trierec.scorers.catalogue import Catalogue


class ContentSimilarity(Scorer):
    """Scores an item by how much its content is like that of the history's items, the newer ones counting more."""

    reads_content = needs_content = True
    backbone, width = False, FEATURES

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.neighbours, self.history = Neighbours(settings, catalogue), settings.evidence.history

    def grow(self, catalogue: Catalogue) -> None:
        self.neighbours = self.neighbours.grown(catalogue)

    def save(self) -> dict[str, Tensor]:
        return super().save() | {name: torch.from_numpy(array) for name, array in self.neighbours.save().items()}

    @classmethod
    def load(cls, settings: Settings, catalogue: Catalogue, tensors: dict[str, Tensor]) -> Self:
        self = cls(settings, catalogue)
        self.neighbours = Neighbours.load(settings, catalogue, {name: each.numpy() for name, each in tensors.items()})
        return self

    def encode(self, histories: Sequences) -> Sequences:
        self.neighbours.find((newest := histories.newest(self.history)).items)
        return newest

    def score(self, state: Sequences, items: Tensor) -> Tensor:
        return self.features(state, items)[..., 0]

    def features(self, state: Sequences, items: Tensor) -> Tensor:
        rows = [self.neighbours.features(state[row], each) for row, each in enumerate(items.cpu().numpy())]
        return torch.from_numpy(np.stack(rows)).to(self.device)

    def score_all(self, state: Sequences) -> Tensor:
        items = torch.arange(len(self.counts)).expand(len(state), -1)
        return torch.cat([self.score(state, chunk) for chunk in items.split(4096, 1)], 1)
