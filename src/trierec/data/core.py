"""The k-core of a log."""

import numpy as np
import pandas as pd


def k_core(events: pd.DataFrame, k: int) -> pd.DataFrame:
    """Return the largest part of `events` in which every user and every item has at least `k` rows.

    Rows keep their order and are numbered afresh. The result may be empty.
    """
    if k <= 1:
        return events.reset_index(drop=True)
    users, items = (pd.factorize(events[name], use_na_sentinel=False)[0] for name in ("user_id", "item_id"))
    rows = np.arange(len(events))
    while not (keep := (np.bincount(users)[users] >= k) & (np.bincount(items)[items] >= k)).all():
        rows, users, items = rows[keep], users[keep], items[keep]
    return events.iloc[rows].reset_index(drop=True)
