"""Any table that a user has, from a file or a frame, as a pandas frame."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from trierec.data.io.delimited import read_delimited, read_movielens, read_workbook
from trierec.data.io.records import read_json
from trierec.errors import TrieRecError


class ArrowStream(Protocol):
    """A frame that hands its data over as Arrow, as those of Polars, PyArrow and DuckDB do."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | ArrowStream
"""The path of a file, or a pandas, Polars or Arrow frame."""

Pick: TypeAlias = Callable[[list[str]], list[str]]

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_UNREAD_SUFFIXES = (".zip", ".tar", ".bz2", ".xz", ".zst", ".7z", ".npy", ".npz", ".pkl", ".pt", ".feather", ".pdf")


def describe(source: Source, role: str) -> str:
    """Return how a message refers to a source: by its path, or by its role if it is a frame."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else role


def format_suffix(path: Path) -> str:
    """Return the suffix that gives a file's format, in lower case and without `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(
    source: Source,
    *,
    pick: Pick | None = None,
    expected: Sequence[str] = (),
    column_names: Sequence[str] | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a table. Columns of text files are text, or lists where they spell lists; other sources keep their types.

    Args:
        source: A frame, or the path of CSV, TSV, Parquet, JSON, JSON lines, a workbook, or a file of RecBole,
            MovieLens, Amazon or LETTER. Text may be gzipped.
        pick: Given the names of all columns, returns those to keep. Parquet reads no others.
        expected: Unusual column names, which help to tell the header from a title above it.
        column_names: The columns of a text file or sheet that has no header.
        sheet: The sheet of a workbook.

    Returns:
        A new frame with rows numbered from 0. `attrs["separator"]` is set if it came from a text file or a sheet,
        where text may stand for a number.

    Raises:
        TrieRecError: The source is absent, damaged or not a table.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        suffix = format_suffix(path)
        with _explained(path):
            if suffix in PARQUET_SUFFIXES:
                return _read_parquet(path, pick)
            if suffix in WORKBOOK_SUFFIXES:
                path.open("rb").close()
                frame = read_workbook(path, expected, column_names, sheet)
            else:
                frame = _read_text(path, expected, column_names)
    elif isinstance(source, pd.DataFrame):
        frame = source.copy(deep=False)
        frame.attrs = {}
    elif hasattr(source, "__arrow_c_stream__") and not isinstance(source, pd.Series):
        frame = _from_arrow(pa.table(source))
    else:
        raise TrieRecError(f"Expected a path or a pandas, Polars or Arrow frame, not {type(source).__name__}.")
    frame = _with_plain_labels(frame)
    return frame if pick is None else frame[pick(list(frame.columns))]


@contextmanager
def open_text(path: Path, encoding: str = "utf-8-sig") -> Iterator[IO[str]]:
    """Open a text file, gzipped if its name says so. A failure to open or read it becomes a `TrieRecError`."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with _explained(path), opener(path, "rt", encoding=encoding, newline="") as file:
        yield file


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise TrieRecError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise TrieRecError(f"{path} is a folder. Name a file in it.") from None
    except UnicodeDecodeError:
        raise TrieRecError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, as 'CSV UTF-8').") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, pa.ArrowException) as error:
        reason = str(error).splitlines()[0][-120:]
        raise TrieRecError(f"{path} is cut off, damaged or misnamed ({reason}). Copy or export it again.") from None
    except OSError as error:
        raise TrieRecError(f"Cannot read {path}: {error.strerror or str(error).splitlines()[0]}.") from None


def _read_text(path: Path, expected: Sequence[str], names: Sequence[str] | None) -> pd.DataFrame:
    suffix = format_suffix(path)
    if suffix in _UNREAD_SUFFIXES:
        raise TrieRecError(f"Cannot read {suffix} files such as {path}. Give CSV, TSV, Parquet, JSON lines or xlsx.")
    if suffix == ".dat":
        with open_text(path, "latin-1") as file:
            movielens = "::" in file.read(200)
        if movielens:
            with open_text(path, "latin-1") as file:
                return read_movielens(file, str(path), names)
    if path.name == "u.data":
        names = names or ("user_id", "item_id", "rating", "timestamp")
    with open_text(path) as file:
        return (
            read_json(file, str(path)) if suffix in JSON_SUFFIXES else read_delimited(file, str(path), expected, names)
        )


def _read_parquet(path: Path, pick: Pick | None) -> pd.DataFrame:
    if path.is_dir():
        frame = _with_plain_labels(_from_arrow(pq.read_table(path)))
        return frame if pick is None else frame[pick(list(frame.columns))]
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        schema = file.schema_arrow
        # pandas keeps an index of evenly spaced integers in the file's metadata, not in a column.
        ranges = [
            str(each["name"]).strip()
            for each in (schema.pandas_metadata or {}).get("index_columns", [])
            if isinstance(each, dict) and each["name"]
            if len(range(each["start"], each["stop"], each["step"])) == file.metadata.num_rows
        ]
        names = list(dict.fromkeys([*ranges, *_with_plain_labels(_from_arrow(schema.empty_table())).columns]))
        names = names if pick is None else pick(names)
        # Decoding a column of vectors takes several times its size, so it is done a few rows at a time.
        batches = list(file.iter_batches(16_384, columns=[name for name in schema.names if name.strip() in names]))
    table = pa.Table.from_batches(batches) if batches else schema.empty_table()
    return _with_plain_labels(_from_arrow(table.replace_schema_metadata(schema.metadata)))[names]


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    # By default an integer column with a null becomes floats, which rounds long IDs.
    nullable = {
        column.type: pd.UInt64Dtype() if column.type == pa.uint64() else pd.Int64Dtype()
        for column in table.columns
        if pa.types.is_integer(column.type) and column.null_count
    }
    return table.to_pandas(types_mapper=nullable.get, date_as_object=False)


def _with_plain_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn a named index into columns, number the rows, and name the columns with text."""
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(level=named)
    frame = frame.reset_index(drop=True).set_axis([str(name).strip() for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        raise TrieRecError(f"Two columns are called {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    return frame
