"""Sorting and numbering, which need all rows at once. DuckDB does them within a bounded memory, by spilling to disk."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trierec.data.disk.arrays import empty, fits, joined, no_room, spans, thinned
from trierec.data.disk.tables import cells_where

MEMORY, THREADS = "768MB", 4
"""DuckDB's limits. Each thread needs some memory of its own."""


def order_by(*keys: np.ndarray) -> np.ndarray:
    """Return the numbers of the rows, sorted by the first key, then by the second, and so on. Ties keep their order."""
    if fits(len(keys[0])):
        return np.lexsort(keys[::-1])
    with _database(*keys) as database:
        order = ", ".join(f"c{place}" for place in range(len(keys)))
        return joined(rows for (rows,) in _batches(database, f"SELECT place FROM cells ORDER BY {order}, place"))


def numbered(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Return each cell's place among the distinct values, or -1 if it is missing, and those values as they first come.

    Raises:
        TypeError: A cell is a list or the like.
    """
    # Python objects and categories are in memory anyway.
    if fits(len(column)) or column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = pd.factorize(column)
        return codes, pd.Series(distinct, name=column.name)
    codes, is_first = empty((len(column),), np.int64), np.zeros(len(column), dtype=bool)
    with _database(column) as database:
        firsts = "SELECT c0, min(place) AS first FROM cells WHERE c0 IS NOT NULL GROUP BY c0"
        database.execute(f"CREATE TABLE known AS SELECT *, row_number() OVER (ORDER BY first) AS code FROM ({firsts})")
        _offer(database, column)
        for rows, found, first in _batches(database, "SELECT place, code, first FROM cells JOIN known USING (c0)"):
            codes[rows], is_first[rows] = found, rows == first
    codes -= 1
    return codes, cells_where(column, is_first)


def are_shared(keys: np.ndarray) -> np.ndarray:
    """Mark the rows whose key another row has too."""
    if fits(len(keys)):
        ordered = np.sort(keys)
        shared = ordered[1:][ordered[1:] == ordered[:-1]]
    else:
        with _database(keys) as database:
            found = _batches(database, "SELECT c0 FROM cells GROUP BY c0 HAVING count(*) > 1")
            shared = np.concatenate([keys[:0], *(each for (each,) in found)])
    return pd.Series(keys, copy=False).isin(shared).to_numpy() if len(shared) else np.zeros(len(keys), dtype=bool)


def quantiles(values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Return the values below which some shares of all lie. Of a long array, they are those of an even sample."""
    # A step that divides the length of every sequence would meet only their first events.
    step = thinned(len(values)).step
    starts = np.arange(0, len(values) - step + 1, step)
    sample = values[starts + np.random.default_rng(0).integers(step, size=len(starts))]
    return np.quantile(sample, shares, method="lower")


@contextmanager
def _database(*columns: Any) -> Iterator[Any]:
    import duckdb

    with tempfile.TemporaryDirectory(prefix="trierec-") as spill:
        config = {"memory_limit": MEMORY, "threads": min(THREADS, pa.cpu_count()), "temp_directory": spill}
        try:
            with duckdb.connect(config=config | {"preserve_insertion_order": False}) as database:
                database.execute("SET enable_progress_bar = false")
                _offer(database, *columns)
                yield database
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise no_room(str(error).splitlines()[0]) from None


def _offer(database: Any, *columns: Any) -> None:
    """Let one query read some columns as `cells`, which has `c0`, `c1` and so on, and each row's `place`."""

    def part(span: slice) -> pa.Table:
        cells = {
            f"c{n}": pa.array(each[span], from_pandas=isinstance(each, pd.Series)) for n, each in enumerate(columns)
        }
        return pa.table(cells | {"place": np.arange(span.start, span.stop)})

    batches = (batch for span in spans(len(columns[0])) for batch in part(span).to_batches(1 << 17))
    database.register("cells", pa.RecordBatchReader.from_batches(part(slice(0, 1)).schema, batches))


def _batches(database: Any, query: str) -> Iterator[list[np.ndarray]]:
    for batch in pa.RecordBatchReader.from_stream(database.sql(query)):
        yield [column.to_numpy() for column in batch.columns]
