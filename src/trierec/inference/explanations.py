"""For each recommended item, the items of the history that are nearest to it."""

import numpy as np
import torch

from trierec.model import Model
from trierec.semantic_ids.similarity import comparable, similarity

REACH = 200
"""Only this many of a history's newest events are compared."""


def nearest_in_history(model: Model, history: np.ndarray, items: np.ndarray, count: int) -> list[np.ndarray]:
    """Return, for each of `items`, up to `count` distinct items of `history`: nearest first, then newest first."""
    newest = history[: -REACH - 1 : -1]
    newest = newest[np.sort(np.unique(newest, return_index=True)[1])]
    # A repeat is best explained by itself.
    related = 1e3 * (items[:, None] == newest)
    if related.size:
        left, right = (torch.tensor(each, device=model.fusion.device) for each in (items, newest))
        related += sum(scorer.similarity(left, right).cpu().numpy() for scorer in model.scorers.values())
        if model.features is not None:
            related += similarity(*(comparable(model.features.values[each]) for each in (items, newest))).numpy()
    return list(newest[np.argsort(-related, axis=1, kind="stable")[:, :count]])
