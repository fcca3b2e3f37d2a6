"""What the `diversity` rule costs in accuracy, measured while the model has not yet seen the test events."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from trierec.data.sequences import Sequences
from trierec.data.splits import Queries, Split
from trierec.evaluation.metrics import DEPTH, means
from trierec.queries.merchandising import BRANCH_LEVELS, LEAST_FACTOR
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.query import FUSED, allowed_for
from trierec.scorers.history import histories_in

VALUES = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
USERS = 200
POOL = 60
"""A list is chosen from this many of the user's best items. A live request looks further if it has to."""


def measure_diversity(
    ensemble: Ensemble, split: Split, queries: Queries, protocols: Mapping[bool, str]
) -> dict[str, Any]:
    """Return the entry `diversity` of a model's results, or no entry if the model has no trie.

    It has `users`, `pool` and, under the name of each protocol, the points of `trade_off`.
    """
    if (codes := ensemble.codes) is None:
        return {}
    queries, pool = queries.sample(USERS), min(POOL, len(codes))
    items, scores = _best(ensemble.testing(split), queries.histories, list(protocols), pool)
    points = [trade_off(*each, codes, queries.targets) for each in zip(items, scores, strict=True)]
    return {"diversity": {"users": len(queries), "pool": pool} | dict(zip(protocols.values(), points, strict=True))}


def trade_off(items: np.ndarray, scores: np.ndarray, codes: np.ndarray, targets: Sequences) -> list[dict[str, float]]:
    """Return, for each of `VALUES`, the `diversity`, the `ndcg@10` and the mean first-level `branches` of a top 10.

    Args:
        items: Each user's best items, best first, `[users, pool]`.
        scores: Their scores as logarithms; minus infinity where a list is short.
        codes: Every item's semantic ID, `[items, levels]`.
        targets: Each user's distinct held-out items.
    """
    points = []
    for value in VALUES:
        ranked = diversified(items, scores, codes, value)
        branches = np.mean([len(set(codes[row[row >= 0], 0].tolist())) for row in ranked])
        points.append({"diversity": value, "ndcg@10": means(ranked, targets)["ndcg@10"], "branches": float(branches)})
    return points


def diversified(items: np.ndarray, scores: np.ndarray, codes: np.ndarray, diversity: float) -> np.ndarray:
    """Return the lists that `merchandising.arrange` would make, for all users at once. A short one ends in -1."""
    rows, paths, values = np.arange(len(items)), codes[items, :BRANCH_LEVELS], scores.astype(np.float64)
    ranked, loss = np.full((len(items), DEPTH), -1), math.log(max(1 - diversity, LEAST_FACTOR))
    for place in range(DEPTH):
        best = values.argmax(1)
        ranked[:, place] = np.where(values[rows, best] > -np.inf, items[rows, best], -1)
        values += loss * (paths == paths[rows, best, None]).cumprod(2).sum(2)
        values[rows, best] = -np.inf
    return ranked


def _best(
    ensemble: Ensemble, histories: Sequences, exclude_seen: list[bool], pool: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best items and their scores, `[protocols, users, pool]`."""
    shape = (len(exclude_seen), len(histories), pool)
    items, scores = np.zeros(shape, np.int64), np.full(shape, -np.inf)
    filters = [allowed_for(histories, ensemble.types, each) for each in exclude_seen]
    for rows, rankings in ensemble.ranker.rank_all(list(histories_in(histories)), pool, filters):
        for number, lists in enumerate(rankings):
            for row, (own, values) in zip(rows, lists[FUSED], strict=True):
                items[number, row, : len(own)], scores[number, row, : len(own)] = own, values
    return items, scores
