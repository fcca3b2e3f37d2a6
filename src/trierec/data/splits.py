"""What is held out for validation and test, and what the rest of the log says about how users behave."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trierec.config.settings import DataSettings
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError

REPEATS_FROM = 0.05
"""Users repeat if at least this share of training events is of an item that the user has met before."""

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
    """

    sequences: Sequences
    cuts: np.ndarray
    baskets: bool

    @cached_property
    def training(self) -> Sequences:
        """The events that may be learned from."""
        return self.sequences.take(np.arange(len(self.sequences)), 0, self.cuts[:, 0])

    @cached_property
    def validation(self) -> Queries:
        """The queries on which choices are made."""
        return queries_at(self.sequences, self.cuts[:, 0], self.cuts[:, 1], self.baskets)

    @cached_property
    def test(self) -> Queries:
        """The queries on which figures are reported."""
        return queries_at(self.sequences, self.cuts[:, 1], self.sequences.lengths, self.baskets)

    def fingerprint(self, item_keys: np.ndarray, user_keys: np.ndarray) -> str:
        """Return a hash of who met what and where the cuts are. It does not depend on how items are numbered."""
        digest = hashlib.sha256(bytes([self.baskets]))
        for array in (np.sort(item_keys), item_keys[self.sequences.items], user_keys, self.sequences.offsets):
            digest.update(np.ascontiguousarray(array).tobytes())
        digest.update(np.ascontiguousarray(self.cuts).tobytes())
        return digest.hexdigest()[:16]


def queries_at(sequences: Sequences, starts: np.ndarray, ends: np.ndarray, baskets: bool) -> Queries:
    """Ask for what comes at position `starts` of each sequence that has events both before it and up to `ends`."""
    rows = np.flatnonzero((starts > 0) & (starts < ends))
    starts = starts[rows]
    first = sequences.offsets[rows] + starts
    sizes = np.ones_like(first)
    if baskets:
        openings = np.append(np.flatnonzero(~sequences.tied), len(sequences.items))
        sizes = openings[np.searchsorted(openings, first, side="right")] - first
    targets = sequences.take(rows, starts, np.minimum(starts + sizes, ends[rows]))
    return Queries(sequences.take(rows, 0, starts), targets.where(targets.first_occurrences()), sequences.tied[first])


def make_split(sequences: Sequences, settings: DataSettings) -> Split:
    """Cut the sequences as the settings say. A user with too few events to hold any out is trained on whole.

    Raises:
        TrieRecError: Nothing is left to train on, or nothing to hold out.
    """
    baskets = _has_baskets(sequences) if settings.baskets is None else settings.baskets
    if settings.split == "time":
        moments = np.quantile(sequences.times, [1 - 2 * settings.time_share, 1 - settings.time_share], method="lower")
        before = [np.bincount(sequences.rows[sequences.times <= each], minlength=len(sequences)) for each in moments]
        split = Split(sequences, np.stack(before, axis=1), baskets)
    else:
        split = Split(sequences, _last_two(sequences, baskets), baskets)
    unit = "baskets" if baskets else "events"
    if not len(split.validation) or not len(split.test):
        if settings.split == "time":
            raise TrieRecError(
                "No earlier user returns in the validation or the test period. "
                "Raise data.time_share, or use data.split=leave-one-out."
            )
        raise TrieRecError(
            f"No user has three {unit}: one each for training, validation and test. "
            "Check the user column and --keep-last, or give a longer log."
        )
    training = split.training
    if (np.bincount(training.rows[~training.tied] if baskets else training.rows) < 2).all():
        raise TrieRecError(f"No user has two {unit} left to learn from once two are held out. Give a longer log.")
    return split


def repeat_rate(sequences: Sequences) -> float:
    """Return the share of events whose user has met the item before."""
    return float(1 - sequences.first_occurrences().mean())


def tie_rate(sequences: Sequences) -> float:
    """Return the share of consecutive events that have the same timestamp."""
    return float(sequences.tied.sum() / max(np.maximum(sequences.lengths - 1, 0).sum(), 1))


def _has_baskets(sequences: Sequences) -> bool:
    """Ties alone may come from a coarse clock, so enough users must also come back twice."""
    early = sequences.where(sequences.ages >= 2)
    visits = np.bincount(sequences.rows[~sequences.tied], minlength=len(sequences))
    return bool(tie_rate(early) >= BASKETS_FROM and (visits >= 4).mean() >= 0.1)


def _last_two(sequences: Sequences, baskets: bool) -> np.ndarray:
    openings = np.flatnonzero(~sequences.tied) if baskets else np.arange(len(sequences.items))
    counts = np.bincount(sequences.rows[openings], minlength=len(sequences))
    cuts = np.repeat(sequences.lengths[:, None], 2, axis=1)
    enough = counts >= 3
    cuts[enough] = openings[np.cumsum(counts)[enough, None] - np.array([2, 1])] - sequences.offsets[:-1][enough, None]
    return cuts
