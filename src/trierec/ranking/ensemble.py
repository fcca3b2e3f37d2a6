"""A model's scorers, with all that is needed to rank by them."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from trierec.config.settings import Settings
from trierec.data.event_types import EventTypes
from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.evidence.live_counts import LiveCounts
from trierec.kernels.layers import Arrays, under
from trierec.ranking import loading
from trierec.ranking.backends import backend_of, grown
from trierec.ranking.calibration import cold_offset
from trierec.ranking.cold_start import ColdStart
from trierec.ranking.evidence_ranker import EvidenceRanker
from trierec.ranking.loading import Device, Origin
from trierec.ranking.ranker import Ranker
from trierec.ranking.weighting import Weighting
from trierec.scorers.catalogue import COUNTS, Catalogue, as_array
from trierec.scorers.timeline import Counted
from trierec.semantic_ids.content import Features
from trierec.semantic_ids.similarity import comparable, nearest

if TYPE_CHECKING:
    from trierec.networks.generator.base import TrieScorer
    from trierec.scorers.base import Scorer


@dataclass(frozen=True)
class Ensemble:
    """Only `observe` changes it in place, so requests can read it while its successor is made.

    Attributes:
        settings: With all that was left to the data filled in.
        scorers: By name, like `origins`. Loaded without a device, they are compiled forms where the model has them.
        weighting: What weighs their evidence, unless there is a single scorer or there are `weights`.
        weights: In a model that was first saved in format 1, each scorer's weight in a fixed sum.
        features: What describes the items, if any scorer reads that.
        cold: The items that have no events yet, if there is content to rank them by.
        text_columns: The catalogue columns that item vectors were made from.
    """

    settings: Settings
    scorers: dict[str, "Scorer"]
    origins: dict[str, Origin] = field(default_factory=dict)
    weighting: Weighting | None = None
    weights: dict[str, float] = field(default_factory=dict)
    features: Features | None = None
    cold: ColdStart | None = None
    text_columns: list[str] = field(default_factory=list)

    @cached_property
    def types(self) -> EventTypes:
        """The roles of the types of event."""
        return EventTypes.of(self.settings.data)

    @cached_property
    def content(self) -> np.ndarray | None:
        """What describes each item: a unit vector, or a given semantic ID."""
        return None if self.features is None else comparable(self.features.values)

    @cached_property
    def item_vectors(self) -> np.ndarray | None:
        """A unit vector for each item, learned from the events, if a scorer has them."""
        tables = (each.item_table() for each in self.scorers.values())
        return next((comparable(table) for table in tables if table is not None), None)

    @property
    def generators(self) -> dict[str, "TrieScorer"]:
        """The scorers that have a trie, by name."""
        return {name: cast("TrieScorer", scorer) for name, scorer in self.scorers.items() if scorer.generates}

    @cached_property
    def codes(self) -> np.ndarray | None:
        """Each item's semantic ID in the first trie."""
        return next((as_array(each.trie.codes) for each in self.generators.values()), None)

    @property
    def live_counts(self) -> LiveCounts | None:
        """The counts that follow the log, if it has them."""
        scorer: Any = self.scorers.get(COUNTS)
        return getattr(scorer, "live_counts", scorer)

    @property
    def counts(self) -> np.ndarray:
        """The training events of each item."""
        return as_array(next(iter(self.scorers.values())).counts)

    @property
    def device(self) -> str:
        """Where the scorers are."""
        return str(getattr(next(iter(self.scorers.values())).counts, "device", "cpu"))

    @property
    def catalogue(self) -> Catalogue:
        """The items as scorers are told of them."""
        return Catalogue(self.counts, content=self.features.values if self.features else None)

    @cached_property
    def ranker(self) -> Ranker:
        """What answers queries."""
        shared = (self.settings.search, self.types, self.cold, len(self.counts), self.device == "cpu")
        if self.live_counts is None or len(self.scorers) == 1:
            from trierec.ranking.sum_ranker import SumRanker

            return SumRanker(*shared, self.scorers, self.weights)
        kinds = {name: origin.kind for name, origin in self.origins.items()}
        backends = {
            name: backend_of(scorer, kinds.get(name, name), not number, self.settings, self.catalogue)
            for number, (name, scorer) in enumerate(self.scorers.items())
            if name != COUNTS
        }
        return EvidenceRanker(*shared, backends, self.live_counts, self.weighting)

    def cooccurrence(self, items: np.ndarray) -> np.ndarray:
        """Return how often each item has come near some others, live events included; zero without live counts."""
        counts = self.live_counts
        return np.zeros(len(self.counts), np.float32) if counts is None else counts.cooccurrence(items, 1.0)

    def observe(self, events: Counted) -> None:
        """Count live events, in place."""
        for scorer in self.scorers.values():
            if scorer.live:
                scorer.observe(events)

    def with_own_counts(self) -> Self:
        """Return the same with copies of the scorers that `observe` changes."""
        return replace(self, scorers=self.scorers | {name: deepcopy(each) for name, each in self._live.items()})

    def recounted(self, events: Sequences) -> Self:
        """Return the same with live counts that are made from these events alone. The weights stay."""
        scorers = {name: each.grown(self.catalogue) for name, each in self._live.items()}
        for scorer in scorers.values():
            scorer.update(self.types.positive(events))
        return replace(self, scorers=self.scorers | scorers)

    def replaying(self, events: Sequences, pairs: bool = False) -> Self:
        """Return the same with live counts that start afresh and follow `events`, never past the request at hand.

        It is for one pass of evaluation. Unless `pairs` is set, only the trends start afresh.
        """
        if self.live_counts is None or len(self.scorers) == 1:
            return self
        return replace(self, scorers=self.scorers | {COUNTS: cast(Any, self.scorers[COUNTS]).replaying(events, pairs)})

    def testing(self, split: Split) -> Self:
        """Return the same with the counts that the queries of a split may read, for one pass over them."""
        return self.replaying(split.sequences, True) if split.is_replayed else self.replaying(split.training)

    def grown(self, features: Features | None, nearest: np.ndarray, codes: Mapping[str, np.ndarray]) -> Self:
        """Return a copy for a catalogue in which items were appended or changed. `with_cold_start` has to follow.

        Args:
            features: Those of every item.
            nearest: For each appended item, the trained item most like it.
            codes: Every item's semantic ID, for each of `generators`.
        """
        content = features.values if features else None
        catalogue = Catalogue(np.pad(self.counts, (0, len(nearest))), content=content, nearest=nearest)
        scorers = {name: grown(each, replace(catalogue, codes=codes.get(name))) for name, each in self.scorers.items()}
        cold = None if self.cold is None or content is None else replace(self.cold, content=content)
        return replace(self, scorers=scorers, features=features, cold=cold)

    def with_cold_start(self, wanted: np.ndarray, active: np.ndarray, users: Sequences | None, now: float) -> Self:
        """Return the same with a share of the lists for those of the `wanted` items that have no training events.

        Args:
            wanted: A mask of the items, like `active`, which marks those that can be recommended.
            users: The histories for whose lists the share is set, as if they asked at the time `now`.
        """
        items, settings = np.flatnonzero(wanted & (self.counts == 0)), self.settings.cold_start
        if self.features is None or not len(items) or not settings.most_share:
            return replace(self, cold=None)
        neighbours = nearest(self.features.values, items, np.flatnonzero(self.counts), settings.neighbours)
        cold = ColdStart(items, neighbours, np.zeros((), np.float32), self.features.values, np.ones((), np.float32))
        offset = cold_offset(replace(self, cold=cold), active, users, now)
        return replace(self, cold=replace(cold, offset=np.array(offset, np.float32)))

    def saved(self) -> tuple[dict[str, Any], Arrays]:
        """Return all but the settings, as an entry for JSON and as arrays by name."""
        scorers = {name: {"kind": each.kind, "source": each.source} for name, each in self.origins.items()}
        entry: dict[str, Any] = {"text_columns": self.text_columns, "weights": self.weights, "scorers": scorers}
        entry["weighting"] = self.weighting.names if self.weighting else None
        return entry, loading.arrays_of(self)

    @classmethod
    def load(cls, entry: Mapping[str, Any], arrays: Arrays, settings: Settings, users: int, device: Device) -> Self:
        """Build it again from what `saved` returned. Further keys in either are passed over.

        Args:
            users: The number of users in the first training, for a scorer that has a row for each.
            device: Where the scorers go. With None, they are compiled forms if possible, or else on the CPU.
        """
        features, cold = loading.descriptions(arrays)
        content = features.values if features else None
        scorers, origins = loading.assemble(entry["scorers"], arrays, settings, users, content, device)
        layers = under(arrays, f"{loading.WEIGHTING}/")
        weighting = Weighting(entry["weighting"], layers) if layers else None
        return cls(settings, scorers, origins, weighting, entry["weights"], features, cold, entry["text_columns"])

    @property
    def _live(self) -> dict[str, "Scorer"]:
        return {name: each for name, each in self.scorers.items() if each.live}
