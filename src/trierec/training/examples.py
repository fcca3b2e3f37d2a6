"""The requests that the weighting learns from, each with its evidence and its answer.

Where the log has real times, they are replayed as a server would have got them: the counts hold what came before the
request, and nothing else. Under leave-one-out there are also the validation queries, which are asked as its test asks:
they do not know their own time, and the counts hold the training events.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.evaluation.metrics import DEPTH
from trierec.evaluation.requests import Request, draw
from trierec.kernels.shortlists import distinct, outside
from trierec.progress import Progress
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.evidence_ranker import EvidenceRanker
from trierec.scorers.history import History, histories_in, steps_for

MISSES_KEPT = 0.25
"""An example whose answer is no candidate says little, so only this share is kept, at a greater weight."""

RIVALS = 64
"""An example keeps about this many of the candidates that are not its answer, each standing for several."""

HIDDEN = {"networks": 0.05, "times": 0.05, "trends": 0.05, "votes": 0.05, "context": 0.1}
"""The shares of examples from which these are hidden, since some requests and some saved models lack them."""

RECENT = 0.4
"""Requests are replayed from this last share of a log."""

STALENESS = 0.1
"""Under leave-one-out, in half of the replayed examples the networks count as up to this share of the log older."""


@dataclass(frozen=True)
class Example:
    """One request. The first place stands for all items without evidence, and the candidates follow.

    Attributes:
        prior: `[places]`, like `targets` and `unseen`.
        features: `[places, features]`. The first row has each one's highest value among the unseen candidates.
        targets: The items of the answer at each place.
        unseen: The places that are left when the user's own items are dropped.
    """

    prior: np.ndarray
    features: np.ndarray
    targets: np.ndarray
    unseen: np.ndarray
    weight: float


@dataclass
class Gatherer:
    """Makes the examples of one model.

    Attributes:
        listed: The items that can be recommended before their first event.
    """

    ensemble: Ensemble
    listed: np.ndarray
    random: np.random.Generator
    progress: Progress

    def before_test(self, split: Split, teaching: np.ndarray) -> list[Example]:
        """Return examples for which no test event is read. Of a replayed validation, only `teaching` users' are."""
        settings, found = self.ensemble.settings, list[Example]()
        if not len(split.validation):
            return found
        log = split.sequences.take(np.arange(len(split.sequences)), 0, split.cuts[:, 1])
        events = log.sample
        held_out, most = events.positions >= split.cuts[events.rows, 0], settings.evidence.replayed_events
        if not split.is_replayed:
            queries = split.validation.sample(settings.ensemble.validation_users)
            asked = [Request(each, queries.targets[row]) for row, each in enumerate(histories_in(queries.histories))]
            found, most = self.of(asked, self.ensemble.replaying(split.training)), most // 2
        if settings.data.real_times and self.ensemble.live_counts is not None and self.ensemble.live_counts.sources:
            later = draw(log, held_out & teaching[events.rows], most // 3, settings.data, self.random)
            recent = ~held_out & (events.times >= np.quantile(events.times, 1 - RECENT, method="lower"))
            earlier = draw(log, recent, most - most // 3 - len(later), settings.data, self.random)
            asked = [*later, *(each._replace(networks=False) for each in earlier)]
            found += self.of(asked, self.ensemble.replaying(log, pairs=True), stale=not split.is_replayed)
        return found

    def replayed(self, events: Sequences, unlearned: np.ndarray) -> list[Example]:
        """Return examples for some of each user's events from the position `unlearned`, which the networks lack."""
        settings, marked = self.ensemble.settings, events.sample.positions >= unlearned[events.sample.rows]
        asked = draw(events, marked, settings.evidence.replayed_events // 3, settings.data, self.random)
        return self.of(asked, self.ensemble.replaying(events, pairs=True)) if asked else []

    def of(self, asked: list[Request], ensemble: Ensemble, stale: bool = False) -> list[Example]:
        """Return the examples for some requests, given the ensemble that replays their log."""
        ranker, examples, done = cast(EvidenceRanker, ensemble.ranker), list[Example](), 0
        histories = [self._as_sent(each.history) for each in asked]
        for rows in ranker.chunks(histories, 1):
            for part in np.split(rows, np.flatnonzero(np.diff([asked[row].networks for row in rows])) + 1):
                examples += self._examples(ranker, [asked[row]._replace(history=histories[row]) for row in part], stale)
            self.progress("Gathering the evidence", done := done + len(rows), len(asked))
        return examples

    def _hides(self, what: str) -> bool:
        return self.random.random() < HIDDEN[what]

    def _as_sent(self, history: History) -> History:
        """Take from some requests what callers may leave out."""
        if len(history.items) and history.turn >= 0 and self._hides("times"):
            steps = steps_for(history.times, bool(self.ensemble.settings.data.baskets))
            history = history._replace(times=steps, at=np.nan)
        context = history.context * (self.random.random(len(history.context)) >= HIDDEN["context"])
        return history._replace(context=context) if len(history.items) or context.any() else history

    def _examples(self, ranker: EvidenceRanker, asked: list[Request], stale: bool) -> Iterator[Example]:
        counts, types, drops = ranker.counts, ranker.types, bool(self.ensemble.settings.data.exclude_seen)
        ruling = np.array(types.negative) | (np.array(types.seen) & drops)
        groups = {each: np.char.startswith(ranker.names, f"{each}: ") for each in ("trends", "votes")}
        candidates, _ = ranker.candidates([each.history for each in asked], asked[0].networks)
        for found, (history, wanted, networks, weight, first) in zip(candidates, asked, strict=True):
            keep = outside(found.items, distinct(history.items[ruling[history.types]]))
            keep &= self.listed[found.items] | (counts.pairs.events[found.items] > 0)
            hits = ~outside(found.items, distinct(wanted)) & keep
            if not hits.any() and self.random.random() >= MISSES_KEPT:
                continue
            known = found.known(counts.counts) * (networks and not self._hides("networks"))
            if stale and counts.timeline is not None:
                # With the end of each user held out, the networks know items that a server's would not know yet.
                times, firsts = counts.timeline.events.times, counts.trends.spans[0]
                back = int(max(self.random.uniform(-1, 1), 0) * STALENESS * len(times))
                known *= np.maximum(firsts[found.items], firsts[found.last]) <= times[max(history.turn - back - 1, 0)]
            prior, features, rest = found.inputs(known, ranker.items)
            for group, columns in groups.items():
                if self._hides(group):
                    features[:, columns] = 0
            best, share = features[found.unseen].max(0, initial=-1e3), min(RIVALS / max(keep.sum(), 1), 1)
            keep &= hits | (self.random.random(len(keep)) < share)
            # As in NDCG@10, each item of a basket counts in full, up to ten.
            each = min(DEPTH / len(wanted), 1) / (1 if hits.any() else MISSES_KEPT)
            shares = np.append(len(wanted) - hits.sum(), hits[keep]).astype(np.float32)
            if first >= 0:
                shares[np.append(False, found.items[keep] == first).argmax()] += len(wanted)
                shares /= 2
            yield Example(
                np.append(np.float32(rest), (prior - np.float32(np.log(share)) * ~hits)[keep]),
                np.vstack([best, features[keep]]).astype(np.float16),
                shares * np.float32(each),
                np.append(True, found.unseen[keep]),
                weight,
            )
