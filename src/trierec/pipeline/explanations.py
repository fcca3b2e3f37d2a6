"""For each recommended item, the items of the history that are nearest to it."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from trierec.models.baselines.counting import Cooccurrence
from trierec.models.dense import VectorScorer
from trierec.models.generator import Generator
from trierec.pipeline.model import Model
from trierec.semantic_ids.trie import common_prefix

REACH = 200
"""Only this many of a history's newest events are compared."""


def nearest_in_history(model: Model, history: np.ndarray, items: np.ndarray, count: int) -> list[np.ndarray]:
    """Return, for each of `items`, up to `count` distinct items of `history`: nearest first, then newest first."""
    newest = history[: -REACH - 1 : -1]
    newest = newest[np.sort(np.unique(newest, return_index=True)[1])]
    # A repeat is best explained by itself.
    likeness = 1e3 * (items[:, None] == newest)
    if likeness.size:
        likeness += sum(each.cpu().numpy() for each in _likenesses(model, items, newest))
    return list(newest[np.argsort(-likeness, axis=1, kind="stable")[:, :count]])


def _likenesses(model: Model, items: np.ndarray, history: np.ndarray) -> Iterator[Tensor]:
    """Yield a likeness of at most 1, `[items, history]`, from each thing that the model knows about items."""
    if model.features is not None and model.features.projection is not None:
        yield _cosines(*(torch.from_numpy(model.features.values[each]) for each in (items, history)))
    for part in model.parts.values():
        scorer = part.scorer
        left, right = (torch.tensor(each, device=scorer.device) for each in (items, history))
        if isinstance(scorer, VectorScorer):
            yield _cosines(scorer.table[left], scorer.table[right])
        elif isinstance(scorer, Generator):
            codes = scorer.trie.codes
            yield common_prefix(codes[left][None], codes[right][None])[0] / scorer.levels
        elif isinstance(scorer, Cooccurrence):
            yield torch.from_numpy(np.tanh(scorer.pairs[history][:, items].toarray().T))


def _cosines(left: Tensor, right: Tensor) -> Tensor:
    return nn.functional.normalize(left, dim=1) @ nn.functional.normalize(right, dim=1).T
