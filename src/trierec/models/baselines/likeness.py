"""Item-to-item recommendation by content, which learns nothing."""

import numpy as np
import torch
from torch import Tensor, nn

from trierec.config.settings import DenseSettings
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError
from trierec.models.batch import Batch
from trierec.models.scorer import Facts, FlatScorer
from trierec.semantic_ids.trie import common_prefix

TEMPERATURE = 0.2


class Likeness(FlatScorer):
    """Scores an item by how much its content is like that of the history's items, the newer ones counting more.

    Likeness is the cosine of two vectors, or the share of a given semantic ID that two items have in common. As in
    any item-to-item model an item is not its own neighbour, so a seen item is scored by the rest of the history.
    """

    history = 20
    proposes = False
    content: Tensor

    def __init__(self, settings: DenseSettings, facts: Facts) -> None:
        super().__init__(facts)
        if facts.content is None:
            raise TrieRecError("The baseline likeness needs item text, vectors or semantic IDs. Give one of them.")
        self.register_buffer("content", torch.as_tensor(facts.content), persistent=False)

    def grow(self, content: np.ndarray | None, like: np.ndarray | None, codes: np.ndarray | None) -> None:
        self.content = torch.as_tensor(content, device=self.device)

    def encode(self, histories: Sequences) -> Batch:
        return Batch.of(histories, self.history).to(self.device)

    def score(self, state: Batch, items: Tensor) -> Tensor:
        candidates, past = self.content[items], self.content[state.items]
        if self.content.is_floating_point():
            likeness = nn.functional.normalize(candidates, dim=-1) @ nn.functional.normalize(past, dim=-1).mT
        else:
            likeness = common_prefix(candidates, past) / past.shape[-1]
        neighbours = (state.windows >= 0)[:, None] & (items[:, :, None] != state.items[:, None])
        return ((likeness / TEMPERATURE).exp() * neighbours / (1 + state.distances()[-1])).sum(-1).log1p()

    def score_all(self, state: Batch) -> Tensor:
        items = torch.arange(len(self.content), device=self.device).expand(len(state.items), -1)
        return torch.cat([self.score(state, chunk) for chunk in items.split(512, 1)], 1)
