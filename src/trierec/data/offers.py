"""Which items are not on offer, judged by their own cells."""

import re
from contextlib import suppress
from functools import lru_cache
from unicodedata import normalize

import numpy as np
import pandas as pd

from trierec.config.reading import ReadingSettings
from trierec.data.cells import TRUTH, has_lists
from trierec.data.columns import key
from trierec.data.frames import TEXT
from trierec.data.ids import id_text
from trierec.data.platforms import Sign, Withheld, platforms, present


def withheld(items: pd.DataFrame, settings: ReadingSettings) -> pd.Series:
    """Return for each row of a catalogue the first of `data.withhold` that applies to it, or else a null.

    A row's result depends on no other row.
    """
    reasons = np.full(len(items), None, dtype=object)
    for reason in reversed(settings.withhold):
        if reason == "fee" and settings.fee_items:
            reasons[items["item_id"].astype(TEXT).isin([*map(id_text, settings.fee_items)]).to_numpy()] = reason
        for rule in _rules(reason, tuple(items)):
            rows = _showing(rule, items)
            for exception in rule.unless if rows.any() else ():
                rows &= ~_showing(exception, items)
            reasons[rows] = reason
    return pd.Series(reasons, items.index, TEXT, name="withheld")


@lru_cache(64)
def _rules(reason: str, columns: tuple[str, ...]) -> list[Withheld]:
    rules = (rule for platform in platforms().values() for rule in platform.withheld)
    return [rule for rule in rules if rule.reason == reason and present(rule.columns, columns)]


def _showing(sign: Sign, items: pd.DataFrame) -> np.ndarray:
    rows, words = np.zeros(len(items), dtype=bool), set(map(_word, sign.values))
    for name in present(sign.columns, items):
        if not has_lists(items[name]):
            codes, distinct = pd.factorize(items[name])
            cells = [id_text(cell) for cell in distinct] + [""]
            rows |= np.array([_word(cell) in words or _is_at_most(cell, sign.at_most) for cell in cells])[codes]
    return rows


@lru_cache(4096)
def _word(cell: str) -> str:
    """Reduce a cell to what it says: `No` and `0` are `false`, and `https://schema.org/SoldOut` is `soldout`."""
    if (truth := TRUTH.get(cell.lower())) is not None:
        return "true" if truth else "false"
    return cell if re.fullmatch(r"-?[0-9.]*", cell) else key(normalize("NFKC", cell).rpartition("/")[2])


def _is_at_most(cell: str, bound: float | None) -> bool:
    with suppress(ValueError):
        return bound is not None and float(cell) <= bound
    return False
