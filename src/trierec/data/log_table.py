"""A log as one flat table: a row for each event, whichever platform wrote it."""

import json
from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from functools import cache
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from trierec.config.reading import ReadingSettings
from trierec.data import disk
from trierec.data.cells import LIST_TYPES, parse_numbers, tidy
from trierec.data.columns import ITEM, LOG_ROLES, ROLES, descriptive, header_score, key, printable
from trierec.data.frames import TEXT
from trierec.data.ids import IdColumn
from trierec.data.io.limits import MOST_COLUMNS, check_columns
from trierec.data.io.tables import Source, describe, read_table
from trierec.data.platforms import cancelling, platform_of, present, recognise
from trierec.errors import TrieRecError

Purpose = Literal["first", "later", "live"]
"""A later log, for a trained model, may hold only returns and lack the columns that are not essential. Live events
may also lack times, the columns of rules, and the names that the settings give."""


class LogTable:
    """The cells of a log. Of a Parquet file, the columns that are unlikely to matter are read only on demand.

    Attributes:
        frame: The columns that were read.
        names: All columns.
        platform: The one that the settings name, or else the one that the columns show, if any.
        coded: Returns a column as each row's place among its values, or -1, and those values.
        ids: Returns a column as IDs.
    """

    def __init__(self, source: Source, settings: ReadingSettings, purpose: Purpose) -> None:
        self.source, self.settings, self.purpose, self.where = source, settings, purpose, describe(source, "the log")
        self._expected = [name for name in (settings.user_column, settings.item_column, settings.time_column) if name]
        frame = read_table(
            source,
            needed=self._needed,
            expected=self._expected,
            column_names=settings.column_names,
            sheet=settings.sheet,
        )
        if not len(frame) and purpose != "live":
            raise TrieRecError(f"There are no rows in {self.where}. It needs one for each event.")
        unread, attrs = frame.attrs.pop("unread", []), frame.attrs
        self.platform = settings.platform or recognise(frame, "log")
        self.export = platform_of(self.platform).log
        self.frame = self.export.continued(self._flat(frame))
        self.frame.attrs, self.names = attrs, [*self.frame, *unread]
        self.coded = cache(self._coded)
        self.ids = cache(
            lambda name: IdColumn(self[name], f"Column {name!r} of {self.where}", settings.placeholder_ids)
        )

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, name: str) -> pd.Series:
        return (self.frame if name in self.frame else read_table(self.source, needed=[name]))[name]

    def by_value(self, name: str, function: Callable[[pd.Series], np.ndarray]) -> np.ndarray:
        """Return what a function makes of each cell of a column. It is given each value once, and any gap last."""
        codes, values = self.coded(name)
        has_gaps = codes.min(initial=0) < 0
        return disk.take(function(disk.cells_at(values, np.r_[: len(values), -1]) if has_gaps else values), codes)

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as float64, with NaN for what is no finite number."""
        codes, values = self.coded(name)
        if not is_numeric_dtype(column := tidy(values)) or is_bool_dtype(column):
            # Files with semicolons come from where the decimal mark is a comma.
            marks = self.settings.decimal or (",." if self.frame.attrs.get("separator") == ";" else ".,")
            readings, counts = (parse_numbers(column.astype(TEXT), m) for m in marks), disk.counts(codes, len(column))
            column = max(readings, key=lambda each: counts[each.notna()].sum())
        numbers = np.append(column.to_numpy(np.float64, na_value=np.nan), np.nan)
        return disk.take(np.where(np.isinf(numbers), np.nan, numbers), codes)

    def _coded(self, name: str) -> tuple[np.ndarray, pd.Series]:
        column = self[name]
        # Python objects may be lists, and each stands for itself.
        return (np.arange(len(column)), column) if column.dtype == object else disk.numbered(column)

    def _needed(self, columns: list[str]) -> list[str]:
        """Return the columns that could matter, which is all of them if one is still to be found."""
        settings = self.settings
        found = all(role.ranked(columns) for role in LOG_ROLES) and all(present([n], columns) for n in self._expected)
        if not found or settings.platform or recognise(columns, "log"):
            return columns
        named = [*(getattr(settings, str(role.setting)) for role in ROLES.values()), settings.title_column]
        named += [*settings.row_rules, *cancelling(settings), *(settings.item_columns or descriptive(columns))]
        keys = set(map(key, [*named, *settings.token_columns]))
        return [name for name in columns if key(name) in keys or header_score([name], (), list(ROLES.values()))]

    def _flat(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Lift the fields of the platform's objects, and of any others that hold a user, an item or a time."""
        outer, expected = list(frame), self._expected
        for nested in self.export.nested:
            for name in present([nested], frame):
                frame = _lifted(frame, name, frame[name].astype(object).map(_parsed), outer, expected)
        for name in frame.columns[frame.dtypes == "object"] if not self.export.nested else ():
            first = next(
                (c for c in frame[name] if isinstance(c, str | int) or (isinstance(c, Sized) and len(c))), None
            )
            others = frame.columns.drop(name)
            if isinstance(first, dict) or (isinstance(first, LIST_TYPES) and not ITEM.candidates(others)):
                lifted = _lifted(frame, name, frame[name], list(frame), expected)
                if header_score(lifted, expected, LOG_ROLES) > header_score(others, expected, LOG_ROLES):
                    frame = lifted
        return frame


def _parsed(cell: Any) -> Any:
    """Return the object or list that a warehouse wrote as JSON text."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell) if isinstance(cell, str) else cell
    return None


def _lifted(
    frame: pd.DataFrame, name: str, cells: pd.Series, outer: list[str], expected: Sequence[str]
) -> pd.DataFrame:
    """Replace a column of objects, or of lists of them, by their fields. One that `outer` has too is renamed."""
    cells = cells.astype(object).map(lambda cell: cell if isinstance(cell, LIST_TYPES) else [cell]).explode()
    objects = [cell if isinstance(cell, dict) else {} for cell in cells]
    check_columns(len(set().union(*objects)), MOST_COLUMNS, f"Column {name!r}")
    fields = pd.DataFrame(objects, pd.RangeIndex(len(objects)), dtype=object)
    longer = {
        each: f"{name}.{each}" for each in fields if each in outer or each == "id" or f"{name}.{each}" in expected
    }
    fields = fields.rename(columns=longer).rename(columns=printable)
    fields = fields.loc[:, ~fields.columns.duplicated()]
    frame = frame.drop(columns=name).loc[cells.index].reset_index(drop=True)
    for each in fields.columns.intersection(frame.columns):
        fields[each] = fields[each].where(fields[each].notna(), frame.pop(each))
    return pd.concat([frame, fields], axis=1)
