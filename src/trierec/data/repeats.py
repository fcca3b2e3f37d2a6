"""Rows that are equal in every column: the same event exported twice, or in a log with dates only a real repeat."""

import numpy as np
import pandas as pd

from trierec.data import disk
from trierec.data.cells import is_text, to_json
from trierec.data.log_table import LogTable
from trierec.data.sieve import Sieve
from trierec.data.times import DAY

_STRETCH = 16
"""So many different rows in a row do not all come in pairs by chance."""


def equal_rows(table: LogTable, sieve: Sieve) -> tuple[np.ndarray, np.ndarray]:
    """Return the kept rows that equal an earlier one, and the first of those. Only rows of one hash are compared."""
    hashes = disk.by_parts(_hashes, sieve.seconds, sieve.items.codes, sieve.users.codes)
    alike = disk.are_shared(hashes) & sieve.keep & ~np.isnan(sieve.seconds)
    rows, groups = np.flatnonzero(alike), np.zeros(alike.sum(), dtype=np.int64)
    for name in table.names if len(rows) else ():
        cells = disk.cells_where(table[name], alike)
        plain = cells.dtype.kind != "O" or is_text(cells)
        codes = pd.factorize(cells if plain else cells.astype(object).map(to_json))[0]
        groups = pd.factorize(groups * (len(groups) + 1) + codes)[0]
    first = rows[np.unique(groups, return_index=True)[1]][groups]
    return rows[first != rows], first[first != rows]


def _hashes(seconds: np.ndarray, items: np.ndarray, users: np.ndarray) -> np.ndarray:
    return (seconds.view(np.int64).byteswap() * 0x2545F4914F6CDD1D + items) * 0x2545F4914F6CDD1D + users


def are_dates(seconds: np.ndarray) -> bool:
    """Tell whether times are whole days in some zone, whose clocks may change for the summer."""
    seconds = (seconds := seconds[disk.thinned(len(seconds))])[~np.isnan(seconds)]
    clocks = pd.unique(seconds % DAY)
    return (
        0 < len(clocks) <= 2
        and seconds.min() >= 1e8
        and np.ptp(clocks) in (0, 3600, DAY - 3600)
        and not clocks[0] % 900
    )


def pasted_twice(rows: np.ndarray, first: np.ndarray, sieve: Sieve) -> np.ndarray:
    """Mark the copies that pasting made: all rows come equally often, or a long stretch of them comes in pairs.

    Args:
        rows: Those of `equal_rows`, like `first`.
    """
    counts, pasted = sieve.keep.astype(np.int32), np.zeros(len(sieve.keep), dtype=bool)
    np.add.at(counts, first, 1)
    counts[rows] = 0
    distinct = disk.nonzero(counts > 0)
    usual = np.gcd.reduce(counts) if len(distinct) > 1 else 1
    # Exports overlap in a stretch of the file or, if they are sorted by user, in a stretch of time.
    for order in (distinct, disk.take(distinct, disk.order_by(disk.take(sieve.seconds, distinct)))):
        even = np.flatnonzero(disk.take(counts, order) % 2 == 0)
        stretches = pd.factorize(even - np.arange(len(even)))[0]
        pasted[order[even[np.bincount(stretches)[stretches] >= _STRETCH]]] = True
    real = counts[first] // np.maximum(usual, 1 + pasted[first])
    pasted[:] = False
    pasted[rows] = 1 + pd.Series(first).groupby(first).cumcount().to_numpy() >= real
    return pasted
