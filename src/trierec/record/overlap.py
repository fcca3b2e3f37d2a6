"""Which events of an export the record has already, and the one check that the rest are not known ones in disguise."""

import json
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from trierec.config.data import DataSettings
from trierec.data import disk
from trierec.data.context import context_text
from trierec.data.events import SCHEMA, Events
from trierec.data.frames import TEXT
from trierec.data.guests import are_guests
from trierec.data.merging import unknown_events
from trierec.errors import TrieRecError
from trierec.record.keys import LIVE, Coded, keys, microseconds, mixed, numbers, stated_times, type_hashes
from trierec.record.record import Record
from trierec.record.segments import Segment
from trierec.record.spelling import CURE, FEWEST

GRAINS = (86_400 * 10**6, 60 * 10**6, 10**6, 1_000, 1)
"""The units, in microseconds, that an export may cut times to."""

SKEW = 60.0
"""The seconds by which two clocks may differ about one event."""

LOOK_BACK = 2 * 86_400
"""Of a long record, an export is compared only with the events from so many seconds before its first."""

REAL_TIMES = 1e8
"""Smaller times, which would lie before 1973, only number the events."""

SHIFTED_SHARE, COPIED_SHARE = 0.4, 0.8
"""The share of the overlap's new events that must have one shift, of which summer time makes two, and the share of
its new users or items that must be copies of known ones."""


@dataclass(frozen=True)
class Overlap:
    """An export beside the record.

    Attributes:
        events: What to import: the events that are new, and those that tell more about a known one.
        new: Marks those of the export's events that are new.
    """

    events: Events
    new: np.ndarray


def overlap(record: Record, export: Events, settings: DataSettings, check: bool) -> Overlap:
    """Match an export's events one for one with the record's, as far as both tell the time.

    Raises:
        TrieRecError: With `check`, many of the others are known events with other times or IDs.
    """
    known, in_order = record.known(), settings.time_format == "order"
    if not (disk.fits(len(known.events)) or in_order):
        since = disk.by_parts(stated_times, export).min(initial=np.inf) - LOOK_BACK
        known = known.where(disk.by_parts(stated_times, known.events) >= since)
    given = _described(export, record.persons(Coded.of(export["user_id"])), Coded.of(export["item_id"]), 0)
    held = _described(known.events, known.users, known.items, known.sources)
    pairs = _Pairs(given, held, np.full(len(given), -1), np.zeros(len(held), dtype=bool))
    live = known.sources == LIVE
    pairs.match_equal(held)
    if in_order:
        if (~pairs.taken & ~live).any() and not settings.keep_last and settings.k_core == 1:
            raise TrieRecError(
                "This model takes the order of the rows for time, so it cannot tell which events are new. "
                "Give the whole log again, with the new rows at its end."
            )
        pairs.match_near(held, np.inf)
    else:
        offsets = np.nan_to_num(numbers(known.events, "utc_offset"))
        pairs.match_equal(held.assign(time=held["time"] + offsets)[offsets != 0])
        pairs.match_near(held[live & np.isnan(numbers(known.events, "stated_time"))], SKEW)
        if len(held) and held["time"].median() >= REAL_TIMES:
            pairs.check(check)

    new, partners = pairs.partners < 0, pairs.partners[pairs.partners >= 0]
    better = live[partners]
    if export["context"].null_count < len(export):
        said = known.events["context"].take(pa.array(pairs.partners, mask=new)).cast(pa.string())
        export = export.set_column(SCHEMA.names.index("context"), "context", _both(said, export["context"]))
        better |= pc.not_equal(export["context"], said.fill_null("")).fill_null(False).to_numpy()[~new]
    for name in ("event", "quantity", "query"):
        better |= known.events[name].is_null().to_numpy()[partners] & export[name].is_valid().to_numpy()[~new]
    replaces = np.zeros(len(export), np.uint64)
    replaces[np.flatnonzero(~new)[better]] = keys(known.events.take(partners[better]))
    events = export.append_column("replaces", pa.array(replaces))
    for name in ("event", "request_id", "value", "context", "query"):
        if export[name].null_count:
            # Where an export does not say, what the live event said stays.
            said = known.events[name].take(pa.array(pairs.partners, mask=new)).cast(export[name].type)
            events = events.set_column(export.column_names.index(name), name, pc.coalesce(export[name], said))
    return Overlap(events.filter(new | (replaces != 0)), new)


def reconciled(record: Record, settings: DataSettings) -> Record:
    """Return a record whose imports take the place of the live events that they have too, also if they came first."""
    imports, live = list(record.imports), Record(live=record.live, people=record.people)
    for place, each in enumerate(imports if record.live else ()):
        if not each.set_aside and len(table := each.events.table()):
            events = overlap(live, table.select(SCHEMA.names), settings, check=False).events
            if "replaces" in table.column_names:
                found, earlier = (numbers(own, "replaces") for own in (events, table))
                events = events.drop_columns("replaces").append_column("replaces", [np.where(earlier, earlier, found)])
            imports[place] = replace(each, events=Segment.of(events))
    return replace(record, imports=tuple(imports))


def _both(older: pa.ChunkedArray, newer: pa.ChunkedArray) -> pa.Array:
    """Return the contexts with the values of both sides, of which the newer wins."""
    pairs = Coded.of(pc.binary_join_element_wise(older.fill_null("{}"), newer.fill_null("{}"), ","))
    joined = [context_text(first | second) for first, second in (json.loads(f"[{each}]") for each in pairs.names)]
    return pa.array(joined, pa.string()).take(pairs.codes)


def _described(events: Events, users: Coded, items: Coded, sources: np.ndarray | int) -> pd.DataFrame:
    """Return what events are compared by. `grain` is the unit that their source cuts times to."""
    table = pd.DataFrame({"user": users.hashes, "item": items.hashes, "time": stated_times(events), "source": sources})
    table["pair"], table["type"] = (
        mixed(users.hashes, items.hashes, numbers(events, "quantity") < 0),
        type_hashes(events),
    )
    table["user_id"], table["item_id"] = (pd.Categorical.from_codes(each.codes, each.names) for each in (users, items))
    micros, table["grain"] = microseconds(table["time"].to_numpy()), 1
    for grain in reversed(GRAINS):
        whole = pd.Series((micros % grain == 0) & (table["time"] >= REAL_TIMES))
        table.loc[whole & (whole.groupby(table["source"]).transform("mean") > 0.5), "grain"] = grain
    return table


@dataclass
class _Pairs:
    """`partners` has the known event of each given one, or -1. `taken` marks those known ones."""

    given: pd.DataFrame
    held: pd.DataFrame
    partners: np.ndarray
    taken: np.ndarray

    def match_equal(self, held: pd.DataFrame) -> None:
        """Pair events whose times are equal in the coarser unit of the two. Fractions may have been rounded."""
        for grain in reversed(GRAINS):
            for rounding in (0, grain // 2) if 1 < grain <= 10**6 else (0,):
                for coarse in (0, 1) if grain > 1 else (0,):
                    sides = list(self._left(held))
                    if grain > 1:
                        sides[coarse] = sides[coarse][sides[coarse]["grain"] == grain]
                    ticks = ((microseconds(each["time"].to_numpy()) + rounding) // grain for each in sides)
                    self._match(*(each.assign(tick=tick) for each, tick in zip(sides, ticks, strict=True)))

    def match_near(self, held: pd.DataFrame, seconds: float) -> None:
        """Pair events that are at most so many seconds apart, the nearest first."""
        while len(near := (near := self._gaps(held, "nearest"))[near["gap"].abs() <= seconds]):
            near = near.sort_values("gap", key=abs).drop_duplicates("held").drop_duplicates("given")
            self.partners[near["given"]], self.taken[near["held"]] = near["held"], True

    def check(self, stop: bool) -> None:
        """Look at the new events in the period that the record covers. Those off by mere seconds are known ones."""
        new, absent = self.given[self.partners < 0], self.held[~self.taken]
        covered = new[new["time"] <= self.held["time"].max()]
        gaps = pd.concat([self._gaps(self.held, direction) for direction in ("backward", "forward")])
        returning = covered[covered["pair"].isin(self.held["pair"]) | covered["user"].isin(self.held["user"])]

        def are_many(gaps: pd.DataFrame) -> bool:
            rows = self.given.loc[gaps["given"].unique()]
            inside = rows.index.isin(returning.index).sum() >= max(SHIFTED_SHARE * len(returning), FEWEST)
            return rows["user"].nunique() >= FEWEST and (inside or len(rows) >= 0.9 * len(self.held))

        if are_many(gaps[gaps["gap"].abs() <= SKEW]):
            return self.match_near(self.held, SKEW)
        if not stop:
            return None
        minutes = (gaps["gap"] / 60).round()
        shift = minutes.mode().iloc[0] if len(gaps) else 0
        shifted = gaps[minutes == shift]
        from_live = shifted[self.held["source"].to_numpy()[shifted["held"]] == LIVE]
        # A live event that the export lacks, and a new one just whole hours from it, are one event in two zones.
        zoned = (
            abs(shift) <= 14 * 60
            and shift % 15 == 0
            and len(from_live) >= max(FEWEST, (absent["source"] == LIVE).sum() / 2)
        )
        if shift and (zoned or are_many(shifted)):
            raise TrieRecError(
                f"{shifted['given'].nunique():,} of the log's {len(new):,} new events are known ones whose time is "
                f"{timedelta(minutes=abs(shift))} {'later' if shift > 0 else 'earlier'}, as in another time zone. "
                f"They would count twice, so nothing was changed.\nName the log's zone in data.time_zone. {CURE}"
            )
        for renamed, other in (("user", "item"), ("item", "user")):
            self._check_copies(covered, absent, renamed, other)
        return None

    def _check_copies(self, new: pd.DataFrame, absent: pd.DataFrame, renamed: str, other: str) -> None:
        """Refuse new users, or items, that have just the events which known ones have lost."""
        sides = (new[~new[renamed].isin(self.held[renamed])], absent[~absent[renamed].isin(self.given[renamed])])
        theirs, ours = (
            pd.Series(mixed(each[other].to_numpy(), microseconds(each["time"].to_numpy())), each[f"{renamed}_id"])
            .groupby(level=0, observed=True)
            .sum()
            for each in sides
        )
        copies = theirs[~unknown_events((theirs.to_numpy(),), (ours.to_numpy(),))] if len(theirs) else theirs
        if len(copies) >= max(FEWEST, COPIED_SHARE * len(theirs)):
            guests = renamed == "user" and are_guests(pd.Series(copies.index, dtype=TEXT)).all()
            raise TrieRecError(
                f"{len(copies):,} new {'guests' if guests else f'{renamed}s'} have the same events as known ones, as "
                f"when {'orders get other numbers' if guests else 'IDs change'}. They would count twice, so nothing "
                f"was changed.\n{CURE}"
            )

    def _left(self, held: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the events of both sides that have no partner yet, as far as they could find one."""
        given, held = self.given[self.partners < 0], held[~self.taken[held.index]]
        return given[given["pair"].isin(held["pair"])], held[held["pair"].isin(given["pair"])]

    def _match(self, given: pd.DataFrame, held: pd.DataFrame) -> None:
        """Pair events of one type first, and then those of which either side has no type."""
        for untyped in (None, 0, 1):
            sides = [given[self.partners[given.index] < 0], held[~self.taken[held.index]]]
            if untyped is not None:
                sides[untyped] = sides[untyped][sides[untyped]["type"] == 0]
            if len(sides[0]) and len(sides[1]):
                alike = [_numbered(each, ["pair", "tick", *["type"] * (untyped is None)]) for each in sides]
                found = pd.Index(alike[1]).get_indexer(alike[0])
                self.partners[sides[0].index[found >= 0]] = rows = sides[1].index[found[found >= 0]]
                self.taken[rows] = True

    def _gaps(self, held: pd.DataFrame, direction: str) -> pd.DataFrame:
        """Return `given`, `held` and the `gap` in seconds from each event that is left to its neighbour in time."""
        one, other = (
            each[["pair", "time", "type"]].reset_index(names=name).sort_values("time")
            for each, name in zip(self._left(held), ("given", "held"), strict=True)
        )
        other = other.assign(then=other["time"])
        found = pd.concat(
            pd.merge_asof(*sides, on="time", by=by, direction=direction)[["given", "held", "time", "then"]].dropna()
            for sides, by in (
                ((one, other), ["pair", "type"]),
                ((one[one["type"] == 0], other), ["pair"]),
                ((one, other[other["type"] == 0]), ["pair"]),
            )
        )
        return (
            found.assign(gap=found["time"] - found["then"]).astype({"held": "int64"}).drop_duplicates(["given", "held"])
        )


def _numbered(events: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Return a hash of some columns that is another for each of several equal rows."""
    hashes = pd.Series(mixed(*(events[name].to_numpy() for name in columns)))
    return mixed(hashes.to_numpy(), hashes.groupby(hashes, sort=False).cumcount().to_numpy())
