"""What is held out for validation and test, and what the rest of the log says about how users behave."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from trierec.config.data import DataSettings
from trierec.data import disk
from trierec.data.event_types import POSITIVE_ROLES, EventTypes
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError

REPEATS_FROM = 0.05
"""Users repeat if at least this share of training events is of an item that the user had before."""

FEWEST_REQUESTS = 200
"""Left to the data, a log is split by time only if each held-out period has so many events to ask about."""

MOST_HELD_OUT = 250_000
"""Left to the data, a held-out period has no more events than this. The test needs few, and training gets the rest."""

REAL_TIMES_FROM = 1e8
"""Smaller timestamps, which would lie before 1973, only number the events."""

BUSY = 10
"""In the choices made from a log, no user weighs more than this many times the 90th percentile of users."""

BASKETS_FROM = 0.8
"""A log is one of baskets if at least this share of consecutive training events has the same timestamp."""


@dataclass(frozen=True)
class Queries:
    """Histories, each with the distinct items that came next.

    Attributes:
        tied: Whether the first target has the timestamp of the history's last event.
    """

    histories: Sequences
    targets: Sequences
    tied: np.ndarray

    def __len__(self) -> int:
        return len(self.histories)

    def take(self, rows: np.ndarray) -> "Queries":
        """Return some of the queries."""
        return Queries(self.histories.take(rows), self.targets.take(rows), self.tied[rows])

    def sample(self, count: int) -> "Queries":
        """Return at most `count` queries. Users are ordered by a hash, so even steps make a fair sample."""
        return self if len(self) <= count else self.take(np.arange(count) * len(self) // count)


@dataclass(frozen=True)
class Split:
    """Sequences with two cuts each: training comes before the first, validation between them, and test after.

    Attributes:
        cuts: Positions within each sequence, `[users, 2]`.
        baskets: Whether a target is all events at the next timestamp, or the next event alone.
        types: Only an event of a target type is asked about.
        is_replayed: Whether the cuts are two moments of real time. A query then knows its own time.
    """

    sequences: Sequences
    cuts: np.ndarray
    baskets: bool
    types: EventTypes = field(default_factory=EventTypes)
    is_replayed: bool = False

    @property
    def sample(self) -> "Split":
        """The part of the users by whom the log is judged."""
        sample = self.sequences.sample
        return self if sample is self.sequences else replace(self, sequences=sample, cuts=self.cuts[: len(sample)])

    @cached_property
    def training(self) -> Sequences:
        """The events that may be learned from."""
        return self.sequences.take(np.arange(len(self.sequences)), 0, self.cuts[:, 0])

    @cached_property
    def validation(self) -> Queries:
        """The queries on which choices are made."""
        return self._asked._first_queries(self._asked.cuts[:, 0], self._asked.cuts[:, 1])

    @cached_property
    def test(self) -> Queries:
        """The queries on which figures are reported."""
        return self._asked._first_queries(self._asked.cuts[:, 1], self._asked.sequences.lengths)

    def fingerprint(self, item_keys: np.ndarray, user_keys: np.ndarray) -> str:
        """Return a hash of who had what and where the cuts are. It does not depend on how items are numbered."""
        digest = hashlib.sha256(bytes([self.baskets]))
        items = (item_keys[part.items] for part in self.sequences.parts())
        for array in chain([np.sort(item_keys)], items, [user_keys, self.sequences.offsets, self.cuts]):
            digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def _asked(self) -> "Split":
        """A sample of the users who have held-out events."""
        if self.sample is self:
            return replace(self)
        rows = np.flatnonzero(self.cuts[:, 0] < self.sequences.lengths)
        return replace(self, sequences=self.sequences.take(rows), cuts=self.cuts[rows]).sample

    def _first_queries(self, starts: np.ndarray, ends: np.ndarray) -> Queries:
        """Ask about each user's first target between two positions: given a past. Without real times, only users
        from before the period are asked, if any returns."""
        events = self.sequences
        within = (events.positions >= starts[events.rows]) & (events.positions < ends[events.rows])
        within &= self.types.are_targets(events)
        returning = within & (starts > 0)[events.rows]
        has_past = events.times > events.times[events.offsets[events.rows]] if self.baskets else events.positions > 0
        found = np.flatnonzero(returning if returning.any() and not self.is_replayed else within & has_past)
        found = found[np.unique(events.rows[found], return_index=True)[1]]
        queries = queries_at(events, found, self.baskets, self.types, ends)
        return (
            replace(queries, histories=replace(queries.histories, at=events.times[found]))
            if self.is_replayed
            else queries
        )


def queries_at(
    sequences: Sequences, events: np.ndarray, baskets: bool, types: EventTypes, ends: np.ndarray | None = None
) -> Queries:
    """Ask about some events or their baskets, given what came before. A basket stops at its sequence's `ends`."""
    rows, first, last = sequences.rows[events], events, events + 1
    if baskets:
        openings = np.append(np.flatnonzero(~sequences.tied), len(sequences.items))
        places = np.searchsorted(openings, events, side="right")
        first, last = openings[places - 1], openings[places]
    starts, stops = first - sequences.offsets[rows], last - sequences.offsets[rows]
    targets = sequences.take(rows, starts, stops if ends is None else np.minimum(stops, ends[rows]))
    targets = targets.where(types.are_targets(targets))
    histories = replace(sequences.take(rows, 0, starts), asked=sequences.tokens[events])
    return Queries(histories, targets.where(targets.first_occurrences()), sequences.tied[first])


def make_split(
    sequences: Sequences, settings: DataSettings, typical: Sequences | None = None, described: bool = False
) -> Split:
    """Cut the sequences as the settings say. A user with too few events to hold any out is trained on whole.

    Whether it is a log of baskets is judged by the `typical` sequences, if only some are. If the items are
    `described`, a model can do without events, so of a log that is too short to be split nothing is held out.

    Raises:
        TrieRecError: Nothing is left to train on, or nothing to hold out.
    """
    types, whole = EventTypes.of(settings), sequences.lengths[:, None].repeat(2, 1)
    if not len(sequences):
        return Split(sequences, whole, bool(settings.baskets), types)
    baskets = (
        _has_baskets(sequences.sample if typical is None else typical) if settings.baskets is None else settings.baskets
    )
    split, real = None, has_real_times(sequences, settings)
    if settings.split == "time" or (settings.split is None and real):
        moments = disk.quantiles(sequences.times, [1 - 2 * settings.time_share, 1 - settings.time_share])
        before = [np.diff(disk.marked_before(sequences.times <= each, sequences.offsets)) for each in moments]
        split = Split(sequences, np.stack(before, axis=1), baskets, types, real)
    if split is None or (settings.split is None and not _is_worth_replaying(split.sample)):
        split = Split(sequences, sequences.by_parts(partial(_last_two, baskets, types)), baskets, types)
    if (lack := _lack(split.sample, settings)) and not (described and settings.split != "time"):
        raise TrieRecError(lack)
    return Split(sequences, whole, baskets, types) if lack else split


def _lack(split: Split, settings: DataSettings) -> str | None:
    """Say why a model cannot be trained and tested on a split, if that is so."""
    unit, training = "baskets" if split.baskets else "events", split.training
    cure = "Give a longer log, or a catalogue with text, from which the default model can start."
    if not len(split.validation) or not len(split.test):
        if settings.split == "time":
            return (
                "No user has a second event in the validation or the test period. "
                "Raise data.time_share, or use data.split=leave-one-out."
            )
        lack = f"No user has three {unit}: one each for training, validation and test."
        return f"{lack} Check the user column and --keep-last. {cure}"
    if (np.bincount(training.rows[~training.tied] if split.baskets else training.rows) < 2).all():
        return f"No user has two {unit} left to learn from once two are held out. {cure}"
    return None


def has_real_times(sequences: Sequences, settings: DataSettings) -> bool:
    """Tell whether a log's timestamps are moments in time, and not just an order."""
    if settings.real_times is not None:
        return settings.real_times
    return settings.time_format != "order" and bool(
        not len(sequences) or np.median(sequences.sample.times) >= REAL_TIMES_FROM
    )


def repeats(sequences: Sequences, earlier: np.ndarray | None = None) -> np.ndarray:
    """Mark the events whose user had the item before: in any event, or in one that `earlier` marks."""
    if earlier is None or earlier.all():
        return ~sequences.first_occurrences()
    pairs = np.unique(sequences.rows * (sequences.items.max(initial=0) + 1) + sequences.items, return_inverse=True)[1]
    first = np.full(len(pairs), len(pairs))
    np.minimum.at(first, pairs[earlier], np.flatnonzero(earlier))
    return np.arange(len(pairs)) > first[pairs]


def usual_length(lengths: np.ndarray) -> float:
    """Return the number of events past which a user is an outlier."""
    return BUSY * float(np.quantile(lengths, 0.9, method="lower")) if len(lengths) else 0.0


def typical_share(sequences: Sequences, marked: np.ndarray, among: np.ndarray) -> float:
    """Return the marked share of some events. Outliers, such as bots, are left out, so that they decide nothing."""
    among = among & (sequences.lengths <= usual_length(sequences.lengths))[sequences.rows]
    return float(marked[among].mean()) if among.any() else 0.0


def repeat_rate(sequences: Sequences) -> float:
    """Return the share of typical users' events whose user had the item before."""
    return typical_share(sequences, repeats(sequences), np.ones(len(sequences.items), dtype=bool))


def tie_rate(sequences: Sequences) -> float:
    """Return the share of typical users' consecutive events that have the same timestamp."""
    return typical_share(sequences, sequences.tied, sequences.positions > 0)


def _has_baskets(sequences: Sequences) -> bool:
    """Ties alone may come from a coarse clock, so enough users must also come back twice."""
    early = sequences.where(sequences.ages >= 2)
    visits = np.bincount(sequences.rows[~sequences.tied], minlength=len(sequences))
    return bool(tie_rate(early) >= BASKETS_FROM and (visits >= 4).mean() >= 0.1)


def _is_worth_replaying(split: Split) -> bool:
    events = split.sequences
    asked = (events.positions > 0) & split.types.are_targets(events) & events.first_occurrences()
    periods = (events.positions[asked, None] >= split.cuts[events.rows[asked]]).sum(1)
    return bool(
        np.bincount(periods, minlength=3).min() >= FEWEST_REQUESTS and len(split.validation) and len(split.test)
    )


def _last_two(baskets: bool, types: EventTypes, sequences: Sequences) -> np.ndarray:
    openings = np.flatnonzero(~sequences.tied) if baskets else np.arange(len(sequences.items))
    wanted = np.add.reduceat(types.are_targets(sequences), openings) > 0
    openings = openings[wanted & (sequences.positions[openings] > 0)]
    counts = np.bincount(sequences.rows[openings], minlength=len(sequences))
    cuts = np.repeat(sequences.lengths[:, None], 2, axis=1)
    enough = counts >= 2
    cuts[enough] = openings[np.cumsum(counts)[enough, None] - np.array([2, 1])] - sequences.offsets[:-1][enough, None]
    if any(role in POSITIVE_ROLES and not wanted for role, wanted in zip(types.roles, types.target, strict=True)):
        # Targets may be rare, so users who have only one take turns at validation and test.
        single = np.flatnonzero(counts == 1)
        cuts[single, 0] = sequences.positions[openings[np.cumsum(counts)[single] - 1]]
        cuts[single[1::2], 1] = cuts[single[1::2], 0]
    return cuts
