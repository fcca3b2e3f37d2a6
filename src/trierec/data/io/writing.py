"""Writes a table to a database, or in the format that its suffix names."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from trierec.data.cells import has_lists, is_text, tidy, to_json
from trierec.data.columns import is_id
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
    check_writable(path)
    frame = pd.DataFrame({str(name): tidy(column) for name, column in frame.reset_index(drop=True).items()})
    if Path(path).suffix.lower() != ".parquet":
        # Through text, so that a float32 of 0.1 is not written as 0.10000000149.
        frame = frame.assign(**{n: frame[n].astype("str").astype("float64") for n in frame.select_dtypes("float32")})
    if database := as_database(path):
        return database.write(_lists_as_text(frame))
    try:
        with replacing(Path(path).expanduser().resolve()) as draft:
            _WRITERS[Path(path).suffix.lower()](frame, draft)
    except OSError as error:
        raise TrieRecError(f"Cannot write {path}: {error.strerror or error}.") from None


def _lists_as_text(frame: pd.DataFrame) -> pd.DataFrame:
    lists = [name for name in frame if has_lists(frame[name])]
    return frame.assign(**{name: frame[name].map(to_json, na_action="ignore").astype("str") for name in lists})


def _write_delimited(frame: pd.DataFrame, path: Path, separator: str) -> None:
    frame = _lists_as_text(frame)
    for name in frame:
        if is_text(frame[name]):
            frame[name] = frame[name].str.replace(_FORMULA_ID if is_id(name) else _FORMULA, r"\1'\2", regex=True)
    header = list(frame.columns.astype("str").str.replace(_FORMULA, r"\1'\2", regex=True))
    frame.to_csv(path, sep=separator, index=False, header=header, lineterminator="\r\n")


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
            frame[name] = frame[name].astype("str")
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
_WRITERS: dict[str, Callable[[pd.DataFrame, Path], None]] = {
    ".csv": lambda frame, path: _write_delimited(frame, path, ","),
    ".tsv": lambda frame, path: _write_delimited(frame, path, "\t"),
    ".parquet": lambda frame, path: frame.to_parquet(path, index=False),
    ".jsonl": lambda frame, path: frame.to_json(path, lines=True, **_JSON),
    ".json": lambda frame, path: frame.to_json(path, **_JSON),
    ".xlsx": _write_workbook,
}
