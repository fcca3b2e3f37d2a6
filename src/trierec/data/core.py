"""The k-core of a log."""

import numpy as np
import pandas as pd

from trierec.data import disk


def k_core(events: pd.DataFrame, k: int) -> pd.DataFrame:
    """Return the rows of `in_core`. They keep their order and are numbered afresh. The result may be empty."""
    users, items = (pd.factorize(events[name], use_na_sentinel=False)[0] for name in ("user_id", "item_id"))
    return events[in_core(users, items, np.ones(len(events), dtype=bool), k)].reset_index(drop=True)


def in_core(users: np.ndarray, items: np.ndarray, among: np.ndarray, k: int) -> np.ndarray:
    """Mark the largest part of some events in which every user and every item has at least `k`."""
    before = None
    while k > 1 and before != (before := among.sum()):
        for codes in (users, items):
            among = among & disk.take(disk.counts(codes, codes.max(initial=0) + 1, among) >= k, codes)
    return among
