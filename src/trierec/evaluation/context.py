"""What each context column and each attribute is worth."""

from typing import Any

import numpy as np

from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.evaluation.intervals import paired_interval
from trierec.evaluation.metrics import DEPTH, per_user
from trierec.evaluation.ranking import padded
from trierec.evaluation.requests import draw
from trierec.kernels.shortlists import distinct, top_of
from trierec.progress import Progress
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.query import FUSED, Allowed

REQUESTS = 1500


def measure_context(ensemble: Ensemble, split: Split, active: np.ndarray, progress: Progress) -> dict[str, Any]:
    """Return the entry `context` of a model's results, or no entry if it reads none.

    Test events on an item that is new to the user are asked about, of users without a past too. The entry has their
    number as `requests`, the `ndcg@10`, and under `columns` that `without` each, with the `interval` of its gain.
    """
    columns, events, data = ensemble.settings.data.token_columns, split.sequences.sample, ensemble.settings.data
    if not columns or ensemble.live_counts is None or not ensemble.live_counts.has_context:
        return {}
    dropping = data.model_copy(update={"exclude_seen": True, "baskets": False})
    asked = draw(
        split.sequences, events.positions >= split.cuts[events.rows, 1], REQUESTS, dropping, np.random.default_rng(0)
    )
    if not asked:
        return {}
    ranker, lists = ensemble.testing(split).ranker, dict[tuple[int, int], np.ndarray]()
    counts, hidden = getattr(ranker, "counts"), 1 - np.eye(len(columns) + 1, len(columns), dtype=np.int64)  # noqa: B009
    histories = [each.history if split.is_replayed else each.history._replace(at=np.nan, turn=-1) for each in asked]
    for done, row in enumerate(np.concatenate(list(ranker.chunks(histories, DEPTH)))):
        history = histories[row]
        allowed = Allowed(active, distinct(history.items))
        # With every column comes first, which brings the counts to the request's time.
        for column in range(len(columns), -1, -1):
            own = history._replace(context=history.context * hidden[column])
            if len(own.items) or own.context.any():
                lists[column, row] = ranker.rank([own], DEPTH, [[allowed]])[0][FUSED][0][0]
            else:
                lists[column, row] = top_of(counts.popular(), DEPTH, active)[0]
        progress("Weighing the context", done + 1, len(asked))
    targets = Sequences.of([each.targets for each in asked])
    *without, whole = (
        per_user(padded([lists[column, row] for row in range(len(asked))]), targets)[f"ndcg@{DEPTH}"]
        for column in range(len(columns) + 1)
    )
    worth = {
        name: {"without": float(own.mean()), "interval": list(paired_interval(whole - own))}
        for name, own in zip(columns, without, strict=True)
    }
    return {"context": {"requests": len(asked), f"ndcg@{DEPTH}": float(whole.mean()), "columns": worth}}
