"""What lets a log be larger than memory. Whatever has an entry for each event is made a part at a time, and kept in a
temporary file that is mapped. DuckDB does the jobs that need all rows at once. What fits in one part stays in memory.
"""

from trierec.data.disk.arrays import (
    as_type,
    by_parts,
    content_of,
    counts,
    empty,
    fits,
    is_light,
    joined,
    marked_before,
    nonzero,
    ranges_of,
    scratch,
    spans,
    stored,
    take,
    thinned,
    where,
)
from trierec.data.disk.engine import are_shared, numbered, order_by, quantiles
from trierec.data.disk.tables import as_frame, cells_at, cells_where, filtered, gathered, rows_where

__all__ = [
    "are_shared",
    "as_frame",
    "as_type",
    "by_parts",
    "cells_at",
    "cells_where",
    "content_of",
    "counts",
    "empty",
    "filtered",
    "fits",
    "gathered",
    "is_light",
    "joined",
    "marked_before",
    "nonzero",
    "numbered",
    "order_by",
    "quantiles",
    "ranges_of",
    "rows_where",
    "scratch",
    "spans",
    "stored",
    "take",
    "thinned",
    "where",
]
