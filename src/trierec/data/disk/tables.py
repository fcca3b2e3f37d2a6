"""Long Arrow tables, frames and columns whose cells are mapped from temporary files."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trierec.data.disk.arrays import fits, is_light, joined, mapped, scratch, spans, take, where
from trierec.data.frames import TEXT, TEXT_TYPES

_NULLS = 1 << 18


def gathered(parts: Iterable[pa.Table]) -> pa.Table:
    """Return one or more tables with the same columns end to end."""
    done: list[pa.Table] = []
    held, size = list[pa.Table](), 0
    for part in parts:
        if not is_light(size):
            done, held, size = [*done, _stored(pa.concat_tables(held))], [], 0
        held.append(part)
        size += part.nbytes
    return pa.concat_tables([*done, *held]) if done or len(held) > 1 else held[0]


def _stored(table: pa.Table) -> pa.Table:
    filled = table.select([place for place, column in enumerate(table.columns) if column.null_count < len(table)])
    with scratch() as file:
        with pa.ipc.new_stream(file, filled.schema) as writer:
            writer.write_table(filled)
        columns = iter(pa.ipc.open_stream(pa.py_buffer(mapped(file))).read_all().columns)
    return pa.Table.from_arrays(
        [next(columns) if each.null_count < len(table) else _nulls(each.type, len(table)) for each in table.columns],
        schema=table.schema,
    )


def _nulls(kind: pa.DataType, rows: int) -> pa.ChunkedArray:
    """Return an empty column, whose chunks all share one buffer."""
    return pa.chunked_array([_some_nulls(kind)[: rows - start] for start in range(0, rows, _NULLS)], kind)


@cache
def _some_nulls(kind: pa.DataType) -> pa.Array:
    return pa.nulls(_NULLS, kind)


def as_frame(table: pa.Table, **options: Any) -> pd.DataFrame:
    """Return `table.to_pandas(**options)`. Of a long one, the text and the complete columns of numbers stay mapped."""
    if fits(len(table)):
        return table.to_pandas(**options)
    for place, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        is_plain = pa.types.is_integer(field.type) or pa.types.is_floating(field.type)
        if (is_plain or pa.types.is_timestamp(field.type)) and not column.null_count:
            whole = pa.py_buffer(joined(chunk.to_numpy() for chunk in column.chunks).view(np.uint8))
            table = table.set_column(place, field, pa.Array.from_buffers(field.type, len(table), [None, whole]))
    return table.to_pandas(split_blocks=True, **options)


def cells_at(values: pd.Series, codes: np.ndarray) -> pd.Series:
    """Return a column with the value that each code numbers, and a missing cell for a negative one."""
    has_gaps = bool(codes.min(initial=0) < 0)
    if values.dtype == TEXT:
        known = pa.chunked_array(pa.array(values, pa.large_string())).combine_chunks()
        return _text((known.take(pa.array(codes[s], mask=codes[s] < 0)) for s in spans(len(codes))), values.name)
    if not has_gaps and isinstance(values.dtype, np.dtype) and values.dtype != object:
        return pd.Series(take(values.to_numpy(), codes), name=values.name, copy=False)
    values = values.astype("Int64") if values.dtype.kind == "i" else values
    cells = values.array.take(codes.clip(-1), allow_fill=True)
    return pd.Series(cells, name=values.name, dtype=object if values.dtype == object else None, copy=False)


def filtered(table: pa.Table, marked: np.ndarray) -> pa.Table:
    """Return the marked rows."""
    return table if marked.all() else gathered(table[span].filter(marked[span]) for span in spans(len(table)))


def rows_where(frame: pd.DataFrame, marked: np.ndarray) -> pd.DataFrame:
    """Return the marked rows, numbered from 0."""
    if marked.all():
        return frame.reset_index(drop=True)
    return pd.DataFrame({name: cells_where(column, marked) for name, column in frame.items()}, copy=False)


def cells_where(column: pd.Series, marked: np.ndarray) -> pd.Series:
    """Return the marked cells, numbered from 0."""
    if column.dtype == TEXT:
        return _text((pa.array(column.array[s][marked[s]], pa.large_string()) for s in spans(len(column))), column.name)
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return pd.Series(where(column.to_numpy(), marked), name=column.name, copy=False)
    return column[marked].reset_index(drop=True)


def _text(parts: Iterator[pa.Array], name: Any) -> pd.Series:
    cells = gathered(pa.table({"cells": each}) for each in parts)["cells"]
    return cells.to_pandas(types_mapper=TEXT_TYPES.get).rename(name)
