"""When a model's weighting learns, and from what: before the test, after it, and at each update."""

from typing import cast

import numpy as np

from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.progress import Progress
from trierec.ranking.candidates import CONTENT_SCORE
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.evidence_ranker import EvidenceRanker
from trierec.ranking.weighting import Weighting
from trierec.record.stock import Stock
from trierec.training.examples import Example, Gatherer
from trierec.training.first_day import fixed_weighting, is_worth_learning
from trierec.training.testing import JUDGES
from trierec.training.weighting import fit_weighting

REFRESH_RATE, FEWEST_FRESH = 0.15, 300
"""An update's share of the learning rate, and the fewest new examples from which it changes the weighting."""


class Weigher:
    """Learns weightings for an ensemble, whose networks are only asked about what they have not learned."""

    def __init__(self, ensemble: Ensemble, stock: Stock, seed: int, progress: Progress) -> None:
        self.ensemble, self.seed, self.progress = ensemble, seed, progress
        self._gatherer = Gatherer(ensemble, ~stock.unlisted, np.random.default_rng(seed), progress)
        self._examples: list[Example] = []

    def first(self, split: Split) -> Weighting:
        """Return the weighting that is tested. No test event is read."""
        teaching = (np.arange(len(split.sequences)) % JUDGES > 0) | (not split.is_replayed)
        self._examples = self._gatherer.before_test(split, teaching)
        return self._chosen(self._examples)

    def final(self, split: Split) -> Weighting:
        """Return one that has learned from the rest of a replayed split too."""
        unused = np.where(np.arange(len(split.cuts)) % JUDGES, split.cuts[:, 1], split.cuts[:, 0])
        return self._chosen(self._examples + self._gatherer.replayed(split.sequences, unused))

    def refreshed(self, events: Sequences, unlearned: np.ndarray) -> Weighting | None:
        """Return the ensemble's weighting, trained on with each user's events from the position `unlearned`."""
        weighting, news = self.ensemble.weighting, (events.lengths - unlearned).clip(0).sum()
        if weighting is None or not self.ensemble.settings.data.real_times or news < FEWEST_FRESH:
            return weighting
        examples = self._gatherer.replayed(events, unlearned)
        return self._fitted(examples, weighting, REFRESH_RATE) if len(examples) >= FEWEST_FRESH else weighting

    def _chosen(self, examples: list[Example]) -> Weighting:
        names = cast(EvidenceRanker, self.ensemble.ranker).names
        if CONTENT_SCORE in names and not is_worth_learning(examples, names, self._fitted):
            return fixed_weighting(names)
        return self._fitted(examples)

    def _fitted(self, examples: list[Example], start: Weighting | None = None, rate: float = 1.0) -> Weighting:
        names, settings = cast(EvidenceRanker, self.ensemble.ranker).names, self.ensemble.settings
        return fit_weighting(examples, names, settings, self.seed, self.progress, start, rate)
