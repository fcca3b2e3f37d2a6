"""The catalogue that goes with a log: drawn from the log's own columns, and completed with the items it lacks."""

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_integer_dtype, is_numeric_dtype

from trierec.data import disk
from trierec.data.cells import has_lists, is_text


def telling_rows(codes: np.ndarray, items: int, kept: np.ndarray) -> np.ndarray:
    """Mark the kept rows that describe their items: all or, of a long log, an even sample and each item's last."""
    marked, last = np.zeros_like(kept), np.full(items, -1)
    marked[disk.thinned(len(kept))] = True
    for span in disk.spans(len(kept)):
        np.maximum.at(last, codes[span][kept[span]], np.flatnonzero(kept[span]) + span.start)
    marked[last[last >= 0]] = True
    return marked & kept


def summarise_items(codes: np.ndarray, ids: pd.Series, columns: dict[str, pd.Series], *, guessed: bool) -> pd.DataFrame:
    """Return one row an item, in order of ID, with the median of each numeric column and the commonest of each other.

    Args:
        codes: The item of each event, as a position in `ids`.
        ids: Distinct IDs.
        columns: What each event says about its item.
        guessed: The columns were chosen by name alone. Text that seldom agrees within an item, such as a customer's
            name, is then left out.
    """
    items = pd.DataFrame({"item_id": ids})
    for name, column in columns.items():
        column = column.reset_index(drop=True)
        if is_numeric_dtype(column) and not is_bool_dtype(column):
            items[name] = column.astype("float64").groupby(codes).median()
            continue
        values, agreement = _commonest(codes, column)
        if agreement >= 0.5 or not guessed:
            items[name] = values
    return items[np.bincount(codes, minlength=len(ids)) > 0].sort_values("item_id", ignore_index=True)


def _commonest(items: np.ndarray, column: pd.Series) -> tuple[pd.Series, float]:
    """Return each item's commonest value, and the share of its further rows that agree with it."""
    lists = has_lists(column)
    if lists:
        column = column.map(tuple, na_action="ignore")
    elif is_text(column):
        column = column.str.strip()
        column = column.mask(column == "")
    # Sorted, so that a tie is settled by the values and not by the order of the rows.
    codes, distinct = pd.factorize(column, sort=True)
    pairs, counts = np.unique((items.astype(np.int64) * len(distinct) + codes)[codes >= 0], return_counts=True)
    owners, values = np.divmod(pairs, max(len(distinct), 1))
    order = np.lexsort((-counts, owners))
    best = order[np.diff(owners[order], prepend=-1) > 0]
    further = counts.sum() - len(best)
    commonest = pd.Series(distinct.take(values[best]).to_flat_index(), index=owners[best])
    return commonest.map(list) if lists else commonest, (counts[best] - 1).sum() / further if further >= 10 else 1.0


def append_items(items: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
    """Return `items` with a row of empty fields for each of `ids`, keeping the type of every column."""
    if ids.empty:
        return items
    nullable = {name: "Int64" for name in items if is_integer_dtype(items[name])}
    nullable |= {name: "boolean" for name in items if is_bool_dtype(items[name])}
    longer = items.drop(columns="item_id").astype({name: nullable[name] for name in nullable if name != "item_id"})
    longer = longer.reindex(range(len(items) + len(ids)))
    for name in longer.columns[longer.dtypes == np.dtype(object)]:
        longer[name] = longer[name].where(longer[name].notna(), None)
    longer.insert(0, "item_id", pd.concat([items["item_id"], ids], ignore_index=True))
    return longer
