"""Everything that a trained recommender consists of."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.settings import Settings
from trierec.data.merging import join
from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.models.generator import Generator
from trierec.pipeline.content import Features
from trierec.pipeline.parts import Part
from trierec.retrieval.fusion import Ensemble
from trierec.retrieval.newcomers import Newcomers


@dataclass(frozen=True)
class Customers:
    """All that a model holds about individual users. A model can be saved without it.

    Attributes:
        ids: User IDs; a position is a `user_num`.
        split: Their events, and which were held out.
        ranked: What each evaluated test user was recommended: `user_num`, and a list of `item_num` for each of the
            protocols `seen_dropped` and `seen_kept`.
        pending: Events from updates that left the weights as they were, a sequence for each of `ids`. Users who have
            no others come last, and are not in the split.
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
class Model:
    """A trained model. It is never changed in place, so that requests can read it while its successor is made.

    Attributes:
        preset: The preset it was trained with.
        method: The `--model` it was trained as, if any.
        settings: With all that was left to the data filled in.
        items: The catalogue; a row's position is its `item_num`. Rows are only ever appended.
        active: Whether each item can be recommended.
        trending: Each item's recent popularity, for users of whom nothing is known.
        text_columns: The catalogue columns that item vectors were made from.
        weights: Each part's weight in the mix.
        summary: The data's counts and rates.
        results: The test figures: see `pipeline.results.measure`.
        log: One record per round of each part's training.
        added_items: How many of the last items came after the first training.
        newcomers: Those of them that have no training events yet, if the model has content to rank them by.
    """

    preset: str
    method: str | None
    seed: int
    settings: Settings
    items: pd.DataFrame
    active: np.ndarray
    trending: np.ndarray
    text_columns: list[str]
    features: Features | None
    parts: dict[str, Part]
    weights: dict[str, float]
    customers: Customers | None
    summary: dict[str, Any]
    results: dict[str, Any]
    log: list[dict[str, Any]]
    added_items: int = 0
    newcomers: Newcomers | None = None

    @property
    def name(self) -> str:
        """The method or, without one, the preset."""
        return self.method or self.preset

    @property
    def counts(self) -> np.ndarray:
        """The training events of each item."""
        return next(iter(self.parts.values())).scorer.counts.cpu().numpy()

    @property
    def ensemble(self) -> Ensemble:
        """The parts as one ranker."""
        return Ensemble({name: part.scorer for name, part in self.parts.items()}, self.weights, self.settings.search)

    @property
    def generators(self) -> dict[str, Generator]:
        """The parts that have a trie, by name."""
        return {name: part.scorer for name, part in self.parts.items() if isinstance(part.scorer, Generator)}
