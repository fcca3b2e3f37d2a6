"""Newer rows merged into an older catalogue, and newer events into older sequences."""

import logging

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_float_dtype

from trierec.data.cells import TRUTH, is_text, tidy, with_lists
from trierec.data.columns import key
from trierec.data.frames import TEXT
from trierec.data.ids import IdIndex, same_type
from trierec.data.sequences import Sequences
from trierec.data.times import to_seconds

logger = logging.getLogger(__name__)


def extend_ids(known: pd.Series, given: pd.Series, index: IdIndex | None = None) -> pd.Series:
    """Append the IDs that are new. Integers become text only if a new ID needs it. `index` is that of `known`."""
    distinct = pd.Series(given.unique())
    new = distinct[(IdIndex(known) if index is None else index).find(distinct) < 0]
    if new.empty:
        return known
    if known.empty:
        return new.rename(known.name).reset_index(drop=True)
    old, new = same_type(known, new)
    if is_text(old) and not is_text(known):
        logger.warning("Not every new %s is an integer, so all of them are text from now on.", known.name)
    return pd.concat([old, new], ignore_index=True).rename(known.name)


def named_like(table: pd.DataFrame, items: pd.DataFrame) -> pd.DataFrame:
    """Return a table whose columns are spelled as the catalogue spells them: `Unit Price` becomes `unit_price`."""
    absent = {key(name): name for name in items if name not in table}
    return table.rename(columns={name: absent.pop(key(name), name) for name in table if name not in items})


def with_cells(old: pd.Series, rows: np.ndarray, new: pd.Series) -> pd.Series:
    """Return a column with some rows replaced, even by blanks. It keeps its type as far as the new cells allow."""
    source, old = np.arange(len(old)), with_lists(old)
    source[rows] = len(old) + np.arange(len(new))
    if is_bool_dtype(old) != is_bool_dtype(new):
        # One file's 1 and 0 are another's true and false.
        truths = [tidy(each).astype(TEXT).str.lower().map(TRUTH) for each in (old, new)]
        if (truths[0].count(), truths[1].count()) == (old.count(), new.count()):
            old, new = (each.astype("boolean") for each in truths)
    if is_datetime64_any_dtype(old) and not is_datetime64_any_dtype(new):
        new = pd.Series(pd.to_datetime(to_seconds(new), unit="s", utc=True)).dt.tz_convert(old.dt.tz)
    elif is_float_dtype(old) and is_float_dtype(new) and old.dtype != new.dtype:
        # Through text, so that a float32 of 19.99 stays 19.99.
        old, new = (each.astype(TEXT).astype("float64") for each in (old, new))
    if old.dtype != new.dtype:
        old, new = old.astype(object), new.astype(object)
    return tidy(pd.concat([old, new], ignore_index=True).take(source).reset_index(drop=True))


def join(older: Sequences, newer: Sequences) -> tuple[Sequences, np.ndarray]:
    """Merge two sets of sequences by time, the older first at a tie. `newer` may have further users.

    Returns:
        The sequences, and each event's number among the older events followed by the newer.
    """
    rows, times = np.concatenate([older.rows, newer.rows]), np.concatenate([older.times, newer.times])
    order = np.lexsort((times, rows))
    offsets = np.append(0, np.cumsum(np.bincount(rows, minlength=len(newer))))
    types = (
        None if older.types is None and newer.types is None else np.append(older.event_types, newer.event_types)[order]
    )
    context = None
    if width := max(older.tokens.shape[1], newer.tokens.shape[1]):
        padded = (np.pad(each.tokens, ((0, 0), (0, width - each.tokens.shape[1]))) for each in (older, newer))
        context = np.concatenate(list(padded))[order]
    items = np.append(older.items, newer.items)[order]
    return Sequences(offsets, items, times[order], newer.users, types, context=context), order


def unknown_events(events: tuple[np.ndarray, ...], known: tuple[np.ndarray, ...]) -> np.ndarray:
    """Mark the events that `known` lacks, comparing all columns. Of three alike, where it has two, one is."""
    columns = [np.concatenate(pair) for pair in zip(known, events, strict=True)]
    groups = pd.DataFrame(dict(enumerate(columns))).groupby(list(range(len(columns))), sort=False).ngroup().to_numpy()
    stored, given = np.split(groups, [len(known[0])])
    copy_number = pd.Series(given).groupby(given).cumcount().to_numpy()
    return copy_number >= np.bincount(stored, minlength=len(groups))[given]
