"""Tables as immutable Parquet, named by their content so that every version and copy of a folder can share them."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from trierec.data import disk
from trierec.data.events import SCHEMA

_CODED = ("user_id", "item_id", "event", "context", "query")


@dataclass(frozen=True)
class Segment:
    """The bytes of a Parquet file. They are decoded each time that they are needed, which keeps memory small.

    Those of a large file are mapped from a temporary copy.
    """

    data: bytes | pa.Buffer = field(repr=False)

    @classmethod
    def read(cls, file: IO[bytes], digest: str | None = None) -> Self:
        """Take the content of a file, whose SHA-256 may be known."""
        data = disk.content_of(file)
        self = cls(data.tobytes() if disk.is_light(len(data)) else pa.py_buffer(data))
        vars(self).update({"digest": digest} if digest else {})
        return self

    @classmethod
    def of(cls, table: pa.Table | pd.DataFrame) -> Self:
        """Encode a table or a frame."""
        with disk.scratch(spooled=True) as file:
            if isinstance(table, pd.DataFrame):
                pq.write_table(pa.Table.from_pandas(table, preserve_index=False), file)
            else:
                text = [each.name for each in table.schema if pa.types.is_string(each.type)]
                pq.write_table(table, file, use_dictionary=text, write_statistics=False)
            file.seek(0)
            return cls.read(file)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the bytes."""
        return hashlib.sha256(self.data).hexdigest()

    @cached_property
    def rows(self) -> int:
        """The number of rows."""
        return pq.read_metadata(pa.BufferReader(self.data)).num_rows

    @cached_property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return pq.read_schema(pa.BufferReader(self.data)).names

    def table(self, columns: list[str] | None = None) -> pa.Table:
        """Return the rows as Arrow."""
        return _decoded(pq.ParquetFile(pa.BufferReader(self.data)), columns)

    def coded(self, columns: list[str] | None = None) -> pa.Table:
        """Return events with their text as dictionaries, which is quicker. Never write them: dropped IDs stay."""
        file = pq.ParquetFile(pa.BufferReader(self.data), read_dictionary=[n for n in _CODED if n in self.columns])
        return _decoded(file, columns, _CODED)

    def frame(self) -> pd.DataFrame:
        """Return the rows as the frame that they were made from."""
        return self.table().to_pandas()


def _decoded(file: pq.ParquetFile, columns: list[str] | None, coded: tuple[str, ...] = ()) -> pa.Table:
    if file.num_row_groups < 2:
        return _completed(file.read(columns), coded)
    return disk.gathered(_completed(file.read_row_group(n, columns), coded) for n in range(file.num_row_groups))


def _completed(table: pa.Table, coded: tuple[str, ...] = ()) -> pa.Table:
    """Give events the last of their columns, which a file may lack."""
    for place, each in enumerate(SCHEMA if table.column_names[:7] == SCHEMA.names[:7] else ()):
        if each.name not in table.column_names:
            kind = pa.dictionary(pa.int32(), each.type) if each.name in coded else each.type
            table = table.add_column(place, each.name, pa.nulls(len(table), kind))
    return table
