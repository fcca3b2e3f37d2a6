"""How alike two items are: the cosine of their vectors, or the share of a semantic ID that they have in common."""

import numpy as np
import torch
from torch import Tensor, nn

from trierec.semantic_ids.trie import common_prefix


def comparable(content: Tensor | np.ndarray) -> Tensor:
    """Return content as `similarity` takes it: vectors at unit length, semantic IDs as they are."""
    content = torch.as_tensor(content)
    return nn.functional.normalize(content, dim=-1) if content.is_floating_point() else content


def similarity(left: Tensor, right: Tensor) -> Tensor:
    """Compare each item of `left`, `[..., items, width]`, with each of `right`: `[..., items, others]`."""
    if left.is_floating_point():
        return left @ right.mT
    if left.ndim == 2:
        return similarity(left[None], right[None])[0]
    return common_prefix(left, right) / left.shape[-1]


def most_similar(left: Tensor, right: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the rows of `right` that are most like each of `left`, `[items, up to count]`, and their similarities."""
    best = [similarity(chunk, right).topk(min(count, len(right))) for chunk in left.split(max(2**24 // len(right), 1))]
    return torch.cat([each.indices for each in best]), torch.cat([each.values for each in best])


def nearest(content: np.ndarray, items: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """Return the items of `among` that are most like each of `items`, `[items, up to count]`."""
    return among[most_similar(comparable(content[items]), comparable(content[among]), count)[0].numpy()]
