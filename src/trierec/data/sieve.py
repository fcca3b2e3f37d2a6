"""Which rows become events. Files, frames and live events all pass through this one step.

It works on plain arrays, so that one event takes microseconds and millions take seconds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from trierec.config.reading import ReadingSettings
from trierec.data import disk
from trierec.data.cells import LIST_TYPES
from trierec.data.conditions import COMPARISONS, as_tests, matches
from trierec.data.events import SCHEMA, Events
from trierec.data.guests import guest_numbers
from trierec.data.ids import MISSING, PLACEHOLDER
from trierec.data.ratings import POOR_RATING, STARS, are_poor
from trierec.data.times import read_time
from trierec.errors import TrieRecError

_FEW = 1000
MOST_VALUE = 10**9
STEP = 1e-6
"""Events that get the present as their time follow each other at this many seconds."""


@dataclass(frozen=True)
class Labels:
    """A column of IDs or names. Each row has a position in `names`, or else `MISSING` or `PLACEHOLDER`."""

    codes: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, cells: Iterable[str | None], placeholders: Iterable[str] = ()) -> Self:
        """Number some cells. The `placeholders` are in lower case."""
        places: dict[str, int] = {}
        codes = [
            MISSING
            if cell is None
            else PLACEHOLDER
            if cell.lower() in placeholders
            else places.setdefault(cell, len(places))
            for cell in cells
        ]
        return cls(np.array(codes, np.int64), list(places))

    @classmethod
    def none(cls, rows: int) -> Self:
        """Return a column in which every cell is missing."""
        return cls(np.broadcast_to(np.int64(MISSING), rows), [])

    def take(self, rows: np.ndarray) -> "Labels":
        """Return some rows, where -1 gives a missing one."""
        return Labels(disk.take(np.append(self.codes, MISSING), rows), self.names)

    def text(self, rows: np.ndarray) -> pa.Array:
        """Return the names of some rows."""
        codes = self.codes[rows]
        if len(codes) <= min(len(self.names), _FEW):
            return pa.array([self.names[code] if code >= 0 else None for code in codes.tolist()], pa.string())
        return self._names.take(pa.array(codes, mask=codes < 0))

    @cached_property
    def _names(self) -> pa.Array:
        return pa.array(self.names, pa.string())


class Sieve:
    """Rows on their way to being events. Guests are made, and rows without a user or an item are dropped, at once.

    Attributes:
        keep: Marks the rows that are still in.
        dropped: The others, counted by the first reason that applied.
        returning: Marks the returns.
        cancelled: Marks the rows of orders that were cancelled or refunded.
        stated: The time that each row gave, or NaN.
        seconds: The time that each row is given.
        requests: Each row's `request_id`, if live events have any; like `values`.
        contexts: Each row's context, if any has one; like `queries`.
    """

    def __init__(
        self,
        settings: ReadingSettings,
        users: Labels,
        items: Labels,
        orders: Labels | None,
        types: Labels | None,
        quantities: np.ndarray | None,
        ratings: np.ndarray | None,
        cancelled: np.ndarray,
    ) -> None:
        self.settings, self.items, self.types = settings, items, types
        self.users = _with_guests(users, orders) if orders and settings.guests else users
        self.keep = np.ones(len(users.codes), dtype=bool)
        self.dropped: dict[str, int] = {}
        self.stated = self.seconds = np.empty(0)
        self.requests: Labels | None = None
        self.contexts: Labels | None = None
        self.queries: Labels | None = None
        self.values: np.ndarray | None = None
        self.quantities, self.returning = quantities, np.zeros(len(users.codes), dtype=bool)
        if quantities is not None and not settings.cancel_returns:
            self.quantities = disk.by_parts(lambda some: np.where(some < 0, np.nan, some), quantities)
        elif quantities is not None:
            self.returning = (quantities < 0) if types is None else (quantities < 0) & (types.codes < 0)
        self.cancelled = cancelled & ~self.returning if settings.cancel_returns else np.zeros_like(cancelled)
        if ratings is not None and settings.poor_ratings:
            self._retype(are_poor(ratings, settings.rating_scale or STARS) & ~self.returning, POOR_RATING)
        for codes, role in ((self.users.codes, "user"), (items.codes, "item")):
            if np.count_nonzero(codes < 0):
                self.drop(f"no {role}", codes == MISSING)
                self.drop(f"placeholder for the {role}", codes == PLACEHOLDER)

    def _retype(self, rows: np.ndarray, name: str) -> None:
        if rows.any():
            types = self.types or Labels.none(len(rows))
            codes = disk.by_parts(lambda marked, own: np.where(marked, len(types.names), own), rows, types.codes)
            self.types = Labels(codes, [*types.names, name])

    def drop(self, reason: str, faulty: np.ndarray) -> None:
        """Drop the marked rows, and count those that were still in."""
        if count := int(np.count_nonzero(faulty & self.keep)):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            self.keep &= ~faulty

    def apply(self, column: str, passed: np.ndarray, *, on_ids: bool) -> None:
        """Drop the rows that fail a rule. A return stays for its sale's sake, unless the rule is on users or items."""
        self.drop(f"row rule on {column}", ~passed if on_ids else ~passed & ~self.returning)

    def set_times(self, seconds: np.ndarray, rules: Sequence[tuple[str, Any]], *, stated: bool = True) -> None:
        """Take each row's time, or NaN, and apply the rules on time. Unless `stated`, they are only positions."""
        self.seconds, self.stated = seconds, seconds if stated else np.broadcast_to(np.nan, len(seconds))
        for column, condition in rules:
            tests = as_tests(condition)
            for test, operand in tests.items():
                moments = self._moments(operand)
                if test in COMPARISONS and isinstance(moments, float):
                    passed = COMPARISONS[test](seconds, moments)
                else:
                    passed = matches(pd.DataFrame({column: seconds}), {column: {test: moments}})
                self.drop(f"row rule on {column}", ~passed & ~np.isnan(seconds))

    def set_values(self, values: np.ndarray) -> None:
        """Take the money of each row, or NaN. Beside a negative quantity, its sign does not matter.

        Raises:
            TrieRecError: One is negative or absurdly large.
        """
        self.values = values if self.quantities is None else np.where(self.quantities < 0, abs(values), values)
        if (faulty := (self.values < 0) | (self.values > MOST_VALUE)).any():
            raise TrieRecError(
                f"events[{faulty.argmax()}].value is {values[faulty.argmax()]:g}, but must be from 0 to "
                f"{MOST_VALUE:,}. For a return, give a negative quantity."
            )

    def _moments(self, operand: Any) -> Any:
        if isinstance(operand, LIST_TYPES):
            return [self._moments(each) for each in operand]
        return None if operand is None else read_time(operand, self.settings)

    def events(self, offsets: np.ndarray | None = None) -> Events:
        """Return the rows that are still in. `offsets` are those of their times' zones.

        A cancelled order is a sale and, right after it, a return of it, so that it also cancels the sale that an
        earlier export brought.
        """
        parts = (self.keep[span].nonzero()[0] + span.start for span in disk.spans(len(self.keep)))
        return disk.gathered(self._events(rows, offsets) for rows in parts)

    def _events(self, keep: np.ndarray, offsets: np.ndarray | None) -> Events:
        nothing = pa.nulls(len(keep), pa.float64())
        seconds, *numbers, values = (
            nothing if each is None else pa.array(each[keep], from_pandas=True)
            for each in (self.seconds, self.quantities, self.stated, offsets, self.values)
        )
        no_text, texts = pa.nulls(len(nothing), pa.string()), (self.types, self.requests, self.contexts, self.queries)
        types, requests, *said = (each.text(keep) if each else no_text for each in texts)
        columns = [self.users.text(keep), self.items.text(keep), seconds, types, *numbers, requests, values, *said]
        events = pa.Table.from_arrays(columns, schema=SCHEMA)
        if not np.count_nonzero(cancelled := self.cancelled[keep]):
            return events
        sales = events.filter(cancelled)
        sold = sales["quantity"].to_numpy()
        returns = sales.set_column(3, "event", pa.nulls(len(sales), pa.string()))
        returns = returns.set_column(4, "quantity", pa.array(-np.where(sold > 0, sold, 1.0)))
        places = np.append(np.arange(len(events)), np.flatnonzero(cancelled))
        return pa.concat_tables([events, returns]).take(np.argsort(places, kind="stable")).combine_chunks()


def _with_guests(users: Labels, orders: Labels) -> Labels:
    if not np.count_nonzero(rows := (users.codes < 0) & (orders.codes >= 0)):
        return users
    used = np.flatnonzero(disk.counts(orders.codes, len(orders.names), rows))
    guests = map(str, guest_numbers([orders.names[each] for each in used.tolist()]).tolist())
    everyone, guest_of = Labels.of([*users.names, *guests]), np.zeros(len(orders.names) + 1, np.int64)
    guest_of[used] = everyone.codes[len(users.names) :]
    codes = disk.by_parts(
        lambda marked, order, own: np.where(marked, guest_of[order], own), rows, orders.codes, users.codes
    )
    return Labels(codes, everyone.names)
