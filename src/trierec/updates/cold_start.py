"""Finding a model's cold items, and the offset that gives them their share of the lists."""

from dataclasses import replace

import numpy as np

from trierec.data.sequences import Sequences
from trierec.evaluation.metrics import DEPTH
from trierec.model import Model
from trierec.ranking.cold_start import ColdStart
from trierec.ranking.query import Query
from trierec.scorers.evidence.history import histories_in
from trierec.semantic_ids.similarity import nearest

CALIBRATION_HISTORIES = 250


def with_cold_start(model: Model) -> Model:
    """Return a model in which the items without events, unsold or added later, get their share of the lists."""
    # Without live counts, an added item's events do nothing for it until the networks have trained on them.
    added = (np.arange(len(model.items)) >= len(model.items) - model.added_items) & (model.weighting is None)
    # The paper's methods rank their own catalogue as the paper does.
    unsold = (model.trending == 0) & (model.method is None and model.preset not in ("tables", "paper"))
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
    active, cold, settings = model.active, model.cold.mask, model.settings.cold_start
    histories, depth = _typical_histories(model), int(np.clip(int((active & ~cold).sum()) // 2, 1, DEPTH))
    ruled_out = histories.where(model.types.ruling_out(histories, bool(model.settings.data.exclude_seen)))
    queries = [
        Query(
            int(histories.users[row]),
            each.items,
            each.times,
            each.types,
            [],
            depth,
            None,
            np.unique(ruled_out[row]),
            each.at,
        )
        for row, each in enumerate(histories_in(histories))
    ]
    masks = (active & ~cold, active & cold)
    if model.compiled is None:
        lists = [
            *zip(*(model.ranker.top([replace(each, mask=mask) for each in queries]) for mask in masks), strict=True)
        ]
    else:
        lists = [tuple(each) for each in model.compiled.top_under(queries, masks)]
    # A list's best cold item has to pass its last item, the second best the one before, and so on.
    pairs = [(old[::-1], new) for (_, old), (_, new) in lists if len(old) == depth]
    ordered = np.sort(np.concatenate([np.zeros(0), *(old[: len(new)] - new for old, new in pairs)]))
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
