"""Which column of a log means what. Where several have a usual name, their content decides."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.reading import ReadingSettings
from trierec.data.cells import is_missing_word, tidy
from trierec.data.columns import EVENT, ITEM, TIME, USER, Role, find_column, key
from trierec.data.ids import IdColumn, IdIndex
from trierec.data.times import DAY, to_seconds
from trierec.errors import TrieRecError

_EVENT_TYPES, _EVENT_LENGTH = 60, 50
_ACTIONS = r"(?i)click|view|cart|order|purchase|buy|like|wish|rat(?:e|ing)|play|watch|transaction"
_DOUBTFUL = r"0+|-1|NA|na"
_OWN_TO_A_ROW = re.compile(r"lineitem|variant|.*image|option.value|sku|barcode|.*price|cost|inventory|weight")


def continued(table: pd.DataFrame) -> pd.DataFrame:
    """Fill in what Shopify writes only on the first row of an order or of a product."""
    keys = {key(name): name for name in table}
    pairs = (("name", "lineitemsku"), ("handle", "variantsku"), ("urlhandle", "sku"))
    for group in [keys[name] for name, sku in pairs if name in keys and sku in keys]:
        shared = table[[name for name in table if not _OWN_TO_A_ROW.match(key(name))]].replace("", None)
        table = table.assign(**shared.groupby(shared[group].ffill(), dropna=False).ffill())
    return table


def standing_out(ids: pd.Series) -> tuple[str, int] | None:
    """Return an ID such as `0` or `NA`, which may be real, and its count, if it is far busier than any other."""
    # A sample is enough to see whether all IDs are worth counting.
    if not ids.iloc[:: len(ids) // 100_000 + 1].mode().astype("str").str.fullmatch(_DOUBTFUL).any():
        return None
    counts = ids.value_counts()
    busiest = str(counts.index[0]), int(counts.iloc[0])
    far = len(counts) > 1 and busiest[1] >= max(10, 3 * counts.iloc[1])
    return busiest if far and re.fullmatch(_DOUBTFUL, busiest[0]) else None


def shared_with(ids: pd.Series, column: pd.Series) -> float:
    """Return the share of the distinct `ids` that a catalogue's column has."""
    return float((IdIndex(column.dropna()).find(ids) >= 0).sum() / max(len(ids), 1))


class Layout:
    """The columns of a log's table, by their meaning.

    Args:
        offered: The columns that could hold the catalogue's IDs.
        lenient: The settings were made for another file, so this one may lack the columns that they name, and times.

    Attributes:
        times: The column of times, or one of dates and one of clock times, or none.
        chosen: The settings that repeat each choice among several columns.
    """

    def __init__(
        self, table: pd.DataFrame, settings: ReadingSettings, where: str, offered: Sequence[pd.Series], lenient: bool
    ) -> None:
        self.table, self.settings, self.where, self.lenient = table, settings, where, lenient
        # What repeats says nothing in a few rows, or in a burst of live events.
        self._judged = len(table) >= 10 and not lenient
        self.notes: list[str] = []
        self.chosen: dict[str, Any] = {}
        self.ids = cache(lambda name: IdColumn(table[name], f"Column {name!r} of {where}", settings.placeholder_ids))
        self.user = self._choose(USER, self._best_user)
        self.item = self._choose(ITEM, lambda names: self._best_item(names, offered))
        if self.user == self.item:
            raise TrieRecError(f"{self.user!r} cannot hold both users and items. Set data.user_column and item_column.")
        self.times: list[str] = []
        if settings.time_format != "order" and (not lenient or self._named(TIME) or TIME.ranked(table)):
            self.times = self._dates_and_clock() or [self._choose(TIME, self._best_time)]
        self.event = self._event_column()

    def _named(self, role: Role) -> str | None:
        name = getattr(self.settings, str(role.setting))
        if name is None or key(name) in map(key, self.table):
            return name
        if not self.lenient and role.ranked([name]) and role.ranked(self.table):
            self.notes.append(f"There is no column {name!r} in {self.where}, so a usual name stands in for it.")
            return None
        return None if self.lenient else name

    def _choose(self, role: Role, best: Callable[[list[str]], list[str]]) -> str:
        """Return the column for a role. `best` narrows those with a usual name down, and a tie is refused."""
        named, names = self._named(role), role.ranked(self.table)
        if named or len(names) < 2:
            return role.find(list(self.table), named, self.where)
        name = role.find(best(names), None, self.where)
        self.chosen[f"data.{role.setting}"] = name
        if role.candidates(names) != [name]:
            self.notes.append(
                f"Of the columns {', '.join(map(repr, names))}, the content of {name!r} fits {role.name} best; "
                f"--set data.{role.setting}=NAME chooses another."
            )
        return name

    def _readable(self, names: list[str]) -> list[str]:
        """Return the columns of IDs that are not mostly empty. Only the likeliest has to be readable."""
        filled = {names[0]: self.ids(names[0]).cells.count()}
        for name in names[1:]:
            with suppress(TrieRecError):
                filled[name] = self.ids(name).cells.count()
        return _near_best(filled, 0.5)

    def _pairs(self, first: str, second: str) -> int:
        (one, _), (other, ids) = self.ids(first).coded, self.ids(second).coded
        return len(pd.unique((one.astype(np.int64) * len(ids) + other)[(one >= 0) & (other >= 0)]))

    def _untied(self, role: Role, names: list[str]) -> list[str]:
        """Of equally usual names, keep the first if the others only subdivide or group it, as SKUs do a product."""
        first, *rest = role.candidates(names)
        return [first, *(n for n in rest if self._pairs(first, n) > max(len(self.ids(e).coded[1]) for e in (first, n)))]

    def _best_user(self, names: list[str]) -> list[str]:
        names = self._readable(names)
        personal = [name for name in names if standing_out(self.ids(name).cells) is None]
        repeating = [name for name in personal if len(self.ids(name).coded[1]) < len(self.table)]
        return self._untied(USER, (repeating if self._judged else personal) or personal or names)

    def _best_item(self, names: list[str], offered: Sequence[pd.Series]) -> list[str]:
        names = self._readable(names)
        # The number of an order's line belongs to one user, while a product has several.
        users = {name: self._pairs(self.user, name) / max(len(self.ids(name).coded[1]), 1) for name in names}
        if self._judged and max(users.values()) > 1.1:
            names = [name for name in names if users[name] > 1.01]
        if offered:
            names = _near_best(
                {n: max(shared_with(self.ids(n).coded[1], each) for each in offered) for n in names}, 0.7
            )
        return self._untied(ITEM, names)

    def _sample(self, name: str) -> pd.Series:
        return tidy(self.table[name].iloc[:: len(self.table) // 2000 + 1])

    def _dates_and_clock(self) -> list[str]:
        if self.settings.time_column and key(self.settings.time_column) in map(key, self.table):
            return []
        names = {key(name): name for name in self.table}
        for pair in (
            [names.get(f"{each}date"), names.get(f"{each}time")] for each in ("", "order", "event", "purchase")
        ):
            if pair[0] and pair[1] and set(TIME.candidates(self.table)) <= set(pair):
                clock = self._sample(pair[1]).dropna().astype("str")
                if len(clock) and clock.str.match(r"[0-9]{1,2}:[0-9]{2}").all():
                    return [pair[0], pair[1]]
        return []

    def _best_time(self, names: list[str]) -> list[str]:
        names = _near_best({name: (~is_missing_word(self._sample(name).astype("str"))).sum() for name in names}, 0.5)
        readings: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for name, order in ((name, order) for name in names for order in ("day-first", "month-first")):
            with suppress(TrieRecError):
                readings[name].append(to_seconds(self._sample(name), self.settings.time_format or order))
        # A finer column must tell the same days, since `created_at` may be when an account was opened.
        best = TIME.candidates(names)
        alike = [
            name
            for name in names
            if any((abs(a - b) >= 2 * DAY).mean() < 0.1 for a in readings[names[0]] for b in readings[name])
        ]
        if not set(best) <= set(alike):
            return best
        return [next((name for name in alike if (readings[name][0] % DAY > 0).any()), names[0])]

    def _event_column(self) -> str | None:
        named = self._named(EVENT)
        for name in [find_column(named, list(self.table), self.where)] if named else EVENT.ranked(self.table):
            kinds = pd.Series(tidy(self.table[name]).astype("str").dropna().unique(), dtype="str")
            if len(kinds) > _EVENT_TYPES and named:
                raise TrieRecError(
                    f"Column {name!r} of {self.where} has {len(kinds):,} different values, and event types may be at "
                    f"most {_EVENT_TYPES}. Check data.event_column."
                )
            # A plain `type` is as often the product's.
            fits = 0 < len(kinds) <= _EVENT_TYPES and kinds.str.len().max() <= _EVENT_LENGTH
            if named or (fits and (key(name) != "type" or kinds.str.contains(_ACTIONS).any())):
                return name
        return None


def _near_best(scores: dict[str, Any], share: float) -> list[str]:
    return [name for name, score in scores.items() if score >= share * max(scores.values())]
