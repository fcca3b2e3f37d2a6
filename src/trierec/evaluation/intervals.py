"""How sure a difference between two models is."""

import numpy as np

CONFIDENCE = 0.95
RESAMPLES, AT_ONCE = 4000, 200


def paired_interval(differences: np.ndarray) -> tuple[float, float]:
    """Return the percentile bootstrap interval of a mean, given each user's difference between two models.

    The same differences, in any order, give the same interval.
    """
    # A ranking metric takes few values, so drawing how often each occurs is far cheaper than drawing users.
    values, counts = np.unique(differences, return_counts=True)
    random, users = np.random.default_rng(0), len(differences)
    sums = [random.multinomial(users, counts / users, AT_ONCE) @ values for _ in range(RESAMPLES // AT_ONCE)]
    low, high = np.quantile(np.concatenate(sums) / users, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
