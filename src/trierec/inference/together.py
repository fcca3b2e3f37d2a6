"""What is bought with an item or a cart, from the past baskets that are most like it.

Only purchases count, since the items that a visitor merely looks at in turn are mostly substitutes.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from trierec.data.sequences import Sequences
from trierec.inference.predictor import Predictor
from trierec.inference.similar import alike
from trierec.scorers.evidence.history import SESSION
from trierec.scorers.evidence.shortlists import top_of

NEWEST = 1000
"""Of the baskets that have an item, this many are looked at."""

NEAREST = 300
"""The baskets that vote."""

SIZE, SHARPNESS, RARITY = 0.5, 2.0, 0.5
"""The powers of a basket's size, of its overlap with the cart, and of the rarity of each item that they share."""

HALF_LIFE = 0.2
"""A basket's vote halves with each such share of all baskets after it."""

DAMPING = 0.0
LIVE, POPULAR = 0.05, 1e-3
"""The weights of the live co-occurrence and of popularity, which speak where the baskets are silent."""

STAND_INS = 5
"""An item that was never bought with anything borrows the baskets of this many that are like it."""


class Baskets(NamedTuple):
    """The baskets with two items or more, oldest first, and for each item those that have it.

    Attributes:
        items: Those of basket `n` are `items[starts[n]:starts[n + 1]]`. `first` divides `having` likewise.
    """

    starts: np.ndarray
    items: np.ndarray
    first: np.ndarray
    having: np.ndarray

    @classmethod
    def of(cls, purchases: Sequences, items: int, gap: float) -> "Baskets":
        """Group each user's purchases. One that follows the last by more than `gap` opens a new basket."""
        opens = (purchases.positions == 0) | (np.diff(purchases.times, prepend=0) > gap)
        ranks = np.argsort(np.argsort(purchases.times[opens], kind="stable"))
        numbers, bought = np.divmod(np.unique(ranks[np.cumsum(opens) - 1] * items + purchases.items), items)
        sizes = np.bincount(numbers)
        bought, sizes = bought[sizes[numbers] > 1], sizes[sizes > 1]
        having = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)[np.argsort(bought, kind="stable")]
        first = np.append(0, np.cumsum(np.bincount(bought, minlength=items)))
        return cls(np.append(0, np.cumsum(sizes)), bought.astype(np.int32), first, having)

    def votes(self, cart: np.ndarray, items: int) -> np.ndarray:
        """Return each item's votes from the baskets that are most like a cart."""
        found, weights = _overlaps(self, cart[cart < len(self.first) - 1], NEWEST, RARITY)
        sizes, later = self.starts[found + 1] - self.starts[found], 1 - (found + 1) / max(len(self.starts) - 1, 1)
        weights = weights**SHARPNESS / sizes**SIZE * 0.5 ** (later / HALF_LIFE)
        nearest = top_of(weights, NEAREST)[0]
        votes = _votes(self, found[nearest], weights[nearest], items)
        votes[: len(self.first) - 1] /= (np.diff(self.first) + 1) ** DAMPING
        return votes


def together_scores(predictor: Predictor, cart: np.ndarray) -> np.ndarray:
    """Return each item's share of what is bought with a cart."""
    model, baskets = predictor.model, predictor.lasting(baskets_of)
    votes = baskets.votes(cart, len(model.active))
    if not votes.any() and model.content is not None:
        stand_ins = top_of(
            alike(model.content, cart, slice(len(baskets.first) - 1)), STAND_INS, np.diff(baskets.first) > 0
        )
        votes = baskets.votes(stand_ins[0], len(model.active))
        votes[stand_ins[0]] = 0
    scores = POPULAR * predictor.trending()
    for weight, each in ((1.0, votes), (LIVE, model.cooccurrence(cart))):
        each[cart] = 0
        scores = scores + each * (weight / max(each.sum(), 1e-30))
    return scores


def baskets_of(predictor: Predictor) -> Baskets:
    """Return a model's baskets. In a log that has none as such, the purchases of one visit are a basket."""
    model, data = predictor.model, predictor.model.settings.data
    events = Sequences.of([]) if model.users is None else model.users.events
    gap = SESSION if data.real_times and not data.baskets else 0.0
    return Baskets.of(events.where(predictor.buying[events.event_types]), len(model.active), gap)


@njit(cache=True, nogil=True)
def _overlaps(baskets: Baskets, cart: np.ndarray, newest: int, rarity: float) -> tuple[np.ndarray, np.ndarray]:
    overlaps = np.zeros(len(baskets.starts) - 1, np.float32)
    for item in cart:
        start, end = baskets.first[item], baskets.first[item + 1]
        weight = (end - start + 1.0) ** -rarity
        for basket in baskets.having[max(start, end - newest) : end]:
            overlaps[basket] += weight
    found = np.flatnonzero(overlaps)
    return found, overlaps[found]


@njit(cache=True, nogil=True)
def _votes(baskets: Baskets, voters: np.ndarray, weights: np.ndarray, items: int) -> np.ndarray:
    votes = np.zeros(items, np.float32)
    for number, basket in enumerate(voters):
        for item in baskets.items[baskets.starts[basket] : baskets.starts[basket + 1]]:
            votes[item] += weights[number]
    return votes
