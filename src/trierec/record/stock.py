"""The catalogue as the record's facts make it: the newest value of each cell, and each item's status."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from trierec.config.data import DataSettings
from trierec.data.cells import has_lists, tidy
from trierec.data.columns import key
from trierec.data.dataset import hashes
from trierec.data.frames import TEXT
from trierec.data.ids import IdIndex
from trierec.data.log_items import append_items
from trierec.data.logs import passing_items
from trierec.data.merging import extend_ids, named_like, with_cells
from trierec.data.offers import withheld
from trierec.record.changes import WEAK, ItemFacts, Listing
from trierec.record.record import Record

GIVEN = ("embedding", "semantic_id")
"""Columns of a catalogue that describe an item to a model, and are no cells of it."""


class Status(IntEnum):
    """Whether an item is recommended and, if not, why. Of several reasons, the last one listed here counts."""

    OFFERED = 0
    UNLISTED = 1
    """No catalogue lists it, and too few users have liked it. It may be a mistyped ID."""
    WITHHELD = 2
    """Its cells say so: it fails the item rules, or is a draft, a fee or out of stock."""
    RETIRED = 3
    """The newest complete catalogue lacks it, or the imports that named it are set aside."""
    REMOVED = 4


class _Column(NamedTuple):
    """Some items' values in one column. Those of `item_id` say when each was listed."""

    name: str
    ids: pd.Series
    values: pd.Series
    times: np.ndarray


@dataclass(frozen=True)
class Stock:
    """The items of a model, whose rows are only ever appended. A row's position is its `item_num`.

    Attributes:
        changed: By column, the time of each cell. That of `item_id` is when the item was last listed.
        complete_at: The time of the newest complete catalogue.
        removals: As in `ItemFacts`.
    """

    items: pd.DataFrame
    changed: Mapping[str, np.ndarray] = field(default_factory=dict)
    complete_at: float = 0.0
    removals: Mapping[str, tuple[float, bool]] = field(default_factory=dict)

    @cached_property
    def index(self) -> IdIndex:
        """Finds an item's number."""
        return IdIndex(self.items["item_id"])

    @cached_property
    def removed(self) -> frozenset[str]:
        """The IDs that were removed by name, also those that `items` lacks."""
        return frozenset(id for id, (_, removed) in self.removals.items() if removed)

    @property
    def unlisted(self) -> np.ndarray:
        """Marks the items that only events name."""
        return self.times("item_id") < 0

    @cached_property
    def undescribed(self) -> np.ndarray:
        """Marks those of them that have no cell either."""
        marked = self.unlisted
        marked[marked] = self.items[marked].drop(columns="item_id").isna().all(axis=1)
        return marked

    def times(self, column: str) -> np.ndarray:
        """Return the time of each cell of a column; minus infinity where no fact has set it."""
        times = self.changed.get(column, np.zeros(0))
        return np.pad(times, (0, len(self.items) - len(times)), constant_values=-np.inf)

    def statuses(self, settings: DataSettings, unlisted: np.ndarray) -> np.ndarray:
        """Return each item's `Status`, given those that count as unlisted."""
        statuses, listed = np.where(unlisted, Status.UNLISTED, Status.OFFERED).astype(np.int8), self.times("item_id")
        statuses[~passing_items(self.items, settings) | withheld(self.items, settings).notna()] = Status.WITHHELD
        statuses[listed < self.complete_at if self.complete_at else np.isinf(listed)] = Status.RETIRED
        statuses[(rows := self.index.find(self.removed))[rows >= 0]] = Status.REMOVED
        return statuses

    def column(self, name: str) -> str | None:
        """Return the catalogue's own spelling of a column that describes items, if it has it."""
        return next((each for each in self.items.columns[1:] if key(each) == key(name)), None)

    def fits(self, id: str) -> bool:
        """Tell whether a new ID leaves the type of the others as it is."""
        return self.items["item_id"].dtype.kind != "i" or bool(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", id))

    def misfit(self, name: str, value: object) -> str | None:
        """Return what a column holds, if this value would change its type and so break the filters on it."""
        column = self.items[name]
        if value is None:
            return None
        if is_bool_dtype(column):
            return None if isinstance(value, bool) else "true or false"
        if is_numeric_dtype(column):
            return None if type(value) in (int, float) else "a number"
        if is_datetime64_any_dtype(column):
            return None if _is_date(value) else "a date in ISO 8601"
        return "a single value" if isinstance(value, list) and not has_lists(column) else None

    def with_facts(self, listings: Sequence[Listing], facts: ItemFacts, settings: DataSettings) -> Self:
        """Return the catalogue with further facts, in any order of time. New items that fail the rules are left out."""
        columns = [column for each in listings if each.kind != "given" for column in self._columns_of(each)]
        other = self._with(columns, facts, frozenset())
        failing = ~passing_items(other.items, settings)[len(self.items) :] if settings.item_rules else np.zeros(0)
        if failing.any():
            # Again without them, so that an item that is left out cannot change the type of a column.
            other = self._with(
                columns, facts, frozenset(other.items["item_id"][len(self.items) :][failing].astype(TEXT))
            )
        stock = replace(
            other,
            complete_at=max([self.complete_at, *(each.time for each in listings if each.kind == "complete")]),
            removals=ItemFacts.newest([ItemFacts(removals=self.removals), ItemFacts(removals=facts.removals)]).removals,
        )
        vars(stock)["index"] = other.index
        return stock

    def afresh(self, record: Record, settings: DataSettings, needed: Sequence[str]) -> Self:
        """Return the same items, and any further ones, with only what a record says of them.

        An item that it does not name keeps its cells. A column of which it says nothing goes, unless it is `needed`.
        """
        stock = type(self)(self.items).with_facts(record.all_listings, record.items, settings)
        items, named = stock.items, np.isfinite(stock.times("item_id"))
        for name in items.columns[1:]:
            if (unsaid := np.isinf(stock.times(name))).all() and name not in needed:
                items = items.drop(columns=name)
            elif len(rows := np.flatnonzero(unsaid & named & items[name].notna())):
                items = items.assign(**{name: with_cells(items[name], rows, pd.Series([None] * len(rows)))})
        return replace(stock, items=items)

    def _with(self, columns: list[_Column], facts: ItemFacts, left_out: frozenset[str]) -> Self:
        stock = self
        for column in columns:
            stock = stock._with_column(column, left_out)
        for column in list(stock._columns_in(facts)):
            stock = stock._with_column(column, left_out)
        return stock

    def _with_column(self, column: _Column, left_out: frozenset[str]) -> Self:
        stock, rows = self, self.index.find(column.ids)
        if column.name == "item_id" and len(new := column.ids[(rows < 0) & ~column.ids.astype(TEXT).isin(left_out)]):
            ids, known = extend_ids(self.items["item_id"], new, self.index), len(self.items)
            stock = replace(self, items=append_items(self.items.assign(item_id=ids[:known]), ids[known:]))
            vars(stock)["index"] = self.index.extended(ids[known:])
            rows = stock.index.find(column.ids)
        name, items = stock.column(column.name) or column.name, stock.items
        times = stock.times(name)
        if not (newer := (rows >= 0) & (column.times >= times[rows])).any():
            return stock
        times[rows[newer]] = column.times[newer]
        if name != "item_id":
            old = items[name] if name in items else pd.Series(None, items.index, object, name)
            items = items.assign(**{name: with_cells(old, rows[newer], column.values[newer])})
        other = replace(stock, items=items, changed={**stock.changed, name: times})
        vars(other)["index"] = stock.index
        return other

    def _columns_of(self, listing: Listing) -> Iterator[_Column]:
        table = named_like(listing.rows.frame().drop(columns=list(GIVEN), errors="ignore"), self.items)
        # The order of a file's rows is no signal.
        table = table.iloc[np.argsort(hashes(table["item_id"]), kind="stable")]
        time = listing.time - WEAK * (listing.kind == "log")
        for name in ("item_id", *table.columns.drop("item_id")):
            said = table[table[name].notna()] if listing.kind == "log" else table
            yield _Column(name, said["item_id"], said[name], np.full(len(said), time))

    def _columns_in(self, facts: ItemFacts) -> Iterator[_Column]:
        """Yield single cells by column. One is left out if the catalogue has changed so that it no longer fits."""
        said: dict[str, list] = {"item_id": []}
        for item, cells in facts.cells.items():
            for name, (time, value) in cells.items():
                if name == "item_id" or (name not in GIVEN and not (name in self.items and self.misfit(name, value))):
                    said.setdefault(name, []).append((item, value, time))
        for name, rows in said.items():
            if rows:
                ids, values, times = zip(*rows, strict=True)
                yield _Column(name, pd.Series(ids, dtype=TEXT), tidy(pd.Series(values, dtype=object)), np.array(times))


def given_in(listings: Sequence[Listing], facts: ItemFacts, column: str) -> pd.DataFrame | None:
    """Return `item_id` and one of `GIVEN`, the last word on each item, or None if nothing has that column."""
    tables = [each.rows.frame()[["item_id", column]] for each in listings if column in each.rows.columns]
    if cells := [(item, row[column][1]) for item, row in facts.cells.items() if column in row]:
        tables.append(pd.DataFrame(cells, columns=["item_id", column]))
    if not tables:
        return None
    table = pd.concat([each.astype({"item_id": TEXT}) for each in tables]).dropna()
    return table.drop_duplicates("item_id", keep="last", ignore_index=True) if len(table) else None


def _is_date(value: object) -> bool:
    try:
        return isinstance(value, str) and 1700 < datetime.fromisoformat(value).year < 2200
    except ValueError:
        return False
