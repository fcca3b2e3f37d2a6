"""The interface that generators, dense scorers and baselines share."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from trierec.data.sequences import Sequences
from trierec.models.batch import Batch


@dataclass(frozen=True)
class Facts:
    """What a scorer is built for.

    Attributes:
        counts: The training events of each item.
        users: The number of users.
        content: A vector per item that describes it, `[items, width]`, if there is one.
    """

    counts: np.ndarray
    users: int = 0
    content: np.ndarray | None = None


@dataclass(frozen=True)
class Filter:
    """The items that each query of a batch may get.

    Attributes:
        masks: Distinct sets of passing items, `[masks, items]`; None lets all pass.
        mask_of: The mask of each query, `[batch]`.
        blocked: Further pairs of a query and an item that do not pass, `[2, pairs]`, none repeated.
    """

    masks: Tensor | None = None
    mask_of: Tensor | None = None
    blocked: Tensor | None = None

    def apply(self, scores: Tensor) -> Tensor:
        """Return scores of the whole catalogue, `[batch, items]`, with minus infinity for what does not pass."""
        scores = scores.clone() if self.masks is None else scores.masked_fill(~self.masks[self.mask_of], -torch.inf)
        if self.blocked is not None:
            scores[self.blocked[0], self.blocked[1]] = -torch.inf
        return scores


class Scorer(nn.Module):
    """Scores the next item. `encode` reads histories once; search and `score` use what it returns.

    Attributes:
        history: The slots in a row of its batches.
        packed: Whether it trains on packed windows with a target in every slot, or on one example per row.
        effort: Its automatic number of epochs is multiplied by this.
        counts: The training events of each item.
    """

    history: int = 1
    packed: bool = True
    effort: float = 1.0
    counts: Tensor

    def __init__(self, facts: Facts) -> None:
        super().__init__()
        self.register_buffer("counts", torch.tensor(facts.counts, dtype=torch.int64))

    @property
    def device(self) -> torch.device:
        """Where the scorer is."""
        return self.counts.device

    def count(self, training: Sequences) -> None:
        """Take whatever is counted rather than learned from the training events. Called before training."""

    def grown(
        self, counts: np.ndarray, content: np.ndarray | None, like: np.ndarray | None, codes: np.ndarray | None = None
    ) -> Self:
        """Return a copy for a catalogue in which items were appended or changed.

        Args:
            counts: The training events of every item, none fewer than before.
            content: The features of every item, if the model has them.
            like: For each appended item, the old item most like it, if that is known.
            codes: Every item's semantic ID, for a generator.
        """
        copy = deepcopy(self)
        copy.counts = torch.tensor(counts, dtype=torch.int64, device=self.device)
        copy.grow(content, like, codes)
        return copy.train(self.training)

    def grow(self, content: np.ndarray | None, like: np.ndarray | None, codes: np.ndarray | None) -> None:
        """Bring whatever is kept per item up to the length of `counts`, in place. See `grown`."""

    def forward(self, batch: Batch) -> Tensor:
        """Return the training loss, as a mean over the batch's targets."""
        raise NotImplementedError

    def encode(self, histories: Sequences) -> Any:
        """Read a batch of histories, none of them empty."""
        raise NotImplementedError

    def score(self, state: Any, items: Tensor) -> Tensor:
        """Return the scores of some items for each history, `[batch, candidates]`."""
        raise NotImplementedError


class FlatScorer(Scorer):
    """A scorer that finds its best items by scoring the whole catalogue.

    Attributes:
        proposes: Whether it does so in a fused model too. If not, it only scores what the others propose.
    """

    proposes: bool = True

    def score_all(self, state: Any) -> Tensor:
        """Return the score of every item, `[batch, items]`."""
        raise NotImplementedError

    def score(self, state: Any, items: Tensor) -> Tensor:
        return self.score_all(state).gather(1, items)
