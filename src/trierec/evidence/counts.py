"""The scorer that follows the log."""

from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from trierec.config.settings import Settings
from trierec.data.sequences import Sequences
from trierec.evidence.live_counts import LiveCounts
from trierec.scorers.base import Scorer
from trierec.scorers.catalogue import Catalogue
from trierec.scorers.history import histories_in
from trierec.scorers.timeline import Counted


class Counts(Scorer):
    """`LiveCounts` as a scorer. Alone, it ranks by co-occurrence."""

    backbone, live = False, True

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        self.live_counts, self.history = LiveCounts(settings, catalogue), settings.evidence.history

    def fit(self, events: Sequences) -> None:
        self.live_counts.fit(events)

    def observe(self, events: Counted) -> None:
        self.live_counts.observe(events)

    def replaying(self, events: Sequences, pairs: bool) -> Self:
        """Return a copy that goes through a log again, as `LiveCounts.replaying` does."""
        other = copy(self)
        other.live_counts = self.live_counts.replaying(events, pairs)
        return other

    def score_all(self, state: Sequences) -> Tensor:
        return torch.from_numpy(np.stack([self.live_counts.scores(each) for each in histories_in(state)])).to(
            self.device
        )

    def grow(self, catalogue: Catalogue) -> None:
        self.live_counts = self.live_counts.grown(catalogue)

    def save(self) -> dict[str, Tensor]:
        return super().save() | {name: torch.from_numpy(array) for name, array in self.live_counts.save().items()}

    @classmethod
    def load(cls, settings: Settings, catalogue: Catalogue, tensors: dict[str, Tensor]) -> Self:
        self = cls(settings, catalogue)
        self.live_counts = LiveCounts.load(settings, catalogue, {name: each.numpy() for name, each in tensors.items()})
        return self
