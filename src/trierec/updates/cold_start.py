"""Finding a model's cold items, and the offset that gives them their share of the lists."""

from dataclasses import replace

import numpy as np
import torch

from trierec.data.sequences import Sequences
from trierec.evaluation.metrics import DEPTH
from trierec.model import Model
from trierec.ranking.cold_start import ColdStart
from trierec.ranking.fusion import FUSED
from trierec.semantic_ids.similarity import nearest

CALIBRATION_HISTORIES = 500


def with_cold_start(model: Model) -> Model:
    """Return a model in which the items without events, unsold or added later, get their share of the lists."""
    # Without live counts, an added item's events do nothing for it until the networks have trained on them.
    added = (np.arange(len(model.items)) >= len(model.items) - model.added_items) & (model.weighting is None)
    # The paper's methods rank their own catalogue as the paper does.
    unsold = (model.trending == 0) & (model.method is None and model.preset != "paper")
    items = np.flatnonzero((model.counts == 0) & (added | unsold))
    if model.features is None or not len(items) or not model.settings.cold_start.most_share:
        return replace(model, cold=None)
    content = model.features.values
    neighbours = nearest(content, items, np.flatnonzero(model.counts), model.settings.cold_start.neighbours)
    cold = ColdStart(items, neighbours, np.zeros((), np.float32), content)
    return replace(model, cold=replace(cold, offset=np.array(_offset(replace(model, cold=cold)), np.float32)))


def _offset(model: Model) -> float:
    """Return what must be added to the cold items' scores for them to take their share of typical top-10 lists."""
    assert model.cold is not None
    fusion, histories, settings, gaps = model.fusion, _typical_histories(model), model.settings.cold_start, []
    active, cold = torch.tensor(model.active, device=fusion.device), model.cold.mask.to(fusion.device)
    depth = int(np.clip(int((active & ~cold).sum()) // 2, 1, DEPTH))
    for rows in fusion.chunks(histories, DEPTH):
        batch = histories.take(rows)
        allowed = fusion.filter(batch, bool(model.settings.data.exclude_seen))
        filters = [allowed.within(active & each, len(rows)) for each in (~cold, cold)]
        old, new = (each[FUSED][1] for each in fusion.rank(batch, depth, filters))
        # A list's best cold item has to pass its last item, the second best the one before, and so on.
        places = min(old.shape[1], new.shape[1])
        gaps.append((old.flip(1)[:, :places] - new[:, :places]).flatten())
    ordered = torch.cat(gaps)
    ordered = ordered[ordered.isfinite()].sort().values
    if not len(ordered):
        return 0.0
    share = settings.share * int((active & cold).sum()) / int(active.sum())
    share = min(max(share, settings.least_share), settings.most_share)
    return ordered[min(int(share * depth * len(histories)), len(ordered) - 1)].item() + 1e-4


def _typical_histories(model: Model) -> Sequences:
    """Return a sample of the users' histories or, in a model without them, of popular items, each alone."""
    if model.users is None:
        chances = model.counts / model.counts.sum()
        return Sequences.of(list(np.random.default_rng(0).choice(len(chances), (CALIBRATION_HISTORIES, 1), p=chances)))
    rows = np.flatnonzero(model.users.events.lengths)
    sample = model.users.events.take(rows[:: -(-len(rows) // CALIBRATION_HISTORIES)])
    return replace(sample, at=np.full(len(sample), model.newest)) if model.settings.data.real_times else sample
