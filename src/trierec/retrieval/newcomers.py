"""A place in the ranking for items that were added after training and that nobody has met yet.

Most parts of a model bury such an item. So the parts that read content score it themselves, the others lend it their
scores of the trained items most like it, and one offset sets the share of all lists that newcomers take.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from trierec.data.sequences import Sequences
from trierec.evaluation.metrics import DEPTH
from trierec.models.baselines.likeness import Likeness
from trierec.models.baselines.sasrec import SASRec
from trierec.models.batch import Batch
from trierec.models.scorer import Filter
from trierec.retrieval.fusion import FUSED, Ensemble, Ranking, chunks, seen_pairs
from trierec.semantic_ids.trie import common_prefix

LENDERS = 3
"""The trained items whose scores a newcomer borrows."""

SHARE, LEAST_SHARE, MOST_SHARE = 0.6, 0.002, 0.1
"""Newcomers' share of top-10 places is the first times their share of the catalogue, kept between the other two."""

CLUES = 3
"""Where no part reads content, newcomers are proposed for being like this many of the newest and of the best items."""


def nearest(features: np.ndarray, items: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """Return the items of `among` that are most like each of `items` in content, `[items, up to count]`."""
    left, right = (_comparable(torch.from_numpy(features[each])) for each in (items, among))
    rows = max(2**24 // len(among), 1)
    best = [_likeness(chunk, right).topk(min(count, len(among))).indices for chunk in left.split(rows)]
    return among[torch.cat(best).numpy()]


def _comparable(features: Tensor) -> Tensor:
    return nn.functional.normalize(features, dim=-1) if features.is_floating_point() else features


def _likeness(left: Tensor, right: Tensor) -> Tensor:
    """Return the cosines of unit vectors, or the lengths of the prefixes that given semantic IDs share."""
    return left @ right.T if left.is_floating_point() else common_prefix(left[None], right[None])[0].float()


@dataclass(frozen=True)
class Newcomers:
    """What is stored about them.

    Attributes:
        items: Their `item_num`s, ascending.
        lenders: The trained items most like each, `[newcomers, lenders]`.
        offset: What is added to their scores, as an array of no dimensions.
    """

    items: np.ndarray
    lenders: np.ndarray
    offset: np.ndarray


@dataclass(frozen=True)
class Welcome:
    """An ensemble whose ranking has newcomers merged into it. `features` describe every item."""

    ensemble: Ensemble
    newcomers: Newcomers
    features: np.ndarray

    @torch.inference_mode()
    def rank(self, histories: Sequences, k: int, allowed: Filter) -> Ranking:
        """Return the top `k` of the items that pass. As ever, a filter does not change an item's score."""
        items, scores = (torch.cat(pair, 1) for pair in zip(*self._apart(histories, k, allowed), strict=True))
        scores, places = scores.sort(dim=1, descending=True, stable=True)
        return items.gather(1, places[:, :k]), scores[:, :k]

    @torch.inference_mode()
    def calibrated(self, histories: Sequences, active: np.ndarray, exclude_seen: bool) -> Newcomers:
        """Return the newcomers with the offset that gives them their share of these histories' top 10."""
        device, gaps = self.ensemble.device, []
        depth = int(np.clip((active.sum() - active[self.newcomers.items].sum()) // 2, 1, DEPTH))
        for rows in chunks(histories, self.ensemble, DEPTH):
            batch, mask_of = histories.take(rows), torch.zeros(len(rows), dtype=torch.int64, device=device)
            seen = seen_pairs(batch, device) if exclude_seen else None
            (_, old), (_, new) = self._apart(
                batch, depth, Filter(torch.tensor(active[None], device=device), mask_of, seen)
            )
            # A list's best newcomer has to pass its last item, the second best the one before, and so on.
            places = min(old.shape[1], new.shape[1], depth)
            gaps.append((old.flip(1)[:, :places] - new.topk(places).values).flatten())
        ordered = torch.cat(gaps)
        ordered = ordered[ordered.isfinite()].sort().values
        if not len(ordered):
            return self.newcomers
        share = np.clip(SHARE * active[self.newcomers.items].sum() / active.sum(), LEAST_SHARE, MOST_SHARE)
        gap = ordered[min(int(share * depth * len(histories)), len(ordered) - 1)]
        return replace(self.newcomers, offset=np.array(self.newcomers.offset + gap.item() + 1e-4, np.float32))

    @cached_property
    def _items(self) -> Tensor:
        return torch.tensor(self.newcomers.items, device=self.ensemble.device)

    @cached_property
    def _lenders(self) -> Tensor:
        return torch.tensor(self.newcomers.lenders, device=self.ensemble.device)

    @cached_property
    def _places(self) -> Tensor:
        """Each item's place among the newcomers, or -1."""
        places = torch.full((len(self.features),), -1, device=self.ensemble.device)
        places[self._items] = torch.arange(len(self._items), device=places.device)
        return places

    @cached_property
    def _content(self) -> Tensor:
        return _comparable(torch.from_numpy(self.features[self.newcomers.items]))

    @cached_property
    def _tables(self) -> dict[str, Tensor]:
        """The newcomers' vectors in each part that reads content."""
        scorers = self.ensemble.scorers.items()
        return {name: s.table[self._items] for name, s in scorers if isinstance(s, SASRec) and s.project is not None}

    def _apart(self, histories: Sequences, k: int, allowed: Filter) -> tuple[Ranking, Ranking]:
        """Return the best trained items, and the proposed newcomers in no order."""
        ensemble, (for_old, for_new) = self.ensemble, self._filters(allowed, len(histories))
        old = ensemble.rank(histories, k, [for_old])[0][FUSED]
        states = {name: scorer.encode(histories) for name, scorer in ensemble.scorers.items()}
        read = [ensemble.weights[name] * states[name] @ table.T for name, table in self._tables.items()]
        promise = torch.stack(read).sum(0) if read else self._like_clues(histories, old)
        proposed = len(self._items) if ensemble.exact else min(max(k, DEPTH), len(self._items))
        promise, places = for_new.apply(promise).topk(proposed)
        lenders, lent = self._lenders[places], torch.zeros_like(self._lenders[places], dtype=torch.float32)
        for name, scorer in ensemble.scorers.items():
            if isinstance(scorer, Likeness):
                lent += ensemble.weights[name] * scorer.score(states[name], self._items[places])[..., None]
            elif name not in self._tables:
                lent += ensemble.weights[name] * scorer.score(states[name], lenders.flatten(1)).view_as(lenders)
        scores = lent.logsumexp(-1) + (promise if read else 0) + float(self.newcomers.offset)
        return old, (self._items[places], scores.masked_fill(promise == -torch.inf, -torch.inf))

    def _filters(self, allowed: Filter, queries: int) -> tuple[Filter, Filter]:
        """Split a filter into one for the trained items, and one by place among the newcomers."""
        masks, mask_of, blocked = allowed.masks, allowed.mask_of, allowed.blocked
        if masks is None:
            masks, mask_of = torch.ones_like(self._places, dtype=torch.bool)[None], self._places.new_zeros(queries)
        old = replace(allowed, masks=masks & (self._places < 0), mask_of=mask_of)
        if blocked is not None:
            blocked = torch.stack([blocked[0], self._places[blocked[1]]])[:, self._places[blocked[1]] >= 0]
        return old, Filter(masks[:, self._items], mask_of, blocked)

    def _like_clues(self, histories: Sequences, old: Ranking) -> Tensor:
        newest = Batch.of(histories, CLUES)
        clues = torch.cat([newest.items, old[0][:, :CLUES].cpu()], 1)
        real = torch.cat([newest.windows >= 0, old[1][:, :CLUES].isfinite().cpu()], 1)
        content = _comparable(torch.from_numpy(self.features[clues.flatten().numpy()]))
        likeness = _likeness(content, self._content).unflatten(0, clues.shape)
        return likeness.masked_fill_(~real[..., None], -torch.inf).amax(1).to(self.ensemble.device)
