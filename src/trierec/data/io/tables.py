"""Any table that a user has, from a file, a database or a frame, as a pandas frame."""

import gzip
import io
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any, Protocol, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from bs4.dammit import UnicodeDammit

from trierec.data import disk
from trierec.data.columns import header_score, printable
from trierec.data.frames import TEXT, TEXT_TYPES
from trierec.data.io.databases import as_database
from trierec.data.io.delimited import read_delimited, read_workbook
from trierec.data.io.limits import MOST_COLUMNS, check_columns, check_parquet, check_workbook, unpacked
from trierec.data.io.records import read_feed, read_json
from trierec.errors import TrieRecError


class ArrowStream(Protocol):
    """A frame that hands its data over as Arrow, as those of Polars, PyArrow and DuckDB do."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | ArrowStream
"""The path of a file, a database as `postgresql://host/shop#QUERY` or `sqlite:///shop.db#QUERY`, or a frame."""

Needed: TypeAlias = list[str] | Callable[[list[str]], list[str]]

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TYPED_SUFFIXES = PARQUET_SUFFIXES + WORKBOOK_SUFFIXES + JSON_SUFFIXES
_UNREAD_SUFFIXES = (".zip", ".tar", ".bz2", ".xz", ".zst", ".7z", ".npy", ".npz", ".pkl", ".pt", ".feather", ".pdf")
_PIECE = 1 << 24
_MOVIELENS_COLUMNS = {3: ("item_id", "title", "genres"), 4: ("user_id", "item_id", "rating", "timestamp")}


def describe(source: Source, role: str) -> str:
    """Return how a message refers to a source: by its path, or else by its role. No password is ever part of it."""
    if database := as_database(source):
        return f"{role} in {database.kind}"
    return os.fspath(source) if isinstance(source, str | os.PathLike) else role


def format_suffix(path: Path) -> str:
    """Return the suffix that gives a file's format, in lower case and without `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_table(
    source: Source,
    *,
    needed: Needed = list,
    expected: Sequence[str] = (),
    column_names: Sequence[str] | None = None,
    sheet: str | None = None,
    most_columns: int = MOST_COLUMNS,
) -> pd.DataFrame:
    """Read a table. Columns of text files are text; other sources keep their types.

    Args:
        source: A frame, a database, a folder of parts, or the path of CSV, TSV, Parquet, JSON, JSON lines, an XML
            feed, a workbook, or a file of RecBole, MovieLens, Amazon or LETTER. Text may be gzipped.
        needed: The columns to read of a Parquet file, or a function that picks them. `attrs["unread"]` has the rest.
        expected: Unusual column names, which help to tell the header from a title above it.
        column_names: The columns of a text file or sheet that has no header.
        sheet: The sheet of a workbook.
        most_columns: The limit on the table's width.

    Returns:
        A new frame with rows numbered from 0. `attrs["separator"]` is set if it came from a text file or a sheet,
        where text may stand for a number.

    Raises:
        TrieRecError: The source is absent, damaged, not a table or past a limit.
    """
    if database := as_database(source):
        frame = database.read()
    elif isinstance(source, str | os.PathLike):
        with _explained(path := Path(os.path.expanduser(source))):
            if path.is_dir():
                frame = _read_parts(path, expected, column_names, most_columns)
            elif format_suffix(path) in PARQUET_SUFFIXES:
                frame = _read_parquet(path, needed)
            elif format_suffix(path) in WORKBOOK_SUFFIXES:
                check_workbook(path)
                frame = read_workbook(path, expected, column_names, sheet, most_columns)
            else:
                frame = _read_text(path, expected, column_names, most_columns)
            frame.columns = frame.columns.astype(TEXT)
    elif isinstance(source, pd.DataFrame):
        frame = source.copy(deep=False)
        frame.attrs = {}
    elif hasattr(source, "__arrow_c_stream__") and len(getattr(source, "shape", "..")) == 2:
        # Through its stream, Polars gives lists of a kind of text that Arrow cannot turn into pandas.
        frame = _from_arrow(pa.table(getattr(source, "to_arrow", lambda: source)()))
    else:
        raise TrieRecError(f"Expected a path or a pandas, Polars or Arrow frame, not {type(source).__name__}.")
    check_columns(frame.shape[1] + len(frame.attrs.get("unread", ())), most_columns, describe(source, "The table"))
    return _with_plain_labels(frame)


@contextmanager
def open_lines(path: Path) -> Iterator[IO[str]]:
    """Open a publisher's UTF-8 file, which may be gzipped and larger than memory, to read it line by line."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with _explained(path), opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        yield file


def read_text(path: Path) -> str:
    """Return the text of a file in UTF-8, Windows-1252, or UTF-16 with a byte order mark."""
    with _explained(path):
        return "".join(_texts(path))


def _bytes(path: Path) -> Iterator[bytes]:
    """Yield a file's content, unpacked if its name ends in `.gz`."""
    with path.open("rb") as file:
        if path.suffix.lower() == ".gz":
            yield from unpacked(gzip.GzipFile(fileobj=file), file, path)
        else:
            yield from iter(lambda: file.read(_PIECE), b"")


def _texts(path: Path) -> Iterator[str]:
    """Yield a file's text in pieces of whole lines. UTF-16, which has NUL bytes and one mark for all, is one piece."""
    held = bytearray()
    for piece in _bytes(path):
        held += piece
        if len(held) >= _PIECE and b"\0" not in held and (end := held.rfind(b"\n") + 1):
            yield _decoded(bytes(held[:end]), path)
            del held[:end]
    yield _decoded(bytes(held), path)


def _decoded(content: bytes, path: Path) -> str:
    text = content and UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or (text and "\0" in text):
        raise TrieRecError(f"{path} has NUL bytes, so it is damaged or not text. Save it again as UTF-8.")
    return text or ""


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise TrieRecError(f"There is no file {path}. Check the path.") from None
    except IsADirectoryError:
        raise TrieRecError(f"{path} is a folder. Name a file in it.") from None
    except UnicodeDecodeError:
        raise TrieRecError(f"{path} is not UTF-8 text. Fetch it again.") from None
    except UnicodeEncodeError:
        raise TrieRecError(f"{path} has a lone surrogate, such as \\ud800, which is no text. Remove it.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile, pa.ArrowException) as error:
        reason = str(error).splitlines()[0][-120:]
        raise TrieRecError(f"{path} is cut off, damaged or misnamed ({reason}). Copy or export it again.") from None
    except OSError as error:
        raise TrieRecError(f"Cannot read {path}: {error.strerror or str(error).splitlines()[0]}.") from None


def _read_text(path: Path, expected: Sequence[str], names: Sequence[str] | None, most: int) -> pd.DataFrame:
    suffix, where = format_suffix(path), str(path)
    if suffix in _UNREAD_SUFFIXES:
        raise TrieRecError(f"Cannot read {suffix} files such as {path}. Give CSV, TSV, Parquet, JSON lines or xlsx.")
    if suffix in (".db", ".sqlite", ".sqlite3"):
        raise TrieRecError(f"Name a table or a query with the database, as in 'sqlite:///{path}#orders'.")
    if suffix in (".xml", ".rss", ".atom"):
        return read_feed(io.BytesIO(b"".join(_bytes(path))), where, most)
    texts, separators = _texts(path), ",\t;| "
    texts = chain([first := next(texts)], texts)
    if suffix == ".dat" and len(cells := first.partition("\n")[0].rstrip("\r").split("::")) > 1:
        texts, separators = (each.replace("::", "\x1f") for each in texts), "\x1f"
        names = names or (None if header_score(cells) else _MOVIELENS_COLUMNS.get(len(cells)))
    names = names or (_MOVIELENS_COLUMNS[4] if path.name == "u.data" else None)
    with io.TextIOWrapper(tempfile.SpooledTemporaryFile(2 * _PIECE), "utf-8", newline="") as file:  # type: ignore[type-var]
        file.writelines(texts)
        file.seek(0)
        if suffix in JSON_SUFFIXES:
            return read_json(file, where, most)
        return read_delimited(file, where, expected, names, separators, most)


def _read_parts(folder: Path, expected: Sequence[str], names: Sequence[str] | None, most: int) -> pd.DataFrame:
    """Read a folder as Spark writes one, without its markers and checksums."""
    files = sorted(each for each in folder.rglob("[!._]*") if each.is_file())
    files = [each for each in files if not any(part[0] in "._" for part in each.relative_to(folder).parts)]
    if (folder / "_delta_log").exists():
        raise TrieRecError(f"{folder} is a Delta table, which keeps deleted rows too. Export it as plain Parquet.")
    if format_suffix(folder) in PARQUET_SUFFIXES or (files and all(each.suffix in PARQUET_SUFFIXES for each in files)):
        for each in files:
            check_parquet(each)
        dataset = ds.dataset(folder, partitioning=ds.HivePartitioning.discover(infer_dictionary=True))
        return _from_arrow(_gathered(dataset.to_batches(batch_readahead=1, fragment_readahead=1), dataset.schema))
    if not (files := [each for each in files if each.stat().st_size]) or any(e.name[:5] != "part-" for e in files):
        raise IsADirectoryError
    return pd.concat(
        [read_table(each, expected=expected, column_names=names, most_columns=most) for each in files],
        ignore_index=True,
    )


def _read_parquet(path: Path, needed: Needed) -> pd.DataFrame:
    check_parquet(path)
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        schema = file.schema_arrow
        names = [printable(name) for name in schema.names]
        wanted = needed(names) if callable(needed) else needed
        # Decoding a column of vectors takes several times its size, so it is done a few rows at a time.
        columns = [name for name in schema.names if printable(name) in wanted]
        table = _gathered(file.iter_batches(16_384, columns=columns), schema)
    frame = _from_arrow(table.replace_schema_metadata(schema.metadata))
    frame.attrs = {"unread": [name for name in names if name not in wanted and not name.startswith("__index_level")]}
    return frame


def _gathered(batches: Iterator[pa.RecordBatch], schema: pa.Schema) -> pa.Table:
    """Join a file's batches, with their text in the form that pandas takes without a copy."""
    if (first := next(batches, None)) is None:
        return schema.empty_table()
    fields = [each.with_type(pa.large_string()) if each.type == pa.string() else each for each in first.schema]
    wide = pa.schema(fields, first.schema.metadata)
    return disk.gathered(pa.Table.from_batches([each]).cast(wide) for each in chain([first], batches))


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    # By default an integer column with a null becomes floats, which rounds long IDs.
    nullable = {
        column.type: pd.UInt64Dtype() if column.type == pa.uint64() else pd.Int64Dtype()
        for column in table.columns
        if pa.types.is_integer(column.type) and column.null_count
    }
    return disk.as_frame(table, types_mapper=(nullable | TEXT_TYPES).get, date_as_object=False)


def _with_plain_labels(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn a named index into columns, number the rows, and name the columns with text."""
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(level=named)
    frame = frame.reset_index(drop=True).set_axis([printable(name) for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        raise TrieRecError(f"Two columns are called {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    return frame
