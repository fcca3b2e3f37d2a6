"""What ranking by price gains and costs, measured while the model has not yet seen the test events."""

from typing import Any

import numpy as np
import pandas as pd

from trierec.data.splits import Queries, Split
from trierec.evaluation.metrics import DEPTH, means
from trierec.evaluation.ranking import purchases
from trierec.queries.mix import mixed, only_new, share_of
from trierec.queries.value import price_column, values_of, worth
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.query import FUSED, Ranked, allowed_for
from trierec.scorers.history import histories_in

WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)
USERS, POOL = 1000, 200
"""A list is chosen from so many of the user's best items. A live request looks further if it has to."""


def measure_value(
    ensemble: Ensemble, split: Split, queries: Queries, items: pd.DataFrame, active: np.ndarray
) -> dict[str, Any]:
    """Return the entry `value` of a model's results, or no entry if its items have no prices.

    It has the `column`, `users`, `pool` and a point for each `weight`: its accuracy, and the `value` of a user's hits.
    """
    column = price_column(items)
    if column is None or not ((prices := values_of(items[column]))[active] > 0).any():
        return {}
    # A beam that is wide enough for the pool takes far longer than exact search.
    queries, pool = queries.sample(USERS if ensemble.ranker.is_exact else USERS // 5), min(POOL, len(active))
    histories, targets, share = queries.histories, queries.targets, share_of(ensemble.settings)
    free = allowed_for(histories, ensemble.types, bool(ensemble.settings.data.exclude_seen), active)
    bought, steps = purchases(ensemble, histories), worth(prices, active)
    filters = [free, [only_new(each, bought[row]) for row, each in enumerate(free)]][: 1 + (share < 1)]
    ranked = np.full((len(WEIGHTS), len(queries), DEPTH), -1)
    for rows, rankings in ensemble.testing(split).ranker.rank_all(list(histories_in(histories)), pool, filters):
        for row, *pools in zip(rows, *(each[FUSED] for each in rankings), strict=True):
            for number, weight in enumerate(WEIGHTS):
                lists = [_top(own, scores + weight * steps[own]) for own, scores in pools]
                own = mixed(lists[0], lists[-1], bought[row], share)[0] if share < 1 else lists[0][0]
                ranked[number, row, : len(own)] = own
    points = []
    for weight, lists_of_all in zip(WEIGHTS, ranked, strict=True):
        hits = targets.items[(lists_of_all[targets.rows] == targets.items[:, None]).any(1)]
        value = float(np.nansum(prices[hits]) / len(queries))
        points.append({"weight": weight, "value": value} | means(lists_of_all, targets))
    return {"value": {"column": column, "users": len(queries), "pool": pool, "points": points}}


def _top(items: np.ndarray, scores: np.ndarray) -> Ranked:
    best = np.argsort(-scores, kind="stable")[:DEPTH]
    return items[best], scores[best]
