"""Context and attributes: what was known before an item was chosen. The record keeps values, and a model reads tokens.

An event's context is the text of a JSON object, from the `key` of each column to its `value_text`. Events that were
made from numbered sequences have a list of their tokens instead.
"""

import json
import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from hashlib import blake2b
from numbers import Real

import numpy as np
import pandas as pd

from trierec.config.data import DataSettings
from trierec.data import disk
from trierec.data.cells import SHEET_ERRORS
from trierec.data.columns import key
from trierec.data.ids import id_text
from trierec.data.sieve import Labels
from trierec.errors import TrieRecError, suggest

LONGEST_VALUE = 200
"""The characters that are kept of a value, and of the words that led to an event."""

MANY_NUMBERS, BUCKETS = 32, 8
"""A column of more different numbers than the first is cut into at most so many buckets of equal size."""

_BLANK = frozenset(("", "-", "nan", "null", "n/a", "<na>", "\\n", "(not set)", "undefined", *SHEET_ERRORS))
_CODE = re.compile(r"(.*[\W_])?(?i:id|no|nr)|.*[a-z](Id|ID)|(?i:.*(code|zip|plz).*)")


def value_text(cell: object, what: str) -> str | None:
    """Return a value in its one spelling, or None if it is missing: `25.0` is `25`, and ` Paris` is `paris`.

    Raises:
        TrieRecError: The cell that `what` refers to is not a single value.
    """
    if not isinstance(cell, str):
        if cell is None or cell is pd.NA or cell is pd.NaT:
            return None
        if not (isinstance(cell, Real | Decimal | np.bool_) or hasattr(cell, "isoformat")):
            raise TrieRecError(f"{what} must be one value: text, a number, true or false.")
        cell = id_text(cell)
    text = unicodedata.normalize("NFKC", cell[: 4 * LONGEST_VALUE]).encode(errors="replace").decode()
    text = " ".join(text.replace("\0", " ").casefold().split())[:LONGEST_VALUE]
    if text.endswith(".0") and text[:-2].removeprefix("-").isdecimal():
        return text[:-2]
    return None if text in _BLANK else text


def column_values(column: pd.Series, what: str) -> Labels:
    """Return the `value_text` of every cell."""
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise TrieRecError(f"{what} holds lists or objects. Give one value in each row.") from None
    return Labels.of(value_text(cell, what) for cell in distinct.to_numpy()).take(codes)


def read_values(given: object, columns: Sequence[str], what: str) -> dict[str, str | None]:
    """Return a caller's values by the `key` of their columns.

    Raises:
        TrieRecError: They are no mapping, or one is not a single value or names none of the `columns`.
    """
    if not isinstance(given, Mapping):
        raise TrieRecError(f'{what} must be a mapping such as {{"device": "phone"}}.')
    known = set(map(key, columns))
    for name in (str(each)[:60] for each in given if key(str(each)[:200]) not in known):
        cure = suggest(name, columns) if columns else "It has none: --context and --users name them at training."
        raise TrieRecError(f"{what} has {name!r}, which is no column that the model reads there. {cure}")
    return {key(name): value_text(cell, f"{what}.{name}") for name, cell in given.items()}


def context_text(values: Mapping[str, str | None]) -> str | None:
    """Return some values as the record keeps them."""
    present = {name: value for name, value in sorted(values.items()) if value is not None}
    return json.dumps(present, ensure_ascii=False, separators=(",", ":")) if present else None


def context_labels(columns: Mapping[str, Labels]) -> Labels:
    """Return the `context_text` of each row of some columns."""
    rows = np.zeros(len(next(iter(columns.values())).codes), np.int64)
    combinations = np.zeros((1, 0), np.int64)
    for each in columns.values():
        size = len(each.names) + 1
        pairs = disk.by_parts(lambda own, codes, size=size: own * size + codes % size, rows, each.codes)
        rows, distinct = disk.numbered(pd.Series(pairs, copy=False))
        combinations = np.column_stack([combinations[distinct // size], distinct % size])
    names, cells = list(map(key, columns)), zip(columns.values(), combinations.T, strict=True)
    values = zip(*(np.array([*each.names, None], object)[codes] for each, codes in cells), strict=True)
    return Labels.of(context_text(dict(zip(names, row, strict=True))) for row in values).take(rows)


def token(column: str, value: str | None, settings: DataSettings) -> int:
    """Return the number that stands for a column's value in every process, which is 0 only for a missing one."""
    if value is None:
        return 0
    if (edges := (settings.buckets or {}).get(column)) and math.isfinite(number := _number(value)):
        value = f"\0{bisect_right(edges, number)}"
    return int.from_bytes(blake2b(f"{key(column)}\0{value}".encode(), digest_size=8).digest()) >> 1 or 1


def tokens_of(values: Mapping[str, str | None], settings: DataSettings) -> list[int]:
    """Return a token for each of `token_columns`, given values by `key`."""
    return [token(name, values.get(key(name)), settings) for name in settings.token_columns]


def context_tokens(texts: Iterable[str | None], settings: DataSettings) -> np.ndarray:
    """Return the tokens of some events' contexts, `[events, columns]`."""
    parsed = (json.loads(text or "{}") for text in texts)
    rows = [each if isinstance(each, list) else tokens_of(each, settings) for each in parsed]
    return np.array(rows, np.int64).reshape(len(rows), len(settings.token_columns))


def bucket_edges(column: str, counts: Mapping[str, int]) -> list[float]:
    """Return where to cut a column of many numbers, given how often it has each value. Any other column has none."""
    numbers, weights = np.array(list(map(_number, counts))), np.array(list(counts.values()))
    readable = np.isfinite(numbers)
    if readable.sum() <= MANY_NUMBERS or weights[readable].sum() < 0.9 * weights.sum() or _CODE.fullmatch(column):
        return []
    order = np.flatnonzero(readable)[np.argsort(numbers[readable])]
    below = np.cumsum(weights[order]) / weights[order].sum()
    edges = numbers[order][below.searchsorted(np.arange(1, BUCKETS) / BUCKETS)]
    # Rounded, so that the settings hold nobody's exact value. The first bucket must not be empty.
    lowest, second = np.unique(numbers[readable])[:2]
    return sorted({float(f"{second if each == lowest else each:.4g}") for each in edges})


def _number(value: str) -> float:
    try:
        return float(value)
    except ValueError:
        return math.nan
