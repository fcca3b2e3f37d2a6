import numpy as np
import pytest

from trierec.data.sequences import Sequences
from trierec.data.splits import Queries, Split
from trierec.evaluation.results import _slices

RARE, MIDDLING, POPULAR = 0, 1, 2


def slices(targets, lists, exclude_seen=False):
    """Three users have had item 5 and then the rare, the middling and the popular item."""
    training = Sequences.of([[RARE] + [MIDDLING] * 3 + [POPULAR] * 9])
    histories = Sequences.of([[5, RARE], [5, MIDDLING], [5, POPULAR]])
    queries = Queries(histories, Sequences.of(targets), np.zeros(3, bool))
    ranked = np.array([each + [-1] * (10 - len(each)) for each in lists])
    return _slices(ranked, queries, Split(training, np.array([[13, 13]]), True), 10, exclude_seen)


def test_each_target_counts_in_its_own_slices():
    found = slices(targets=[[7], [5, 8], [POPULAR]], lists=[[9], [5, 9, 8], [9, POPULAR]])
    second = 1 / np.log2(3)
    assert {name: (each["users"], each["recall@10"], each["ndcg@10"]) for name, each in found.items()} == {
        "new items": (2, 0.5, 0.25),
        "repeats": (2, 1, pytest.approx((1 + second) / 2)),
        "after a rare item": (1, 0, 0),
        "after a middling item": (1, 1, pytest.approx(1.5 / (1 + second))),
        "after a popular item": (1, 1, pytest.approx(second)),
    }


def test_repeats_are_left_out_where_they_cannot_be_recommended():
    found = slices(targets=[[7], [5, 8], [POPULAR]], lists=[[7], [8], [9]], exclude_seen=True)
    assert "repeats" not in found and found["new items"]["recall@10"] == 1


def test_a_log_without_repeats_is_sliced_by_popularity_alone():
    found = slices(targets=[[7], [8], [RARE]], lists=[[7], [8], [9]])
    assert list(found) == ["after a rare item", "after a middling item", "after a popular item"]
