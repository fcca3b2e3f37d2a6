"""What is bought with an item or a cart, from the past baskets that had its items.

Only purchases count, since the items that a visitor merely looks at in turn are mostly substitutes.
"""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from trierec.data import disk
from trierec.data.sequences import Sequences, ranges
from trierec.evidence.pairs import pair_scores
from trierec.jit import exact_kernel
from trierec.kernels.shortlists import top_of
from trierec.model import Model
from trierec.queries.explanations import ALSO_WITH, LIKE, OFTEN_AFTER, OFTEN_WITH, SOMETIMES_AFTER, Explanation, explain
from trierec.queries.predictor import Predictor
from trierec.queries.request import ItemsRequest, example
from trierec.queries.similar import alike
from trierec.queries.support import basket_starts, stored_events
from trierec.ranking.query import Query

NEWEST = 1000
"""Of the baskets that have an item, this many vote."""

SIZE, HALF_LIFE, DAMPING = 0.5, 0.3, 0.1
"""A basket's vote is divided by its size to the first power, and halves with each such share of all baskets after it.
An item's votes are divided by its own baskets to the last power."""

NEARBY = 0.1
"""The weight of the live co-occurrence, which knows the newest events and what came close together in a basket."""

SHARPNESS = 3
"""The shares for each item of a cart are raised to this power, so that one firm bond beats many loose ones."""

POPULAR = 1e-4
"""The weight of popularity, which speaks where all else is silent."""

PROXIES = 5
"""An item that was never bought with anything borrows the baskets of this many that are like it."""

_NONE = (np.zeros(0, np.int64), np.zeros(0, np.float32))


class Baskets(NamedTuple):
    """The baskets with two items or more, oldest first, and for each item those that have it.

    Attributes:
        items: Those of basket `n` are `items[starts[n]:starts[n + 1]]`. `first` divides `having` likewise.
        votes: The weight of each basket. `damping` has a factor for each item.
    """

    starts: np.ndarray
    items: np.ndarray
    first: np.ndarray
    having: np.ndarray
    votes: np.ndarray
    damping: np.ndarray

    @classmethod
    def of(cls, purchases: Sequences, items: int, opens: np.ndarray) -> "Baskets":
        """Group each user's purchases, of which `opens` marks the first of each basket."""
        starts = disk.nonzero(np.append(opens, True))
        order = disk.order_by(disk.where(purchases.times, opens))
        parts = [_distinct(purchases.items, starts, order[span], items) for span in disk.spans(len(order))]
        bought, sizes = (disk.joined(each) for each in zip(*parts, strict=True))
        having = disk.take(disk.stored(np.arange(len(sizes), dtype=np.int32).repeat(sizes)), disk.order_by(bought))
        first = np.append(0, np.cumsum(disk.counts(bought, items)))
        votes = disk.stored(sizes**-SIZE * 0.5 ** (np.linspace(1, 0, len(sizes)) / HALF_LIFE))
        damping = (np.bincount(bought, votes.repeat(sizes), items) + (votes.mean() if len(votes) else 1)) ** -DAMPING
        return cls(disk.stored(np.append(0, np.cumsum(sizes))), bought, first, having, votes, damping)


def _distinct(bought: np.ndarray, starts: np.ndarray, baskets: np.ndarray, items: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct items of those of some baskets that have several, and how many each of those has."""
    lengths = starts[baskets + 1] - starts[baskets]
    pairs = np.unique(np.arange(len(baskets)).repeat(lengths) * items + bought[ranges(starts[baskets], lengths)])
    numbers, found = np.divmod(pairs, items)
    sizes = np.bincount(numbers)
    return disk.stored(found[sizes[numbers] > 1].astype(np.int32)), sizes[sizes > 1]


class BoughtTogether(ItemsRequest):
    """What goes into the same basket as an item, or as a cart. The score is its share of what does."""

    model_config = example(items=["a", "b"], k=10)

    together: bool = Field(default=True, description="Take the items as one cart, and not each alone.")

    def scores(self, predictor: Predictor, items: np.ndarray) -> np.ndarray:
        model, baskets = predictor.model, predictor.lasting(_baskets_of)
        bonds = _bonds(model, baskets, items)
        if not bonds.any() and model.ensemble.content is not None and len(baskets.items):
            sold = np.diff(baskets.first) > 0
            proxies = top_of(alike(model.ensemble.content, items, slice(len(sold))), PROXIES, sold)[0]
            bonds = _bonds(model, baskets, proxies)
            bonds[proxies] = 0
        return _shares(bonds, predictor.trending())

    def reasons(self, predictor: Predictor, query: Query, items: np.ndarray, listed: np.ndarray) -> list[Explanation]:
        return explain(predictor, items, listed, [OFTEN_WITH, ALSO_WITH, OFTEN_AFTER, LIKE, SOMETIMES_AFTER])


def _bonds(model: Model, baskets: Baskets, cart: np.ndarray) -> np.ndarray:
    bonds, scratch = np.zeros(len(model.active), np.float32), np.zeros(len(model.active), np.float32)
    counts = model.ensemble.live_counts
    for place, item in enumerate(cart.tolist()):
        live = _NONE if counts is None else pair_scores(counts.pairs, cart[place : place + 1], 1.0)
        _add_bonds(baskets, item, live[0], live[1], bonds, scratch)
    return bonds


def _baskets_of(predictor: Predictor) -> Baskets:
    events = stored_events(predictor)
    purchases = events.where(predictor.buying[events.event_types])
    return Baskets.of(purchases, len(predictor.model.active), basket_starts(predictor, purchases))


@exact_kernel
def _add_bonds(
    baskets: Baskets, item: int, nearby: np.ndarray, strengths: np.ndarray, bonds: np.ndarray, shares: np.ndarray
) -> None:
    """Add one item's bonds with all others. `shares` is all zeros before and after."""
    start, end = (baskets.first[item], baskets.first[item + 1]) if item < len(baskets.damping) else (0, 0)
    found, count, total, live = np.empty(len(shares), np.int32), 0, 0.0, 0.0
    for basket in baskets.having[max(start, end - NEWEST) : end]:
        for other in baskets.items[baskets.starts[basket] : baskets.starts[basket + 1]]:
            if other != item:
                if not shares[other]:
                    found[count], count = other, count + 1
                shares[other] += baskets.votes[basket] * baskets.damping[other]
    for other in found[:count]:
        total += shares[other]
    for place, other in enumerate(nearby):
        live += strengths[place] * (other != item)
    total = total or 1.0
    for place, other in enumerate(nearby):
        if other != item and strengths[place] > 0:
            if not shares[other]:
                found[count], count = other, count + 1
            shares[other] += NEARBY * total * strengths[place] / live
    for other in found[:count]:
        bonds[other] += (shares[other] / total) ** SHARPNESS
        shares[other] = 0


@exact_kernel
def _shares(bonds: np.ndarray, trending: np.ndarray) -> np.ndarray:
    for item, bond in enumerate(bonds):
        bonds[item] = (bond ** np.float32(1 / SHARPNESS) if bond else 0) + POPULAR * trending[item]
    return bonds
