import numpy as np
import pytest
from scipy import stats

from trierec.evaluation.intervals import paired_interval


def differences(users, seed):
    """Mostly zero, as those of a ranking metric are. The true mean is 0.06."""
    return np.random.default_rng(seed).choice([0.0, 1.0, 0.5, -0.5, -1.0], users, p=[0.8, 0.06, 0.08, 0.04, 0.02])


def test_the_interval_equals_scipys_percentile_bootstrap():
    sample = differences(500, 0)
    theirs = stats.bootstrap([sample], np.mean, method="percentile", random_state=0).confidence_interval
    assert paired_interval(sample) == pytest.approx(tuple(theirs), abs=0.002)


def test_about_95_intervals_in_100_hold_the_true_mean():
    intervals = np.array([paired_interval(differences(400, seed)) for seed in range(300)])
    assert 0.92 < ((intervals[:, 0] <= 0.06) & (intervals[:, 1] >= 0.06)).mean() < 0.98


def test_the_order_of_users_plays_no_part():
    sample = differences(100, 0)
    assert paired_interval(sample) == paired_interval(sample[::-1])


def test_equal_models_have_an_interval_of_zero_width():
    assert paired_interval(np.zeros(50)) == (0, 0)
