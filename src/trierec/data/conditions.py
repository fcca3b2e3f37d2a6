"""Conditions on the columns of a table, such as `{"brand": ["OPI"], "price": {"lte": 20}}`.

A value means `eq` and a list means `in`. All conditions must hold. A cell that is a list passes if any of its elements
does, and `ne` and `not_in` pass exactly what `eq` and `in` do not. A missing cell or empty list equals only `None`.
"""

import math
import operator
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_float_dtype, is_numeric_dtype

from trierec.data.cells import LIST_TYPES, TRUTH, has_lists, is_missing_word, is_text, parse_numbers, tidy, with_lists
from trierec.data.columns import find_column, is_id
from trierec.data.frames import TEXT
from trierec.data.ids import IdIndex
from trierec.data.times import to_seconds
from trierec.errors import TrieRecError, suggest

COMPARISONS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
OPERATORS = ("eq", "ne", "in", "not_in", *COMPARISONS, "contains")
_TRUTH = {"true": 1.0, "false": 0.0}


def matches(frame: pd.DataFrame, where: Mapping[str, Any]) -> np.ndarray:
    """Return for each row of `frame` whether it meets all of `where`. See `ConditionIndex` for repeated requests."""
    return ConditionIndex(frame).matches(where)


def as_tests(condition: Any) -> Mapping[str, Any]:
    """Return a condition in its long form, as operators with their operands."""
    if isinstance(condition, Mapping):
        return condition
    return {"in" if isinstance(condition, LIST_TYPES) else "eq": condition}


def is_numeric(condition: Any) -> bool:
    """Tell whether a condition compares with a number."""
    return any(isinstance(each, int | float) for each in as_tests(condition).values())


@dataclass(frozen=True)
class Groups:
    """The rows of a table by their value in one column. A list is in several groups, and a missing cell in none.

    Attributes:
        codes: The group of each cell or, with `owners`, of each element of a list; -1 for none.
        owners: The row of each element.
    """

    codes: np.ndarray
    owners: np.ndarray | None
    rows: int

    def of(self, row: int) -> set[int]:
        """Return a row's groups."""
        own = slice(row, row + 1) if self.owners is None else slice(*np.searchsorted(self.owners, [row, row + 1]))
        return set(self.codes[own].tolist()) - {-1}

    def members(self, group: int) -> np.ndarray:
        """Mark the rows of a group."""
        if self.owners is None:
            return self.codes == group
        return np.bincount(self.owners[self.codes == group], minlength=self.rows) > 0


class ConditionIndex:
    """Answers many conditions on one table, preparing each column when it is first asked about. Thread-safe.

    Args:
        frame: The table, which must not change afterwards.
        name: How a message refers to it.
    """

    def __init__(self, frame: pd.DataFrame, name: str = "the catalogue") -> None:
        self._frame, self._name = frame, name
        self._names = list(frame.columns)
        self._columns: dict[str, _Column] = {}

    def matches(self, where: Mapping[str, Any]) -> np.ndarray:
        """Return a new array that tells for each row whether it meets all of `where`.

        Raises:
            TrieRecError: A column or an operator is unknown, or an operand does not suit it.
        """
        if not isinstance(where, Mapping):
            raise TrieRecError(
                f'Conditions must map columns to values, as {{"brand": "OPI"}}; got {reprlib.repr(where)}.'
            )
        passed = np.ones(len(self._frame), dtype=bool)
        for name, condition in where.items():
            column = self._column(find_column(str(name), self._names, self._name))
            if not (condition := as_tests(condition)):
                raise TrieRecError(f"The condition on {name!r} is empty. Give one of: {', '.join(OPERATORS)}.")
            for test, operand in condition.items():
                passed &= column.test(test, operand)
        return passed

    def groups(self, name: str) -> Groups:
        """Return which rows have the same value in a column."""
        column = self._column(find_column(name, self._names, self._name))
        return Groups(column.codes, column.owners, column.rows)

    def _column(self, name: str) -> "_Column":
        if name not in self._columns:
            # Two threads may both prepare a column, and they get the same.
            self._columns[name] = _Column(self._frame[name])
        return self._columns[name]


class _Column:
    """A column as codes into its distinct values, so that a test looks at each value once."""

    def __init__(self, column: pd.Series) -> None:
        self.name, self.rows = str(column.name), len(column)
        column = with_lists(tidy(column)).reset_index(drop=True)
        self.owners: np.ndarray | None = None
        if has_lists(column):
            column = tidy(column.explode())
            self.owners = column.index.to_numpy()
        self.codes, distinct = pd.factorize(column.mask(column == "") if is_text(column) else column)
        self.values = pd.Series(distinct, name=self.name)
        self.is_text, self.is_time = is_text(column), is_datetime64_any_dtype(column)
        self.is_truth, self.is_id = is_bool_dtype(column), is_id(self.name)
        self.is_exact = self.is_text or not (self.is_time or self.is_truth or is_float_dtype(column))

    @cached_property
    def index(self) -> IdIndex:
        return IdIndex(self.values)

    @cached_property
    def text(self) -> pa.Array:
        return pa.array(self.values.astype(TEXT))

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each distinct value as a number: Unix seconds for a time, NaN for text that spells none."""
        if self.is_text:
            return parse_numbers(self.values).to_numpy()
        if not is_numeric_dtype(self.values):
            return to_seconds(self.values)
        # Through text, so that a float32 of 19.99 equals the 19.99 of a request.
        return (self.values.astype(TEXT) if self.values.dtype == "float32" else self.values).astype(float).to_numpy()

    @cached_property
    def has_numbers(self) -> bool:
        return not self.is_text or not np.isnan(self.numbers).all() or bool(is_missing_word(self.values).all())

    @cached_property
    def times(self) -> np.ndarray | None:
        try:
            return to_seconds(self.values) if self.is_time or (self.is_text and np.isnan(self.numbers).all()) else None
        except TrieRecError:
            return None

    def test(self, test: object, operand: Any) -> np.ndarray:
        if test in ("in", "not_in"):
            if not isinstance(operand, LIST_TYPES):
                raise self._refusal(test, operand, "a list")
            passed = self._among(test, list(operand))
        elif test in ("eq", "ne"):
            passed = self._among(test, [operand])
        elif test == "contains":
            passed = self._containing(operand)
        elif test in COMPARISONS:
            passed = self._ordered(str(test), operand)
        else:
            raise TrieRecError(f"{reprlib.repr(test)} is not an operator. {suggest(str(test)[:60], OPERATORS)}")
        return ~passed if test in ("ne", "not_in") else passed

    def _rows(self, chosen: np.ndarray, missing: bool = False) -> np.ndarray:
        cells = np.append(chosen, missing).take(self.codes)
        if self.owners is None:
            return cells
        passed = np.zeros(self.rows, dtype=bool)
        passed[self.owners[cells]] = True
        return passed

    def _among(self, test: object, operands: list[Any]) -> np.ndarray:
        present = [each for each in operands if each is not None]
        for each in present:
            if not isinstance(each, str | date | bool | np.bool_) and _number(each) is None:
                raise self._refusal(test, each, "text, a finite number, true, false or null")
        chosen = np.zeros(len(self.values), dtype=bool)
        if self.is_exact:
            found = self.index.find(present)
            chosen[found[found >= 0]] = True
        if self.is_text:
            truths = [_TRUTH.get(str(each).lower()) for each in present]
            if not self.is_id and any(each is not None for each in truths):
                chosen |= self.values.str.lower().map(TRUTH).isin(set(truths) - {None}).to_numpy()
            if not self.is_id and (numbers := [each for each in map(_number, present) if each is not None]):
                chosen |= np.isin(self.numbers, numbers)
        elif not (self.is_id and self.is_exact):
            numbers = [self._comparable(test, each) for each in present]
            if not self.is_exact or any(isinstance(each, bool | np.bool_) for each in present):
                chosen |= np.isin(self.numbers, numbers)
        return self._rows(chosen, missing=len(present) < len(operands))

    def _comparable(self, test: object, operand: Any) -> float:
        """Return an operand on the scale of `numbers`."""
        if self.is_truth or isinstance(operand, bool | np.bool_):
            value, needed = _TRUTH.get(str(operand).lower(), _number(operand)), "true or false"
        elif self.is_time:
            value, needed = _number(operand) if _time(operand) is None else _time(operand), "a date such as 2024-01-31"
        else:
            value, needed = _number(operand, from_text=True), "a number"
        if value is None:
            raise self._refusal(test, operand, needed)
        return value

    def _ordered(self, test: str, operand: Any) -> np.ndarray:
        if (moment := _time(operand)) is not None and self.times is not None:
            return self._rows(COMPARISONS[test](self.times, moment))
        if moment is not None and not self.has_numbers:
            raise TrieRecError(
                f"{test!r} compares dates, but {self.name!r} holds other text, or dates whose day and month could be "
                "swapped. Write that column's dates as 2024-01-31."
            )
        if (bound := _number(operand)) is None:
            raise self._refusal(test, operand, "a date such as 2024-01-31" if self.is_time else "a number")
        if not self.has_numbers:
            raise TrieRecError(f"{test!r} compares numbers, but {self.name!r} holds text. Use eq, in or contains.")
        return self._rows(COMPARISONS[test](self.numbers, bound))

    def _containing(self, operand: Any) -> np.ndarray:
        if not isinstance(operand, str):
            raise self._refusal("contains", operand, "text")
        needle = operand.encode(errors="backslashreplace").decode()
        return self._rows(pc.match_substring(self.text, needle).to_numpy(zero_copy_only=False))

    def _refusal(self, test: object, operand: object, needed: str) -> TrieRecError:
        return TrieRecError(f"{test!r} on {self.name!r} needs {needed}, not {reprlib.repr(operand)}.")


def _number(operand: Any, from_text: bool = False) -> float | None:
    if isinstance(operand, bool) or not isinstance(operand, int | float | np.number | str):
        return None
    if isinstance(operand, str) and not from_text:
        return None
    try:
        return float(operand) if math.isfinite(float(operand)) else None
    except (ValueError, OverflowError):
        return None


def _time(operand: Any) -> float | None:
    try:
        moment = datetime.fromisoformat(operand) if isinstance(operand, str) else operand
        return pd.Timestamp(moment).timestamp() if isinstance(moment, date) else None
    except (ValueError, OverflowError):
        return None
