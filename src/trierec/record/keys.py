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

from trierec.data import disk
from trierec.data.events import Events
from trierec.data.frames import TEXT_TYPES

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
            found = [-1 if cell is None else places.setdefault(cell, len(places)) for cell in column.to_pylist()]
            return cls(np.array(found, np.int32), np.array(list(places), object))
        if column.null_count == len(column):
            return cls(np.broadcast_to(np.int32(-1), len(column)), np.zeros(0, object))
        if not disk.fits(len(column)):
            text = disk.gathered(pa.table({"text": chunk.cast(pa.large_string())}) for chunk in column.chunks)
            codes, names = disk.numbered(text["text"].to_pandas(types_mapper=TEXT_TYPES.get))
            return cls(codes, names.to_numpy(object))
        coded = (column if pa.types.is_dictionary(column.type) else pc.dictionary_encode(column)).combine_chunks()
        return cls(coded.indices.fill_null(-1).to_numpy(), coded.dictionary.to_numpy(zero_copy_only=False))

    @cached_property
    def hashes(self) -> np.ndarray:
        """A hash of each row's text."""
        return disk.take(np.append(pd.util.hash_array(self.names, categorize=False), np.uint64(0)), self.codes)


def numbers(events: Events, name: str) -> np.ndarray:
    """Return a column of numbers, with NaN for a null."""
    return disk.by_parts(_numbers, events[name])


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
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
    return disk.by_parts(_keys, events)


def _keys(events: Events) -> np.ndarray:
    ids = (Coded.of(events[name]).hashes for name in ("user_id", "item_id"))
    return mixed(*ids, microseconds(stated_times(events)), numbers(events, "quantity") < 0, type_hashes(events))


def are_repeats(events: Events, users: np.ndarray, items: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Mark the events that another one stands for.

    Args:
        users: A number for each event's user, like `items`.
        sources: The number of each event's import, or `LIVE`.
    """
    moments, repeats = disk.by_parts(_moments, events, users, items), np.zeros(len(events), dtype=bool)
    if (live := sources == LIVE).any() and not live.all():
        own, places, imported = disk.filtered(events, live), np.flatnonzero(live), disk.where(moments, ~live)
        times, offsets = stated_times(own), np.nan_to_num(numbers(own, "utc_offset"))
        last = disk.by_parts(stated_times, events).max(initial=-np.inf, where=~live)
        # An export may tell a live event's time by the shop's clock, and in whole seconds.
        for exported in (times + offsets, np.floor(times), np.floor(times + offsets)):
            if (doubtful := (exported != times) & (exported <= last)).any():
                others = _moments(own, users[places], items[places], exported)
                found = doubtful & pd.Series(others).isin(imported[pd.Series(imported, copy=False).isin(others)])
                moments[places[found]] = others[found]
    if not len(rows := np.flatnonzero(shared := disk.are_shared(moments))):
        return repeats
    types = type_hashes(disk.filtered(events.select(["event"]), shared))
    alike = pd.DataFrame({"moment": moments[rows], "type": types, "source": sources[rows]})
    alike["copy"] = alike.groupby(list(alike)).cumcount() * (alike["source"] != LIVE)
    again = alike.duplicated(["moment", "type", "copy"])
    typed = (alike["type"] != 0) & ~again
    own = typed.groupby([alike["moment"], alike["source"]]).transform("sum") * (alike["source"] != LIVE)
    typed_elsewhere = typed.groupby(alike["moment"]).transform("sum") - own
    repeats[rows] = again | ((alike["type"] == 0) & (alike["copy"] < typed_elsewhere))
    return repeats


def _moments(events: Events, users: np.ndarray, items: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
    """Return a hash of all of each event's key but its type, perhaps with other times."""
    pairs = mixed(users, items, numbers(events, "quantity") < 0)
    return mixed(pairs, microseconds(stated_times(events) if times is None else times))
