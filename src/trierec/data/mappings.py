"""Events given as mappings, from Python or over HTTP. Each is read on its own, whatever else is in the list."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.reading import ReadingSettings
from trierec.data.cells import LIST_TYPES, MISSING_WORDS, parse_numbers, tidy, to_json
from trierec.data.columns import ITEM, ORDER, QUANTITY, ROLES, USER, key
from trierec.data.conditions import is_numeric, matches
from trierec.data.context import context_text, read_values, value_text
from trierec.data.frames import TEXT
from trierec.data.ids import read_id
from trierec.data.platforms import cancelling, is_among
from trierec.data.sieve import Labels, Sieve
from trierec.data.times import read_time, utc_offset
from trierec.errors import TrieRecError

_ROLES = {"order_id" if role is ORDER else role.name: role for role in ROLES.values()}
FIELDS = tuple(name for name in _ROLES if name != "clock")
"""An event's own fields, which a log's columns can stand for."""

LIVE_FIELDS = ("request_id", "value", "context")
"""Those that only live events have, under these very names."""

_named_columns = attrgetter(*(str(role.setting) for role in _ROLES.values()))
_FEW = 4
_NUMBERS: Any = (int, float, Real, Decimal)


class Mappings:
    """A list of events, in which each may have other fields, and call them by their own names or by the log's.

    Attributes:
        sieve: The events, with the row rules applied.
        offsets: The offset of each event's time from UTC, or NaN.

    Raises:
        TrieRecError: An event is no mapping, has no field for its user or item, or has a value of the wrong kind.
    """

    def __init__(self, events: Sequence[Mapping[str, Any]], settings: ReadingSettings) -> None:
        self._events, self._settings = events, settings
        named = _named_columns(settings)
        self._fields = []
        for place, event in enumerate(events):
            if not isinstance(event, dict | Mapping):
                raise TrieRecError('Each event of a list is a mapping, such as {"user_id": "u1", "item_id": "a"}.')
            self._fields.append(fields := _fields(tuple(event), named))
            if "item_id" not in fields or not ("user_id" in fields or "order_id" in fields):
                lacking = "item_id" if "item_id" not in fields else "user_id"
                raise TrieRecError(f"events[{place}] has no {lacking}. Its fields are {list(event)!r:.200}.")
        self._present = {field for fields in {id(each): each for each in self._fields}.values() for field in fields}
        placeholders = _lower(tuple(settings.placeholder_ids))
        users, items = (Labels.of(self._read(field, read_id), placeholders) for field in ("user_id", "item_id"))
        orders = Labels.of(self._read("order_id", read_id), placeholders) if "order_id" in self._present else None
        types = Labels.of(self._read("event", read_id)) if "event" in self._present else None
        numbers = self._numbers("quantity"), self._numbers("rating") if settings.poor_ratings else None
        self.sieve = Sieve(settings, users, items, orders, types, *numbers, self._cancelled())
        if "request_id" in self._present:
            self.sieve.requests = Labels.of(self._read("request_id", read_id))
        if (values := self._numbers("value")) is not None:
            self.sieve.set_values(values)
        if "query" in self._present:
            self.sieve.queries = Labels.of(self._read("query", value_text))
        if settings.token_columns or "context" in self._present:
            self.sieve.contexts = Labels.of(self._contexts())
        on_time = []
        for name, condition in settings.row_rules.items():
            if (field := next(iter(_fields((name,), named)), None)) == "timestamp":
                on_time.append((name, condition))
            else:
                self.sieve.apply(name, self._meets(name, field, condition), on_ids=field in ("user_id", "item_id"))
        ordered = settings.time_format == "order"
        times = self._read("timestamp", lambda cell, _: None if ordered or _is_blank(cell) else cell)
        later = [0.0] * len(times)
        for place, clock in enumerate(self._read("clock", read_id) if "clock" in self._present else ()):
            if times[place] is not None and clock and ":" in clock:
                times[place] = f"{times[place]} {clock}"
            elif clock:
                later[place] = (self._number(clock, "clock") or 0) / 1000
        self.offsets = np.array([utc_offset(each) for each in times], np.float64)
        seconds = [_seconds(each, place, settings) for place, each in enumerate(times)]
        self.sieve.set_times(np.array(seconds, np.float64) + later, on_time)

    def _contexts(self) -> Iterator[str | None]:
        """Yield each event's context, from its field of that name and from those named like the columns."""
        columns = self._settings.token_columns
        known = set(map(key, columns))
        for place, event in enumerate(self._events):
            values = {key(n): value_text(event[n], f"events[{place}].{n}") for n in event if key(n) in known}
            if "context" not in known and (nested := event.get("context")) is not None:
                values |= read_values(nested, columns, f"events[{place}].context")
            yield context_text(values)

    def _cancelled(self) -> np.ndarray:
        statuses, cancelled = cancelling(self._settings), np.zeros(len(self._events), dtype=bool)
        for place, (event, fields) in enumerate(zip(self._events, self._fields, strict=True)):
            if len(event) > len(fields):
                cancelled[place] = any(key(n) in statuses and is_among(event[n], statuses[key(n)]) for n in event)
        return cancelled

    def _read(self, field: str, read: Any) -> list:
        """Return what `read` makes of a field of each event, or None where an event lacks it."""
        if field not in self._present:
            return [None] * len(self._events)
        cells: list = []
        try:
            for event, fields in zip(self._events, self._fields, strict=True):
                cells.append(read(event[fields[field]], field) if field in fields else None)
        except TrieRecError as error:
            raise TrieRecError(f"events[{len(cells)}].{error}") from None
        return cells

    def _numbers(self, field: str) -> np.ndarray | None:
        return np.array(self._read(field, self._number), np.float64) if field in self._present else None

    def _number(self, cell: Any, field: str) -> float | None:
        if _is_blank(cell):
            return None
        number: Any = _parse_number(cell, self._settings.decimal) if isinstance(cell, str) else cell
        if isinstance(cell, bool) or not (isinstance(number, _NUMBERS) and abs(number) < 1e300):
            raise TrieRecError(f"{field} is {cell!r:.60}, which is not a finite number.")
        return float(number)

    def _meets(self, name: str, field: str | None, condition: Any) -> np.ndarray:
        """Apply a rule to the events that have its field. Cells of one type are tested together."""
        groups: dict[type, dict[Any, list[int]]] = {}
        numeric, is_id = is_numeric(condition), field in ("user_id", "item_id")
        for place, (event, fields) in enumerate(zip(self._events, self._fields, strict=True)):
            if (own := fields.get(field or "") or next((n for n in event if key(n) == key(name)), None)) is None:
                continue
            cell = read_id(event[own], own) if is_id else plain(event[own], f"events[{place}].{own}")
            if isinstance(cell, str) and numeric and not is_id:
                cell = cell if math.isnan(number := _parse_number(cell, self._settings.decimal)) else number
            cell = (
                tuple(map(str, cell)) if isinstance(cell, list) else to_json(cell) if isinstance(cell, dict) else cell
            )
            groups.setdefault(type(cell), {}).setdefault(cell, []).append(place)
        passed = np.ones(len(self._events), dtype=bool)
        for kind, places in groups.items():
            test = _passing if len(places) <= _FEW else _passing.__wrapped__
            results = test(str(field) if is_id else name, to_json(condition), kind, tuple(places))
            for rows, result in zip(places.values(), results, strict=True):
                passed[rows] = result
        return passed

    def cells(self) -> dict[str, dict[str, Any]]:
        """Return the further fields of the admitted events, by item. The first mention of each counts."""
        cells: dict[str, dict[str, Any]] = {}
        settings, items = self._settings, self.sieve.items
        ruled = {*map(key, (*settings.row_rules, *settings.token_columns)), *cancelling(settings)}
        for place, (event, fields) in enumerate(zip(self._events, self._fields, strict=True)):
            if len(event) > len(fields) and self.sieve.keep[place]:
                for name in (n for n in event if n not in fields.values() and not _is_own(n) and key(n) not in ruled):
                    if (cell := plain(event[name], f"events[{place}].{name}")) is not None:
                        cells.setdefault(items.names[items.codes[place]], {}).setdefault(str(name), cell)
        return cells


def are_own(names: tuple[str, ...], settings: ReadingSettings) -> bool:
    """Tell whether each of some names is another of an event's own fields, its context columns or its attributes."""
    own, tokens = _fields(names, _named_columns(settings)).values(), set(map(key, settings.token_columns))
    return len(set(names)) == len(names) and all(name in own or key(name) in tokens for name in names)


@lru_cache(256)
def _fields(names: tuple[str, ...], named: tuple[str | None, ...]) -> dict[str, str]:
    """Return the name under which an event has each of its own fields: the log's, that field's, or a usual one."""
    fields = {field: field for field in FIELDS if field in names}
    for field, column in zip(_ROLES, named, strict=True):
        for name in names:
            if column and key(name) == key(column) and name not in FIELDS:
                fields[field] = name
    for (field, role), column in zip(_ROLES.items(), named, strict=True):
        # A plain `type` is as often the product's.
        free = [name for name in role.ranked(names) if name not in fields.values() and key(name) != "type"]
        if free and (column is None or role in (USER, ITEM, ORDER)):
            fields.setdefault(field, free[0])
    return fields | {name: name for name in LIVE_FIELDS if name in names and name not in fields.values()}


@lru_cache(256)
def _is_own(name: str) -> bool:
    """Tell whether a further field is about the event, as a session beside an order is, and not about the item."""
    return name in FIELDS or bool(ORDER.ranked([name]) or QUANTITY.ranked([name]))


@lru_cache(8)
def _lower(words: tuple[str, ...]) -> frozenset[str]:
    return frozenset(each.lower() for each in words)


@lru_cache(4096)
def _parse_number(text: str, decimal: str | None) -> float:
    return float(parse_numbers(pd.Series([text.encode(errors="replace").decode()], dtype=TEXT), decimal or ".")[0])


@lru_cache(4096)
def _passing(name: str, condition: str, kind: type, cells: tuple) -> np.ndarray:
    column = tidy(pd.Series([list(cell) if kind is tuple else cell for cell in cells], dtype=object))
    return matches(column.to_frame(name), {name: json.loads(condition)})


def _is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() in MISSING_WORDS
    return cell is None or cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and cell != cell)


def plain(cell: Any, what: str) -> Any:
    """Return a cell as JSON can hold it, with None for a missing one.

    Raises:
        TrieRecError: The cell that `what` refers to has a lone surrogate, an infinite number or endless nesting.
    """
    if not isinstance(cell, str) and _is_blank(cell):
        return None
    if (
        type(cell) in (int, bool)
        or (type(cell) is str and cell.isascii())
        or (type(cell) is float and abs(cell) < 1e300)
    ):
        return cell
    try:
        text = json.dumps(cell, ensure_ascii=False, allow_nan=False, default=_as_json)
        return json.loads(text.encode())
    except (ValueError, TypeError, RecursionError):
        raise TrieRecError(f"{what} cannot be stored. Give text, a finite number, true, false or a list.") from None


def _as_json(cell: Any) -> Any:
    if hasattr(cell, "isoformat"):
        return cell.isoformat()
    if isinstance(cell, np.ndarray | np.generic):
        return cell.tolist()
    return float(cell) if isinstance(cell, Decimal) else list(cell) if isinstance(cell, LIST_TYPES) else str(cell)


def _seconds(time: object, place: int, settings: ReadingSettings) -> float:
    try:
        return np.nan if time is None else read_time(time, settings)
    except TrieRecError:
        raise TrieRecError(
            f"events[{place}].timestamp: a time is Unix seconds or text in ISO 8601, such as 2026-03-01T12:00:00Z, "
            f"and not {repr(time)[:60]}."
        ) from None
