"""The rows of a log: which of them are events, and why each of the others is not."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.reading import ReadingSettings
from trierec.data.catalogues import typed_column
from trierec.data.cells import is_text, tidy, to_json
from trierec.data.columns import EVENT, LOG_ROLES, QUANTITY, USER, descriptive, find_column, header_score, key
from trierec.data.conditions import ConditionIndex
from trierec.data.guests import are_guests, find_orders, user_columns, with_guests
from trierec.data.ids import IdColumn, clean_ids
from trierec.data.io.records import unnested
from trierec.data.io.tables import Source, describe, read_table
from trierec.data.layout import Layout, continued, standing_out
from trierec.data.returns import RETURN, RETURNED, Returns, negative_quantities, settle
from trierec.data.times import to_seconds
from trierec.errors import TrieRecError


class Rows(Layout):
    """The rows of a log, and which of them are kept.

    Args:
        describe_items: Also read the columns about the item.
        later: The file is for a trained model, so it may hold only returns, and lack columns that are not essential.

    Attributes:
        users: Each row's user or guest.
        order: The column that guests were made from, if any were.
        quantity: The column that returns were found in, if any were.
        returning: Marks the returns, if there are any. They count even if a row rule keeps them from being events.
    """

    def __init__(
        self,
        source: Source,
        settings: ReadingSettings,
        offered: list[pd.Series],
        *,
        describe_items: bool = False,
        lenient: bool = False,
        later: bool = False,
        keep_untimed: bool = False,
    ) -> None:
        self.source, self.settings, where = source, settings, describe(source, "the log")
        self.describe_items, self.later = describe_items, later or lenient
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
        own = user_columns([*table, *self.unread], settings, self.later)
        self.only_guests = own == []
        if self.only_guests:
            table = table.assign(user_id=pd.Series(None, table.index, "str"))
        if own is not None and own != USER.ranked(table):
            settings = settings.model_copy(update={"user_column": own[0] if own else "user_id"})
        table.attrs = attrs
        super().__init__(table, settings, where, offered, lenient)
        wanted = [find_column(name, list(table), where) for name in self._describing(list(table))]
        self.item_columns = [name for name in wanted if name not in (self.user, self.item, "item_id")]
        self.keep = np.ones(len(table), dtype=bool)
        self.dropped: dict[str, int] = {}
        self.returning: np.ndarray | None = None
        self.returns: Returns | None = None
        self.users, self.order = self._with_guests()
        for ids, role in ((self.users, "user"), (self.ids(self.item), "item")):
            if (missing := ids.cells.isna().to_numpy()).any():
                self.drop_kept(f"no {role}", (missing & ~ids.placeholders)[self.keep])
                self.drop_kept(f"placeholder for the {role}", missing[self.keep])
        self.negative = dict(negative_quantities(table, settings, where, strict=not self.later))
        self.quantity = next(iter(self.negative), None) if settings.cancel_returns and not self.event else None
        if self.quantity:
            self.returning = self.keep & (self.negative[self.quantity] < 0)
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
            self.drop_kept("repeated row", (repeats := self._repeats())[self.keep])
            self.returning = None if self.returning is None else self.returning & ~repeats
        if self.quantity:
            self._cancel(self.negative[self.quantity])
        if not self.keep.any() and not self.later:
            raise self.nothing_left()

    @property
    def _counted(self) -> np.ndarray:
        return self.keep if self.returning is None else self.keep | self.returning

    def _column(self, name: str) -> pd.Series:
        return (self.table if name in self.table else read_table(self.source, needed=[name]))[name]

    def _with_guests(self) -> tuple[IdColumn, str | None]:
        users, settings = self.ids(self.user), self.settings
        if not settings.guests or not users.cells.hasnans:
            return users, None
        if self.lenient and key(settings.order_column) not in map(key, [*self.table, *self.unread]):
            settings = settings.model_copy(update={"order_column": None})

        def read(name: str) -> IdColumn:
            return IdColumn(self._column(name), f"Column {name!r} of {self.where}", settings.placeholder_ids)

        free = [name for name in (*self.table, *self.unread) if name not in (self.user, self.item, self.event)]
        if (found := find_orders(users.cells, free, read, settings, self.where)) is None:
            return users, None
        self.chosen["data.order_column"], orders = found
        users = copy(users)
        users.cells = with_guests(users.cells, orders, self.where)
        vars(users).pop("coded", None)
        return users, found[0]

    def _cancel(self, quantities: np.ndarray) -> None:
        """Drop the returns, and the sales that they add up to."""
        assert self.returning is not None
        returns, cancelled = self.returning & ~np.isnan(self.seconds), np.zeros(len(quantities), dtype=bool)
        if returns.any():
            rows, excess = np.flatnonzero(self.keep & ~np.isnan(self.seconds) | returns), cancelled.copy()
            columns = (self.users.coded[0], self.ids(self.item).coded[0], self.seconds, quantities)
            cancelled[rows], excess[rows] = settle(*(each[rows] for each in columns))
            both = cancelled | returns
            self.returns = Returns(self.events(both).assign(sale=cancelled[both], excess=excess[both]))
        self.drop_kept(RETURN, (quantities < 0)[self.keep])
        self.drop_kept(RETURNED, cancelled[self.keep])

    def _describing(self, columns: list[str]) -> list[str]:
        usual = descriptive(columns) if self.settings.item_columns is None else self.settings.item_columns
        usual = [name for name in usual if not self.later or key(name) in map(key, columns)]
        title = [name for name in columns if key(name) == key(self.settings.title_column or "")]
        return [*title, *usual] if self.describe_items else []

    def _needed(self, columns: list[str]) -> list[str]:
        """Return the columns that could matter, which is all of them if one is still to be found."""
        named = [*self.expected, *self.settings.row_rules, *self._describing(columns), self.settings.event_column]
        if not all(role.ranked(columns) for role in LOG_ROLES) or {*map(key, self.expected)} - {*map(key, columns)}:
            return columns
        keys = {*map(key, named), *QUANTITY.usual.split(), key(self.settings.quantity_column), "name"}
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
        if self.returning is not None and name in self.times:
            self.returning &= passed
        self.drop_kept(f"row rule on {name}", ~passed[self.keep])

    def _read_times(self) -> np.ndarray:
        if not self.times:
            return np.arange(len(self.table), dtype=np.float64)
        kept = slice(None) if self._counted.all() else self._counted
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
        for numbers in (self.ids(self.item).coded[0], self.users.quick_hashes()):
            hashes *= 0x2545F4914F6CDD1D
            hashes += numbers
        ordered, repeats = np.sort(hashes), np.zeros(len(hashes), dtype=bool)
        if (alike := ordered[1:][ordered[1:] == ordered[:-1]]).size:
            rows = pd.Series(hashes, copy=False).isin(alike).to_numpy() & self._counted & ~np.isnan(self.seconds)
            groups = np.zeros(rows.sum(), dtype=np.int64)
            for name in [*self.table, *self.unread]:
                cells = self._column(name)[rows]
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
        if not self._counted.any():
            raise self.nothing_left()

    def nothing_left(self) -> TrieRecError:
        """Return the error for a log that has no event."""
        counts = ", ".join(f"{reason}: {count:,}" for reason, count in self.dropped.items())
        cure = " If a negative quantity is no return, --set data.cancel_returns=false." * (RETURN in self.dropped)
        return TrieRecError(f"Every row of {self.where} was dropped ({counts}). Check its columns and the rules.{cure}")

    def events(self, rows: np.ndarray | None = None) -> pd.DataFrame:
        """Return the kept rows, or the marked ones, as `user_id`, `item_id`, `timestamp` and perhaps `event`."""
        rows = self.keep if rows is None else rows
        columns = {"user_id": self.users.kept(rows), "item_id": self.ids(self.item).kept(rows)}
        columns["timestamp"] = self.seconds[rows]
        if self.event:
            codes, kinds = pd.factorize(self.table[self.event])
            columns["event"] = clean_ids(pd.Series(kinds)).astype("str").array.take(codes[rows], allow_fill=True)
        return pd.DataFrame(columns, copy=False)

    def remarks(self, events: pd.DataFrame) -> list[str]:
        """Point out what was dropped unasked, and kept rows that are probably not what the user wants to learn from."""
        notes = []
        if self.order and len(guests := events["user_id"][are_guests(events["user_id"])]):
            notes.append(
                f"{len(guests):,} events have no user, so each of their {guests.nunique():,} values of {self.order} "
                "is a guest user; --set data.guests=false drops them."
            )
        if RETURN in self.dropped or RETURNED in self.dropped:
            notes.append(
                f"Rows with a negative {self.quantity} are returns, and cancel {self.dropped.get(RETURNED, 0):,} "
                "sales that were returned in full; --set data.cancel_returns=false turns that off."
            )
        for name, quantities in self.negative.items():
            if count := (quantities[self.keep] < 0).sum():
                rule = to_json({name: {"gt": 0}})
                notes.append(f"{count:,} events have a negative {name}; --set 'data.row_rules={rule}' drops them.")
        for name, role in ((self.user, "user"), (self.item, "item")):
            if count := self.dropped.get(f"placeholder for the {role}"):
                example = self.table[name].iloc[self.ids(name).placeholders.argmax()]
                notes.append(f"{count:,} rows have {example!r} or the like for their {role}; see data.placeholder_ids.")
            if len(events) and (busiest := standing_out(events[f"{role}_id"])):
                notes.append(
                    f"The {role} {busiest[0]} has {busiest[1]:,} events, far more than any other. If it means "
                    f"'unknown', --set 'data.row_rules={to_json({name: {'ne': busiest[0]}})}' drops them."
                )
        if count := self.dropped.get("repeated row"):
            notes.append(f"{count:,} rows repeat an earlier row in every column, and count as the same event.")
        return notes + self.notes
