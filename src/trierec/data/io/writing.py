"""Writes a table to a database, or in the format that its suffix names."""

import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from trierec.data.cells import has_lists, is_text, tidy, to_json
from trierec.data.columns import is_id
from trierec.data.frames import TEXT
from trierec.data.io.databases import as_database
from trierec.errors import TrieRecError
from trierec.files import replacing

_SHEET_ROWS, _SHEET_CELL, _SHEET_DIGITS = 1_048_575, 32_767, 15
_FORMULA = r"^(\s*)('*[=+\-@])"
# Other programs match IDs by their spelling, so one like -Ab3 or @ann is left alone unless it could call something.
_FORMULA_ID = r"^(\s*)('+[=+\-@]|=|[+\-@].*[(|])"


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write_table` could not write, before any work is spent on its content.

    Raises:
        TrieRecError: The suffix names no format, the path is a folder, or its folder or database cannot be used.
    """
    if database := as_database(path):
        return database.check_writable()
    if not isinstance(path, str | os.PathLike):
        raise TrieRecError(f"Expected the path of a file to write, not {type(path).__name__}.")
    path = Path(path).expanduser()
    if path.suffix.lower() not in _WRITERS:
        raise TrieRecError(f"Cannot tell a format from the name {path}. End it with {', '.join(_WRITERS)}.")
    if os.path.isdir(path):
        raise TrieRecError(f"{path} is a folder. Name a file.")
    folder = next(each for each in path.absolute().parents if os.path.exists(each))
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise TrieRecError(f"Cannot write {path}: {folder} is not a folder that you may write to. Choose another.")


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write `frame` as CSV, TSV, Parquet, JSON lines, JSON or xlsx, or to a database, replacing it in one step.

    Formats without lists get them as JSON text. Text never becomes a formula: in CSV and TSV it gets a leading
    apostrophe where needed, which `read_table` removes.

    Raises:
        TrieRecError: The file cannot be written, or the table does not fit a sheet.
    """
    write_pieces([frame], path)


def write_pieces(frames: Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Do the same for a table that comes in pieces. CSV, TSV, Parquet and JSON lines hold one at a time."""
    check_writable(path)
    suffix = Path(path).suffix.lower()
    pieces = (_prepared(frame, suffix == ".parquet") for frame in frames)
    if database := as_database(path):
        return database.write(_lists_as_text(_whole(pieces)))
    try:
        with replacing(Path(path).expanduser().resolve()) as draft:
            _WRITERS[suffix](pieces, draft)
    except OSError as error:
        raise TrieRecError(f"Cannot write {path}: {error.strerror or error}.") from None


def _prepared(frame: pd.DataFrame, keeps_float32: bool) -> pd.DataFrame:
    frame = pd.DataFrame({str(name): tidy(column) for name, column in frame.reset_index(drop=True).items()})
    narrow = [] if keeps_float32 else frame.select_dtypes("float32")
    # Through text, so that a float32 of 0.1 is not written as 0.10000000149.
    return frame.assign(**{name: frame[name].astype(TEXT).astype("float64") for name in narrow})


def _whole(pieces: Iterable[pd.DataFrame]) -> pd.DataFrame:
    return pd.DataFrame({name: tidy(column) for name, column in pd.concat(pieces, ignore_index=True).items()})


def _write_lines(pieces: Iterable[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for frame in pieces:
            if len(frame):
                frame.to_json(file, lines=True, **_JSON)


def _write_parquet(pieces: Iterable[pd.DataFrame], path: Path) -> None:
    """A column's type is known only after the last piece, since one ID that is text makes all of them text."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        files = [Path(scratch) / "0"]
        for frame in pieces:
            if len(frame) or len(files) == 1:
                frame.to_parquet(files[-1], index=False)
                files += [Path(scratch) / str(len(files))] * bool(len(frame))
        files = [each for each in files if each.exists()]
        schemas = [pq.read_schema(each) for each in files]
        if all(each.equals(schemas[0]) for each in schemas):
            schema = schemas[0]
        else:
            schema = pa.schema(map(_common, zip(*schemas, strict=True)))
        with pq.ParquetWriter(path, schema) as writer:
            for each in files:
                writer.write_table(pq.read_table(each).cast(schema))


def _common(fields: tuple[pa.Field, ...]) -> pa.Field:
    try:
        return pa.unify_schemas([pa.schema([each]) for each in fields], promote_options="permissive")[0]
    except pa.ArrowTypeError:
        return fields[0].with_type(pa.large_string())


def _lists_as_text(frame: pd.DataFrame) -> pd.DataFrame:
    lists = [name for name in frame if has_lists(frame[name])]
    return frame.assign(**{name: frame[name].map(to_json, na_action="ignore").astype(TEXT) for name in lists})


def _write_delimited(pieces: Iterable[pd.DataFrame], path: Path, separator: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(map(_lists_as_text, pieces)):
            for name in frame:
                if is_text(frame[name]):
                    frame[name] = frame[name].str.replace(
                        _FORMULA_ID if is_id(name) else _FORMULA, r"\1'\2", regex=True
                    )
            header = list(frame.columns.astype(TEXT).str.replace(_FORMULA, r"\1'\2", regex=True))
            frame.to_csv(file, sep=separator, index=False, header=not number and header, lineterminator="\r\n")


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    import xlsxwriter

    frame = _lists_as_text(frame)
    if len(frame) > _SHEET_ROWS or any(
        frame[name].str.len().max() > _SHEET_CELL for name in frame if is_text(frame[name])
    ):
        raise TrieRecError(
            f"A sheet holds {_SHEET_ROWS:,} rows and {_SHEET_CELL:,} characters a cell, and this table has more. "
            "Write .csv or .parquet instead."
        )
    for name in frame.select_dtypes("integer", exclude="timedelta"):
        if (frame[name].astype("float64").abs() >= 10**_SHEET_DIGITS).any():
            frame[name] = frame[name].astype(TEXT)
    options = {"constant_memory": True, "remove_timezone": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    cells = frame.astype(object).where(frame.notna() & ~frame.isin([float("inf"), -float("inf")]), None)
    try:
        with xlsxwriter.Workbook(path, options) as book:
            sheet = book.add_worksheet()
            sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
            sheet.write_row(0, 0, list(frame.columns), book.add_format({"bold": True}))
            sheet.freeze_panes(1, 0)
            for number, row in enumerate(cells.itertuples(index=False, name=None), 1):
                sheet.write_row(number, 0, row)
    except xlsxwriter.exceptions.XlsxFileError as error:
        raise OSError(str(error)) from None


_JSON: dict[str, Any] = {"orient": "records", "force_ascii": False, "date_format": "iso", "double_precision": 15}
_WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], Path], None]] = {
    ".csv": lambda pieces, path: _write_delimited(pieces, path, ","),
    ".tsv": lambda pieces, path: _write_delimited(pieces, path, "\t"),
    ".parquet": _write_parquet,
    ".jsonl": _write_lines,
    ".json": lambda pieces, path: _whole(pieces).to_json(path, **_JSON),
    ".xlsx": lambda pieces, path: _write_workbook(_whole(pieces), path),
}
