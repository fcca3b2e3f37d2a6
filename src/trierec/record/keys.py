"""An event's key, by which it counts once however often it is taken in.

The key is the user, the item, the time that the event stated, its type, and whether it is a return. An event without
a type is the same as one with any. Equal rows of one import are real repeats.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trierec.data.events import Events

LIVE = -1
"""The source of an event that no import brought."""

_FEW = 16
"""Up to this many rows, Python is quicker than a call of Arrow's."""


@dataclass(frozen=True)
class Coded:
    """A column of text as its distinct values and each row's place among them, which is -1 for a null."""

    codes: np.ndarray
    names: np.ndarray

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> "Coded":
        """Number a column's values or take the numbers that it has."""
        if len(column) <= _FEW and column.type == pa.string():
            places: dict[str, int] = {}
            codes = [-1 if cell is None else places.setdefault(cell, len(places)) for cell in column.to_pylist()]
            return cls(np.array(codes, np.int32), np.array(list(places), object))
        coded = (column if pa.types.is_dictionary(column.type) else pc.dictionary_encode(column)).combine_chunks()
        return cls(coded.indices.fill_null(-1).to_numpy(), coded.dictionary.to_numpy(zero_copy_only=False))

    @cached_property
    def hashes(self) -> np.ndarray:
        """A hash of each row's text."""
        return np.append(pd.util.hash_array(self.names, categorize=False), np.uint64(0))[self.codes]


def numbers(events: Events, name: str) -> np.ndarray:
    """Return a column of numbers, with NaN for a null."""
    column = events[name]
    return np.full(len(column), np.nan) if column.null_count == len(column) else column.to_numpy()


def stated_times(events: Events) -> np.ndarray:
    """Return the time that each event gave or, if it gave none, the time that it was given."""
    stated = numbers(events, "stated_time")
    return (
        np.where(np.isnan(stated), numbers(events, "timestamp"), stated) if events["stated_time"].null_count else stated
    )


def microseconds(times: np.ndarray) -> np.ndarray:
    """Return times as whole numbers, so that two spellings of one moment are equal."""
    return np.round(times.clip(-9e12, 9e12) * 1e6).astype(np.int64)


def mixed(*columns: np.ndarray) -> np.ndarray:
    """Return one 64-bit hash of several columns of whole numbers."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = (hashes ^ column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def type_hashes(events: Events) -> np.ndarray:
    """Return a hash of each event's type, in any letter case; 0 if it has none."""
    types = Coded.of(events["event"])
    return Coded(types.codes, np.array([name.strip().casefold() for name in types.names], object)).hashes


def keys(events: Events) -> np.ndarray:
    """Return each event's key, under the user's ID as the event has it."""
    ids = (Coded.of(events[name]).hashes for name in ("user_id", "item_id"))
    return mixed(*ids, microseconds(stated_times(events)), numbers(events, "quantity") < 0, type_hashes(events))


def are_repeats(events: Events, users: np.ndarray, items: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Mark the events that another one stands for.

    Args:
        users: A number for each event's user, like `items`.
        sources: The number of each event's import, or `LIVE`.
    """
    pairs, times = mixed(users, items, numbers(events, "quantity") < 0), stated_times(events)
    moments, repeats = mixed(pairs, microseconds(times)), np.zeros(len(events), dtype=bool)
    offsets, live = np.nan_to_num(numbers(events, "utc_offset")), sources == LIVE
    # An export may tell a live event's time by the shop's clock, and in whole seconds.
    for exported in (times + offsets, np.floor(times), np.floor(times + offsets)) if live.any() else ():
        if len(rows := np.flatnonzero(live & (exported != times) & (exported <= times[~live].max(initial=-np.inf)))):
            others = mixed(pairs[rows], microseconds(exported[rows]))
            found = pd.Series(others).isin(moments[~live]).to_numpy()
            moments[rows[found]] = others[found]
    ordered = np.sort(moments)
    if not len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
        return repeats
    rows = np.flatnonzero(pd.Series(moments, copy=False).isin(shared))
    alike = pd.DataFrame({"moment": moments[rows], "type": type_hashes(events)[rows], "source": sources[rows]})
    alike["copy"] = alike.groupby(list(alike)).cumcount() * (alike["source"] != LIVE)
    again = alike.duplicated(["moment", "type", "copy"])
    typed = (alike["type"] != 0) & ~again
    own = typed.groupby([alike["moment"], alike["source"]]).transform("sum") * (alike["source"] != LIVE)
    typed_elsewhere = typed.groupby(alike["moment"]).transform("sum") - own
    repeats[rows] = again | ((alike["type"] == 0) & (alike["copy"] < typed_elsewhere))
    return repeats
