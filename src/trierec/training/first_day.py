"""The weighting of a shop that has too few events to learn one from."""

from collections.abc import Callable

import numpy as np

from trierec.evaluation.metrics import DEPTH
from trierec.ranking.candidates import CONTENT_SCORE, LIFT
from trierec.ranking.weighting import Weighting
from trierec.training.examples import Example

FEWEST, ENOUGH = 30, 1500
"""Between so many examples, a learned weighting has to prove itself against the fixed one."""

WEIGHTS = {
    LIFT: -1.0,
    CONTENT_SCORE: 1.2,
    "cooccurrence: after, by recency": 0.4,
    "cooccurrence: before, by recency": 0.25,
    "votes: by all items": 0.1,
    "repeats: strength": 0.5,
    "request: events": 0.7,
    "trends: scale 2": 0.25,
}
"""The networks are not believed. Content leads until there are counts."""

BOOST = 5.0
"""Puts the candidates before the items of which only the networks speak."""


def fixed_weighting(names: list[str]) -> Weighting:
    """Return a plain sum of those of some features that `WEIGHTS` names."""
    read = [name for name in WEIGHTS if name in names]
    arrays = {
        "ranges": np.tile([[-1e4], [1e4], [0], [1]], len(read)),
        "direct.weight": np.array([[WEIGHTS[name] for name in read]]),
        "hidden.0.weight": np.zeros((2, len(read))),
        "hidden.0.bias": np.zeros(2),
        "hidden.2.weight": np.zeros((1, 2)),
        "output.weight": np.zeros((1, 1)),
        "output.bias": np.array([BOOST]),
    }
    return Weighting(read, {name: each.astype(np.float32) for name, each in arrays.items()})


def is_worth_learning(examples: list[Example], names: list[str], learn: Callable[[list[Example]], Weighting]) -> bool:
    """Tell whether a weighting that learns from half of some examples ranks the other half clearly better."""
    if not FEWEST <= len(examples) < ENOUGH:
        return len(examples) >= ENOUGH
    halves, fixed = (examples[: len(examples) // 2], examples[len(examples) // 2 :]), fixed_weighting(names)
    gains = np.concatenate(
        [_ndcg(learn(other), names, own) - _ndcg(fixed, names, own) for own, other in (halves, halves[::-1])]
    )
    return bool(gains.mean() > gains.std() / len(gains) ** 0.5)


def _ndcg(weighting: Weighting, names: list[str], examples: list[Example]) -> np.ndarray:
    columns, found = weighting.columns_in(names), []
    for each in examples:
        # An example's first row holds the best of each feature.
        logits = each.prior + weighting(each.features.astype(np.float32), columns, np.arange(len(each.prior)) == 0)
        hits = each.targets[1:][np.argsort(-logits[1:])[:DEPTH]]
        found.append(hits @ (1 / np.log2(np.arange(len(hits)) + 2)) / each.targets.sum())
    return np.array(found)
