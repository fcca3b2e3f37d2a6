"""An interaction log: who met which item when, with an account of every row that was left out."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from trierec.config.reading import ReadingSettings
from trierec.data.catalogues import DEFAULTS, typed_column
from trierec.data.cells import is_text, tidy, typed
from trierec.data.columns import EVENT, ITEM, TIME, USER, descriptive, find_column, key
from trierec.data.conditions import ConditionIndex, matches
from trierec.data.ids import clean_ids, same_type
from trierec.data.io.tables import Source, describe, read_table
from trierec.data.log_items import append_items, summarise_items
from trierec.data.times import to_seconds
from trierec.errors import TrieRecError

_QUANTITIES = ("quantity", "qty", "units", "quantityordered")
_PLACEHOLDERS = ("NULL", "null", "nan", "NaN", "None", "N/A", "n/a", "#N/A", "\\N", "-", "guest", "anonymous")


@dataclass
class Log:
    """A log as read.

    Attributes:
        events: `user_id`, `item_id` and `timestamp` (float64 Unix seconds, or positions), in file order. If the
            log has event types, they are the text column `event`.
        items: The catalogue after the item rules. It has every item of `events`, under IDs of the same type.
        rows: The rows read, which is the events plus the dropped rows.
        dropped: The rows left out, counted by the first reason that applied.
        notes: Sentences worth showing to the user.
        chosen: What was decided from the content and a later file needs again, as settings by their keys.
    """

    events: pd.DataFrame
    items: pd.DataFrame
    rows: int
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)


def read_log(source: Source, settings: ReadingSettings = DEFAULTS, items: pd.DataFrame | None = None) -> Log:
    """Read a log, apply the row and item rules, and pair it with its catalogue.

    Args:
        source: The log.
        settings: Columns, rules and formats.
        items: The result of `read_catalogue`. Without it, the catalogue is drawn from the log's own columns.

    Raises:
        TrieRecError: The log is unreadable or ambiguous, has no usable row, or shares no item with the catalogue.
    """
    rows = _Rows(source, settings, describe_items=items is None)
    events, notes = rows.events(), rows.notes()
    if items is None:
        columns = {name: typed_column(rows.table, name, settings)[rows.keep] for name in rows.item_columns}
        items = summarise_items(events["item_id"], columns, guessed=settings.item_columns is None)
        if items.shape[1] > 1:
            notes.append(f"Items are described by the log's columns {', '.join(items.columns[1:])}.")
    else:
        events["item_id"], ids = same_type(events["item_id"], clean_ids(items["item_id"]))
        items = items.assign(item_id=ids).reset_index(drop=True)
        used = pd.Series(events["item_id"].unique())
        absent = used[~_among(used, items["item_id"])].sort_values()
        if len(absent) == len(used):
            raise TrieRecError(
                f"No item of {rows.where} is in the catalogue: the log has IDs such as {used.head(2).tolist()}, the "
                f"catalogue such as {ids.head(2).tolist()}.\nCheck that they are a pair, and data.item_column."
            )
        if len(absent):
            notes.append(
                f"The catalogue lacks {len(absent):,} of the log's {len(used):,} items, such as {absent.iloc[0]}."
            )
        items = append_items(items, absent)
    if settings.item_rules:
        items = items[passing_items(items, settings, rows.item)].reset_index(drop=True)
        allowed = _among(events["item_id"], items["item_id"])
        rows.drop_kept("item rules", ~allowed)
        events = events[allowed].reset_index(drop=True)
    return Log(events, items, len(rows.table), rows.dropped, notes)


def read_events(source: Source, settings: ReadingSettings = DEFAULTS, *, keep_untimed: bool = False) -> pd.DataFrame:
    """Read a log for a trained model: `user_id`, `item_id` and, if the log has times, `timestamp` in seconds.

    Row rules apply where the file has their columns. Item rules do not, since they belong to the catalogue.
    """
    rows = _Rows(source, settings, lenient=True, keep_untimed=keep_untimed)
    return rows.events() if rows.times else rows.events().drop(columns="timestamp")


def _among(ids: pd.Series, known: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(ids)
    return (pd.Index(known.unique()).get_indexer(distinct) >= 0)[codes]


def passing_items(items: pd.DataFrame, settings: ReadingSettings, item_column: str | None = None) -> np.ndarray:
    """Mark the items that meet the item rules, which may call the ID by its name in the log.

    Without that name, the rules are those of a trained model, so one that names no column can only mean the ID.
    """
    rules = dict(settings.item_rules)
    for name in settings.item_rules:
        is_id = key(name) == key(item_column) if item_column else key(name) not in map(key, items)
        if is_id and name not in items and "item_id" not in rules:
            rules["item_id"] = rules.pop(name)
    return matches(items, rules)


class _Rows:
    """The rows of a log, and which of them are kept.

    Args:
        describe_items: Also read the columns that describe the item.
        lenient: The settings were made for another file, so this one may lack the columns that they name.
    """

    def __init__(
        self,
        source: Source,
        settings: ReadingSettings,
        *,
        describe_items: bool = False,
        lenient: bool = False,
        keep_untimed: bool = False,
    ) -> None:
        self.where = describe(source, "the log")
        self.settings, self.describe_items, self.lenient = settings, describe_items, lenient
        named = [name for name in (settings.user_column, settings.item_column, settings.time_column) if name]
        self.table = read_table(
            source, pick=self._pick, expected=named, column_names=settings.column_names, sheet=settings.sheet
        )
        if self.table.empty:
            raise TrieRecError(f"There are no rows in {self.where}. It needs one for each event.")
        self.keep = np.ones(len(self.table), dtype=bool)
        self.dropped: dict[str, int] = {}
        for name, reason in ((self.user, "no user"), (self.item, "no item")):
            self.table[name] = clean_ids(self.table[name], f"Column {name!r} of {self.where}")
            self.drop_kept(reason, self.table[name].isna().to_numpy()[self.keep])
        for name, condition in self.rules:
            if name not in self.times:
                self._apply(name, self._rule_column(name, condition), condition)
        self.seconds = self._read_times()
        if not keep_untimed:
            self.drop_kept("no time", np.isnan(self.seconds[self.keep]))
        for name, condition in self.rules:
            if name in self.times:
                self._apply(name, pd.Series(pd.to_datetime(self.seconds, unit="s", errors="coerce")), condition)

    def _pick(self, columns: list[str]) -> list[str]:
        settings, present = self.settings, set(map(key, columns))

        def named(name: str | None) -> str | None:
            return None if name is None or (self.lenient and key(name) not in present) else name

        self.user = USER.find(columns, named(settings.user_column), self.where)
        self.item = ITEM.find(columns, named(settings.item_column), self.where)
        if self.user == self.item:
            raise TrieRecError(f"{self.user!r} cannot hold both users and items. Set data.user_column and item_column.")
        time_column, usual = named(settings.time_column), TIME.candidates(columns)
        self.times: list[str] = []
        if time_column is None and sorted(map(key, usual)) in (["date", "time"], ["orderdate", "ordertime"]):
            self.times = sorted(usual, key=key)
        elif settings.time_format != "order" and (time_column or usual or not self.lenient):
            self.times = [TIME.find(columns, time_column, self.where)]
        roles = {"user_id": self.user, "item_id": self.item} | dict(zip(["timestamp"], self.times, strict=False))
        self.rules = [
            (roles[name] if name in roles and name not in columns else find_column(name, columns, self.where), rule)
            for name, rule in settings.row_rules.items()
            if name in roles or named(name)
        ]
        self.item_columns: list[str] = []
        if self.describe_items:
            wanted = descriptive(columns) if settings.item_columns is None else settings.item_columns
            found = [find_column(name, columns, self.where) for name in wanted]
            self.item_columns = [name for name in found if name not in (self.user, self.item, "item_id")]
        self.quantities = [name for name in columns if key(name) in _QUANTITIES]
        self.event = named(settings.event_column)
        self.kinds = [find_column(self.event, columns, self.where)] if self.event else EVENT.candidates(columns)
        ruled = [name for name, _ in self.rules] + self.kinds
        return list(dict.fromkeys([self.user, self.item, *self.times, *ruled, *self.item_columns, *self.quantities]))

    def _rule_column(self, name: str, condition: Any) -> pd.Series:
        """Return a column for a rule: as numbers only if the rule has some, so that text is matched as typed."""
        operands = condition.values() if isinstance(condition, dict) else [condition]
        numeric = any(isinstance(each, int | float) for each in operands) and name not in (self.user, self.item)
        return typed_column(self.table, name, self.settings) if numeric else self.table[name]

    def _apply(self, name: str, column: pd.Series, condition: Any) -> None:
        label = {self.user: "user_id", self.item: "item_id"}.get(name, name)
        passed = ConditionIndex(column.to_frame(label), self.where).matches({label: condition})
        self.drop_kept(f"row rule on {name}", ~passed[self.keep])

    def _read_times(self) -> np.ndarray:
        if not self.times or self.settings.time_format == "order":
            return np.arange(len(self.table), dtype=np.float64)
        column = self.table[self.times[0]][self.keep]
        if len(self.times) == 2:
            clock = tidy(self.table[self.times[1]][self.keep]).astype("str")
            if not clock.dropna().str.match(r"[0-9]{1,2}:[0-9]{2}").all():
                TIME.find(self.times, None, self.where)
            column = (tidy(column).astype("str") + " " + clock.fillna("00:00")).rename(column.name)
        seconds = np.full(len(self.table), np.nan)
        seconds[self.keep] = to_seconds(column, self.settings.time_format)
        return seconds

    def drop_kept(self, reason: str, faulty: np.ndarray) -> None:
        """Drop and count the rows that `faulty` marks among those still kept."""
        if faulty.any():
            self.dropped[reason] = self.dropped.get(reason, 0) + int(faulty.sum())
            self.keep[self.keep.copy()] = ~faulty
        if not self.keep.any():
            counts = ", ".join(f"{reason}: {count:,}" for reason, count in self.dropped.items())
            raise TrieRecError(f"Every row of {self.where} was dropped ({counts}). Check its columns and the rules.")

    def events(self) -> pd.DataFrame:
        """Return the kept rows as `user_id`, `item_id` and `timestamp`."""
        events = self.table[[self.user, self.item]].set_axis(["user_id", "item_id"], axis=1)
        events = events.assign(timestamp=self.seconds)
        for name in self.kinds:
            kinds = tidy(self.table[name]).astype("str").str.strip()
            if self.event or kinds.nunique() in range(1, 61):
                events["event"] = kinds.mask(kinds == "")
                break
        events = events[self.keep].reset_index(drop=True)
        events.attrs = {}
        return events.astype({name: "int64" for name in ("user_id", "item_id") if not is_text(events[name])})

    def notes(self) -> list[str]:
        """Point out kept rows that are probably not what the user wants to learn from."""
        notes = []
        for name in self.quantities:
            quantity = typed(tidy(self.table[name]), self.settings.decimal or ".")
            if is_numeric_dtype(quantity) and (count := (quantity[self.keep] < 0).sum()):
                rule = json.dumps({name: {"gt": 0}}, ensure_ascii=False)
                notes.append(f"{count:,} events have a negative {name}; --set 'data.row_rules={rule}' drops them.")
        if is_text(users := self.table[self.user]):
            counts = users[users.isin(_PLACEHOLDERS) & self.keep].value_counts()
            if len(counts):
                rule = json.dumps({self.user: {"not_in": counts.index.tolist()}}, ensure_ascii=False)
                notes.append(
                    f"{counts.sum():,} events have a user such as {counts.index[0]!r}, which counts as one person; "
                    f"--set 'data.row_rules={rule}' drops them."
                )
        return notes
