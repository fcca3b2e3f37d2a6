"""Choosing the share of a list that past purchases may take."""

import numpy as np

from trierec.data.splits import Split
from trierec.evaluation.metrics import DEPTH, means
from trierec.evaluation.ranking import purchases, share_key, top_items
from trierec.progress import Progress
from trierec.ranking.ensemble import Ensemble

SHARES = tuple(tenths / 10 for tenths in range(10, 0, -1))


def choose_share(ensemble: Ensemble, split: Split, active: np.ndarray, progress: Progress) -> float:
    """Return the share at which validation's Recall@10 on repeats times that on new items is highest.

    A product counts a tenth more of either alike, though repeats are far easier to find. At a tie the larger share
    wins, so a limit that gains nothing is not set.
    """
    queries = split.validation.sample(ensemble.settings.training.validation_users)
    bought, targets, items = purchases(ensemble, queries.histories), queries.targets, len(active)
    had = np.isin(targets.rows * items + targets.items, bought.rows * items + bought.items)
    if had.all() or not had.any():
        return 1.0

    def told(_: str, done: int, total: int) -> None:
        progress("Choosing the mix", done, total)

    lists = top_items(ensemble.testing(split), queries.histories, [False], told, active, SHARES)[False]
    groups = [(np.flatnonzero(each.lengths), each) for each in (targets.where(had), targets.where(~had))]

    def product(share: float) -> float:
        recalls = (means(lists[share_key(share)][rows], each.take(rows))[f"recall@{DEPTH}"] for rows, each in groups)
        return float(np.prod(list(recalls)))

    return max(SHARES, key=product)
