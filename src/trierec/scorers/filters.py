"""Which items each query of a batch may get."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from trierec.data.sequences import Sequences


@dataclass(frozen=True)
class Filter:
    """The items that pass for each query of a batch.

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

    def passes(self, items: Tensor) -> Tensor:
        """Mark which of each query's items, `[batch, candidates]`, pass."""
        passing = torch.ones_like(items, dtype=torch.bool)
        if self.masks is not None and self.mask_of is not None:
            passing = self.masks[self.mask_of[:, None], items]
        if self.blocked is not None:
            rows = torch.arange(len(items), device=items.device)[:, None]
            passing &= ~torch.isin(_keys(rows, items), _keys(*self.blocked))
        return passing

    def within(self, mask: Tensor, queries: int) -> "Filter":
        """Return the filter that also asks for an item to be marked in `mask`, `[items]`."""
        if self.masks is None:
            return replace(self, masks=mask[None], mask_of=mask.new_zeros(queries, dtype=torch.int64))
        return replace(self, masks=self.masks & mask)

    def without(self, items: Tensor, marked: Tensor) -> "Filter":
        """Return the filter that also blocks the marked ones of each query's items, `[batch, candidates]`."""
        keys = _keys(marked.nonzero()[:, 0], items[marked])
        keys = (keys if self.blocked is None else torch.cat([keys, _keys(*self.blocked)])).unique()
        return replace(self, blocked=torch.stack([keys >> 32, keys & (2**32 - 1)]))


def blocking(histories: Sequences, device: torch.device, marked: np.ndarray | None = None) -> Filter:
    """Return the filter that blocks each history's own items: all of them, or those of the marked events."""
    events = histories if marked is None else histories.where(marked)
    first = events.first_occurrences()
    pairs = torch.from_numpy(np.stack([events.rows[first], events.items[first]])).to(device)
    return Filter(blocked=pairs if first.any() else None)


def _keys(rows: Tensor, items: Tensor) -> Tensor:
    return (rows << 32) + items
