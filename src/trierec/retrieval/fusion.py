"""A model as a list of scorers: each proposes items, all score them, and a weighted sum ranks them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trierec.config.settings import SearchSettings
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError
from trierec.models.generator import Generator
from trierec.models.scorer import Filter, FlatScorer, Scorer
from trierec.retrieval.beam import beam_search, exact_search

FUSED = "fusion"
"""What the ranking by all parts together is called, beside the parts' own."""

CPU_SLOTS = 800
"""The history items in a batch on a CPU, padding included."""

Ranking = tuple[Tensor, Tensor]
"""Items, best first, and their scores, `[batch, up to k]`. A score of minus infinity marks a place left empty."""


@dataclass(frozen=True)
class Ensemble:
    """Scorers by name, their weights, and how widely they search. An `exact` one finds the true top k."""

    scorers: dict[str, Scorer]
    weights: dict[str, float]
    settings: SearchSettings
    exact: bool = False

    def made_exact(self) -> "Ensemble":
        """Return the same with an exact search, which is in float32."""
        if len(self.scorers) > 1:
            raise TrieRecError(
                "Exact search needs a model of one part: a prefix bounds only its own generator's score, and this "
                f"model adds up {len(self.scorers)}. Train with --preset generative, or leave out --exact."
            )
        return replace(self, exact=True, settings=self.settings.model_copy(update={"precision": "float32"}))

    @property
    def device(self) -> torch.device:
        """Where the scorers are."""
        return next(iter(self.scorers.values())).device

    @torch.inference_mode()
    def rank(self, histories: Sequences, k: int, filters: Sequence[Filter]) -> list[dict[str, Ranking]]:
        """Return, under each filter, the top `k` of each part that proposes and, as `FUSED`, of the whole model."""
        states = self._encode(histories)
        proposals = self._propose(states, k, filters)
        if len(self.scorers) == 1:
            wholes = [next(iter(each.values())) for each in proposals]
        else:
            items, proposed = _union(proposals)
            scores = self._scores(states, items) @ torch.tensor([self.weights[name] for name in states]).to(self.device)
            wholes = []
            for mask in proposed:
                best, places = scores.masked_fill(~mask, -torch.inf).topk(min(k, items.shape[1]))
                wholes.append((items.gather(1, places), best))
        return [
            {name: (items[:, :k], scores[:, :k]) for name, (items, scores) in (parts | {FUSED: whole}).items()}
            for parts, whole in zip(proposals, wholes, strict=True)
        ]

    @torch.inference_mode()
    def candidates(
        self, histories: Sequences, k: int, filters: Sequence[Filter]
    ) -> tuple[Tensor, list[Tensor], Tensor]:
        """Return the proposed items, which were proposed under each filter, and all scores, `[batch, items, parts]`."""
        states = self._encode(histories)
        items, proposed = _union(self._propose(states, k, filters))
        return items, proposed, self._scores(states, items)

    def _precision(self, scorer: Scorer) -> torch.autocast:
        lower = self.settings.precision == "bfloat16" and isinstance(scorer, Generator)
        return torch.autocast(self.device.type, torch.bfloat16, enabled=lower)

    def _encode(self, histories: Sequences) -> dict[str, Any]:
        states = {}
        for name, scorer in self.scorers.items():
            with self._precision(scorer):
                states[name] = scorer.encode(histories)
        return states

    def _propose(self, states: dict[str, Any], k: int, filters: Sequence[Filter]) -> list[dict[str, Ranking]]:
        proposals: list[dict[str, Ranking]] = [{} for _ in filters]
        generates = any(isinstance(scorer, Generator) for scorer in self.scorers.values())
        count = max(k, self.settings.candidates)
        for name, scorer in self.scorers.items():
            scans = not generates or len(scorer.counts) <= self.settings.scan_limit
            if isinstance(scorer, Generator):
                search, width = (exact_search, k) if self.exact else (beam_search, max(k, self.settings.beam))
                for found, allowed in zip(proposals, filters, strict=True):
                    with self._precision(scorer):
                        found[name] = search(scorer, states[name], width, allowed)
            elif isinstance(scorer, FlatScorer) and scans and (scorer.proposes or len(self.scorers) == 1):
                scores = scorer.score_all(states[name])
                for found, allowed in zip(proposals, filters, strict=True):
                    best = allowed.apply(scores).topk(min(count, scores.shape[1]))
                    found[name] = (best.indices, best.values)
        return proposals

    def _scores(self, states: dict[str, Any], items: Tensor) -> Tensor:
        scores = []
        for name, scorer in self.scorers.items():
            with self._precision(scorer):
                scores.append(scorer.score(states[name], items))
        return torch.stack(scores, -1)


def _union(proposals: list[dict[str, Ranking]]) -> tuple[Tensor, list[Tensor]]:
    """Return each query's distinct proposed items, padded, and which of them were proposed under each filter."""
    lists = [
        torch.cat([items.masked_fill(scores == -torch.inf, -1) for items, scores in each.values()], 1)
        for each in proposals
    ]
    items = torch.cat(lists, 1).sort(1).values
    items[:, 1:].masked_fill_(items[:, 1:] == items[:, :-1], -1)
    items = items.sort(1, descending=True).values[:, : max(int((items >= 0).sum(1).max()), 1)].flip(1).contiguous()
    hits = [
        torch.zeros_like(items).scatter_add_(1, torch.searchsorted(items, each), (each >= 0).long()) for each in lists
    ]
    return items.clamp(min=0), [each > 0 for each in hits]


def seen_pairs(histories: Sequences, device: torch.device, wanted: np.ndarray | None = None) -> Tensor:
    """Return each distinct pair of a history and an item in it, `[2, pairs]`, for all histories or those wanted."""
    keep = histories.first_meetings() if wanted is None else histories.first_meetings() & wanted[histories.rows]
    return torch.from_numpy(np.stack([histories.rows[keep], histories.items[keep]])).to(device)


def chunks(histories: Sequences, ensemble: Ensemble, k: int) -> Iterator[np.ndarray]:
    """Yield the rows of batches of similar length, each small enough for the processor's cache."""
    widest = max(k, ensemble.settings.beam)
    size = max((2048 if ensemble.device.type == "cpu" else 32_768) // max(widest, 16), 1)
    if ensemble.exact:
        # At worst, an exact search is as wide as the catalogue.
        size = max(min(size // 4, 400_000 // len(next(iter(ensemble.scorers.values())).counts)), 1)
    order = np.argsort(histories.lengths, kind="stable")
    slots = np.minimum(histories.lengths[order], max(scorer.history for scorer in ensemble.scorers.values()))
    most_slots, start = CPU_SLOTS if ensemble.device.type == "cpu" else np.inf, 0
    while start < len(order):
        lengths = slots[start : start + size]
        count = max(int((lengths * np.arange(1, len(lengths) + 1) <= most_slots).sum()), 1)
        yield order[start : start + count]
        start += count
