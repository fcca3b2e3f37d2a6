"""The one reader of a log's rows. It obeys a mapping, and accounts for every row that it leaves out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.reading import ReadingSettings
from trierec.data import disk
from trierec.data.catalogues import DEFAULTS, typed_column
from trierec.data.cells import tidy, to_json
from trierec.data.columns import find_column
from trierec.data.conditions import ConditionIndex, is_numeric
from trierec.data.context import column_values, context_labels
from trierec.data.frames import TEXT
from trierec.data.guests import are_guests
from trierec.data.ids import MISSING, PLACEHOLDER, clean_ids, read_id
from trierec.data.io.tables import Source
from trierec.data.layout import Proposal
from trierec.data.log_table import LogTable, Purpose
from trierec.data.log_times import read_times
from trierec.data.platforms import is_among, present
from trierec.data.ratings import OTHER_RATING, POOR_RATING
from trierec.data.repeats import are_dates, equal_rows, pasted_twice
from trierec.data.returns import RETURN, RETURNED, cancelled_sales
from trierec.data.sieve import STEP, Labels, Sieve
from trierec.data.times import DAY
from trierec.errors import TrieRecError

CANCELLED = "cancelled order"
_FEW = 10


class Rows:
    """The rows of a log, with guests made and the row rules applied. Those without a time are still among them.

    Args:
        offered: The columns that could hold the catalogue's IDs.

    Attributes:
        mapping: The settings, with each column by its exact name, or None if the log has none.
        chosen: Those of them that a model keeps for later files.
        describing: The columns about the item.
    """

    def __init__(
        self, source: Source, settings: ReadingSettings, purpose: Purpose, offered: Sequence[pd.Series] = ()
    ) -> None:
        self.table = table = LogTable(source, settings, purpose)
        proposal = Proposal(table, offered)
        self.mapping = mapping = proposal.mapping
        self.where, self.chosen, self.notes = table.where, proposal.chosen, proposal.notes
        self.describing = proposal.describing
        users = self._ids(mapping.user_column)
        orders = self._ids(mapping.order_column) if (users.codes < 0).any() else None
        numbered = (mapping.quantity_column, mapping.rating_column)
        self.quantities, ratings = (table.numbers(name) if name else None for name in numbered)
        cancelled = np.zeros(len(table), dtype=bool)
        for name, statuses in (mapping.cancelled_orders or {}).items():
            cancelled |= table.by_value(name, partial(_have_status, statuses))
        items = self._ids(mapping.item_column)
        self.sieve = Sieve(mapping, users, items, orders, self._types(), self.quantities, ratings, cancelled)
        self._rules = self._own_rules()
        on_time = [rule for rule in self._rules if rule[0] == mapping.time_column]
        for name, condition in (rule for rule in self._rules if rule not in on_time):
            is_id = name in (mapping.user_column, mapping.item_column)
            self.sieve.apply(name, self._meets(name, condition), on_ids=is_id)
        self.sieve.set_times(self._seconds(), on_time, stated=mapping.time_column is not None)
        self._read_context()

    def _read_context(self) -> None:
        """Read the queries and the context. Only a first log needs every column; only live events set attributes."""
        table, mapping, columns = self.table, self.mapping, {}
        if name := mapping.query_column:
            codes, values = table.coded(name)
            self.sieve.queries = column_values(values, f"Column {name!r} of {self.where}").take(codes)
        for name in mapping.token_columns if table.purpose == "live" else mapping.context_columns:
            if table.purpose == "first" or present([name], table.names):
                own = find_column(name, table.names, f"{self.where} for data.context_columns")
                codes, values = table.coded(own)
                columns[name] = column_values(self.typed(values), f"Column {own!r} of {self.where}").take(codes)
        self.sieve.contexts = context_labels(columns) if columns else None

    def typed(self, cells: pd.Series) -> pd.Series:
        """Return some cells of one column with one type, as `typed_column` does."""
        frame = cells.to_frame()
        frame.attrs = self.table.frame.attrs
        return typed_column(frame, str(cells.name), self.mapping)

    def _ids(self, name: str | None) -> Labels:
        if name is None:
            return Labels.none(len(self.table))
        ids = self.table.ids(name)
        return Labels(ids.codes, ids.ids.astype(TEXT).tolist())

    def _types(self) -> Labels | None:
        if (name := self.mapping.event_column) is None:
            return None
        codes, kinds = disk.numbered(self.table[name])
        what = f"Column {name!r} of {self.where}"
        return Labels.of(read_id(each, what) for each in clean_ids(kinds, what)).take(codes)

    def _own_rules(self) -> list[tuple[str, Any]]:
        """Return the row rules by the exact names of their columns."""
        mapping, names = self.mapping, self.table.names
        roles = {"user_id": mapping.user_column, "item_id": mapping.item_column, "timestamp": mapping.time_column}
        roles |= {"event": mapping.event_column, "quantity": mapping.quantity_column}
        settings, rules = self.table.settings, []
        for role in ("user", "item", "time", "event", "quantity"):
            roles.setdefault(getattr(settings, f"{role}_column"), getattr(mapping, f"{role}_column"))
        for name, condition in mapping.row_rules.items():
            if not present([name], names) and roles.get(name):
                rules.append((str(roles[name]), condition))
            elif present([name], names) or self.table.purpose != "live":
                rules.append((find_column(name, names, self.where), condition))
        return rules

    def _meets(self, name: str, condition: Any) -> np.ndarray:
        """Apply a rule: to numbers only if the rule has some, so that text is matched as typed."""
        label = {self.mapping.user_column: "user_id", self.mapping.item_column: "item_id"}.get(name)

        def meets(cells: pd.Series) -> np.ndarray:
            cells = self.typed(cells) if is_numeric(condition) and not label else cells
            return ConditionIndex(cells.to_frame(label or name), self.where).matches({label or name: condition})

        if not label:
            return self.table.by_value(name, meets)
        column = self.table.ids(name)
        return disk.take(meets(disk.cells_at(column.ids, np.r_[: len(column.ids), -1, -1])), column.codes)

    def _seconds(self) -> np.ndarray:
        mapping = self.mapping
        if mapping.time_column is None:
            return np.arange(len(self.table), dtype=np.float64)
        seconds, form = read_times(self.table, mapping, self.sieve.keep)
        if form and form != mapping.time_format:
            self.chosen["data.time_format"] = form
            if mapping.time_format or form in ("excel", "year-first"):
                self.notes.append(f"The content of {mapping.time_column!r} is read as with data.time_format={form}.")
        return seconds

    def drop_untimed(self, now: float) -> None:
        """Drop the rows without a time or more than a day ahead. Nearer ones get the present, in their order.

        Raises:
            TrieRecError: Most rows lack a user, an item or a time, or lie in the future.
        """
        sieve, name = self.sieve, self.mapping.time_column
        self._refuse_most_blank()
        sieve.drop("no time", np.isnan(sieve.seconds))
        if 2 * (far := sieve.keep & (sieve.seconds > now + DAY)).sum() > sieve.keep.sum():
            raise TrieRecError(
                f"Most times in column {name!r} of {self.where} lie in the future, such as "
                f"{self.table[str(name)].iloc[far.argmax()]}.\nCheck this computer's clock, data.time_column and "
                "data.time_format; if the numbers only put the rows in order, sort them and set the format to order."
            )
        sieve.drop("time in the future", far)
        if (ahead := sieve.keep & (sieve.seconds > now)).any():
            distinct, places = np.unique(sieve.seconds[ahead], return_inverse=True)
            sieve.seconds = disk.as_type(sieve.seconds, np.float64)
            sieve.seconds[ahead] = now - STEP * (len(distinct) - 1 - places)

    def _refuse_most_blank(self) -> None:
        sieve, counted = self.sieve, np.ones(len(self.table), dtype=bool)
        if sieve.types and (sieve.items.codes >= 0).any():
            # Analytics tools export every page's views too, and those are no loss.
            with_items = disk.counts(sieve.types.codes, len(sieve.types.names), sieve.items.codes >= 0) > 0
            counted = disk.take(
                np.append(with_items, (sieve.types.codes < 0)[sieve.items.codes >= 0].any()), sieve.types.codes
            )
        # Placeholders that the user has listed are meant to be dropped.
        listed = self.mapping.placeholder_ids != DEFAULTS.placeholder_ids
        ids = {"user": sieve.users, "item": sieve.items} if self.mapping.guests else {"item": sieve.items}
        blank = {role: each.codes == MISSING if listed else each.codes < 0 for role, each in ids.items()}
        for role, rows in (blank | {"time": np.isnan(sieve.seconds) & sieve.keep}).items():
            name, lost = getattr(self.mapping, f"{role}_column"), int((rows & counted).sum())
            if lost >= _FEW and 2 * lost > counted.sum() and name not in dict(self._rules):
                guests = " or a column of orders or sessions with data.order_column," * (role == "user")
                raise TrieRecError(
                    f"Column {name!r} of {self.where} has no {role} in {lost:,} of {counted.sum():,} rows, which would "
                    f"be dropped.\nName another with --set data.{role}_column=NAME,{guests} or accept the loss with "
                    f"--set 'data.row_rules={to_json({name: {'ne': None}})}'."
                )

    def drop_repeats(self) -> None:
        """Drop the rows that were exported twice."""
        sieve, keep_all = self.sieve, self.mapping.keep_equal_rows
        if keep_all or not len((found := equal_rows(self.table, sieve))[0]):
            return
        repeats = np.zeros(len(self.table), dtype=bool)
        repeats[found[0]] = True
        if keep_all is None and are_dates(disk.where(sieve.seconds, sieve.keep)):
            equal, repeats = repeats, pasted_twice(*found, sieve)
            if real := int((equal & ~repeats).sum()):
                self.notes.append(
                    f"{real:,} rows equal an earlier one. The log has dates only, so they count as real repeats; "
                    "--set data.keep_equal_rows=false drops them."
                )
        sieve.drop("repeated row", repeats)

    def cancel_returns(self) -> None:
        """Drop the cancelled orders, the returns, and the sales that those add up to."""
        sieve = self.sieve
        sieve.drop(CANCELLED, sieve.cancelled)
        cancelled, rows = np.zeros(len(self.table), dtype=bool), sieve.keep & ~np.isnan(sieve.seconds)
        if (sieve.returning & rows).any():
            assert self.quantities is not None
            columns = (sieve.users.codes, sieve.items.codes, sieve.seconds, self.quantities, ~sieve.returning)
            cancelled[rows] = cancelled_sales(*(disk.where(each, rows) for each in columns))
        sieve.drop(RETURN, sieve.returning)
        sieve.drop(RETURNED, cancelled)

    def nothing_left(self) -> TrieRecError:
        """Return the error for a log that has no event."""
        dropped = self.sieve.dropped
        counts = ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        cure = " If a negative quantity is no return, --set data.cancel_returns=false." * (RETURN in dropped)
        return TrieRecError(f"Every row of {self.where} was dropped ({counts}). Check its columns and the rules.{cure}")

    def events(self, rows: np.ndarray | None = None) -> pd.DataFrame:
        """Return the kept rows, or the marked ones, as `user_id`, `item_id`, `timestamp` and what else they have."""
        sieve, mapping, columns = self.sieve, self.mapping, {}
        rows = sieve.keep if rows is None else rows
        for role, labels, name in (
            ("user", sieve.users, mapping.user_column),
            ("item", sieve.items, mapping.item_column),
        ):
            ids = pd.Series(labels.names, dtype=TEXT).astype(self.table.ids(name).ids.dtype if name else TEXT)
            columns[f"{role}_id"] = disk.cells_at(ids, disk.where(labels.codes, rows))
        columns["timestamp"] = pd.Series(disk.where(sieve.seconds, rows), copy=False)
        if sieve.types:
            names = pd.Series([*sieve.types.names, None if mapping.event_column else OTHER_RATING], dtype=TEXT)
            codes = disk.by_parts(lambda own, marked: own[marked] % len(names), sieve.types.codes, rows)
            columns["event"] = disk.cells_at(names, codes)
        for name, said in (("context", sieve.contexts), ("query", sieve.queries)):
            if said:
                cells = pd.Categorical.from_codes(disk.where(said.codes, rows), pd.Index(said.names, dtype=TEXT))
                columns[name] = pd.Series(cells)
        return pd.DataFrame(columns, copy=False)

    def remarks(self, events: pd.DataFrame) -> list[str]:
        """Say what was done unasked, and point out kept rows that are probably not meant. No user is ever named."""
        notes, mapping, dropped = [], self.mapping, self.sieve.dropped
        users = self.sieve.users
        guests = disk.counts(users.codes, len(users.names), self.sieve.keep) * are_guests(
            pd.Series(users.names, dtype=TEXT)
        )
        if mapping.order_column and guests.any():
            notes.append(
                f"{guests.sum():,} events have no user, so each of their {np.count_nonzero(guests):,} values of "
                f"{mapping.order_column} is a guest user; --set data.guests=false drops them."
            )
        if count := dropped.get(CANCELLED):
            notes.append(
                f"{count:,} rows are of orders that were cancelled or refunded, and are no purchases; "
                "--set 'data.cancelled_orders={}' counts them."
            )
        if RETURN in dropped or RETURNED in dropped:
            notes.append(
                f"Rows with a negative {mapping.quantity_column} are returns, and cancel {dropped.get(RETURNED, 0):,} "
                "sales that were returned in full; --set data.cancel_returns=false turns that off."
            )
        if self.quantities is not None and (count := ((self.quantities < 0) & self.sieve.keep).sum()):
            name, rule = mapping.quantity_column, to_json({mapping.quantity_column: {"gt": 0}})
            notes.append(f"{count:,} events have a negative {name}; --set 'data.row_rules={rule}' drops them.")
        if mapping.rating_column and "event" in events and (count := (events["event"] == POOR_RATING).sum()):
            notes.append(
                f"{count:,} ratings are in the low part of their scale, and bar the item for that user; "
                "--set data.poor_ratings=false counts every rating as a liking."
            )
        for role, name in (("user", mapping.user_column), ("item", mapping.item_column)):
            if count := dropped.get(f"placeholder for the {role}"):
                example = self.table[str(name)].iloc[(self.table.ids(name).codes == PLACEHOLDER).argmax()]
                notes.append(f"{count:,} rows have '{example}' or the like for their {role}; see data.placeholder_ids.")
            if name and (count := self.table.ids(name).standing_out(self.sieve.keep)):
                notes.append(
                    f"One {role} has {count:,} events, far more than any other, and an ID that often means 'unknown'. "
                    "If it does, add that ID to data.placeholder_ids."
                )
        if count := dropped.get("repeated row"):
            notes.append(
                f"{count:,} rows repeat an earlier row in every column, and count as the same event; "
                "--set data.keep_equal_rows=true keeps them."
            )
        return notes + self.notes


def _have_status(statuses: list[str], cells: pd.Series) -> np.ndarray:
    return np.array([is_among(cell, statuses) for cell in tidy(cells).astype(TEXT)], dtype=bool)
