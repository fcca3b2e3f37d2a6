"""Tables laid out as rows of cells: delimited text and spreadsheets, with whatever stands above the header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from trierec.data.cells import is_text, parse_lists, tidy
from trierec.data.columns import header_score, is_id, key
from trierec.data.ids import spell
from trierec.errors import TrieRecError, suggest

_SEPARATORS = (",", "\t", ";", "|", " ")
_HEAD_ROWS = 60
_CHUNK_ROWS = 5000
_ATOMIC_TYPE = re.compile(r":(token|float)(_seq)?(?=\s|$)")
_MOVIELENS_COLUMNS = {3: ("item_id", "title", "genres"), 4: ("user_id", "item_id", "rating", "timestamp")}


def read_delimited(file: IO[str], where: str, expected: Sequence[str], names: Sequence[str] | None) -> pd.DataFrame:
    """Read CSV, TSV or a RecBole atomic file with every column as text. `attrs["separator"]` is what divided them.

    Args:
        file: Seekable text, opened with `newline=""`.
        where: How a message refers to the file.
        expected: Names that help to tell the header from a title.
        names: The columns, if the file has no header.
    """
    head = list(islice((line for line in file if line.strip()), _HEAD_ROWS))
    separator = max(_SEPARATORS, key=lambda each: _fit(head, each, expected))
    atomic = separator == "\t" and bool(head) and bool(_ATOMIC_TYPE.search(head[0]))
    # Tab-separated files come in two dialects: in one, a quotation mark is a character like any other.
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        file.seek(0)
        reader = csv.reader(file, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
        try:
            frame = _table(reader, where, expected, names, text=True)
            break
        except csv.Error as error:
            if separator != "\t" or quoting == csv.QUOTE_NONE:
                raise TrieRecError(
                    f"Line {reader.line_num} of {where} is not valid CSV ({error}). "
                    'Look for an unclosed quotation mark at or above it; inside quoted text, write " as "".'
                ) from None
    for name in frame:
        # An apostrophe is how a CSV file keeps a spreadsheet from running text as a formula.
        if frame[name].str.startswith("'").any():
            frame[name] = frame[name].str.replace(r"^'('*[=+\-@])", r"\1", regex=True)
        if atomic and name.endswith(":token_seq") and not re.search("title|name|desc|text", key(name)):
            frame[name] = frame[name].str.split(", " if frame[name].str.contains(", ").any() else None)
    frame = _with_lists(frame.rename(columns=lambda name: _ATOMIC_TYPE.sub("", name)))
    frame.attrs["separator"] = separator
    return frame


def _fit(head: list[str], separator: str, expected: Sequence[str]) -> tuple[int, int]:
    """Rank a separator: by the usual names that it reveals, then by how many rows it cuts to one width."""
    try:
        rows = list(csv.reader(head, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return (-1, 0)
    score = max((header_score(row, expected) for row in rows), default=0)
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    if separator == " ":
        even = any(len(row) == width and header_score(row, expected) == score for row in rows)
        return (score if score >= 2 and even and count > 1 else -1, 0)
    return (score, count if width > 1 else 0)


def read_movielens(file: IO[str], where: str, names: Sequence[str] | None) -> pd.DataFrame:
    """Read MovieLens' `ratings.dat` or `movies.dat`, which have `::` between cells and no header."""
    rows = (line.rstrip("\r\n").split("::") for line in file if line.strip())
    first = next(rows)
    if names is None and header_score(first) == 0:
        names = _MOVIELENS_COLUMNS.get(len(first))
    frame = _with_lists(_table(chain([first], rows), where, (), names, text=True))
    frame.attrs["separator"] = "::"
    return frame


def read_workbook(path: Path, expected: Sequence[str], names: Sequence[str] | None, sheet: str | None) -> pd.DataFrame:
    """Read the sheet called `sheet`, or else the one that holds a table. Cells keep their types."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise TrieRecError(f"{path} has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}")
            titles = book.sheet_names if sheet is None else [sheet]
            sheets = {title: rows for title in titles if (rows := book.get_sheet_by_name(title).to_python())}
    except CalamineError as error:
        raise TrieRecError(f"{path} is not a readable workbook ({error}). Save it again as .xlsx or CSV.") from None
    scores = {title: max(header_score(row, expected) for row in rows[:_HEAD_ROWS]) for title, rows in sheets.items()}
    tables = [title for title, score in scores.items() if score] or list(scores)
    if len(tables) > 1:
        raise TrieRecError(
            f"{path} has tables on the sheets {', '.join(map(repr, tables))}. Choose with --set data.sheet=NAME for a "
            "log or data.item_sheet=NAME for a catalogue, or save the sheet as a file of its own."
        )
    frame = _with_lists(_table(sheets[tables[0]] if tables else [], str(path), expected, names, text=False))
    frame.attrs["separator"] = ""
    return frame


def _filled(row: Sequence[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def _header_position(head: list[list[Any]], expected: Sequence[str]) -> int:
    widths = [_filled(row) for row in head]
    scores = [header_score(row, expected) for row in head]
    if max(scores) > 1:
        return scores.index(max(scores))
    # One usual name is weak evidence, since a title or a cell of data may be the word "product".
    usual = Counter(widths[::-1]).most_common(1)[0][0]
    first_full = next(number for number, width in enumerate(widths) if width >= usual)
    named = [number for number, score in enumerate(scores) if score and widths[number] >= usual - 1]
    if named and (named[0] < first_full or usual <= 2):
        return max((number for number in named if number <= max(first_full, named[0])), key=widths.__getitem__)
    return first_full


def _table(
    rows: Iterable[list[Any]], where: str, expected: Sequence[str], names: Sequence[str] | None, *, text: bool
) -> pd.DataFrame:
    rows = iter(rows)
    head = list(islice(filter(_filled, rows), _HEAD_ROWS))
    if not head:
        raise TrieRecError(f"{where} is empty. It needs a header and at least one row.")
    start = 0 if names else _header_position(head, expected) + 1
    header = list(names or head[start - 1])
    columns: list[list[Any]] = [[] for _ in header]
    for chunk in _chunks(chain(head[start:], rows), header, where):
        for column, cells in zip(columns, zip(*chunk, strict=True), strict=True):
            column.extend([pa.array(cells, pa.large_string())] if text else cells)
    frame = pd.DataFrame(
        {
            name: _text_column(cells) if text else _sheet_column(cells)
            for name, cells in zip(_distinct(header), columns, strict=True)
        }
    )
    frame = frame.dropna(how="all").reset_index(drop=True)
    unnamed = [name for name, cell in zip(frame, header, strict=True) if not str(cell).strip()]
    return frame.drop(columns=[name for name in unnamed if _says_nothing(frame[name])])


def _chunks(rows: Iterator[list[Any]], header: list[Any], where: str) -> Iterator[list[list[Any]]]:
    width = len(header)
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        if set(map(len, chunk)) != {width}:
            if long := next((row for row in chunk if _filled(row[width:])), None):
                raise TrieRecError(
                    f"The row {' | '.join(long)[:80]!r} of {where} has {len(long)} cells, but the header has {width}. "
                    "Put quotation marks around cells that hold the separator."
                )
            chunk = [(row + [""] * width)[:width] for row in chunk]
        # Files that were joined end to end repeat their header.
        if chunk := [row for row in chunk if row != header]:
            yield chunk


def _distinct(header: list[Any]) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(header, 1):
        name = " ".join(spell(cell).split()) or f"column {number}"
        names.append(f"{name} ({number})" if name in names else name)
    return names


def _text_column(chunks: list[pa.Array]) -> pd.Series:
    column = pd.Series(pa.chunked_array(chunks, pa.large_string()), dtype="str").str.strip()
    return column.mask(column == "")


def _sheet_cell(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell.strip() or None
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _sheet_column(cells: list[Any]) -> pd.Series:
    return tidy(pd.Series([_sheet_cell(cell) for cell in cells], dtype=object))


def _says_nothing(column: pd.Series) -> bool:
    """Tell whether a column is empty or only numbers the rows."""
    numbers = pd.to_numeric(column, errors="coerce")
    return bool(column.isna().all() or (numbers.iloc[0] in (0, 1) and (numbers.diff().iloc[1:] == 1).all()))


def _with_lists(frame: pd.DataFrame) -> pd.DataFrame:
    for name in frame:
        if is_text(frame[name]) and not is_id(name):
            frame[name] = parse_lists(frame[name])
        if is_text(frame[name]) and key(name) == "genres":
            frame[name] = frame[name].str.split("|", regex=False)
    return frame
