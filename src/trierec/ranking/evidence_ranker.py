"""Ranking by one probability, the backbone's, which the evidence raises or lowers for the items that it speaks of.

Every scorer puts forward some candidates, and a learned weighting gives each of them a factor. An item's probability
is in proportion to the backbone's times that factor, which is a constant for all other items. So the best items are
found exactly: those with evidence by scoring them, and the others by a search that enters only the branches of the
trie that could still win.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trierec.evidence.live_counts import LiveCounts
from trierec.kernels.shortlists import distinct, outside, top_of
from trierec.ranking.backends import Backend, Compiled
from trierec.ranking.candidates import CONTENT_SCORE, Candidates, feature_names
from trierec.ranking.query import FUSED, NOTHING, Allowed, Query, Ranked, best_of, within
from trierec.ranking.ranker import Lists, Ranker
from trierec.ranking.weighting import Weighting
from trierec.scorers.history import History
from trierec.scorers.timeline import moment

MOST_SCORES = 2**25
"""A batch's queries times the catalogue's items, since a scan or an exact search may have to score them all."""


@dataclass(frozen=True)
class EvidenceRanker(Ranker):
    """Scorers whose first is the backbone, the live counts, and the weighting, unless that is yet to be learned."""

    backends: dict[str, Backend]
    counts: LiveCounts
    weighting: Weighting | None

    @property
    def is_compiled(self) -> bool:
        return self.counts.timeline is None and all(isinstance(each, Compiled) for each in self.backends.values())

    @cached_property
    def learned(self) -> list[str]:
        """The scorers that were fitted to the training events. The others read only the content."""
        return [name for name, each in self.backends.items() if not each.scorer.needs_content]

    @cached_property
    def names(self) -> list[str]:
        """The name of each feature of a candidate."""
        own = {name: each.scorer.feature_names for name, each in self.backends.items()}
        learned = {name: own.pop(name) for name in self.learned}
        return feature_names(learned, own, self.counts.feature_names)

    def reads(self, query: Query) -> bool:
        return len(query.items) > 0 or (self.counts.has_context and bool(query.context.any()))

    def chunks(self, histories: Sequence[History], k: int) -> Iterator[np.ndarray]:
        """No batch mixes empty histories with others."""
        if len(histories) == 1:
            yield np.zeros(1, np.int64)
            return
        lengths = np.array([len(each.items) for each in histories])
        if self.counts.timeline is None:
            order = lengths.argsort(kind="stable")
        else:
            order = np.lexsort(([moment(each) for each in histories], [each.turn for each in histories]))
        size = max(min((1024 if self.on_cpu else 8192) // max(k, 32), MOST_SCORES // self.items), 1)
        for run in np.split(order, np.flatnonzero(np.diff(lengths[order] > 0)) + 1):
            yield from (run[start : start + size] for start in range(0, len(run), size))

    def rank(
        self, histories: Sequence[History], k: int, filters: Sequence[list[Allowed]], parts: bool = False
    ) -> list[Lists]:
        found, states = self.candidates(histories)
        logits, totals = zip(*map(self._logits, found), strict=True)
        rankings = []
        for own in filters:
            passing = [allowed.passes(each.items) for each, allowed in zip(found, own, strict=True)]
            best, floors, rest = [], [], []
            for each, values, passes, allowed in zip(found, logits, passing, own, strict=True):
                places, scores = top_of(values, k, passes)
                best.append((each.items[places], scores))
                floors.append(float(scores[-1]) if len(scores) == k else -math.inf)
                rest.append(Allowed(allowed.mask, np.concatenate([allowed.blocked, each.items])))
            merged = (best_of(list(each), k) for each in zip(best, *self._others(states, k, rest, floors), strict=True))
            lists = {FUSED: [(items, scores - total) for (items, scores), total in zip(merged, totals, strict=True)]}
            for name in found[0].proposals if parts else ():
                lists[name] = [each.proposed(name, passes, k) for each, passes in zip(found, passing, strict=True)]
            rankings.append(lists)
        return rankings

    def candidates(self, histories: Sequence[History], networks: bool = True) -> tuple[list[Candidates], Any]:
        """Return each history's items with evidence, and the backbone's state.

        Args:
            networks: Ask the scorers that were fitted to the training events. Without, their features are uniform.
        """
        read, counts = [self.positive(each) for each in histories], self.counts
        asked = [name for name in self.backends if len(read[0].items) and (networks or name not in self.learned)]
        states = {name: self.backends[name].read(read) for name in asked}
        seen, count = [distinct(each.items) for each in histories], self.settings.candidates
        shortlists = {name: self.backends[name].shortlist(states[name], count, seen) for name in self._asked(states)}
        proposals = {name: [np.concatenate(both) for both in each] for name, each in shortlists.items()}
        lists = [[each.among for each in histories], *proposals.values()]
        if self.cold is not None and states:
            leaders = next(iter(shortlists.values()), [(NOTHING, NOTHING)] * len(histories))
            lists += self._cold_candidates(histories, states, [unseen for _, unseen in leaders])
        rows = zip(histories, seen, zip(*lists, strict=True), strict=True)
        counted = [counts.read(history, np.concatenate(each), self.cold, own) for history, own, each in rows]
        items = [each for each, _ in counted]
        proxies = [counts.proxies(each, self.cold) for each in items]
        features = {name: self._features(name, states, items, proxies) for name in self.backends}
        described, found = [name for name in self.backends if name not in self.learned], []
        for row, history in enumerate(read):
            learned = {name: features[name][row] for name in self.learned}
            evidence = [*(features[name][row] for name in described), counted[row][1]]
            own = {name: proposals[name][row] for name in self.learned if name in proposals}
            last = counts.proxies(history.items[-1:], self.cold)[0] if len(history.items) else -1
            found.append(
                Candidates(
                    items[row],
                    proxies[row],
                    outside(items[row], seen[row]),
                    last,
                    learned,
                    np.concatenate(evidence, 1),
                    own,
                )
            )
        return found, states.get(next(iter(self.backends)))

    def _asked(self, states: dict[str, Any]) -> list[str]:
        """Return the scorers that put items forward. Beside a generator, none scans a huge catalogue."""
        scorers = {name: each.scorer for name, each in self.backends.items()}
        scans = self.items <= self.settings.scan_limit or not any(each.generates for each in scorers.values())
        return [name for name in states if scans or not scorers[name].scans or scorers[name].needs_content]

    def _cold_candidates(
        self, histories: Sequence[History], states: dict[str, Any], leaders: list[np.ndarray]
    ) -> list[list[np.ndarray]]:
        """Return the cold items that are like each history or its leading items, and those that networks favour."""
        assert self.cold is not None
        count, cold = self.settings.candidates, self.cold
        near = [cold.closest(each.items, own, count) for each, own in zip(histories, leaders, strict=True)]
        readers = [name for name in self._asked(states) if name in self.learned]
        readers = [name for name in readers if self.backends[name].scorer.reads_content]
        return [near, *(self.backends[name].among(states[name], count, cold.items) for name in readers)]

    def _features(
        self, name: str, states: dict[str, Any], items: list[np.ndarray], proxies: list[np.ndarray]
    ) -> list[np.ndarray]:
        backend = self.backends[name]
        if name in states:
            return backend.features(states[name], items if backend.scorer.reads_content else proxies)
        width = len(backend.scorer.feature_names)
        value = -math.log(self.items) * (name in self.learned)
        return [np.full((len(each), width), value, np.float32) for each in items]

    @cached_property
    def _columns(self) -> np.ndarray:
        assert self.weighting is not None
        return self.weighting.columns_in(self.names)

    def _logits(self, found: Candidates) -> tuple[np.ndarray, float]:
        """Return the candidates' logits, on the scale of the backbone's scores, and the log of all items' total."""
        assert self.weighting is not None
        logits, features, rest = found.inputs(found.known(self.counts.counts), self.items)
        logits += self.weighting(features, self._columns, found.unseen) - np.float32(
            math.log(self.counts.settings.rest_factor)
        )
        if self.cold is not None:
            alike = features[:, self.names.index(CONTENT_SCORE)] if CONTENT_SCORE in self.names else 0
            logits += (found.proxies != found.items) * (self.cold.offset + self.cold.likeness * alike)
        most = float(logits.max(initial=rest))
        return logits, most + math.log(float(np.exp(logits - most).sum()) + math.exp(rest - most))

    def _trending(self, k: int, allowed: Allowed) -> Ranked:
        """Without a history, the recent events stand in for the backbone. These items come after every candidate."""
        passing = np.ones(self.items, bool) if allowed.mask is None else allowed.mask.copy()
        passing[allowed.blocked] = False
        items, values = top_of(np.log(self.counts.popular() + np.float32(1e-9)), k, passing)
        return items, values - np.float32(30)

    def _others(self, state: Any, k: int, filters: list[Allowed], floors: list[float]) -> list[list[Ranked]]:
        """Return the best items without evidence. An offset that holds cold items back holds for these too."""
        backbone, cold = next(iter(self.backends.values())), self.cold
        if state is None:
            return [[self._trending(k, each) for each in filters]]
        if cold is None or cold.offset >= 0:
            return [backbone.search(state, k, filters, floors)]
        if isinstance(backbone, Compiled) and -math.inf not in floors:
            # It returns all that reach the floor, and the offset only lowers.
            found = backbone.search(state, k, filters, floors)
            return [[(own, scores + (self.counts.proxies(own, cold) != own) * cold.offset) for own, scores in found]]
        unsold = cold.mask & (self.counts.pairs.events == 0)
        found = backbone.search(state, k, within(filters, unsold), [each - float(cold.offset) for each in floors])
        lowered = [(items, scores + cold.offset) for items, scores in found]
        return [backbone.search(state, k, within(filters, ~unsold), floors), lowered]
