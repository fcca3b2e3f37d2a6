"""Recognising known IDs and events in a file that spells them another way."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trierec.data.ids import IdIndex, spell
from trierec.data.merging import unknown_events

logger = logging.getLogger(__name__)

GRAINS = (1_000, 10**6, 60 * 10**6, 86_400 * 10**6)
"""The units, in microseconds, that an export may cut times to: milliseconds, seconds, minutes and days."""

COARSE_SHARE = 0.1
"""Times are taken to be cut to a unit if this share of them are whole in it, which is far more than by chance."""

REAL_TIMES = 1e8
"""Smaller times, which would lie before 1973, only number the events."""

SKEW = 60.0
"""The seconds by which two clocks may differ about one event."""


def respelled(ids: pd.Series, known: pd.Series) -> pd.Series:
    """Return a column of IDs with the model's spelling for those that the whole column writes another way.

    That covers leading zeros, letter case and the hyphens of UUIDs. A column that uses both spellings means two IDs.
    """
    codes, distinct = pd.factorize(ids)
    names = pd.Series(list(map(spell, distinct.tolist())), dtype="str")
    if not (unknown := IdIndex(known).find(names) < 0).any():
        return ids
    own = pd.Series(list(map(spell, known.tolist())), dtype="str")
    theirs, ours = names[unknown], own
    for step in _lost_in(names):
        theirs, ours = step(theirs), step(ours)
    single = ~ours.duplicated(keep=False)
    found = theirs[~theirs.duplicated(keep=False)].map(pd.Series(own[single].array, ours[single].array)).dropna()
    if found.empty or found.isin(names).any():
        return ids
    example = f"such as {names[found.index[0]]!r} for {found.iloc[0]!r}"
    logger.info("%s", f"{len(found):,} values of {ids.name} are known ones in another spelling, {example}.")
    names[found.index] = found
    return pd.Series(names.array.take(codes), ids.index, name=ids.name)


def _lost_in(names: pd.Series) -> Iterator[Callable[[pd.Series], pd.Series]]:
    """Yield a function that erases each difference which a whole file's IDs could owe to their export."""
    numbers = names[names.str.fullmatch("[0-9]+")]
    padded = numbers[numbers.str.match("0.")]
    if padded.empty or padded.str.len().max() <= numbers.str.len().min():
        yield lambda text: text.str.replace("^0+([0-9]+)$", r"\1", regex=True)
    if (names.str.lower() == names).all() or (names.str.upper() == names).all():
        yield lambda text: text.str.lower()
    yield lambda text: text.mask(text.str.fullmatch("[0-9a-fA-F-]{36}"), text.str.replace("-", ""))


@dataclass
class Unmatched:
    """The events of two sources, of which those that are found in both are struck off, one for one.

    Attributes:
        keys: For each source, a number for each event that stands for its user, item and type. -1 matches nothing.
        times: For each source, in seconds.
        left: For each source, the events that are not struck off.
    """

    keys: tuple[np.ndarray, np.ndarray]
    times: tuple[np.ndarray, np.ndarray]
    left: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, given: tuple[np.ndarray, ...], known: tuple[np.ndarray, ...]) -> "Unmatched":
        """Strike off the events that are equal as far as both sources tell the time.

        Each source is its times, then its numbers of users, items and perhaps types, which are -1 if unknown.
        """
        keys = np.zeros(len(given[0]) + len(known[0]), np.int64)
        for pair in zip(given[1:], known[1:], strict=True):
            column = np.concatenate(pair).astype(np.int64)
            keys = np.where((keys < 0) | (column < 0), -1, keys * (column.max(initial=0) + 1) + column)
        first, second = keys[: len(given[0])], keys[len(given[0]) :]
        self = cls((first, second), (given[0], known[0]), (np.ones(len(first), bool), np.ones(len(second), bool)))
        self._strike(self._candidates(), self.times)
        self._strike_coarser()
        return self

    def strike_near(self, seconds: float, among: np.ndarray | None = None) -> None:
        """Strike off the given events, or some of them, that have a known one within so many seconds."""
        while True:
            given, known = self._candidates()
            pairs = self._neighbours(given if among is None else given[among[given]], known, "nearest")
            pairs = pairs[pairs["gap"].abs() <= seconds].sort_values("gap", key=abs).drop_duplicates("known")
            if pairs.empty:
                return
            self.left[0][pairs["given"]] = self.left[1][pairs["known"]] = False

    def gaps(self) -> pd.DataFrame:
        """Return `given`, `known` and the `gap` in seconds from each event that is left to its neighbours in time."""
        sides = [self._neighbours(*self._candidates(), direction) for direction in ("backward", "forward")]
        return pd.concat(sides, ignore_index=True)

    def _neighbours(self, given: np.ndarray, known: np.ndarray, direction: str) -> pd.DataFrame:
        one, other = (
            pd.DataFrame({"key": self.keys[side][rows], "time": self.times[side][rows], name: rows}).sort_values("time")
            for side, (name, rows) in enumerate((("given", given), ("known", known)))
        )
        pairs = pd.merge_asof(one, other, on="time", by="key", direction=direction).dropna().astype({"known": "int64"})
        return pairs.assign(gap=pairs["time"] - self.times[1][pairs["known"]])

    def _candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each source's events that are left and whose key the other has left too."""
        given, known = (np.flatnonzero(left & (keys >= 0)) for left, keys in zip(self.left, self.keys, strict=True))
        first, second = pd.Series(self.keys[0][given]), pd.Series(self.keys[1][known])
        return given[first.isin(second)], known[second.isin(first)]

    def _strike(self, rows: tuple[np.ndarray, ...], times: tuple[np.ndarray, ...]) -> None:
        if len(rows[0]) and len(rows[1]):
            sides = [(self.keys[side][rows[side]], times[side][rows[side]]) for side in (0, 1)]
            for side in (0, 1):
                self.left[side][rows[side]] = unknown_events(sides[side], sides[1 - side])

    def _strike_coarser(self) -> None:
        if not len(self._candidates()[0]):
            return
        micros = tuple(np.round(each.clip(-1e12, 1e12) * 1e6).astype(np.int64) for each in self.times)
        self._strike(self._candidates(), micros)
        for coarse in (0, 1):
            wholes = [(micros[coarse] % grain == 0) & (self.times[coarse] >= REAL_TIMES) for grain in GRAINS]
            for grain, whole, coarser in zip(GRAINS, wholes, [*wholes[1:], np.zeros(0)], strict=True):
                # Times that are all whole in a coarser unit are matched in that one.
                if whole.mean() < COARSE_SHARE or np.array_equal(whole, coarser):
                    continue
                for rounding in (0, grain // 2) if grain <= 10**6 else (0,):
                    rows = list(self._candidates())
                    rows[coarse] = rows[coarse][whole[rows[coarse]]]
                    self._strike(tuple(rows), tuple((each + rounding) // grain for each in micros))
