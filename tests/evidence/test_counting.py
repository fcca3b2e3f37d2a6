"""The compiled counters against their definitions."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trierec.config.presets import resolve
from trierec.data.sequences import Sequences
from trierec.evidence.features import fill_trends
from trierec.evidence.live_counts import LiveCounts
from trierec.evidence.pairs import AFTER, BEFORE, NEXT, count_pairs, no_pairs, pair_scores
from trierec.evidence.trends import WINDOW, count_trends, leading, no_trends, recent_shares
from trierec.kernels.shortlists import top_unseen
from trierec.scorers.catalogue import Catalogue
from trierec.scorers.timeline import Counted
from trierec.training.evidence_prior import EvidencePrior

ITEMS = np.arange(12)
logs = st.lists(st.lists(st.integers(0, 11), min_size=1, max_size=9), min_size=1, max_size=8)


def weights_between(pairs, items, history):
    """The weights of each item as a neighbour of each of the history's, `[items, history, 3]`."""
    found = pairs.neighbours[history] == items[:, None, None]
    return (found[..., None] * pairs.weights[history]).sum(2)


def pairs_of(sequences, items=12, reach=3, decay=0.5):
    log = Sequences.of(sequences)
    pairs, events = no_pairs(items, 32), Counted.of(replace(log, times=np.arange(len(log.items), dtype=float)), reach)
    count_pairs(pairs, events.items, events.places, events.depths, events.repeated, decay, False)
    return pairs


@given(logs)
def test_pairs_equal_their_definition(sequences):
    expected = defaultdict(float)
    for items in sequences:
        for place, item in enumerate(items):
            for gap in range(1, min(place, 3) + 1):
                earlier = items[place - gap]
                expected[item, earlier, NEXT] += gap == 1
                expected[item, earlier, AFTER] += 0.5 ** (gap - 1)
                expected[earlier, item, BEFORE] += 0.5 ** (gap - 1)
    pairs = pairs_of(sequences)
    assert all(value == expected[key] for key, value in np.ndenumerate(weights_between(pairs, ITEMS, ITEMS)))
    assert pairs.repeats.sum() == sum(len(items) - len(set(items)) for items in sequences)


def test_a_full_row_keeps_its_strong_pairs_and_still_takes_new_ones():
    pairs = pairs_of([[0, 1]] * 3 + [[0, item] for item in range(2, 500)], items=500)
    weights = weights_between(pairs, np.arange(500), ITEMS[:1])[:, 0, AFTER]
    assert weights[1] == 3 and weights[499] == 1 and np.count_nonzero(weights) == 32


@given(
    st.lists(st.integers(-3, 40), min_size=1, max_size=30, unique=True), st.sets(st.integers(0, 29)), st.integers(1, 6)
)
def test_a_shortlist_has_the_best_items_with_and_without_the_seen(scores, seen, count):
    order = [item for item in np.argsort(scores)[::-1] if scores[item] > 0]
    found = top_unseen(np.arange(len(scores)), np.array(scores, float), 0.0, np.array(sorted(seen), np.int64), count)
    assert np.concatenate(found).tolist() == order[:count] + [item for item in order if item not in seen][:count]


def trends_of(items, times):
    trends = no_trends(12, [4.0, 100.0], 0)
    count_trends(trends, 2, np.array(items), np.array(times, float), np.zeros(len(items), np.int8))
    fill_trends(features := np.zeros((12, 6), np.float32), trends, ITEMS)
    return np.expm1(features[:, 4:]) / 10


@given(st.lists(st.integers(0, 11), min_size=1, max_size=60), st.sets(st.integers(0, 11), max_size=3))
def test_the_leaders_of_a_trend_are_its_top_items_without_a_scan(items, seen):
    trends = no_trends(12, [4.0], 0)._replace(leaders=np.full((1, 5), -1, np.int32))
    count_trends(trends, 1, np.array(items), 1e9 + np.arange(len(items)), np.zeros(len(items), np.int8))
    order = [item for item in np.argsort(-trends.keys[0]) if item in items]
    expected = {*order[:2], *[item for item in order if item not in seen][:2]}
    assert set(leading(trends, np.array(sorted(seen), np.int64), 2)) == expected


@given(st.lists(st.integers(0, 11), min_size=1, max_size=40))
def test_a_count_halves_after_its_half_life_in_events(items):
    ages = np.arange(len(items))[::-1]
    expected = np.stack([np.bincount(items, 0.5 ** (ages / each), 12) for each in (4, 100)], 1)
    assert trends_of(items, 1e9 + np.arange(len(items))) == pytest.approx(expected, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("wrong", [0.0, 1e15])
def test_one_absurd_time_leaves_the_other_items_trends_as_they_were(wrong):
    items, times = [1, 2] * 20 + [5] + [3] * 4, 1e9 + np.arange(45)
    usual, odd = trends_of(items, times), trends_of(items, np.where(np.arange(45) == 40, wrong, times))
    assert odd[:4] == pytest.approx(usual[:4], rel=1e-5) and (odd[5] <= usual[5]).all()


def test_a_late_event_has_faded_already():
    counts = trends_of([1] * 40 + [2, 3], [*range(40), 20, 41])
    assert 0 < counts[2, 0] < 0.1 < counts[3, 0]


def test_the_evidence_for_a_training_target_comes_from_other_users_alone():
    sequences = [[0, 1, 2], [0, 3], [0, 3], [4, 5, 6]]
    prior = EvidencePrior(resolve(), Sequences.of(sequences), 12)
    items, scores = prior.evidence(np.array([0, 3, 8]))
    assert [set(items[row, scores[row] > 0]) for row in range(3)] == [{3}, {1, 2, 3}, set()]
    served = dict(zip(*pair_scores(pairs_of(sequences, reach=10, decay=0.8), ITEMS[:1], 0.7), strict=True))
    assert scores[0, 0] == pytest.approx(served[3])


@given(st.lists(st.lists(st.integers(0, 499), min_size=1, max_size=5), min_size=1, max_size=8))
def test_the_scores_of_a_history_add_up_its_pairs(sequences):
    pairs, history = pairs_of(sequences, items=500), np.array(sequences[0][:2])
    weights = weights_between(pairs, np.arange(500), history)
    scales = 0.7 ** np.arange(len(history))[::-1] / np.sqrt(pairs.events[history] + 1)
    expected = (weights[..., AFTER] + weights[..., BEFORE] / 2) @ scales / (pairs.events + 1) ** 0.25
    items, scores = pair_scores(pairs, history, 0.7)
    assert np.bincount(items, scores, 500) == pytest.approx(expected, rel=1e-5) and len(set(items)) == len(items)


def no_counts():
    return LiveCounts(resolve(overrides={"data.real_times": True}), Catalogue(np.ones(12, np.int64)))


def counts_of(sequences):
    """Each user's events follow those of the user before."""
    events, counts = Sequences.of(sequences), no_counts()
    counts.fit(events := replace(events, times=1e9 + np.arange(len(events.items))))
    return counts, events


def test_one_visitor_s_many_events_on_an_item_count_once():
    counts, events = counts_of([[1], [1], [1], [2] * 40 + [3]])
    assert counts.trending().argmax() == recent_shares(events, 12)[:2].argmax() == 1
    assert counts.pairs.events[2] == 1 and weights_between(counts.pairs, ITEMS[2:4], ITEMS[2:3])[
        :, 0, AFTER
    ].tolist() == [0, 1]


@pytest.mark.parametrize(("between", "counted"), [(WINDOW - 1, 1), (WINDOW, 2)])
def test_a_repeat_counts_again_once_the_log_has_moved_on(between, counted):
    assert counts_of([[2, *[1] * between, 2]])[0].pairs.events[2] == counted


@given(st.lists(st.integers(0, 6000), max_size=8))
def test_counts_do_not_depend_on_how_events_are_cut_into_batches(cuts):
    random = np.random.default_rng(0)
    events = Sequences.of(random.integers(12, size=(600, 10)))
    events = Counted.of(replace(events, times=1e9 + np.sort(random.integers(3000, size=(600, 10))).ravel()), 10)
    events = events[np.argsort(np.arange(6000) + random.integers(300, size=6000))]
    whole, pieces = no_counts(), no_counts()
    whole.observe(events)
    for start, end in pairwise([0, *sorted(cuts), 6000]):
        pieces = LiveCounts.load(resolve(overrides={"data.real_times": True}), Catalogue(pieces.counts), pieces.save())
        pieces.observe(events[start:end])
    assert 0 < whole.pairs.repeats.sum() < events.repeated.sum()
    assert all(each.tobytes() == pieces.save()[name].tobytes() for name, each in whole.save().items())
