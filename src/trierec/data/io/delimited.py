"""Delimited text and spreadsheets. pandas and calamine read the cells; the header is found here, by its names."""

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from trierec.data import disk
from trierec.data.cells import tidy
from trierec.data.columns import header_score, key
from trierec.data.frames import TEXT, TEXT_TYPES
from trierec.data.ids import id_text
from trierec.data.io.limits import check_columns
from trierec.errors import TrieRecError, suggest

logger = logging.getLogger(__name__)

_HEAD_ROWS, _HEAD_CHARACTERS, _CHUNK_CELLS, _CHUNK_ROWS = 60, 130_000, 150_000, 2000
_ATOMIC_TYPE = re.compile(r":(token|float)(_seq)?(?=\s|$)")


def read_delimited(
    file: IO[str], where: str, expected: Sequence[str], names: Sequence[str] | None, separators: str, most_columns: int
) -> pd.DataFrame:
    """Read CSV, TSV or a RecBole atomic file with every column as text. `attrs["separator"]` is what divided them.

    Args:
        file: Seekable text, opened with `newline=""`.
        where: How a message refers to the file.
        expected: Names that help to tell the header from a title.
        names: The columns, if the file has no header.
        separators: What may divide the cells.
        most_columns: The limit on the width.
    """
    sample = file.read(_HEAD_CHARACTERS)
    heads = {each: _head(sample, each) for each in separators}
    separator = max(heads, key=lambda each: _fit(list(heads[each].values()), each, expected))
    header, start = _header(list(heads[separator].values()), where, expected, names)
    skip, widest = [0, *heads[separator]][start], max(map(len, [header, *heads[separator].values()]))
    check_columns(widest, most_columns, where)

    def body() -> IO[str]:
        file.seek(0)
        for _ in range(skip):
            file.readline()
        return file

    def rows_are_lines() -> bool:
        return all(line.count(separator) == len(header) - 1 for line in body() if line.strip())

    def cells(literal: bool) -> pd.DataFrame:
        table = disk.gathered(_chunks(body(), where, separator, header, widest, literal))
        return table.to_pandas(types_mapper=TEXT_TYPES.get).set_axis(range(len(header)), axis=1)

    # Quotation marks are part of the text if every line is a whole row without them, as with inch marks in titles.
    literal = separator == "\x1f" or (separator == "\t" and rows_are_lines())
    frame = cells(literal)
    broken = [] if literal else [cell for name in frame for cell in _with_line_breaks(frame[name])]
    if broken and rows_are_lines():
        frame = cells(literal=True)
    elif swallowed := sum(_rows_inside(cell, separator, len(header)) for cell in broken):
        logger.warning("%d lines of %s look like rows but were read as part of a quoted cell.", swallowed, where)
    frame = _named(frame, header)
    for name in frame:
        if name.endswith(":token_seq") and not re.search("title|name|desc|text", key(name)):
            between = ", " if frame[name].str.contains(", |^'.*'$", na=False).any() else None
            frame[name] = pd.Series([_tokens(cell, between) for cell in frame[name]], dtype=object)
    frame = frame.rename(columns=lambda name: _ATOMIC_TYPE.sub("", name))
    frame.attrs["separator"] = separator
    return frame


def _tokens(cell: Any, between: str | None) -> list[str] | None:
    """Split RecBole's `Action Comedy`, or its `'Arts, Crafts', 'Sewing'`."""
    if not isinstance(cell, str):
        return None
    return [found[2] for found in re.finditer(r"""(?:^|(?<=, ))(['"])(.*?)\1(?:, |$)""", cell)] or cell.split(between)


def _head(sample: str, separator: str) -> dict[int, list[str]]:
    """Return the first filled rows, by the number of the line on which each ends."""
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    return dict(islice(((reader.line_num, row) for row in reader if _filled(row)), _HEAD_ROWS))


def _fit(rows: list[list[str]], separator: str, expected: Sequence[str]) -> tuple[int, int]:
    """Rank a separator: by the usual names that it reveals, then by how many rows it cuts to one width."""
    width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    score = max((header_score(row, expected) for row in rows if separator != " " or len(row) == width), default=0)
    return (score if score > 1 and count > 1 else -1, 0) if separator == " " else (score, count if width > 1 else 0)


def _chunks(
    file: IO[str], where: str, separator: str, header: list[str], widest: int, literal: bool
) -> Iterator[pa.Table]:
    # The spare column shows a row that is too long, which pandas would otherwise cut short or take for an index.
    options = {"sep": separator, "names": range(widest + 1), "quoting": csv.QUOTE_NONE if literal else 0}
    options |= {"dtype": TEXT, "na_filter": False, "skipinitialspace": True, "low_memory": False}
    width = len(header)
    try:
        for chunk in pd.read_csv(file, chunksize=max(_CHUNK_CELLS // widest, _CHUNK_ROWS), **options):
            for number in chunk:
                cells = chunk[number].str.strip()
                if literal and (quoted := cells.str.fullmatch(r'"(?:[^"]|"")*"', na=False)).any():
                    cells = cells.mask(quoted, cells.str.slice(1, -1).str.replace('""', '"').str.strip())
                # An apostrophe is how a CSV file keeps a spreadsheet from running text as a formula.
                if cells.str.startswith("'", na=False).any():
                    cells = cells.str.replace(r"^'('*[=+\-@])", r"\1", regex=True)
                chunk[number] = cells.mask(cells == "")
            if (long := chunk.iloc[:, width:].notna().any(axis=1)).any():
                row = chunk[long].iloc[0].fillna("").to_numpy()
                count = (row != "").nonzero()[0][-1] + 1
                raise TrieRecError(
                    f"The row {' | '.join(row[:count])[:80]!r} of {where} has {count} cells, but the header has "
                    f"{width}. Put quotation marks around cells that hold the separator."
                )
            chunk = _without_idle(chunk.iloc[:, :width], header)
            yield pa.table({str(number): pa.array(chunk[number], pa.large_string()) for number in chunk})
    except pd.errors.ParserError as error:
        raise TrieRecError(
            f"{where} is not valid CSV below its header ({str(error).rpartition(': ')[2].strip()}). Look there for too "
            'many cells, or for an unclosed quotation mark at or above it; inside quoted text, write " as "".'
        ) from None


def _with_line_breaks(cells: pd.Series) -> pd.Series:
    return cells[cells.str.contains("\n", regex=False, na=False) | cells.str.contains("\r", regex=False, na=False)]


def _rows_inside(cell: str, separator: str, width: int) -> int:
    """Count the further lines of a cell if it has the separators that rows between two stray quotes would have."""
    counts = [line.count(separator) for line in cell.splitlines() if line]
    like_rows = separator == "\t" or sum(counts) == (len(counts) - 1) * (width - 1) or set(counts[1:-1]) == {width - 1}
    return len(counts) - 1 if like_rows and any(counts) else 0


def read_workbook(
    path: Path, expected: Sequence[str], names: Sequence[str] | None, sheet: str | None, most_columns: int
) -> pd.DataFrame:
    """Read the sheet called `sheet`, or else the one that holds a table. Cells keep their types."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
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
    rows = list(filter(_filled, sheets[tables[0]])) if tables else []
    header, start = _header(rows[:_HEAD_ROWS], str(path), expected, names)
    check_columns(len(header), most_columns, str(path))
    if len(header) != len(rows[0]):
        raise TrieRecError(f"{path} has {len(rows[0])} columns, but {len(header)} are named in data.column_names.")
    cells = pd.DataFrame([list(map(_sheet_cell, row)) for row in rows[start:]], None, range(len(header)), object)
    frame = pd.DataFrame({name: tidy(column) for name, column in _named(_without_idle(cells, header), header).items()})
    frame.attrs["separator"] = ""
    return frame


def _sheet_cell(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell.strip() or None
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _filled(row: Sequence[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def _header(head: list[list], where: str, expected: Sequence[str], names: Sequence[str] | None) -> tuple[list, int]:
    """Return the header, and how many of the first rows are no data."""
    if not head:
        raise TrieRecError(f"{where} is empty. It needs a header and at least one row.")
    if names:
        return list(names), 0
    widths, scores = [_filled(row) for row in head], [header_score(row, expected) for row in head]
    # One usual name is weak evidence, since a title or a cell of data may be the word "product".
    usual = Counter(widths[::-1]).most_common(1)[0][0]
    position = next(number for number, width in enumerate(widths) if width >= usual)
    named = [number for number, score in enumerate(scores) if score and widths[number] >= usual - 1]
    if max(scores) > 1:
        position = scores.index(max(scores))
    elif named and (named[0] < position or usual <= 2):
        position = max((number for number in named if number <= max(position, named[0])), key=widths.__getitem__)
    return [id_text(cell) for cell in head[position]], position + 1


def _without_idle(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Drop empty rows, and the repeated headers of joined files."""
    doubtful = frame[frame[0].isna() | (frame[0].astype(TEXT).str.lstrip("\ufeff") == header[0])]
    idle = doubtful.isna().all(axis=1) | (doubtful.fillna("") == header).iloc[:, int(len(header) > 1) :].all(axis=1)
    return frame.drop(idle.index[idle]).reset_index(drop=True) if idle.any() else frame


def _named(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Name the columns, and drop a closing code fence and unnamed row numbers."""
    names: list[str] = []
    for number, cell in enumerate(header, 1):
        name = " ".join(cell.split()) or f"column {number}"
        names.append(f"{name} ({number})" if name in names else name)
    if len(frame) and frame.iloc[-1].dropna().tolist() == ["```"]:
        frame = frame.iloc[:-1]
    frame = frame.set_axis(names, axis=1)
    for name in (name for name, cell in zip(names, header, strict=True) if not cell):
        numbers = pd.to_numeric(frame[name], errors="coerce") - frame.index
        if frame[name].isna().all() or (numbers == 0).all() or (numbers == 1).all():
            del frame[name]
    return frame
