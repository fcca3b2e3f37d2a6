"""Fixed vectors for the items and the nodes of a trie, which tell a generator what its codes leave out."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trierec.config.settings import ModelSettings
from trierec.jit import kernel
from trierec.networks.layers import Dropout, working
from trierec.scorers.base import copied, empty_table
from trierec.semantic_ids.trie import Trie

DISTRUST = 3
"""The history's vectors get this many times the model's dropout, since they were fitted to the same events."""


class NodeVectors(nn.Module):
    """Adds the match with a child's vector to the child's logit.

    Attributes:
        items: A unit vector for each item, `[items, width]`.
    """

    items: Tensor
    _nodes: Tensor | None

    def __init__(self, vectors: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("items", copied(torch.as_tensor(vectors, dtype=torch.float32)))
        self.ask: nn.Module = nn.Identity()

    def cover(self, trie: Trie, counts: Tensor) -> None:
        """Use this trie from now on. An item weighs as much as its training events."""
        # In a tuple, the trie is not taken for a part of this module.
        self._covered, self._nodes = (trie, counts), None

    @property
    def nodes(self) -> Tensor:
        """The direction of the mean of the vectors below each node, `[nodes, width]`. A compiled form needs none."""
        if self._nodes is None or self._nodes.device != self.items.device:
            (trie, counts), device = self._covered, self.items.device
            with torch.inference_mode(False), torch.autocast(device.type, enabled=False):
                weights, nodes = counts.to(device) + 1, empty_table(len(trie.code), self.items.shape[1], device)
                for columns, totals in zip(self.items.T.split(8), nodes.T.split(8), strict=True):
                    totals.copy_(trie.totals((columns * weights).double()))
                self._nodes = nn.functional.normalize(nodes, out=nodes)
        return self._nodes

    def extend(self, items: int, nearest: np.ndarray | None) -> None:
        """Give each appended item the vector of the old item most like it, or else none."""
        added = self.items.new_zeros(items - len(self.items), self.items.shape[1])
        self.items = torch.cat([self.items, added if nearest is None else self.items[torch.as_tensor(nearest)]])

    def logits(self, hidden: Tensor, children: Tensor) -> Tensor:
        """Return what is added to the logits of `children`, `[..., widest]`, given their parents' states."""
        asked = self.ask(hidden).float()
        with torch.autocast(hidden.device.type, enabled=False):
            if children.shape[:-1].numel() == 1:
                return asked @ self.nodes[children.flatten()].T
            if asked.device.type != "cpu":
                return torch.einsum("...cw,...w->...c", nn.functional.embedding(children, self.nodes), asked)
            flat = (asked.flatten(0, -2).contiguous(), children.flatten(0, -2).contiguous())
            return _ChildProducts.apply(*flat, self.nodes).view(children.shape)


class TokenVectors(NodeVectors):
    """For a network of another width, to whose tokens it also adds each item's vector."""

    def __init__(self, settings: ModelSettings, levels: int, vectors: np.ndarray) -> None:
        super().__init__(vectors)
        self.dropout = Dropout(min(DISTRUST * settings.dropout, 0.9))
        self.read = nn.Linear(vectors.shape[1], levels * settings.width, bias=False)
        self.ask = nn.Linear(settings.width, vectors.shape[1], bias=False)

    def add_to(self, tokens: Tensor, items: Tensor) -> Tensor:
        """Return the tokens of some items, `[..., levels, width]`, with their vectors added."""
        vectors = self.dropout(working(self.items[items] * self.items.shape[1] ** 0.5))
        return tokens + 2 * self.read(vectors).view_as(tokens).float()


class _ChildProducts(torch.autograd.Function):
    """Each row's product with its children's vectors. Most of a row is padding, which a CPU does well to skip."""

    @staticmethod
    def forward(context: Any, asked: Tensor, children: Tensor, nodes: Tensor) -> Tensor:
        context.arrays = (children.numpy(), nodes.numpy())
        return torch.from_numpy(_products(asked.detach().numpy(), *context.arrays))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return torch.from_numpy(_weighted_sums(gradient.contiguous().numpy(), *context.arrays)), None, None


@kernel
def _products(asked: np.ndarray, children: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    products = np.zeros(children.shape, np.float32)
    for row in range(len(children)):
        for place, child in enumerate(children[row]):
            if place and child == children[row, 0]:
                break
            total = np.float32(0)
            for column in range(nodes.shape[1]):
                total += asked[row, column] * nodes[child, column]
            products[row, place] = total
    return products


@kernel
def _weighted_sums(weights: np.ndarray, children: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(children), nodes.shape[1]), np.float32)
    for row in range(len(children)):
        for place, child in enumerate(children[row]):
            if place and child == children[row, 0]:
                break
            weight = weights[row, place]
            for column in range(nodes.shape[1]):
                sums[row, column] += weight * nodes[child, column]
    return sums
