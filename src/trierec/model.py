"""Everything that a trained recommender consists of."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from trierec.compiled.ranker import CompiledRanker, compile_ranker
from trierec.config.settings import Settings
from trierec.data.event_types import EventTypes
from trierec.data.merging import join
from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.ranking.cold_start import ColdStart
from trierec.ranking.query import Ranker
from trierec.scorers.catalogue import COUNTS, Catalogue, as_array
from trierec.scorers.evidence.tallies import Tallies
from trierec.semantic_ids.content import Features
from trierec.semantic_ids.similarity import comparable

if TYPE_CHECKING:
    from trierec.ranking.fusion import Fusion
    from trierec.ranking.weighting import Weighting
    from trierec.scorers.base import Scorer
    from trierec.scorers.generator.network import Generator
    from trierec.semantic_ids.tokenizer import ItemTokenizer


@dataclass(frozen=True)
class Users:
    """All that a model holds about individual users. A model can be saved without it.

    Attributes:
        ids: User IDs; a position is a `user_num`.
        split: Their events, and which were held out.
        ranked: What each evaluated test user was recommended: `user_num`, and a list of `item_num` for each of the
            protocols `seen_dropped` and `seen_kept`.
        pending: Events that came later and that no network has learned from, a sequence for each of `ids`. Users who
            have no others come last, and are not in the split.
    """

    ids: pd.Series
    split: Split
    ranked: pd.DataFrame
    pending: Sequences | None = None

    @cached_property
    def events(self) -> Sequences:
        """Every event of every user."""
        return self.split.sequences if self.pending is None else join(self.split.sequences, self.pending)[0]


@dataclass(frozen=True)
class Origin:
    """What is needed to build a scorer again, and to give a generator new items.

    Attributes:
        kind: The scorer's name in the registry.
        source: What a generator's trie is made from: `ids`, `text`, `vectors` or `behaviour`.
        tokenizer: What made that trie, unless the IDs were given.
    """

    kind: str
    source: str | None = None
    tokenizer: "ItemTokenizer | None" = None


@dataclass(frozen=True)
class Model:
    """A trained model. It is not changed in place, so that requests can read it while its successor is made.

    The one exception is an `Observer`'s own copy, whose live counts follow the events. In a server that does without
    PyTorch, the scorers and the weighting are their compiled twins, and there is no `fusion`.

    Attributes:
        preset: The preset it was trained with.
        method: The `--model` it was trained as, if any.
        settings: With all that was left to the data filled in.
        automatic: What those settings were before they were filled in.
        items: The catalogue; a row's position is its `item_num`. Rows are only ever appended.
        active: Whether each item can be recommended.
        trending: Each item's recent popularity, for users of whom nothing is known.
        newest: The time of the newest event.
        text_columns: The catalogue columns that item vectors were made from.
        scorers: By name, like `origins`.
        weighting: What weighs their evidence, unless the model has a single scorer or has `weights`.
        summary: The data's counts and rates.
        results: The test figures: see `evaluation.results.measure`.
        log: One record per round of each scorer's training.
        added_items: How many of the last items came after the first training.
        cold: The items that have no events yet, if the model has content to rank them by.
        weights: In a fused model that was first saved in format 1, each scorer's weight in a fixed sum.
        removed: The IDs that were removed by name, as `spell` writes them. After a restore, `items` may lack some.
        journal_mark: The token of the last record of a server's journal that an update has folded in.
        catalogue_mark: The same for the journal's changes to the catalogue, which every load takes in.
        last_events: The time of each item's newest event, as far as `users` does not tell.
    """

    preset: str
    method: str | None
    seed: int
    settings: Settings
    automatic: dict[str, Any]
    items: pd.DataFrame
    active: np.ndarray
    trending: np.ndarray
    newest: float
    text_columns: list[str]
    features: Features | None
    scorers: dict[str, "Scorer"]
    origins: dict[str, Origin]
    weighting: "Weighting | None"
    users: Users | None
    summary: dict[str, Any]
    results: dict[str, Any]
    log: list[dict[str, Any]]
    added_items: int = 0
    cold: ColdStart | None = None
    weights: dict[str, float] = field(default_factory=dict)
    removed: frozenset[str] = frozenset()
    journal_mark: str | None = None
    catalogue_mark: str | None = None
    last_events: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @property
    def name(self) -> str:
        """The method or, without one, the preset."""
        return self.method or self.preset

    @cached_property
    def types(self) -> EventTypes:
        """The roles of the types of event."""
        return EventTypes.of(self.settings.data)

    @cached_property
    def last_event(self) -> np.ndarray:
        """The time of each item's newest event; NaN if it has none."""
        times = np.pad(self.last_events, (0, len(self.items) - len(self.last_events)), constant_values=np.nan)
        if self.users is not None:
            events = self.types.positive(self.users.events)
            np.fmax.at(times, events.items, np.minimum(events.times, self.newest))
        return times

    @cached_property
    def content(self) -> np.ndarray | None:
        """What describes each item: a unit vector, or a given semantic ID."""
        return None if self.features is None else comparable(self.features.values)

    @cached_property
    def item_vectors(self) -> np.ndarray | None:
        """A unit vector for each item, learned from the events, if a scorer has them."""
        return next(
            (comparable(table) for each in self.scorers.values() if (table := each.item_table()) is not None), None
        )

    @cached_property
    def codes(self) -> np.ndarray | None:
        """Each item's semantic ID in the first trie."""
        return next((as_array(each.trie.codes) for each in self.generators.values()), None)

    @property
    def tallies(self) -> Tallies | None:
        """The live counts, if it has them."""
        scorer: Any = self.scorers.get(COUNTS)
        return getattr(scorer, "tallies", scorer)

    def cooccurrence(self, items: np.ndarray) -> np.ndarray:
        """Return how often each item has come near some others, live events included; zero without live counts."""
        return np.zeros(len(self.active), np.float32) if self.tallies is None else self.tallies.cooccurrence(items, 1.0)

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
    def compiled(self) -> CompiledRanker | None:
        """The scorers as one compiled ranker, if they are on the CPU and all have a compiled form."""
        if self.weighting is None or self.device != "cpu":
            return None
        kinds = {name: origin.kind for name, origin in self.origins.items()}
        return compile_ranker(self.scorers, kinds, self.settings, self.catalogue, self.weighting, self.cold)

    @property
    def ranker(self) -> Ranker:
        """What answers queries."""
        return self.compiled or self.fusion

    @cached_property
    def fusion(self) -> "Fusion":
        """The scorers as one ranker of batches, which needs PyTorch."""
        from trierec.ranking.compiled_fusion import evidence_fusion
        from trierec.ranking.weighted_sum import WeightedSum

        shared = (self.scorers, self.settings.search, self.types, self.cold)
        if self.weighting is not None:
            return evidence_fusion(*shared, self.weighting, self.compiled)
        return WeightedSum(*shared, dict.fromkeys(self.scorers, 1.0) | self.weights)

    def trending_of(self, events: Sequences) -> np.ndarray:
        """Return each item's recent popularity in some events."""
        return self.types.positive(events).trending(len(self.items))

    @property
    def generators(self) -> dict[str, "Generator"]:
        """The scorers that have a trie, by name."""
        return {name: cast("Generator", scorer) for name, scorer in self.scorers.items() if scorer.generates}
