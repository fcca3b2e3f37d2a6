"""Fixed vectors for the items and the nodes of a trie, which tell a generator what its codes leave out."""

import numpy as np
import torch
from torch import Tensor, nn

from trierec.config.settings import ModelSettings
from trierec.scorers.layers import Dropout, working
from trierec.semantic_ids.trie import Trie

DISTRUST = 3
"""The history's vectors get this many times the model's dropout, since they were fitted to the same events."""


class NodeVectors(nn.Module):
    """Adds an item's vector to its tokens, and the match with a child's vector to the child's logit.

    Attributes:
        items: A unit vector for each item, `[items, width]`.
        nodes: The direction of the mean of those below each node, `[nodes, width]`.
    """

    items: Tensor
    nodes: Tensor

    def __init__(self, settings: ModelSettings, levels: int, vectors: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("items", torch.tensor(vectors, dtype=torch.float32))
        self.dropout = Dropout(min(DISTRUST * settings.dropout, 0.9))
        self.read = nn.Linear(vectors.shape[1], levels * settings.width, bias=False)
        self.ask = nn.Linear(settings.width, vectors.shape[1], bias=False)

    def cover(self, trie: Trie, counts: Tensor) -> None:
        """Work out the nodes' vectors. An item weighs as much as its training events."""
        totals = [trie.totals((each * (counts + 1)).double()).float() for each in self.items.T.split(8)]
        self.register_buffer("nodes", nn.functional.normalize(torch.cat(totals).T.contiguous()), persistent=False)

    def extend(self, items: int, nearest: np.ndarray | None) -> None:
        """Give each appended item the vector of the old item most like it, or else none."""
        added = self.items.new_zeros(items - len(self.items), self.items.shape[1])
        self.items = torch.cat([self.items, added if nearest is None else self.items[torch.as_tensor(nearest)]])

    def add_to(self, tokens: Tensor, items: Tensor) -> Tensor:
        """Return the tokens of some items, `[..., levels, width]`, with their vectors added."""
        vectors = self.dropout(working(self.items[items] * self.items.shape[1] ** 0.5))
        return tokens + 2 * self.read(vectors).view_as(tokens).float()

    def logits(self, hidden: Tensor, children: Tensor) -> Tensor:
        """Return what is added to the logits of `children`, `[..., widest]`, given their parents' states."""
        asked = self.ask(hidden).float()
        with torch.autocast(hidden.device.type, enabled=False):
            return torch.einsum("...cw,...w->...c", nn.functional.embedding(children, self.nodes), asked)
