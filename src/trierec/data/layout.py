"""Proposes which column of a log means what: by the settings, else by the platform, else by names and content.

All guessing about columns ends here. The result is settings, which `Rows` obeys and `trierec inspect` prints.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trierec.data import disk
from trierec.data.cells import is_missing_word, tidy
from trierec.data.columns import ORDER, ROLES, TIME, Role, descriptive, find_column, key
from trierec.data.frames import TEXT
from trierec.data.ids import IdIndex
from trierec.data.log_table import LogTable
from trierec.data.platforms import cancelling, present
from trierec.data.ratings import find_scale
from trierec.data.times import DAY, to_seconds
from trierec.errors import TrieRecError

_EVENT_TYPES, _EVENT_LENGTH, _USERS_PER_ORDER = 60, 50, 1.5
_ACTIONS = r"(?i)click|view|cart|order|purchase|buy|like|wish|rat(?:e|ing)|play|watch|transaction"


def shared_with(ids: pd.Series, column: pd.Series) -> float:
    """Return the share of the distinct `ids` that a catalogue's column has."""
    return float((IdIndex(column.dropna()).find(ids) >= 0).sum() / max(len(ids), 1))


class Proposal:
    """How to read a log's table.

    Args:
        offered: The columns that could hold the catalogue's IDs.

    Attributes:
        mapping: The settings, with each column by its exact name, or None if the log has none.
        chosen: Those of them that names alone would not give again, which a model keeps for later files.
        describing: The columns about the item.

    Raises:
        TrieRecError: A column that is needed or named is absent, or several fit equally.
    """

    def __init__(self, table: LogTable, offered: Sequence[pd.Series]) -> None:
        self.table, self.settings, self.ids, self.offered = table, table.settings, table.ids, offered
        # What repeats says nothing in a few rows, or in a burst of live events.
        self._judged = len(table) >= 10 and table.purpose != "live"
        self.notes: list[str] = []
        self.chosen: dict[str, Any] = {}
        self.found: dict[str, str | None] = dict.fromkeys(ROLES)
        self._keep("platform", table.platform)
        self._keep("time_format", self.settings.time_format or table.export.time_format)
        self._find_user()
        self._find("item", self._best_item, needed=True)
        if self.found["user"] == self.found["item"]:
            raise TrieRecError(f"{self.found['user']!r} cannot hold both users and items. Set data.item_column.")
        if self.settings.time_format != "order":
            self._find_times()
        self._find("event", self._best_event)
        if self.settings.guests:
            self._find("order", self._best_order)
        for meaning in ("quantity", "rating"):
            self._find(meaning, lambda names: [name for name in names if self._has_numbers(name)][:1])
        self._find("query", lambda names: names[:1])
        self._check_named()
        self._find_scale()
        cancelled = {
            n: each for name, each in cancelling(self.settings, table.platform).items() for n in self._has(name)
        }
        self.mapping = self.settings.model_copy(
            update={f"{meaning}_column": name for meaning, name in self.found.items()}
            | {"cancelled_orders": cancelled}
            | {name.removeprefix("data."): value for name, value in self.chosen.items()}
        )
        self.describing = self._describing()

    def _has(self, name: str | None) -> list[str]:
        return present([name] if name else [], self.table.names)

    def _keep(self, setting: str, value: Any) -> None:
        if value != getattr(self.settings, setting):
            self.chosen[f"data.{setting}"] = value

    def _role(self, meaning: str) -> Role:
        """Return a role with the platform's names in place of the usual ones, if the table has any of those."""
        own = present(self.table.export.columns.get(meaning, ()), self.table.names)  # type: ignore[call-overload]
        return replace(ROLES[meaning], usual=" / ".join(map(key, own))) if own else ROLES[meaning]

    def _free(self, meaning: str) -> list[str]:
        return [name for name in self._role(meaning).ranked(self.table.names) if name not in self.found.values()]

    def _named(self, meaning: str) -> str | None:
        """Return the column that the settings name. It may be absent if they could have been made for another file."""
        role, table = ROLES[meaning], self.table
        if (name := getattr(self.settings, str(role.setting))) is None:
            return None
        known = role.ranked([name]) or present([name], table.export.columns.get(meaning, ()))  # type: ignore[call-overload]
        essential = meaning in ("user", "item", "time")
        if self._has(name) or not (known or table.purpose == "live" or (table.purpose == "later" and not essential)):
            return find_column(name, table.names, f"{table.where} for data.{role.setting}")
        if essential:
            self.notes.append(f"There is no column {name!r} in {table.where}, so a usual name stands in for it.")
        return None

    def _find(self, meaning: str, best: Callable[[list[str]], list[str]], *, needed: bool = False) -> None:
        """Settle one column. `best` narrows those with a likely name down, and a tie is refused."""
        role, names, where = self._role(meaning), self._free(meaning), self.table.where
        if name := self._named(meaning):
            self.found[meaning] = name
        elif (fitting := names if needed and len(names) < 2 else names and best(names)) or needed:
            name = self.found[meaning] = role.find(fitting or self.table.names, None, where)
            if ROLES[meaning].ranked(self.table.names) != [name] or meaning == "order" or key(name) == "type":
                self._keep(str(role.setting), name)
            if needed and role.candidates(names) != [name]:
                self.notes.append(
                    f"Of the columns {', '.join(map(repr, names))}, the content of {name!r} fits {role.name} best; "
                    f"--set data.{role.setting}=NAME chooses another."
                )

    def _find_user(self) -> None:
        """Settle the users' column. There is none if all rows are guests', as they may be for a trained model."""
        if self.settings.guests and not self._has(self.settings.user_column):
            self.found["order"] = next(iter(self._has(self.settings.order_column)), None)
            has_orders = self.found["order"] or (self.table.purpose != "first" and self._free("order"))
            if (
                has_orders
                and not self._free("user")
                and (self.table.purpose != "first" or not self.settings.user_column)
            ):
                self.found["order"] = None
                return
        self._find("user", self._best_user, needed=True)
        self.found["order"] = None

    def _filled(self, names: list[str]) -> dict[str, int]:
        """Count the IDs in each column. Only the likeliest has to be readable."""
        filled = {names[0]: self.ids(names[0]).filled.sum()}
        for name in names[1:]:
            with suppress(TrieRecError):
                filled[name] = self.ids(name).filled.sum()
        return filled

    def _pairs(self, first: str, second: str) -> int:
        size, codes = len(self.ids(second).ids), (self.ids(first).codes, self.ids(second).codes)
        pairs = disk.by_parts(lambda one, other: (one * size + other)[(one >= 0) & (other >= 0)], *codes)
        return len(disk.numbered(pd.Series(pairs, copy=False))[1])

    def _untied(self, meaning: str, names: list[str]) -> list[str]:
        """Of equally usual names, keep the first if the others only subdivide or group it, as SKUs do a product."""
        first, *rest = self._role(meaning).candidates(names)
        return [first, *(n for n in rest if self._pairs(first, n) > max(len(self.ids(e).ids) for e in (first, n)))]

    def _best_user(self, names: list[str]) -> list[str]:
        filled = self._filled(names)
        filled = {name: count for name, count in filled.items() if count and not self.ids(name).standing_out()}
        # A visitor's or a session's ID stands for the user only where nobody ever signs in.
        anonymous = [*ORDER.ranked(names), *self._role("order").ranked(names)] if self.settings.guests else []
        filled = {name: count for name, count in filled.items() if name not in anonymous} or filled
        names = _near_best(filled, 0.5) or names[:1]
        repeating = [name for name in names if len(self.ids(name).ids) < len(self.table)]
        return self._untied("user", (self._judged and repeating) or names)

    def _best_item(self, names: list[str]) -> list[str]:
        names = _near_best(self._filled(names), 0.5)
        # The number of an order's line belongs to one user, while a product has several.
        if self._judged and (user := self.found["user"]):
            users = {name: self._pairs(user, name) / max(len(self.ids(name).ids), 1) for name in names}
            names = [name for name in names if users[name] > 1.01 or max(users.values()) <= 1.1]
        if self.offered:
            shares = {n: max(shared_with(self.ids(n).ids, each) for each in self.offered) for n in names}
            names = _near_best(shares, 0.7)
        return self._untied("item", names)

    def _sample(self, name: str) -> pd.Series:
        return tidy(self.table[name].iloc[:: len(self.table) // 2000 + 1])

    def _find_times(self) -> None:
        self._find("clock", lambda names: names[:1])
        for each in ("", "order", "event", "purchase") if not self._has(self.settings.time_column) else ():
            pair = [*self._has(f"{each}date"), *self._has(f"{each}time")]
            if len(pair) == 2 and set(TIME.candidates(self.table.names)) <= set(pair):
                clock = self._sample(pair[1]).dropna().astype(TEXT)
                if len(clock) and clock.str.match(r"[0-9]{1,2}:[0-9]{2}").all():
                    self.found["time"], self.found["clock"] = pair
                    self.chosen |= {"data.time_column": pair[0], "data.clock_column": pair[1]}
                    return
        if self.table.purpose != "live" or self._has(self.settings.time_column) or self._free("time"):
            self._find("time", self._best_time, needed=True)

    def _best_time(self, names: list[str]) -> list[str]:
        names = _near_best({name: (~is_missing_word(self._sample(name).astype(TEXT))).sum() for name in names}, 0.5)
        readings: dict[str, list[np.ndarray]] = {name: [] for name in names}
        for name, order in ((name, order) for name in names for order in ("day-first", "month-first")):
            with suppress(TrieRecError):
                readings[name].append(to_seconds(self._sample(name), self.settings.time_format or order))
        # A finer column must tell the same days, since `created_at` may be when an account was opened.
        best = self._role("time").candidates(names)
        alike = [
            name
            for name in names
            if any((abs(a - b) >= 2 * DAY).mean() < 0.1 for a in readings[names[0]] for b in readings[name])
        ]
        if not set(best) <= set(alike):
            return best
        return [next((name for name in alike if (readings[name][0] % DAY > 0).any()), names[0])]

    def _types(self, name: str) -> pd.Series:
        codes, values = self.table.coded(name)
        cells = tidy(values[disk.counts(codes, len(values), self.ids(self.found["item"]).filled) > 0])
        return pd.Series(cells.astype(TEXT).dropna().unique(), dtype=TEXT)

    def _best_event(self, names: list[str]) -> list[str]:
        for name in names:
            fits = 0 < len(kinds := self._types(name)) <= _EVENT_TYPES and kinds.str.len().max() <= _EVENT_LENGTH
            # A plain `type` is as often the product's.
            if fits and (key(name) != "type" or kinds.str.contains(_ACTIONS).any()):
                return [name]
        return []

    def _best_order(self, names: list[str]) -> list[str]:
        """Return the platform's column, or the one that has an order for most of the rows without a user."""
        if self._role("order") is not ORDER or not self.found["user"]:
            return _near_best(self._filled(names), 0.5)[:1]
        users, covered = self.ids(self.found["user"]), {}
        for name in () if users.filled.all() else names:
            with suppress(TrieRecError):
                orders = self.ids(name)
                # Many users share the values of a flag, a position or a count of visits.
                pairs = pd.DataFrame({"order": orders.codes[:200_000], "user": users.codes[:200_000]})
                pairs, guests = pairs[pairs.min(axis=1) >= 0].drop_duplicates(), (orders.filled & ~users.filled).sum()
                if len(pairs) <= _USERS_PER_ORDER * pairs["order"].nunique() and guests:
                    covered[name] = guests
        return _near_best(covered, 1)[:1]

    def _has_numbers(self, name: str) -> bool:
        blank = self.table.by_value(name, lambda cells: is_missing_word(tidy(cells).astype(TEXT)).to_numpy())
        return np.isfinite(self.table.numbers(name)).sum() >= 0.9 * (~blank).sum()

    def _check_named(self) -> None:
        where = self.table.where
        if (name := self.found["event"]) and self.settings.event_column and len(self._types(name)) > _EVENT_TYPES:
            raise TrieRecError(
                f"Column {name!r} of {where} has {len(self._types(name)):,} different values, and event types may be "
                f"at most {_EVENT_TYPES}. Check data.event_column."
            )
        for meaning in ("quantity", "rating"):
            name = self.found[meaning]
            if name and getattr(self.settings, f"{meaning}_column") and not self._has_numbers(name):
                raise TrieRecError(
                    f"Column {name!r} of {where} does not hold only numbers. Check data.{meaning}_column and "
                    "data.decimal."
                )

    def _find_scale(self) -> None:
        name, settings = self.found["rating"], self.settings
        if name and settings.poor_ratings and not settings.rating_scale and self.table.purpose == "first":
            ratings = disk.where(self.table.numbers(name), self.ids(self.found["item"]).filled)
            if scale := find_scale(ratings[disk.thinned(len(ratings))]):
                self._keep("rating_scale", scale)
            else:
                self._keep("poor_ratings", False)
                self.notes.append(f"{name!r} is on no usual scale of ratings, so none is poor; see data.rating_scale.")

    def _describing(self) -> list[str]:
        table, named = self.table, self.settings.item_columns
        if named is None:
            named = present(table.export.describing, table.frame) or descriptive(list(table.frame))
        wanted = [
            *self._has(self.settings.title_column),
            *(n for n in named if table.purpose == "first" or self._has(n)),
        ]
        names = dict.fromkeys(find_column(name, table.names, table.where) for name in wanted)
        own = (self.found["user"], self.found["item"], self.found["order"], "item_id")
        return [name for name in names if name not in own]


def _near_best(scores: dict[str, Any], share: float) -> list[str]:
    return [name for name, score in scores.items() if score >= share * max(scores.values())]
