"""Returns: rows with a negative quantity, and the sales that they cancel."""

import numpy as np
import pandas as pd

from trierec.data import disk

RETURN, RETURNED = "return", "returned in full"
"""The reasons under which a return and a cancelled sale are dropped."""

ALL = -np.inf
"""The quantity of a return that does not say how much it returns."""

_ROUNDING = 1e-6


def cancelled_sales(
    users: np.ndarray, items: np.ndarray, times: np.ndarray, quantities: np.ndarray, sales: np.ndarray
) -> np.ndarray:
    """Mark the sales that were returned in full: whenever a user keeps none of an item, those up to then.

    A return has a negative quantity, and never counts against a later sale. At equal times sales come first, and a
    blank quantity is one. A return with the very time and quantity of a sale, as for a cancelled order, cancels it.
    """
    cancelled, returns = np.zeros(len(users), dtype=bool), quantities < 0
    if not returns.any():
        return cancelled
    size = int(items.max()) + 1
    pairs = disk.by_parts(lambda some, their: some.astype(np.int64) * size + their, users, items)
    rows = np.flatnonzero(pd.Series(pairs, copy=False).isin(pairs[returns]).to_numpy() & (sales | returns))
    rows = rows[np.lexsort((returns[rows], times[rows], pairs[rows]))]
    last, open_sales, kept = -1, dict[int, tuple[float, float]](), 0.0
    columns = (
        pairs[rows].tolist(),
        times[rows].tolist(),
        np.nan_to_num(quantities[rows], nan=1.0, neginf=ALL).tolist(),
    )
    for row, pair, time, quantity in zip(rows.tolist(), *columns, strict=True):
        if pair != last:
            last, open_sales, kept = pair, {}, 0.0
        kept += quantity
        if quantity >= 0:
            open_sales[row] = time, quantity
        elif kept <= _ROUNDING:
            cancelled[list(open_sales)], open_sales, kept = True, {}, 0.0
        elif (own := next((each for each, sale in open_sales.items() if sale == (time, -quantity)), None)) is not None:
            cancelled[own] = True
            del open_sales[own]
    return cancelled
