"""Which columns of a log can be context. One that was not known before the item was chosen gives the target away."""

import re
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from trierec.data import disk
from trierec.data.cells import to_json
from trierec.data.columns import ROLES, TIME, descriptive, find_column, key
from trierec.data.context import bucket_edges, column_values
from trierec.data.frames import TEXT
from trierec.data.rows import Rows
from trierec.errors import TrieRecError

FOLLOWS_ITEM, LOOSELY = 0.97, 0.5
"""A column belongs to the item if an item's different users agree on it so much more often than chance has it. The
second bound is for a column that is named like one of the catalogue, such as a price, which changes now and then."""

STAYS = 0.9
"""Unless it is so named, it is the visit's if it stays the same this often when a user goes on to another item."""

SHARED = 1.5
"""A column is suggested if its values have this many users each, on average."""

_SAMPLE, _FEW = 2000, 20


class Candidates:
    """The columns of a log, judged as context.

    Args:
        described: The catalogue's columns.
    """

    def __init__(self, rows: Rows, described: Iterable[str]) -> None:
        self._rows, sieve = rows, rows.sieve
        self._roles = {getattr(rows.mapping, f"{meaning}_column"): meaning for meaning in ROLES if meaning != "order"}
        self._described = set(map(key, [*described, *rows.describing, *descriptive(rows.table.names)]))
        # Of a long log, some users stand for all.
        step = disk.thinned(len(sieve.keep)).step
        self._judged = sieve.keep & disk.by_parts(lambda users: users % step == 0, sieve.users.codes)
        columns = {"user": sieve.users.codes, "item": sieve.items.codes, "time": sieve.seconds}
        events = pd.DataFrame({name: each[self._judged] for name, each in columns.items()})
        self._events = events.sort_values(["user", "time"], kind="stable")

    def check(self, names: Iterable[str]) -> None:
        """Refuse the first of some columns that cannot be context."""
        for name in (find_column(each, self._rows.table.names, self._rows.where) for each in names):
            if reason := self.objection(name):
                raise TrieRecError(
                    f"Column {name!r} of {self._rows.where} cannot be context: {reason}.\nLeave it out or, if a "
                    "request does know it before any item is chosen, add --set data.check_context=false."
                )

    def survey(self) -> tuple[list[str], dict[str, str]]:
        """Return the columns that are worth trying, and the objection to each one that gives the target away."""
        useful, refused = [], {}
        for name in self._rows.table.names:
            if name not in self._roles and name != self._rows.mapping.order_column and not TIME.ranked([name]):
                with suppress(TrieRecError):
                    if reason := self.objection(name):
                        refused[name] = reason
                    elif self._is_shared(name):
                        useful.append(name)
        return useful, refused

    def objection(self, name: str) -> str | None:
        """Return why a column cannot be context, if it cannot."""
        if name in self._roles:
            return f"it is the log's {self._roles[name]} column"
        if self._names_item(name):
            return "it holds the ID of the event's item, so it gives the target away"
        events = self._valued(name)
        distinct = events.drop_duplicates(["user", "item"]).sort_values("item", kind="stable")
        agreeing = _kept_value(distinct, distinct["item"].diff() == 0)
        stays = _kept_value(events, (events["user"].diff() == 0) & (events["item"].diff() != 0))
        if agreeing >= LOOSELY if key(name) in self._described else agreeing >= FOLLOWS_ITEM and stays < STAYS:
            return "its value follows from the event's item, so it gives the target away"
        return None

    def _cells(self, name: str) -> pd.Series:
        return disk.cells_where(self._rows.table[name], self._judged)

    def _names_item(self, name: str) -> bool:
        cells = self._cells(name).iloc[self._events.index].dropna()
        cells, items = cells.iloc[:: len(cells) // _SAMPLE + 1], self._rows.sieve.items
        texts = (cell if isinstance(cell, str) else to_json(cell) for cell in cells.tolist())
        ids = (items.names[code] for code in self._events["item"][cells.index])
        found = [
            id in text and bool(re.search(rf"(?<![^\W_]){re.escape(id)}(?![^\W_])", text))
            for id, text in zip(ids, texts, strict=True)
        ]
        return 2 * sum(found) > len(found)

    def _valued(self, name: str) -> pd.DataFrame:
        codes = column_values(self._cells(name), f"Column {name!r} of {self._rows.where}").codes
        events = self._events.assign(value=codes[self._events.index])
        return events[events["value"] >= 0]

    def _is_shared(self, name: str) -> bool:
        events, counts = self._valued(name), self._cells(name).dropna().astype(TEXT).value_counts()
        values, pairs = events["value"].nunique(), len(events.drop_duplicates(["user", "value"]))
        return values > 1 and (pairs >= SHARED * values or bool(bucket_edges(name, counts.to_dict())))


def _kept_value(events: pd.DataFrame, marked: pd.Series) -> float:
    """Return how often the marked rows have the value of the row before: 1 for always, and 0 for as by chance."""
    chance = float(np.square(events["value"].value_counts(normalize=True)).sum())
    if marked.sum() * (1 - chance) < _FEW:
        return 0.0
    return float(((events["value"].diff() == 0)[marked].mean() - chance) / (1 - chance))
