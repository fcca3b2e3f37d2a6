"""Recall, NDCG and MRR, counted by item over the whole catalogue."""

import numpy as np

from trierec.data.sequences import Sequences

CUTOFFS = (5, 10)
DEPTH = max(CUTOFFS)
METRICS = tuple(f"{name}@{k}" for name in ("recall", "ndcg", "mrr") for k in CUTOFFS)


def per_user(ranked: np.ndarray, targets: Sequences) -> dict[str, np.ndarray]:
    """Return each metric for each user.

    Args:
        ranked: The recommended `item_num`s, best first, `[users, DEPTH]`; -1 where a list is short.
        targets: Each user's distinct held-out items.
    """
    hits = np.zeros(ranked.shape, dtype=bool)
    np.logical_or.at(hits, targets.rows, ranked[targets.rows] == targets.items[:, None])
    ranks = np.arange(1, ranked.shape[1] + 1)
    gains = 1 / np.log2(ranks + 1)
    values = {}
    for k in CUTOFFS:
        values[f"recall@{k}"] = hits[:, :k].sum(1) / targets.lengths
        values[f"ndcg@{k}"] = hits[:, :k] @ gains[:k] / np.cumsum(gains)[np.minimum(targets.lengths, k) - 1]
        values[f"mrr@{k}"] = (hits[:, :k] / ranks[:k]).max(1)
    return {name: values[name] for name in METRICS}


def means(ranked: np.ndarray, targets: Sequences) -> dict[str, float]:
    """Return each metric's mean over users."""
    return {name: float(values.mean()) for name, values in per_user(ranked, targets).items()}
