"""The contract of whatever scores items: generators, dense scorers, counts and the user's own."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from trierec.config.settings import SearchSettings, Settings
from trierec.data import disk
from trierec.data.sequences import Sequences
from trierec.scorers.batch import Batch
from trierec.scorers.catalogue import Catalogue
from trierec.scorers.filters import Filter
from trierec.scorers.timeline import Counted

Ranking = tuple[Tensor, Tensor]
"""Items, best first, and their scores, `[batch, up to k]`. A score of minus infinity marks a place left empty."""


def copied(tensor: Tensor) -> Tensor:
    """Return a copy. A large one on the CPU is mapped from disk, so that the system can take its memory back."""
    if tensor.device.type != "cpu" or disk.is_light(tensor.nbytes):
        return tensor.clone()
    return torch.from_numpy(disk.stored(tensor.numpy()))


def empty_table(rows: int, width: int, device: torch.device) -> Tensor:
    """Return a float32 table to fill, which is on disk if `copied` would put it there."""
    return torch.from_numpy(disk.empty((rows, width), np.float32)).to(device)


class Scorer(nn.Module):
    """Scores the next item. A subclass supplies `score_all`, and overrides whatever else it needs.

    Buffers and parameters are saved with the model. A scorer with parameters also supplies `forward`, and is then
    trained by the shared loop.

    Attributes:
        history: The newest events of a history that it reads, and so the slots in a row of its batches.
        packed: Whether it trains on packed windows with a target in every slot, or on one example per row.
        effort: Its automatic number of epochs is multiplied by this.
        width: The number of its `features`.
        generates: Whether it searches a trie, and scores an item by its log-probability.
        backbone: Whether its scores are logits that stay as trained, so that it can lead a model with evidence.
        live: Whether `observe` changes it.
        timely: Whether it reads `Circumstances`, and so each run of repeats once.
        scans: Whether it proposes by scoring every item, which a huge catalogue rules out beside a generator.
        reads_content: Whether it can score an item that has no events.
        needs_content: Whether it cannot be built without the items' content.
        counts: The training events of each item.
    """

    history: int = 1
    packed: bool = True
    effort: float = 1.0
    width: int = 1
    generates: bool = False
    backbone: bool = True
    live: bool = False
    timely: bool = False
    scans: bool = True
    reads_content: bool = False
    needs_content: bool = False
    counts: Tensor

    def __init__(self, settings: Any, catalogue: Catalogue) -> None:
        super().__init__()
        self.register_buffer("counts", torch.tensor(catalogue.counts, dtype=torch.int64))

    @classmethod
    def build(cls, settings: Settings, catalogue: Catalogue) -> Self:
        """Return an untrained scorer, given all of a model's settings."""
        return cls(settings, catalogue)

    @property
    def device(self) -> torch.device:
        """Where the scorer is."""
        return self.counts.device

    @property
    def learns(self) -> bool:
        """Whether it has weights to train."""
        return next(self.parameters(), None) is not None

    @property
    def feature_names(self) -> list[str]:
        """The names of its `features`, by which a saved weighting finds them."""
        return ["score", *(f"feature {number}" for number in range(1, self.width))]

    def fit(self, events: Sequences) -> None:
        """Count whatever is counted, from the training events. Any weights are trained afterwards."""

    def update(self, events: Sequences) -> None:
        """Take in a longer log, which includes the earlier events. Any weights are trained on afterwards."""
        self.fit(events)

    def observe(self, events: Counted) -> None:
        """Take in live events, in place and without training. Most scorers leave that to the next `update`."""

    def forward(self, batch: Batch) -> Tensor:
        """Return the training loss, as a mean over the batch's targets."""
        raise NotImplementedError

    def encode(self, histories: Sequences) -> Any:
        """Read a batch of histories, none of them empty. The result is the `state` of the methods below."""
        return histories

    def score_all(self, state: Any) -> Tensor:
        """Return the score of every item, `[batch, items]`. Higher is better."""
        raise NotImplementedError

    def score(self, state: Any, items: Tensor) -> Tensor:
        """Return the scores of some items for each history, `[batch, candidates]`."""
        return self.score_all(state).gather(1, items)

    def propose(self, state: Any, k: int, filters: Sequence[Filter], search: SearchSettings) -> list[Ranking]:
        """Return, under each filter, at least the `k` best items, or all that pass."""
        scores = self.score_all(state)
        best = (each.apply(scores).topk(min(max(k, search.candidates), scores.shape[1])) for each in filters)
        return [(each.indices, each.values) for each in best]

    def shortlist(self, state: Any, k: int, filters: Sequence[Filter], search: SearchSettings) -> list[Ranking]:
        """Return its candidates for the weighting. They may be fewer than `k`, and need not be the very best."""
        return self.propose(state, k, filters, search)

    def features(self, state: Any, items: Tensor) -> Tensor:
        """Return what the weighting reads, `[batch, candidates, width]`. The score comes first."""
        return self.score(state, items)[..., None]

    def item_table(self) -> np.ndarray | None:
        """Return a learned vector for each item, `[items, width]`, if it has them. Similar items are found by these."""
        return None

    def grow(self, catalogue: Catalogue) -> None:
        """Bring whatever is kept per item up to a catalogue in which items were appended or changed, in place."""

    def grown(self, catalogue: Catalogue) -> Self:
        """Return a copy that has grown. The scorer itself goes on answering as it did."""
        copy = deepcopy(self)
        copy.counts = torch.tensor(catalogue.counts, dtype=torch.int64, device=self.device)
        copy.grow(catalogue)
        return copy.train(self.training)

    def save(self) -> dict[str, Tensor]:
        """Return all that `load` needs, as tensors by name."""
        return self.state_dict()

    @classmethod
    def load(cls, settings: Settings, catalogue: Catalogue, tensors: dict[str, Tensor]) -> Self:
        """Build the scorer again from what `save` returned."""
        scorer = cls.build(settings, catalogue)
        scorer.load_state_dict(tensors)
        return scorer
