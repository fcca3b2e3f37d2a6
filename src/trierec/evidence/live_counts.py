"""The counts that each new event updates: pairs, repeats, trends and context, beside the voters."""

from copy import copy, deepcopy
from functools import partial
from typing import Protocol, Self

import numpy as np

from trierec.config.settings import Settings
from trierec.data import disk
from trierec.data.event_types import EventTypes
from trierec.data.sequences import Sequences
from trierec.evidence import features as own
from trierec.evidence import votes
from trierec.evidence.context import Leaders, context_names, count_context, no_leaders
from trierec.evidence.pairs import Pairs, count_pairs, no_pairs, pair_scores, slots_for
from trierec.evidence.reading import GROUPS, Plan, read_counts
from trierec.evidence.tally import Tally, no_tally
from trierec.evidence.trends import Trends, count_trends, counting, no_trends, no_window, shares
from trierec.evidence.voters import Voters, window_start
from trierec.scorers.catalogue import Catalogue
from trierec.scorers.history import History
from trierec.scorers.pace import TYPES
from trierec.scorers.timeline import Counted, Timeline

SPARSE = 4
"""A table of pairs is saved without its free slots up to this many times the size of a light array. A larger one is
saved whole, so that a server maps it and owns only the pages that events change."""


class Cold(Protocol):
    """The items without events. `proxies` has the trained items most like each, `[items, neighbours]`."""

    @property
    def proxies(self) -> np.ndarray: ...


class LiveCounts:
    """Counts that a learned weighting reads through `read`. They need no PyTorch; `Counts` makes a scorer of them.

    Attributes:
        timeline: If it is set, the counts are brought forward to the time of each history as it is read.
    """

    generates, live = False, True
    _trending: tuple[float, np.ndarray]

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        evidence, self.roles = settings.evidence, EventTypes.of(settings.data)
        self.counts, self.settings, self.history = catalogue.counts, evidence, evidence.history
        self.sources: set[str] = {each for each in evidence.sources if each != "trends" or settings.data.real_times}
        self.sources |= {"repeats"} if settings.ensemble.habits else set()
        self.types = min(len(self.roles.names), TYPES) if len(self.roles.names) > 1 else 0
        groups = {
            "request": own.request_names(self.types),
            "cooccurrence": own.pair_names(self.types),
            "repeats": own.habit_names(self.types),
            "trends": own.trend_names(evidence.half_lives, self.types),
            "votes": votes.NAMES,
            "context": context_names(settings.data.token_columns),
        }
        names = [groups[group] * (group in {"request", *self.sources}) for group in GROUPS]
        self.feature_names = [f"{group}: {name}" for group, own in zip(GROUPS, names, strict=True) for name in own]
        sizes = (evidence.candidates, evidence.trending, evidence.history, evidence.distinct)
        self._plan = Plan(
            np.cumsum([0, *map(len, names)]), *sizes, evidence.age_decay, self.types, bool(settings.data.real_times)
        )
        self.has_context = bool(names[-1])
        self.timeline: Timeline | None = None
        self._clear(Sequences.of([]))

    def fit(self, events: Sequences) -> None:
        """Count a log afresh."""
        self._clear(events := self.roles.positive(events))
        for part in Counted.of(events, self.settings.reach).parts():
            self.observe(part)
        if "votes" in self.sources:
            self.voters = Voters.of(events, np.arange(len(events)), window_start(events.times))

    update = fit

    def observe(self, events: Counted, pairs: bool = True) -> None:
        """Count further events, in place. How they are cut into batches makes no difference."""
        if not (counts := counting(self.window, events.times, events.previous)).all():
            events = events[counts]
        settings, items, tick = self.settings, events.items[events.places], self.trends.clock[0]
        count_trends(self.trends, len(settings.half_lives), items, events.times, events.types)
        if not pairs:
            return
        depths = events.depths * ("cooccurrence" in self.sources)
        count_pairs(self.pairs, events.items, events.places, depths, events.repeated, settings.gap_decay, True)
        if self.has_context:
            count_context(self.tally, self.leaders, items, events.context, tick)

    def replaying(self, events: Sequences, pairs: bool) -> Self:
        """Return a copy that goes through a log again: with its trends alone, or with all that it counts."""
        other, events = copy(self), self.roles.positive(events)
        other.trends, other.window = self._no_trends(), no_window()
        slots = None
        if pairs:
            other._clear(events)
            other.voters.since = window_start(events.times)
            slots = other.voters.slots_of(events, np.arange(len(events)))
        # The copy shares all counts. Without it there would be a cycle, which keeps them in memory after the replay.
        other.timeline = Timeline(Counted.of(events, self.settings.reach), partial(copy(other)._replay, slots))
        return other

    def read(
        self, history: History, proposed: np.ndarray, cold: Cold | None, seen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the items that others proposed for one history or that the counts put forward, and their features.

        Args:
            cold: A cold item gets the counts of its proxy.
            seen: The history's items, ascending.
        """
        self._advance(history)
        counts = (self.pairs, self.trends, *self.voters.runs, self.tally, self.leaders)
        request = (*history[:4], history.context, seen, proposed, self.proxies(proposed, cold))
        return read_counts(self._plan, *counts, *request)

    def proxies(self, items: np.ndarray, cold: Cold | None) -> np.ndarray:
        """Replace each cold item by the trained item most like it. Its first live event ends that."""
        return items if cold is None else np.where(self.pairs.events[items] > 0, items, cold.proxies[items, 0])

    def cooccurrence(self, items: np.ndarray, decay: float) -> np.ndarray:
        """Return how strongly each item co-occurs with some others, the earlier ones counting less by `decay`."""
        scores, (found, values) = np.zeros(len(self.counts), np.float32), pair_scores(self.pairs, items, decay)
        scores[found] = values
        return scores

    def scores(self, history: History) -> np.ndarray:
        """Return each item's score by co-occurrence alone. Popularity settles ties."""
        self._advance(history)
        scores = self.cooccurrence(history.items[-self.history :], self.settings.age_decay)
        return scores + 1e-5 * np.log1p(self.pairs.events)

    def trend_scores(self) -> np.ndarray:
        """Return the logarithm of each item's faded count at each scale, up to a constant, `[scales, items]`."""
        return self.trends.keys[: len(self.settings.half_lives)]

    def trending(self) -> np.ndarray | None:
        """Return each item's share of the recent events, averaged over the longer half of the scales."""
        if "trends" not in self.sources:
            return None
        if self._trending[0] != (events := self.trends.clock[0]) or len(self._trending[1]) != len(self.counts):
            longer = np.argsort(self.settings.half_lives)[len(self.settings.half_lives) // 2 :]
            self._trending = events, shares(self.trend_scores()[longer])
        return self._trending[1]

    def popular(self) -> np.ndarray:
        """Return each item's share of the recent events or, without trends, of all."""
        shares = self.trending()
        return self.pairs.events / (self.pairs.events.sum() + 1) if shares is None else shares

    def item_table(self) -> None:
        """It has no item vectors."""

    def grown(self, catalogue: Catalogue) -> Self:
        """Return a copy for a catalogue in which items were appended."""
        other = copy(self)
        other.counts, other.trends, other.window = catalogue.counts, deepcopy(self.trends), self.window.copy()
        empty = no_pairs(len(other.counts) - len(self.counts), self.pairs.neighbours.shape[1])
        other.pairs = Pairs(*map(np.concatenate, zip(self.pairs, empty, strict=True)))
        added = no_trends(len(empty.events), self.settings.half_lives, self.types)
        keys, spans = np.hstack([self.trends.keys, added.keys]), np.hstack([self.trends.spans, added.spans])
        other.trends = other.trends._replace(keys=keys, spans=spans)
        other.tally, other.leaders = deepcopy(self.tally), deepcopy(self.leaders)
        return other

    def save(self) -> dict[str, np.ndarray]:
        """Return all that `load` needs."""
        pairs = self.pairs
        if disk.is_light(pairs.weights.nbytes // SPARSE):
            pairs = pairs._replace(weights=pairs.weights[pairs.neighbours >= 0])
        taken = self.tally.keys != 0
        tally = {"taken": np.packbits(taken), "pair_keys": self.tally.keys[taken], "tallied": self.tally.values[taken]}
        leaders = {f"leading_{name}": each for name, each in self.leaders._asdict().items()}
        others = {"window": self.window, "since": np.array([self.voters.since])}
        return pairs._asdict() | self.trends._asdict() | tally | leaders | others

    @classmethod
    def load(cls, settings: Settings, catalogue: Catalogue, arrays: dict[str, np.ndarray]) -> Self:
        """Build the counts again. They are copies, since events change them, but for pairs that were saved whole."""
        self = cls(settings, catalogue)
        self.pairs = pairs = Pairs(*(arrays[name] for name in Pairs._fields))
        self.trends = Trends(*(np.array(arrays[name]) for name in Trends._fields))
        if pairs.weights.ndim < 3:
            self.pairs = Pairs(*map(np.array, pairs))._replace(
                weights=np.zeros((*pairs.neighbours.shape, 3), np.float32)
            )
            self.pairs.weights[pairs.neighbours >= 0] = pairs.weights
        if "taken" in arrays:
            taken = np.unpackbits(arrays["taken"]).astype(bool)
            self.tally = Tally(np.zeros(len(taken), np.int64), np.zeros((len(taken), 3), np.float32))
            self.tally.keys[taken], self.tally.values[taken] = arrays["pair_keys"], arrays["tallied"]
            self.leaders = Leaders(*(np.array(arrays[f"leading_{name}"]) for name in Leaders._fields))
            self.window, self.voters = np.array(arrays["window"]), Voters(float(arrays["since"][0]))
        return self

    def _clear(self, events: Sequences) -> None:
        """Start from nothing, with room for a log like this one."""
        items, tokens = len(self.counts), events.tokens[:, : events.tokens.shape[1] * self.has_context]
        self.pairs, self.trends = no_pairs(items, slots_for(items, len(events.items))), self._no_trends()
        self.window, self.voters, self._trending = no_window(), Voters(), (-1.0, np.zeros(0))
        self.tally = no_tally(2 * tokens.size + self.has_context)
        self.leaders = no_leaders(len(np.unique(disk.by_parts(np.unique, tokens))) + self.has_context)

    def _replay(self, slots: np.ndarray | None, events: Counted) -> None:
        self.observe(events, slots is not None)
        if slots is not None and "votes" in self.sources:
            assert events.rows is not None
            self.voters.add(slots[events.rows], events.items[events.places], events.times)

    def _no_trends(self) -> Trends:
        return no_trends(len(self.counts), self.settings.half_lives, self.types)

    def _advance(self, history: History) -> None:
        if self.timeline is not None:
            self.timeline.advance(history)
