"""The trie of semantic IDs, as sorted arrays whose size is proportional to the catalogue."""

import numpy as np
import torch
from torch import Tensor, nn

from trierec.errors import TrieRecError
from trierec.semantic_ids.trie_arrays import trie_arrays


class Trie(nn.Module):
    """The tree whose leaves are items and whose edges are codes. It is a module only so that it moves with a model.

    Nodes are numbered level by level from the root, which is 0, and within a level in the order of their prefixes.
    So the children of a node are consecutive, and so are the leaves below it.

    Args:
        codes: One distinct row of non-negative integers per item, `[items, levels]`.

    Attributes:
        paths: The node at each depth of each item, from the root to its leaf, `[items, levels + 1]`.
        leaves: The items in the order of their leaves.
        code: For each node, the code on the edge from its parent.
        parent: For each node, its parent.
        first_child: For each node, its first child; `child_count` says how many it has.
        first_leaf: For each node, the place in `leaves` of its first item; `leaf_count` says how many it has.
    """

    codes: Tensor
    paths: Tensor
    leaves: Tensor
    code: Tensor
    parent: Tensor
    first_child: Tensor
    child_count: Tensor
    first_leaf: Tensor
    leaf_count: Tensor

    def __init__(self, codes: np.ndarray | Tensor | list[list[int]]) -> None:
        super().__init__()
        ragged = isinstance(codes, list) and len({np.size(row) for row in codes}) > 1
        table = np.array([] if ragged else codes.cpu().numpy() if isinstance(codes, Tensor) else codes)
        if table.ndim != 2 or not table.size or table.dtype.kind not in "iu" or table.min() < 0:
            raise TrieRecError("A trie needs one row of non-negative integers per item, all of one length.")
        self.items, self.levels = table.shape
        for name, array in trie_arrays(table)._asdict().items():
            self.register_buffer(name, torch.as_tensor(array, dtype=torch.int64), persistent=False)

    def branches(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the children of inner nodes, `[..., widest]`, and which are real. Padding repeats the first."""
        counts = self.child_count[nodes]
        steps = torch.arange(int(counts.max()), device=nodes.device)
        real = steps < counts[..., None]
        return self.first_child[nodes][..., None] + steps * real, real

    def item_at(self, leaves: Tensor) -> Tensor:
        """Return the item of each leaf node."""
        return self.leaves[self.first_leaf[leaves]]

    def totals(self, values: Tensor) -> Tensor:
        """Sum a value per item, `[..., items]`, over the items below each node: `[..., nodes]`."""
        running = nn.functional.pad(values[..., self.leaves].cumsum(-1), (1, 0))
        return running[..., self.first_leaf + self.leaf_count] - running[..., self.first_leaf]

    def next_codes(self, prefix: list[int] | tuple[int, ...] = ()) -> list[int]:
        """Return the codes that can follow a prefix, in order; none if no item starts with it."""
        node = self._find(prefix)
        return [] if node is None else self._codes_below(node)

    def items_under(self, prefix: list[int] | tuple[int, ...] = ()) -> list[int]:
        """Return the rows of the items whose semantic ID starts with a prefix."""
        node = self._find(prefix)
        return [] if node is None else self.leaves[self.first_leaf[node] :][: self.leaf_count[node]].tolist()

    def _codes_below(self, node: int) -> list[int]:
        return self.code[self.first_child[node] :][: self.child_count[node]].tolist()

    def _find(self, prefix: list[int] | tuple[int, ...]) -> int | None:
        node = 0
        for code in prefix:
            if code not in (codes := self._codes_below(node)):
                return None
            node = int(self.first_child[node]) + codes.index(code)
        return node


def common_prefix(left: Tensor, right: Tensor) -> Tensor:
    """Return how many leading codes each pair shares.

    Args:
        left: Semantic IDs or their prefixes, `[batch, queries, up to levels]`.
        right: Semantic IDs, `[batch, keys, levels]`.

    Returns:
        `[batch, queries, keys]`.
    """
    same = torch.ones(left.shape[0], left.shape[1], right.shape[1], dtype=torch.bool, device=right.device)
    shared = torch.zeros_like(same, dtype=torch.int64)
    for level in range(left.shape[2]):
        same &= left[:, :, None, level] == right[:, None, :, level]
        shared += same
    return shared
