"""Tables as immutable Parquet, named by their content so that every version and copy of a folder can share them."""

import hashlib
import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from trierec.data.events import SCHEMA

_CODED = ("user_id", "item_id", "event", "context", "query")


@dataclass(frozen=True)
class Segment:
    """The bytes of a Parquet file. They are decoded each time that they are needed, which keeps memory small."""

    data: bytes = field(repr=False)

    @classmethod
    def of(cls, table: pa.Table | pd.DataFrame) -> Self:
        """Encode a table or a frame."""
        buffer = io.BytesIO()
        if isinstance(table, pd.DataFrame):
            table.to_parquet(buffer, index=False)
        else:
            text = [each.name for each in table.schema if pa.types.is_string(each.type)]
            pq.write_table(table, buffer, use_dictionary=text, write_statistics=False)
        return cls(buffer.getvalue())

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
        return _completed(pq.ParquetFile(pa.BufferReader(self.data)).read(columns))

    def coded(self, columns: list[str] | None = None) -> pa.Table:
        """Return events with their text as dictionaries, which is quicker. Never write them: dropped IDs stay."""
        file = pq.ParquetFile(pa.BufferReader(self.data), read_dictionary=[n for n in _CODED if n in self.columns])
        return _completed(file.read(columns), _CODED)

    def frame(self) -> pd.DataFrame:
        """Return the rows as the frame that they were made from."""
        return self.table().to_pandas()


def _completed(table: pa.Table, coded: tuple[str, ...] = ()) -> pa.Table:
    """Give events the last of their columns, which a file may lack."""
    for place, each in enumerate(SCHEMA if table.column_names[:7] == SCHEMA.names[:7] else ()):
        if each.name not in table.column_names:
            kind = pa.dictionary(pa.int32(), each.type) if each.name in coded else each.type
            table = table.add_column(place, each.name, pa.nulls(len(table), kind))
    return table
