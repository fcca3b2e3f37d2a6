"""What a cell holds: numbers as people write them, lists, and columns of mixed values."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from trierec.data.columns import is_id, key
from trierec.data.frames import TEXT
from trierec.data.ids import id_text
from trierec.errors import TrieRecError

LIST_TYPES = (list, tuple, set, np.ndarray)
SHEET_ERRORS = ("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#n/a", "#spill!", "#calc!", "#error!")
MISSING_WORDS = ("", "-", "–", "—", "na", "n/a", "nan", "nat", "null", "none", "\\n", "<na>", *SHEET_ERRORS)  # noqa: RUF001
"""What exports write for a missing number or time, in lower case. As text or as an ID, each stays what it is."""

TRUTH = {"true": 1, "false": 0, "1": 1, "0": 0, "1.0": 1, "0.0": 0, "yes": 1, "no": 0, "t": 1, "f": 0}

_CURRENCY = (
    r"(?:US|CA?|AU?|NZ|HK|R)?\$|[€£¥₹₩₺₽฿₪]|kr\.?|zł|Kč|USD|EUR|GBP|CHF|CAD|AUD|NZD|JPY|CNY|HKD|TWD|KRW|SGD|INR|IDR|"
    "MYR|THB|VND|SEK|NOK|DKK|PLN|CZK|HUF|BGN|RUB|UAH|ILS|AED|SAR|EGP|ZAR|NGN|KES|BRL|MXN|ARS|CLP"
)
_CURRENCY_AFTER = f"{_CURRENCY}|PHP|RON|TRY|COP|PEN"
"""Before a number, these codes are more often words, as in PHP 8."""

_WIDE_DIGITS = "\uff10-\uff19"
_SPACES = "[ \u00a0\u202f\u2009'\u2019]"


def is_text(column: pd.Series) -> bool:
    """Tell whether a column has a text type."""
    return isinstance(column.dtype, pd.StringDtype)


def has_lists(column: pd.Series) -> bool:
    """Tell whether a tidy column holds lists."""
    return column.dtype == object and isinstance(next(iter(column.dropna()), None), LIST_TYPES)


def parse_numbers(text: pd.Series, decimal: str | None = None, *, foreign: bool = False) -> pd.Series:
    """Read text such as `12`, `2,55`, `1,234.50` or `$5` as float64, with NaN for what is not a number.

    Codes that a number would mangle (`007`, or more than 15 digits) are not numbers.

    Args:
        text: A text column.
        decimal: The decimal mark. By default, the one under which more of the column reads.
        foreign: The file is of a kind that often has decimal commas, so `1.234` is as ambiguous as `1,234`.

    Raises:
        TrieRecError: The column reads equally well with both marks, to different values.
    """
    codes, distinct = pd.factorize(text)
    bare = pd.Series(distinct, dtype=TEXT).str.replace("\u2212", "-").str.strip()
    if bare.str.contains(f"[{_WIDE_DIGITS}]").any():
        bare = bare.str.normalize("NFKC")
    bare = bare.str.replace(r"^\((.*)\)$|^([^-]*[0-9])-$", r"-\1\2", regex=True)
    bare = bare.str.replace(rf"^(-?)(?:{_CURRENCY}){_SPACES}?|{_SPACES}?(?:{_CURRENCY_AFTER})$", r"\1", regex=True)
    if decimal is not None:
        values = _with_mark(bare, decimal)
    else:
        values, with_comma = _with_mark(bare, "."), _with_mark(bare, ",")
        differ = values.notna() & (values != with_comma)
        if with_comma.count() > values.count():
            values = with_comma
        elif with_comma.count() == values.count() and differ.any():
            example = distinct[differ.argmax()]
            if foreign or "," in example:
                raise TrieRecError(
                    f"{example!r} in column {text.name!r} is {values[differ].iloc[0]:g} or "
                    f"{with_comma[differ].iloc[0]:g}. Name the decimal mark: --set data.decimal=. or data.decimal=,"
                )
    return pd.Series(np.append(values.to_numpy(), np.nan)[codes], index=text.index, name=text.name)


def _with_mark(text: pd.Series, mark: str) -> pd.Series:
    group = f"(?:{re.escape(',' if mark == '.' else '.')}|{_SPACES})"
    point = re.escape(mark)
    whole = rf"(?:0|[1-9][0-9]{{0,14}}|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}}){{0,3}}{group}[0-9]{{3}})"
    # An exponent needs its sign or a fraction, since a bare 12E3 is more often a product code.
    number = rf"[+-]?(?:{whole}(?:{point}|[eE][+-][0-9]{{1,2}})?|{whole}?{point}[0-9]+(?:[eE][+-]?[0-9]{{1,2}})?)"
    plain = text.where(text.str.fullmatch(number, na=False)).str.replace(group, "", regex=True).str.replace(",", ".")
    return plain.astype("float64")


def is_missing_word(text: pd.Series) -> pd.Series:
    """Mark the cells of a text column that are empty or say that a value is missing."""
    return text.isna() | text.str.strip().str.lower().isin(MISSING_WORDS)


def typed(text: pd.Series, decimal: str | None = None, *, foreign: bool = False) -> pd.Series:
    """Return a text column as numbers or as truth values if all of it is such, or else as it is."""
    if not is_text(text) or (missing := is_missing_word(text)).all():
        return text
    present = text[~missing]
    if present.str.lower().isin(("true", "false")).all():
        return (text.str.lower() == "true").astype("boolean").mask(missing)
    could_be_number = rf"[^A-Za-z]*[0-9{_WIDE_DIGITS}][^A-Za-z]*(?:[eE][+-]?[0-9]+)?|.*(?:{_CURRENCY_AFTER}).*"
    if not present.str.fullmatch(f"(?:{could_be_number})").all():
        return text
    numbers = parse_numbers(text, decimal, foreign=foreign)
    if numbers[~missing].isna().any():
        return text
    return numbers.astype("int64") if ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all() else numbers


def with_lists(text: pd.Series) -> pd.Series:
    """Return a text column as lists if every cell is one in JSON or Python, or it holds `Drama|War`. Else keep it."""
    if not is_text(text) or text.isna().all() or is_id(str(text.name)):
        return text
    if not ((text.str.startswith("[", na=False) & text.str.endswith("]", na=False)) | text.isna()).all():
        return tidy(text.str.strip().str.split(r"\s*\|\s*")) if key(text.name) == "genres" else text
    try:
        return tidy(text.astype(object).map(_parse_list, na_action="ignore"))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def _parse_list(text: str) -> list:
    try:
        return json.loads(text)
    except ValueError:
        # NumPy prints lists without commas. Python would join such strings, and subtract such numbers.
        cell = ast.literal_eval(re.sub(r"(['\"])\s+(['\"])", r"\1, \2", text))
        if not isinstance(cell, list) or Ellipsis in cell:
            raise
        return cell


def tidy(column: pd.Series) -> pd.Series:
    """Give a column one type that Parquet can store: numbers, truth values, times, text, or flat lists of one type.

    Raises:
        TrieRecError: A cell has a lone surrogate.
    """
    try:
        return _tidy(column)
    except UnicodeEncodeError:
        raise TrieRecError(f"Column {column.name!r} has a lone surrogate, which is no text. Remove it.") from None


def _tidy(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype | pd.ArrowDtype | pd.PeriodDtype | pd.IntervalDtype):
        column = column.astype(object)
    if is_text(column):
        return column.astype(TEXT)
    if column.dtype != object:
        return column
    column = column.where(column.notna(), None)
    kind = infer_dtype(column, skipna=True)
    if kind in ("string", "empty"):
        return column.astype(TEXT)
    if kind == "boolean":
        return column.astype("boolean")
    if kind in ("datetime", "date"):
        times = pd.to_datetime(column, utc=True)
        return times if getattr(column.dropna().iloc[0], "tzinfo", None) else times.dt.tz_localize(None)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        present = column.dropna()
        if kind == "integer" and present.min() >= -(2**63) and present.max() < 2**63:
            return column.astype("int64" if len(present) == len(column) else "Int64")
        if kind != "integer":
            return column.astype("float64")
    if any(isinstance(cell, LIST_TYPES) for cell in column):
        return _tidy_lists(column)
    return column.map(_as_text, na_action="ignore").astype(TEXT)


def _tidy_lists(column: pd.Series) -> pd.Series:
    cells = [None if cell is None else _flat(cell) for cell in column]
    kinds = {kind for cell in cells if cell for kind in map(type, cell)}
    too_long = int in kinds and any(type(each) is int and abs(each) >= 2**63 for cell in cells for each in cell or ())
    if too_long or not (kinds <= {int, float} or kinds == {str}):
        cells = [None if cell is None else [_as_text(each) for each in cell] for cell in cells]
    return pd.Series(cells, index=column.index, name=column.name, dtype=object)


def _flat(cell: Any) -> list:
    if isinstance(cell, np.ndarray) and cell.dtype != object:
        return cell.ravel().tolist()
    return list(_leaves(cell))


def _leaves(cell: Any) -> Iterator[object]:
    if isinstance(cell, LIST_TYPES):
        for each in sorted(cell, key=str) if isinstance(cell, set) else cell:
            yield from _leaves(each)
    elif cell is not None and cell is not pd.NA and cell != "":
        yield cell.item() if isinstance(cell, np.generic) else cell


def _as_text(cell: object) -> str:
    return to_json(cell) if isinstance(cell, dict) else id_text(cell)


def to_json(cell: object) -> str:
    """Spell a cell as JSON, whatever it holds."""
    return json.dumps(cell, ensure_ascii=False, skipkeys=True, default=lambda v: getattr(v, "tolist", v.__str__)())
