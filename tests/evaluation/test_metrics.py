import ir_measures
import numpy as np
import pytest
from ir_measures import RR, R, nDCG

from trierec.data.sequences import Sequences
from trierec.evaluation.metrics import METRICS, means, per_user

MEASURES = {
    f"{name}@{k}": measure @ k for name, measure in {"recall": R, "ndcg": nDCG, "mrr": RR}.items() for k in (5, 10)
}


def test_one_item_at_rank_three():
    assert means(np.arange(10)[None], Sequences.of([[2]])) == pytest.approx(
        {"recall@5": 1, "recall@10": 1, "ndcg@5": 0.5, "ndcg@10": 0.5, "mrr@5": 1 / 3, "mrr@10": 1 / 3}
    )


def test_an_empty_list_scores_nothing():
    assert set(means(np.full((1, 10), -1), Sequences.of([[0]])).values()) == {0}


@pytest.mark.parametrize("largest_basket", [1, 15])
def test_each_users_metrics_equal_ir_measures(largest_basket):
    random = np.random.default_rng(0)
    ranked = np.stack([random.permutation(25)[:10] for _ in range(80)])
    ranked[::7, 4:] = -1
    targets = [random.permutation(25)[: random.integers(largest_basket) + 1] for _ in ranked]
    relevant = {str(user): {str(item): 1 for item in items} for user, items in enumerate(targets)}
    run = {
        str(user): {str(item): 10.0 - rank for rank, item in enumerate(items) if item >= 0}
        for user, items in enumerate(ranked)
    }
    ours = per_user(ranked, Sequences.of(targets))
    assert set(METRICS) == set(MEASURES)
    for name, measure in MEASURES.items():
        theirs = {int(each.query_id): each.value for each in ir_measures.iter_calc([measure], relevant, run)}
        assert ours[name].any()
        assert ours[name] == pytest.approx([theirs[user] for user in range(80)]), name
