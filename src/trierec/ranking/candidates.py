"""One request's items with evidence, and the features that the weighting reads about each."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trierec.jit import kernel
from trierec.kernels.layers import log1p
from trierec.kernels.shortlists import distinct, outside, top_of
from trierec.ranking.query import Ranked

LIFT = "lift by the backbone"
"""The feature for how far the backbone's log-probability exceeds that of a guess, and 0 if it is not known."""

CONTENT_SCORE = "content: score"


def feature_names(
    learned: Mapping[str, Sequence[str]], described: Mapping[str, Sequence[str]], counted: Sequence[str]
) -> list[str]:
    """Return the names of the columns of `Candidates.inputs`, given those of each scorer's features and the counts'."""
    own, content = (
        [f"{scorer}: {name}" for scorer, names in group.items() for name in names] for group in (learned, described)
    )
    return [
        *own,
        *(f"{name}, below the best" for name in own),
        "known",
        LIFT,
        "left by the backbone",
        "training events",
        *content,
        *counted,
    ]


class Candidates(NamedTuple):
    """They do not depend on the request's filters or its k.

    Attributes:
        items: Ascending.
        proxies: The same, with each cold item replaced by the trained item most like it.
        unseen: Marks those that are not in the history.
        last: The history's last item or its proxy, or -1.
        learned: The features from each scorer that was fitted to the training events, `[items, features]`.
        evidence: What the content and the counts say, likewise.
        proposals: The items that each of the `learned` scorers put forward.
    """

    items: np.ndarray
    proxies: np.ndarray
    unseen: np.ndarray
    last: int
    learned: dict[str, np.ndarray]
    evidence: np.ndarray
    proposals: dict[str, np.ndarray]

    def known(self, trained: np.ndarray) -> np.ndarray:
        """Return the events of each that the networks `trained` on; none if they did not know the last item read."""
        return trained[self.proxies] * (self.last >= 0 and trained[self.last] > 0)

    def inputs(self, known: np.ndarray, items: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the prior and the features, without what was learned about the items that are not `known`.

        The third value is the logarithm of the probability that the backbone leaves to the other of all `items`.
        """
        return _inputs(np.concatenate(list(self.learned.values()), 1), self.evidence, known, -math.log(items))

    def proposed(self, name: str, passing: np.ndarray, k: int) -> Ranked:
        """Return the best of one scorer's own proposals that pass."""
        own = passing & ~outside(self.items, distinct(self.proposals[name]))
        places, scores = top_of(self.learned[name][:, 0].copy(), k, own)
        return self.items[places], scores


@kernel
def _inputs(
    learned: np.ndarray, evidence: np.ndarray, known: np.ndarray, uniform: float
) -> tuple[np.ndarray, np.ndarray, float]:
    width = learned.shape[1]
    prior, best = np.empty(len(learned), np.float32), np.full(width, -1e4, np.float32)
    features, taken = np.zeros((len(learned), 2 * width + 4 + evidence.shape[1]), np.float32), 0.0
    for row in range(len(learned)):
        taken += math.exp(learned[row, 0])
        prior[row] = learned[row, 0] if known[row] else uniform
        for column in range(width if known[row] else 0):
            best[column] = max(best[column], learned[row, column])
    rest = math.log(max(1 - taken, 1e-4))
    for row in range(len(learned)):
        for column in range(width if known[row] else 0):
            features[row, column], features[row, width + column] = (
                learned[row, column],
                learned[row, column] - best[column],
            )
        features[row, 2 * width], features[row, 2 * width + 1] = known[row] > 0, prior[row] - uniform
        features[row, 2 * width + 2], features[row, 2 * width + 3] = rest, log1p(np.float32(known[row]))
        for column in range(evidence.shape[1]):
            features[row, 2 * width + 4 + column] = evidence[row, column]
    return prior, features, rest
