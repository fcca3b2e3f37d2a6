"""Co-occurrence, repeats and trends, which each new event updates, and the features that they give a candidate."""

from copy import copy, deepcopy
from functools import partial
from itertools import accumulate
from typing import Protocol, Self

import numpy as np

from trierec.config.settings import Settings
from trierec.data.event_types import EventTypes
from trierec.data.sequences import Sequences
from trierec.evidence import features as own
from trierec.evidence.pairs import (
    Pairs,
    count_pairs,
    no_pairs,
    pair_scores,
    slots_for,
)
from trierec.evidence.trends import Trends, count_trends, counting, leading, no_trends, no_window, present, shares
from trierec.evidence.voters import Voters
from trierec.kernels.shortlists import distinct, top_unseen
from trierec.scorers.catalogue import Catalogue
from trierec.scorers.history import History
from trierec.scorers.timeline import Counted, Timeline

MOST_TYPES = 8
"""The most frequent types of event each have inputs of their own."""

LONG_AGO = 86_400.0
"""The trends are not read for a request that lies more than this many seconds before the log's present."""


class Cold(Protocol):
    """The items without events. `proxies` has the trained items most like each, `[items, neighbours]`."""

    @property
    def proxies(self) -> np.ndarray: ...


class LiveCounts:
    """Counts that a learned weighting reads through `read`. They need no PyTorch; `Counts` makes a scorer of them.

    Attributes:
        timeline: If it is set, the counts are brought forward to the time of each history as it is read.
        columns: Where each group of features lies among `feature_names`.
    """

    generates, live = False, True

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        self.counts = catalogue.counts
        self.settings, self.history, self.roles = (
            settings.evidence,
            settings.evidence.history,
            EventTypes.of(settings.data),
        )
        self.sources: set[str] = {
            each for each in self.settings.sources if each != "trends" or settings.data.real_times
        }
        self.sources |= {"repeats"} if settings.ensemble.habits else set()
        self.types = min(len(self.roles.names), MOST_TYPES) if len(self.roles.names) > 1 else 0
        self.pairs, self.trends = no_pairs(len(self.counts), slots_for(1, 0)), self._no_trends()
        groups = {
            "request": own.request_names(self.types),
            "cooccurrence": own.pair_names(self.types),
            "repeats": own.habit_names(self.types),
            "trends": own.trend_names(self.settings.half_lives, self.types),
        }
        groups = {group: names for group, names in groups.items() if group in {"request", *self.sources}}
        self.feature_names = [f"{group}: {name}" for group, names in groups.items() for name in names]
        ends = accumulate(map(len, groups.values()))
        self.columns = {group: slice(end - len(groups[group]), end) for group, end in zip(groups, ends, strict=True)}
        self.window, self.voters = no_window(), Voters()
        self.timeline: Timeline | None = None
        self._trending = (-1.0, np.zeros(0))

    def fit(self, events: Sequences) -> None:
        """Count a log afresh."""
        items = len(self.counts)
        self.pairs, self.trends = no_pairs(items, slots_for(items, len(events.items))), self._no_trends()
        self.window, self._trending = no_window(), (-1.0, np.zeros(0))
        self.observe(Counted.of(self.roles.positive(events), self.settings.reach))

    update = fit

    def observe(self, events: Counted, pairs: bool = True) -> None:
        """Count further events, in place. How they are cut into batches makes no difference."""
        events, settings = events[counting(self.window, events.times, events.previous)], self.settings
        count_trends(self.trends, len(settings.half_lives), events.items[events.places], events.times, events.types)
        if pairs:
            depths = events.depths * ("cooccurrence" in self.sources)
            count_pairs(self.pairs, events.items, events.places, depths, events.repeated, settings.gap_decay, True)

    def replaying(self, events: Sequences, pairs: bool) -> Self:
        """Return a copy that goes through a log again: with its trends alone, or with its co-occurrence too."""
        other = copy(self)
        other.trends, other.window = self._no_trends(), no_window()
        if pairs:
            other.pairs = no_pairs(*self.pairs.neighbours.shape)
        counted = Counted.of(self.roles.positive(events), self.settings.reach)
        other.timeline = Timeline(counted, partial(other.observe, pairs=pairs))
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
        recent, count, columns = history.newest(self.history), self.settings.candidates, self.columns
        lists = [proposed, proxies := self.proxies(proposed, cold)]
        if "cooccurrence" in columns:
            lists += top_unseen(*pair_scores(self.pairs, recent.items, self.settings.age_decay), 0.0, seen, count)
        if trending := "trends" in columns and not history.at < present(self.trends.clock) - LONG_AGO:
            lists.append(leading(self.trends, seen, (count + 3) // 4))
        if "repeats" in columns:
            past, habits = own.habit_features(history.newest(own.OWN_PAST), self.types)
            lists.append(past[np.argsort(-habits[:, 0], kind="stable")[: 2 * count]])
        items = distinct(np.concatenate(lists))

        out = np.zeros((len(items), len(self.feature_names)), np.float32)
        last = (int(history.items[-1]), history.times, int(history.types[-1]), float(history.at))
        own.fill_request(out[:, columns["request"]], self.pairs.events, items, *last)
        if "cooccurrence" in columns:
            own.fill_pairs(out[:, columns["cooccurrence"]], self.pairs, items, *recent[:3], self.settings.age_decay)
        if "repeats" in columns:
            events = min(len(history.items), own.OWN_PAST)
            own.fill_habits(out[:, columns["repeats"]], self.pairs, items, past, habits, events)
        if trending:
            own.fill_trends(out[:, columns["trends"]], self.trends, items)
        if cold is not None:
            out[np.searchsorted(items, proposed)] = out[np.searchsorted(items, proxies)]
        return items, out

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
        return self.cooccurrence(history.items[-self.history :], self.settings.age_decay) + 1e-5 * np.log1p(
            self.pairs.events
        )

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
        return other

    def save(self) -> dict[str, np.ndarray]:
        """Return all that `load` needs."""
        taken = self.pairs.neighbours >= 0
        pairs = self.pairs._replace(weights=self.pairs.weights[taken])
        return pairs._asdict() | self.trends._asdict() | {"window": self.window}

    @classmethod
    def load(cls, settings: Settings, catalogue: Catalogue, arrays: dict[str, np.ndarray]) -> Self:
        """Build the counts again. They are copies, since events change them."""
        self = cls(settings, catalogue)
        pairs = Pairs(*(np.array(arrays[name]) for name in Pairs._fields))
        self.trends = Trends(*(np.array(arrays[name]) for name in Trends._fields))
        self.window = np.array(arrays.get("window", self.window))
        self.pairs = pairs._replace(weights=np.zeros((*pairs.neighbours.shape, 3), np.float32))
        self.pairs.weights[pairs.neighbours >= 0] = pairs.weights
        return self

    def _no_trends(self) -> Trends:
        return no_trends(len(self.counts), self.settings.half_lives, self.types)

    def _advance(self, history: History) -> None:
        if self.timeline is not None:
            self.timeline.advance(history)
