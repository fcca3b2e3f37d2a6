"""User and item IDs: text stays as typed, integers stay integers, and a whole float is the integer."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype, is_float_dtype, is_integer_dtype

from trierec.data import disk
from trierec.data.frames import TEXT
from trierec.errors import TrieRecError

_WHOLE_FLOAT = re.compile(r"-?(?:0|[1-9][0-9]*)\.0")
_INTEGER = r"(?:0|-?[1-9][0-9]{0,17})"
_ROUNDED_BY_SPREADSHEET = r"[0-9][.,][0-9]+[eE]\+[0-9]+"
_DOUBTFUL = r"(?:0+|-1|NA|na)"
_VECTORISE_FROM = 200
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")

LONGEST_ID = 256
MISSING, PLACEHOLDER = -1, -2


def id_text(id: object) -> str:
    """Return the canonical text of an ID: `17850`, `17850.0` and `" 17850"` are all `"17850"`; `"007"` stays."""
    if isinstance(id, str):
        # Shopify and spreadsheets put an apostrophe before digits to keep their zeros.
        return text[1:] if (text := id.strip())[:1] == "'" and text[1:].isdecimal() else text
    if isinstance(id, float | np.floating | Decimal) and float(id).is_integer():
        return str(int(id))
    if isinstance(id, bytes):
        return id.decode() if id.isascii() and id.decode().isprintable() else id.hex()
    return str(id)


def read_id(id: object, what: str) -> str | None:
    """Return the canonical text of one ID, or None if it is missing or blank.

    Raises:
        TrieRecError: The value that `what` refers to cannot be an ID.
    """
    if type(id) is not str:
        if id is None or id is pd.NA or (isinstance(id, float | np.floating) and id != id):
            return None
        if isinstance(id, bool) or not isinstance(id, int | str | bytes | Real | Decimal | UUID):
            raise TrieRecError(f"{what} is {id!r:.60}, which is not an ID. Give text or a whole number.")
        if isinstance(id, float) and abs(id) > 2**53:
            raise TrieRecError(f"{what} is {id}: IDs this long lose digits as floating-point numbers. Give it as text.")
    if (isinstance(id, int) and id.bit_length() > 4 * LONGEST_ID) or len(text := id_text(id)) > LONGEST_ID:
        raise TrieRecError(f"{what} has an ID of over {LONGEST_ID} characters. Use a shorter one, such as its hash.")
    if not text.isprintable() and _UNWRITABLE.search(text):
        raise TrieRecError(f"{what} has an ID with a NUL or a lone surrogate, which no file can hold. Correct it.")
    return text or None


def id_list(ids: Any, what: str) -> list:
    """Return a caller's collection of IDs as a list of plain values. A set is sorted; a missing ID becomes None.

    Args:
        ids: A list, tuple, set, generator, array, tensor or series, or any of these or a frame with one column.
        what: How a message refers to the argument.

    Raises:
        TrieRecError: It is anything else, such as one string, nested lists or a mask of truth values.
    """
    cure = "Give a list, array, tensor, series or one-column frame of IDs."
    if len(getattr(ids, "shape", ())) == 2 and hasattr(ids, "columns"):
        if ids.shape[1] != 1:
            raise TrieRecError(f"{what} is a frame with {ids.shape[1]} columns. Give only the column of IDs.")
        ids = ids.iloc[:, 0] if isinstance(ids, pd.DataFrame) else ids[getattr(ids, "column_names", ids.columns)[0]]
    if isinstance(ids, str | bytes | Mapping) or not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) == 0:
        raise TrieRecError(f"{what} is {repr(ids)[:60]}, not a list of IDs. {cure}")
    values = []
    for cell in sorted(ids, key=id_text) if isinstance(ids, set | frozenset) else _python(ids):
        if type(cell) not in (str, int):
            cell = _python(cell)
            cell = _python(cell[0]) if isinstance(cell, list | tuple) and len(cell) == 1 else cell
            if cell is None or cell is pd.NA or (isinstance(cell, float) and cell != cell):
                cell = None
            elif isinstance(cell, bool) or not isinstance(cell, str | bytes | Real | Decimal | UUID):
                raise TrieRecError(f"{what} holds {repr(cell)[:60]}, which is not an ID. {cure}")
        values.append(cell)
    return values


def _python(value: Any) -> Any:
    """Return an array, tensor or series, or one cell of it, as Python values."""
    method = next((name for name in ("tolist", "to_list", "to_pylist") if hasattr(type(value), name)), None)
    return value if method is None else getattr(value, method)()


def clean_ids(column: pd.Series, what: str = "IDs") -> pd.Series:
    """Return a column of IDs as text or as int64 (nullable where some are missing). Blank text is missing.

    Args:
        column: IDs as they were read.
        what: How a message refers to the column.

    Raises:
        TrieRecError: The IDs have already lost digits, or the cells are not single values.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    kind = infer_dtype(column, skipna=True)
    if kind in ("string", "empty"):
        return _clean_text(column, what)
    if column.dtype == "int64":
        return column
    present = column.dropna()
    if is_float_dtype(column):
        exact_below = 2.0 ** (24 if column.dtype.itemsize == 4 else 53)
        if (rounded := present.abs() > exact_below).any():
            raise TrieRecError(
                f"{what} holds {present[rounded].iloc[0]}: IDs this long lose digits as floating-point numbers. "
                "Export the column as text or as integers."
            )
        whole = bool((present % 1 == 0).all())
    else:
        whole = kind == "integer" and (present.empty or (int(present.min()) >= -(2**63) and int(present.max()) < 2**63))
    if whole:
        return column.astype("int64" if len(present) == len(column) else "Int64")
    if any(isinstance(cell, list | tuple | dict | np.ndarray) for cell in present):
        raise TrieRecError(f"{what} holds lists or objects. Give one ID in each row.")
    text = _clean_text(
        pd.Series([None if pd.isna(id) else read_id(id, what) for id in column], column.index, TEXT), what
    )
    if kind in ("floating", "decimal", "mixed-integer-float", "integer-na") and _are_integers(text):
        return clean_ids(text.astype(object).map(int, na_action="ignore"), what)
    return text


class IdColumn:
    """A column of IDs as `clean_ids` gives them, in which the `placeholders`, in any letter case, are missing too.

    Attributes:
        ids: The distinct IDs, as they first come.
        codes: Each row's position among those, or else `MISSING` or `PLACEHOLDER`.
    """

    def __init__(self, column: pd.Series, what: str, placeholders: Iterable[str]) -> None:
        # Python would take 1, 1.0 and True for one cell.
        codes, cells = disk.numbered(clean_ids(column, what) if column.dtype == object else column)
        cells = clean_ids(cells, what)
        if is_integer_dtype(cells):
            numbers = [int(each) for each in placeholders if re.fullmatch(_INTEGER, each)]
            marked = cells.isin(numbers).to_numpy(dtype=bool, na_value=False)
        else:
            words = pa.array([each.lower() for each in placeholders], pa.large_string())
            marked = np.asarray(pc.is_in(pc.ascii_lower(pa.array(cells)), words))
        if marked.any():
            cells = clean_ids((cells.astype("Int64") if is_integer_dtype(cells) else cells).mask(marked))
        places, ids = pd.factorize(cells)
        self.ids = pd.Series(ids, name=column.name).astype("int64" if is_integer_dtype(ids) else TEXT)
        self.codes = disk.take(np.append(np.where(marked, PLACEHOLDER, places), MISSING), codes)

    @property
    def filled(self) -> np.ndarray:
        """Marks the rows that have an ID."""
        return self.codes >= 0

    def kept(self, rows: np.ndarray) -> pd.Series:
        """Return the IDs of the marked rows, which must all have one."""
        return disk.cells_at(self.ids, disk.where(self.codes, rows))

    def standing_out(self, rows: np.ndarray | None = None) -> int:
        """Return the count of an ID such as `0` or `NA`, which may be real, if it is by far the busiest. Else 0."""
        if len(counts := disk.counts(self.codes, len(self.ids), rows)) < 2:
            return 0
        second, first = np.partition(counts, -2)[-2:]
        is_far = first >= max(10, 3 * second) and second > 0
        return int(first) if is_far and re.fullmatch(_DOUBTFUL, str(self.ids[counts.argmax()])) else 0


def _clean_text(text: pd.Series, what: str) -> pd.Series:
    try:
        text = text.astype(TEXT).str.strip()
        doubtful = text[(text.str.len() > LONGEST_ID) | text.str.contains("\0", regex=False, na=False)]
    except UnicodeError:
        doubtful = text
    for id in doubtful:
        read_id(id, what)
    if text.str.startswith("'", na=False).any():
        text = text.map(id_text, na_action="ignore").astype(TEXT)
    if (blank := text == "").any():
        text = text.mask(blank)
    signed = text[text.str.contains("+", regex=False, na=False)]
    if len(rounded := signed[signed.str.fullmatch(_ROUNDED_BY_SPREADSHEET)]):
        raise TrieRecError(
            f"{what} holds {rounded.iloc[0]!r}, a long ID that a spreadsheet has rounded. "
            "Export the file again with that column as text."
        )
    # Beside "1" or "1.1", "1.0" is an ID of its own; only a column that is all whole floats came from integers.
    if all(part.dropna().str.fullmatch(_WHOLE_FLOAT.pattern).all() for part in (text.head(1000), text)):
        return text.str.slice(stop=-2)
    return text


def _are_integers(text: pd.Series) -> bool:
    return bool(text.dropna().str.fullmatch(_INTEGER).all())


def same_type(leading: pd.Series, other: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Give two clean, complete columns of IDs one type: that of `leading`, or text if that would change an ID."""
    if is_integer_dtype(leading) and (is_integer_dtype(other) or _are_integers(other)):
        return leading.astype("int64"), other.astype("int64")
    return leading.astype(TEXT), other.astype(TEXT)


class IdIndex:
    """Finds the position of an ID, whether the query spells it as text or as a number.

    Args:
        ids: The known IDs. If one is repeated, its first position counts.
    """

    def __init__(self, ids: pd.Series) -> None:
        self._size = len(ids)
        spelled = map(str if ids.dtype.kind == "i" else id_text, reversed(ids.tolist()))
        self._positions = dict(zip(spelled, range(len(ids) - 1, -1, -1), strict=True))

    def __len__(self) -> int:
        return self._size

    def extended(self, ids: pd.Series) -> "IdIndex":
        """Return the index of the known IDs followed by some new ones."""
        other = IdIndex(ids)
        other._positions = self._positions | {id: self._size + place for id, place in other._positions.items()}
        other._size += self._size
        return other

    def find(self, ids: Iterable[object]) -> np.ndarray:
        """Return the position of each ID as int64, or -1 for one that is unknown or missing."""
        if isinstance(ids, pd.Series | pd.Index | np.ndarray) and len(ids) >= _VECTORISE_FROM:
            codes, distinct = pd.factorize(ids)
            return np.append(self.find(distinct.tolist()), -1)[codes]
        return np.fromiter(map(self._position, ids), dtype=np.int64)

    def _position(self, id: object) -> int:
        if type(id) is str and (position := self._positions.get(id)) is not None:
            return position
        if id is None or id is pd.NA or (isinstance(id, float) and id != id):
            return -1
        text = id_text(id)
        position = self._positions.get(text, -1)
        if position < 0 and _WHOLE_FLOAT.fullmatch(text):
            return self._positions.get(text[:-2], -1)
        return position
