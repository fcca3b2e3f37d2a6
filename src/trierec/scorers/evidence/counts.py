"""The scorer that follows the log: co-occurrence, repeats and trends, which each new event updates."""

from copy import copy
from typing import Self

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from trierec.config.settings import Settings
from trierec.data.event_types import EventTypes
from trierec.data.sequences import Sequences
from trierec.scorers.base import Catalogue, Scorer
from trierec.scorers.evidence import history as own
from trierec.scorers.evidence.history import History
from trierec.scorers.evidence.pairs import (
    AFTER,
    BEFORE,
    Pairs,
    count_pairs,
    no_pairs,
    pair_features,
    pair_scores,
    slots_for,
    weights_between,
)
from trierec.scorers.evidence.shortlists import top_unseen
from trierec.scorers.evidence.timeline import Counted, Timeline
from trierec.scorers.evidence.trends import Trends, count_trends, no_trends, present, trend_features

MOST_TYPES = 8
"""The most frequent types of event each have inputs of their own."""

LONG_AGO = 86_400.0
"""The trends are not read for a request that lies more than this many seconds before the log's present."""

OFTEN = 1.5
"""The weight from which an explanation says that two items often co-occur."""


class Counts(Scorer):
    """Counts that a learned weighting reads through `read`. Alone, it ranks by co-occurrence.

    Attributes:
        timeline: If it is set, the counts are brought forward to the time of each history as it is read.
        trend_columns: The last this many features say what is popular now. They are zero where that is not known.
    """

    backbone, live = False, True

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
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
        self.trend_columns = 4 + len(self.trends.rates) if "trends" in self.sources else 0
        self.timeline: Timeline | None = None
        self._trending = (-1.0, np.zeros(0))

    def fit(self, events: Sequences) -> None:
        items = len(self.counts)
        self.pairs, self.trends = no_pairs(items, slots_for(items, len(events.items))), self._no_trends()
        self._trending = (-1.0, np.zeros(0))
        self.observe(Counted.of(self.roles.positive(events), self.settings.reach))

    def observe(self, events: Counted) -> None:
        self._count_pairs(events)
        self._count_trends(events)

    def rewound(self, events: Sequences, pairs: bool) -> Self:
        """Return a copy that goes through a log again: with its trends alone, or with its co-occurrence too."""
        other = copy(self)
        other.trends = self._no_trends()
        if pairs:
            other.pairs = no_pairs(*self.pairs.neighbours.shape)
        counted = Counted.of(self.roles.positive(events), self.settings.reach)
        other.timeline = Timeline(counted, other.observe if pairs else other._count_trends)
        return other

    def read(self, histories: Sequences, row: int, proposed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the items that others proposed for one history or that the counts put forward, and their features."""
        history = self._at(histories, row)
        recent, count, seen = history.newest(self.history), self.settings.candidates, np.unique(history.items)
        lists = [proposed]
        if "cooccurrence" in self.sources:
            lists.append(top_unseen(pair_scores(self.pairs, recent.items, self.settings.age_decay), 0.0, seen, count))
        if trending := "trends" in self.sources and not history.at < present(self.trends.clock) - LONG_AGO:
            lists += [top_unseen(keys, -np.inf, seen, (count + 3) // 4) for keys in self.trend_scores()]
        if "repeats" in self.sources:
            past, habits = own.habit_features(history.newest(own.OWN_PAST), self.types)
            lists.append(past[np.argsort(-habits[:, 0], kind="stable")[: 2 * count]])
        items = np.unique(np.concatenate(lists))

        events = self.pairs.events
        request = np.append(own.request_features(history, self.types), np.log1p(events[history.items[-1]]))
        columns = [np.broadcast_to(request, (len(items), len(request))), np.log1p(events[items])]
        if "cooccurrence" in self.sources:
            profiles = own.profiles(recent, self.settings.age_decay, self.types)
            columns.append(pair_features(self.pairs, items, recent.items, profiles))
        if "repeats" in self.sources:
            places = np.searchsorted(past, items).clip(max=len(past) - 1)
            columns.append(habits[places] * (past[places] == items)[:, None])
            columns.append((self.pairs.repeats[items] + 1) / (events[items] + 4))
            columns.append(np.full(len(items), len(past) / min(len(history.items), own.OWN_PAST)))
        if trending:
            columns += [np.ones(len(items)), trend_features(self.trends, items)]
        else:
            columns.append(np.zeros((len(items), self.trend_columns)))
        return items, np.column_stack(columns).astype(np.float32)

    def score_all(self, state: Sequences) -> Tensor:
        scores = []
        for row in range(len(state)):
            recent = self._at(state, row).newest(self.history)
            scores.append(
                pair_scores(self.pairs, recent.items, self.settings.age_decay) + 1e-5 * np.log1p(self.pairs.events)
            )
        return torch.from_numpy(np.stack(scores)).to(self.device)

    def trend_scores(self) -> np.ndarray:
        """Return the logarithm of each item's faded count at each scale, up to a constant, `[scales, items]`."""
        return self.trends.keys[: len(self.settings.half_lives)]

    def trending(self) -> np.ndarray | None:
        """Return each item's share of the recent events, averaged over the longer half of the scales."""
        if "trends" not in self.sources:
            return None
        if self._trending[0] != (events := self.trends.clock[0]) or len(self._trending[1]) != len(self.counts):
            longer = np.argsort(self.settings.half_lives)[len(self.settings.half_lives) // 2 :]
            self._trending = events, softmax(self.trend_scores()[longer], axis=1).mean(0).astype(np.float32)
        return self._trending[1]

    def similarity(self, items: Tensor, others: Tensor) -> Tensor:
        return (self._between(items, others)[..., [AFTER, BEFORE]].sum(-1) / self._scale(others)).tanh()

    def reasons(self, items: Tensor, others: Tensor) -> dict[str, Tensor]:
        weights = self._between(items, others)
        strengths = (weights * (weights >= OFTEN) / self._scale(others)[:, None]).tanh()
        return {"often follows": strengths[..., AFTER], "often comes before": strengths[..., BEFORE] / 4}

    def grow(self, catalogue: Catalogue) -> None:
        empty = no_pairs(len(self.counts) - len(self.pairs.events), self.pairs.neighbours.shape[1])
        self.pairs = Pairs(*map(np.concatenate, zip(self.pairs, empty, strict=True)))
        added = no_trends(len(empty.events), self.settings.half_lives, self.types)
        keys, spans = np.hstack([self.trends.keys, added.keys]), np.hstack([self.trends.spans, added.spans])
        self.trends = self.trends._replace(keys=keys, spans=spans)

    def save(self) -> dict[str, Tensor]:
        taken = self.pairs.neighbours >= 0
        arrays = self.pairs._replace(weights=self.pairs.weights[taken])._asdict() | self.trends._asdict()
        return super().save() | {name: torch.tensor(array) for name, array in arrays.items()}

    @classmethod
    def load(cls, settings: Settings, catalogue: Catalogue, tensors: dict[str, Tensor]) -> Self:
        self = cls(settings, catalogue)
        pairs = Pairs(*(tensors[name].numpy() for name in Pairs._fields))
        self.trends = Trends(*(tensors[name].numpy() for name in Trends._fields))
        self.pairs = pairs._replace(weights=no_pairs(*pairs.neighbours.shape).weights)
        self.pairs.weights[pairs.neighbours >= 0] = pairs.weights
        return self

    def _no_trends(self) -> Trends:
        return no_trends(len(self.counts), self.settings.half_lives, self.types)

    def _count_pairs(self, events: Counted) -> None:
        depths = events.depths * ("cooccurrence" in self.sources)
        count_pairs(self.pairs, events.items, events.places, depths, events.repeated, self.settings.gap_decay)

    def _count_trends(self, events: Counted) -> None:
        scales = len(self.settings.half_lives)
        count_trends(self.trends, scales, events.items[events.places], events.times, events.types)

    def _between(self, items: Tensor, others: Tensor) -> Tensor:
        return torch.from_numpy(weights_between(self.pairs, items.cpu().numpy(), others.cpu().numpy())).to(self.device)

    def _scale(self, items: Tensor) -> Tensor:
        return torch.from_numpy(np.sqrt(self.pairs.events[items.cpu().numpy()] + 1)).to(self.device)

    def _at(self, histories: Sequences, row: int) -> History:
        """Return one history, having brought the counts forward to its time if they follow a timeline."""
        events, at = slice(*histories.offsets[row : row + 2]), np.nan if histories.at is None else histories.at[row]
        history = History(histories.items[events], histories.times[events], histories.event_types[events], float(at))
        if self.timeline is not None:
            self.timeline.advance(history)
        return history
