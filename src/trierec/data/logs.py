"""An interaction log: who had which item when, with an account of every row that was left out."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from trierec.config.reading import ReadingSettings
from trierec.data.catalogues import DEFAULTS, as_catalogue, open_catalogue, titled, typed_column
from trierec.data.cells import is_text, tidy, to_json, typed
from trierec.data.columns import EVENT, LOG_ROLES, descriptive, find_column, header_score, key, printable
from trierec.data.conditions import ConditionIndex, matches
from trierec.data.ids import IdIndex, clean_ids, same_type
from trierec.data.io.records import unnested
from trierec.data.io.tables import Source, describe, read_table
from trierec.data.layout import Layout, continued, shared_with, standing_out
from trierec.data.log_items import append_items, summarise_items
from trierec.data.times import to_seconds
from trierec.errors import TrieRecError

_QUANTITIES = ("quantity", "qty", "units", "quantityordered", "lineitemquantity", "productqty")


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
        columns: The names in the files of `user_id`, `item_id`, `timestamp`, `event` and the `catalogue ID`.
    """

    events: pd.DataFrame
    items: pd.DataFrame
    rows: int
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)


def read_log(
    source: Source,
    settings: ReadingSettings = DEFAULTS,
    items: pd.DataFrame | None = None,
    *,
    catalogue: Source | None = None,
) -> Log:
    """Read a log, apply the row and item rules, and pair it with its catalogue.

    Args:
        source: The log.
        settings: Columns, rules and formats.
        items: The result of `read_catalogue`.
        catalogue: In place of `items`, a catalogue not yet read, so that the two are joined on the IDs that they
            share. With neither, the catalogue is drawn from the log's own columns.

    Raises:
        TrieRecError: The log is unreadable or ambiguous, has no usable row, or shares no item with the catalogue.
    """
    table, names = (items, ["item_id"]) if catalogue is None else open_catalogue(catalogue, settings)
    rows = _Rows(
        source, settings, [] if table is None else [table[name] for name in names], describe_items=table is None
    )
    notes, chosen = rows.remarks(events := rows.events()), rows.chosen
    codes, ids = rows.ids(rows.item).coded
    codes = codes if rows.keep.all() else codes[rows.keep]
    columns = {"user_id": rows.user, "item_id": rows.item, "timestamp": " and ".join(rows.times), "event": rows.event}
    if table is None:
        cells = {name: typed_column(rows.table, name, settings)[rows.keep] for name in rows.item_columns}
        items = summarise_items(codes, ids, cells, guessed=settings.item_columns is None)
        if items.shape[1] > 1:
            notes.append(f"Items are described by the log's columns {', '.join(items.columns[1:])}.")
        items = titled(items, settings)
    else:
        used = ids[np.bincount(codes, minlength=len(ids)) > 0]
        if catalogue is not None:
            name = names[0]
            if len(names) > 1:
                shares = {each: round(shared_with(used, table[each]), 1) for each in names}
                name = chosen["data.catalogue_id_column"] = max(names, key=shares.__getitem__)
            if name != names[0]:
                notes.append(f"The catalogue's column {name!r} holds the log's items, so it is taken as their ID.")
            columns["catalogue ID"] = name
            table = as_catalogue(table, name, settings, describe(catalogue, "the catalogue"))
        used, known = same_type(used, clean_ids(table["item_id"]))
        events["item_id"] = events["item_id"].astype(used.dtype)
        absent = used[pd.Index(known.unique()).get_indexer(used) < 0].sort_values()
        if len(absent) == len(used):
            raise TrieRecError(
                f"No item of {rows.where} is in the catalogue: the log has IDs such as {used.head(2).tolist()}, the "
                f"catalogue such as {known.head(2).tolist()}.\n"
                "Check that they are a pair, and data.item_column and data.catalogue_id_column."
            )
        if len(absent):
            example = printable(absent.iloc[0])
            notes.append(f"The catalogue lacks {len(absent):,} of the log's {len(used):,} items, such as {example}.")
        items = append_items(table.assign(item_id=known).reset_index(drop=True), absent)
    if settings.item_rules:
        items = items[passing_items(items, settings, rows.item)].reset_index(drop=True)
        allowed = (IdIndex(items["item_id"]).find(ids) >= 0)[codes]
        rows.drop_kept("item rules", ~allowed)
        events = events[allowed].reset_index(drop=True)
    named = {role: name for role, name in columns.items() if name}
    return Log(events, items, len(rows.table), rows.dropped, notes, chosen, named)


def read_events(source: Source, settings: ReadingSettings = DEFAULTS, *, keep_untimed: bool = False) -> pd.DataFrame:
    """Read a log for a trained model: `user_id`, `item_id` and, if it has them, `timestamp` in seconds and `event`.

    Row rules apply where the file has their columns. Item rules do not, since they belong to the catalogue. With
    `keep_untimed`, a row with a blank time is kept with NaN, and is never taken for a repeat.
    """
    rows = _Rows(source, settings, [], lenient=True, keep_untimed=keep_untimed)
    return rows.events() if rows.times else rows.events().drop(columns="timestamp")


def passing_items(items: pd.DataFrame, settings: ReadingSettings, item_column: str | None = None) -> np.ndarray:
    """Mark the items that meet the item rules, which may call the ID and the title by their names in the files.

    Without the log's name for the ID, the rules are those of a trained model, so one that names no column means it.
    """
    rules = dict(settings.item_rules)
    for name in settings.item_rules:
        names = map(key, (item_column, settings.catalogue_id_column or item_column))
        is_id = key(name) in names if item_column else key(name) not in map(key, items)
        meant = "title" if name == settings.title_column else "item_id" if is_id else name
        if name not in items and meant not in rules:
            rules[meant] = rules.pop(name)
    return matches(items, rules)


class _Rows(Layout):
    """The rows of a log, and which of them are kept. `describe_items` also reads the columns about the item."""

    def __init__(
        self,
        source: Source,
        settings: ReadingSettings,
        offered: list[pd.Series],
        *,
        describe_items: bool = False,
        lenient: bool = False,
        keep_untimed: bool = False,
    ) -> None:
        self.source, self.settings, self.describe_items, where = (
            source,
            settings,
            describe_items,
            describe(source, "the log"),
        )
        self.expected = [name for name in (settings.user_column, settings.item_column, settings.time_column) if name]
        table = read_table(
            source,
            needed=self._needed,
            expected=self.expected,
            column_names=settings.column_names,
            sheet=settings.sheet,
        )
        if not len(table):
            raise TrieRecError(f"There are no rows in {where}. It needs one for each event.")
        self.unread, attrs = table.attrs.pop("unread", []), table.attrs
        table = continued(unnested(table, self.expected))
        table.attrs = attrs
        super().__init__(table, settings, where, offered, lenient)
        wanted = [find_column(name, list(table), where) for name in self._describing(list(table))]
        self.item_columns = [name for name in wanted if name not in (self.user, self.item, "item_id")]
        self.keep = np.ones(len(table), dtype=bool)
        self.dropped: dict[str, int] = {}
        for name, role in ((self.user, "user"), (self.item, "item")):
            if (missing := self.ids(name).cells.isna().to_numpy()).any():
                self.drop_kept(f"no {role}", (missing & ~self.ids(name).placeholders)[self.keep])
                self.drop_kept(f"placeholder for the {role}", missing[self.keep])
        roles = {"user_id": self.user, "item_id": self.item} | dict(zip(["timestamp"], self.times, strict=False))
        rules = [
            (roles[name] if name in roles and name not in table else find_column(name, list(table), where), rule)
            for name, rule in settings.row_rules.items()
            if name in roles or not lenient or key(name) in map(key, table)
        ]
        for name, condition in rules:
            if name not in self.times:
                self._apply(name, self._rule_column(name, condition), condition)
        self.seconds = self._read_times()
        if not keep_untimed:
            self.drop_kept("no time", np.isnan(self.seconds)[self.keep])
        for name, condition in rules:
            if name in self.times:
                self._apply(name, pd.Series(pd.to_datetime(self.seconds, unit="s", errors="coerce")), condition)
        if self.times:
            self.drop_kept("repeated row", self._repeats()[self.keep])

    def _describing(self, columns: list[str]) -> list[str]:
        usual = descriptive(columns) if self.settings.item_columns is None else self.settings.item_columns
        title = [name for name in columns if key(name) == key(self.settings.title_column or "")]
        return [*title, *usual] if self.describe_items else []

    def _needed(self, columns: list[str]) -> list[str]:
        """Return the columns that could matter, which is all of them if one is still to be found."""
        named = [*self.expected, *self.settings.row_rules, *self._describing(columns), self.settings.event_column]
        if not all(role.ranked(columns) for role in LOG_ROLES) or {*map(key, self.expected)} - {*map(key, columns)}:
            return columns
        keys = {*map(key, named), *_QUANTITIES, "name"}
        return [name for name in columns if key(name) in keys or header_score([name], (), (*LOG_ROLES, EVENT))]

    def _rule_column(self, name: str, condition: Any) -> pd.Series:
        """Return a column for a rule: as numbers only if the rule has some, so that text is matched as typed."""
        if name in (self.user, self.item):
            return self.ids(name).cells
        operands = condition.values() if isinstance(condition, dict) else [condition]
        numeric = any(isinstance(each, int | float) for each in operands)
        return typed_column(self.table, name, self.settings) if numeric else self.table[name]

    def _apply(self, name: str, column: pd.Series, condition: Any) -> None:
        label = {self.user: "user_id", self.item: "item_id"}.get(name, name)
        passed = ConditionIndex(column.to_frame(label), self.where).matches({label: condition})
        self.drop_kept(f"row rule on {name}", ~passed[self.keep])

    def _read_times(self) -> np.ndarray:
        if not self.times:
            return np.arange(len(self.table), dtype=np.float64)
        kept = slice(None) if self.keep.all() else self.keep
        column, *clock = (self.table[name][kept] for name in self.times)
        if clock:
            column = (tidy(column).astype("str") + " " + tidy(clock[0]).astype("str").fillna("00:00")).rename(
                column.name
            )
        found: list[str] = []
        seconds = to_seconds(column, self.settings.time_format, found)
        if found and found[0] != self.settings.time_format:
            self.chosen["data.time_format"] = found[0]
            if self.settings.time_format or found[0] in ("excel", "year-first"):
                self.notes.append(f"The content of {column.name!r} is read as with data.time_format={found[0]}.")
        return pd.Series(seconds, column.index, copy=False).reindex(self.table.index).to_numpy()

    def _repeats(self) -> np.ndarray:
        """Mark the rows that equal an earlier one in every column. Only those alike in a quick hash are compared."""
        hashes = self.seconds.view(np.int64).byteswap()
        for numbers in (self.ids(self.item).coded[0], self.ids(self.user).quick_hashes()):
            hashes *= 0x2545F4914F6CDD1D
            hashes += numbers
        ordered, repeats = np.sort(hashes), np.zeros(len(hashes), dtype=bool)
        if (alike := ordered[1:][ordered[1:] == ordered[:-1]]).size:
            rows = pd.Series(hashes, copy=False).isin(alike).to_numpy() & self.keep & ~np.isnan(self.seconds)
            groups = np.zeros(rows.sum(), dtype=np.int64)
            for name in [*self.table, *self.unread]:
                table = self.table if name in self.table else read_table(self.source, needed=[name])
                cells = table[name][rows]
                plain = cells.dtype.kind != "O" or is_text(cells)
                codes = pd.factorize(cells if plain else cells.astype(object).map(to_json))[0]
                groups = pd.factorize(groups * (len(groups) + 1) + codes)[0]
            repeats[rows] = pd.Series(groups).duplicated()
        return repeats

    def drop_kept(self, reason: str, faulty: np.ndarray) -> None:
        """Drop and count the rows that `faulty` marks among those still kept."""
        if faulty.any():
            self.dropped[reason] = self.dropped.get(reason, 0) + int(faulty.sum())
            self.keep[self.keep.copy()] = ~faulty
        if not self.keep.any():
            counts = ", ".join(f"{reason}: {count:,}" for reason, count in self.dropped.items())
            raise TrieRecError(f"Every row of {self.where} was dropped ({counts}). Check its columns and the rules.")

    def events(self) -> pd.DataFrame:
        """Return the kept rows as `user_id`, `item_id`, `timestamp` and perhaps `event`."""
        columns = {"user_id": self.ids(self.user).kept(self.keep), "item_id": self.ids(self.item).kept(self.keep)}
        columns["timestamp"] = self.seconds[self.keep]
        if self.event:
            codes, kinds = pd.factorize(self.table[self.event])
            columns["event"] = clean_ids(pd.Series(kinds)).astype("str").array.take(codes[self.keep], allow_fill=True)
        return pd.DataFrame(columns, copy=False)

    def remarks(self, events: pd.DataFrame) -> list[str]:
        """Point out what was dropped unasked, and kept rows that are probably not what the user wants to learn from."""
        notes = []
        for name in (name for name in self.table if key(name) in _QUANTITIES):
            quantity = typed(tidy(self.table[name]), self.settings.decimal or ".")
            if is_numeric_dtype(quantity) and (count := (quantity[self.keep] < 0).sum()):
                rule = to_json({name: {"gt": 0}})
                notes.append(f"{count:,} events have a negative {name}; --set 'data.row_rules={rule}' drops them.")
        for name, role in ((self.user, "user"), (self.item, "item")):
            if count := self.dropped.get(f"placeholder for the {role}"):
                example = self.table[name].iloc[self.ids(name).placeholders.argmax()]
                notes.append(f"{count:,} rows have {example!r} or the like for their {role}; see data.placeholder_ids.")
            if busiest := standing_out(events[f"{role}_id"]):
                notes.append(
                    f"The {role} {busiest[0]} has {busiest[1]:,} events, far more than any other. If it means "
                    f"'unknown', --set 'data.row_rules={to_json({name: {'ne': busiest[0]}})}' drops them."
                )
        if count := self.dropped.get("repeated row"):
            notes.append(f"{count:,} rows repeat an earlier row in every column, and count as the same event.")
        return notes + self.notes
