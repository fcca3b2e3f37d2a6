"""The plain live methods that a replay sets beside a model. They count the same events, and learn nothing."""

from itertools import product

import numpy as np
import pandas as pd

from trierec.config.presets import override
from trierec.data.sequences import Sequences
from trierec.evaluation.metrics import DEPTH
from trierec.evidence.context import row_of
from trierec.evidence.live_counts import LiveCounts
from trierec.evidence.pairs import pair_scores
from trierec.evidence.votes import count_votes
from trierec.kernels.shortlists import distinct, top_of
from trierec.model import Model
from trierec.ranking.query import Allowed, Query
from trierec.record.stock import Status
from trierec.scorers.catalogue import Catalogue
from trierec.scorers.timeline import moment
from trierec.semantic_ids.similarity import between

COOCCURRENCE, TREND = "live cooccurrence", "live trend, half-life"
NEIGHBOURS, BLEND, IN_CONTEXT = "live session neighbours", "live counts times trend", "live counts in context"

VARIANT = "/"
"""What follows this in a name tells apart the variants of one rival, of which a replay shows the best."""

EXPLANATIONS = {
    COOCCURRENCE: "The items that co-occur most with the user's latest ones, counted live.",
    NEIGHBOURS: "The other items of the users or sessions that are most like this one, found live.",
    BLEND: "Co-occurrence, plus likeness in content where items are described, times the trend.",
    IN_CONTEXT: "The items that were had most often with the request's value of one context column.",
}


class Rivals:
    """They start from the events of the `past`. Hand later events to `counts.observe`.

    Args:
        items: The size that the catalogue may grow to.
    """

    def __init__(self, model: Model, past: Sequences, items: int) -> None:
        settings = override(model.settings, {"evidence.sources": ["cooccurrence", "trends", "context"]})
        self.counts = LiveCounts(settings, Catalogue(np.zeros(items, np.int64)))
        self.counts.fit(past)
        self._since = -np.inf if model.ensemble.live_counts is None else model.ensemble.live_counts.voters.since

    def lists(self, model: Model, query: Query) -> dict[str, np.ndarray]:
        """Return each rival's best items for a query, given the model as it is at that time."""
        counts, settings, history = self.counts, self.counts.settings, model.ensemble.ranker.positive(query.history)
        recent = history.items[-settings.history :]
        near, strengths = pair_scores(counts.pairs, recent, settings.age_decay)
        now = moment(history) if len(recent) else 0.0
        voted, _, votes, _ = count_votes(*model.histories.voters(self._since).runs, history.items, history.times, now)
        items = distinct(np.concatenate([near, voted, counts.trends.leaders[counts.trends.leaders >= 0]]))
        pairs, voting = np.zeros(len(items)), np.zeros((len(items), votes.shape[1]))
        pairs[items.searchsorted(near)], voting[items.searchsorted(voted)] = strengths, votes
        # A plain method does not wait for several users before it offers an unlisted item.
        offered = model.statuses <= Status.UNLISTED
        passing = Allowed(offered, query.blocked).passes(items)
        items, pairs, voting = items[passing], pairs[passing], voting[passing]
        keys, events = counts.trend_scores()[:, items], counts.pairs.events[items]
        keys -= keys.max(1, keepdims=True, initial=0)
        scores = {COOCCURRENCE: pairs + 1e-5 * np.log1p(events)}
        scores |= {f"{TREND} {scale:g}": own for scale, own in zip(settings.half_lives, keys, strict=True)}
        # The columns are those of `votes.VOTES`: the votes by position, as STAN has them, by all items, and the recent.
        for (name, columns), rarity in product({"near": [1, 1, 2], "all": [3], "recent": [6]}.items(), (0, 0.25)):
            own = voting[:, columns].sum(1) / (events + 1) ** rarity
            scores[f"{NEIGHBOURS}{VARIANT}{name} {rarity}"] = own + 1e-6 * np.log1p(events)
        liked = pairs / pairs.max(initial=1e-9)
        if (content := model.ensemble.content) is not None and len(recent):
            liked = liked + 0.5 * between(content, items, recent[-5:]).clip(0).max(1, initial=0) ** 4
        trends = np.exp(keys)
        for scale, floor, power in product(range(len(keys)), (0.02, 0.3), (0.3, 1.0)):
            scores[f"{BLEND}{VARIANT}{scale} {floor} {power}"] = (liked + floor) * (trends[scale] + 0.01) ** power
        lists = {name: items[top_of(own.astype(np.float32), DEPTH)[0]] for name, own in scores.items()}
        for column, token in enumerate(query.context.tolist()):
            row = row_of(counts.leaders, token)
            usual = counts.leaders.items[row][(counts.leaders.items[row] >= 0) & (counts.leaders.tokens[row] == token)]
            usual = usual[offered[usual] & ~np.isin(usual, query.blocked)]
            lists[f"{IN_CONTEXT}{VARIANT}{column}"] = pd.unique(np.append(usual, lists[COOCCURRENCE]))[:DEPTH]
        return lists
