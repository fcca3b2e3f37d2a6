"""What can truly be said for an item of a list. Each wording has its own evidence, and an item may have no reason."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from trierec.data.sequences import Sequences
from trierec.queries.predictor import Predictor
from trierec.queries.support import AFTER, BEFORE, WITH, count_customers, histories_of, kept
from trierec.ranking.query import Query
from trierec.semantic_ids.similarity import between

SEEN, BOUGHT, POPULAR = "seen before", "bought before", "recently popular"
LIKE, OFTEN_WITH, ALSO_WITH = "like", "often bought with", "also bought with"
OFTEN_AFTER, OFTEN_BEFORE, SOMETIMES_AFTER = "often follows", "often comes before", "sometimes follows"

SEVERAL, OFTEN = (3, 0.02), (5, 0.1)
"""The fewest different customers behind a wording, and their least share of those who had the item that it names."""

COUNTED = {
    OFTEN_WITH: (WITH, OFTEN),
    ALSO_WITH: (WITH, SEVERAL),
    OFTEN_AFTER: (AFTER, OFTEN),
    SOMETIMES_AFTER: (AFTER, SEVERAL),
    OFTEN_BEFORE: (BEFORE, OFTEN),
}

ALIKE = 0.5
"""Two items are alike if their content has come this share of the way from that of a typical pair to being the same."""

SOURCES, RECENCY = 50, 0.97
"""The newest items of a history that are compared, and how much less each counts than the one after it."""


@dataclass(frozen=True)
class Explanation:
    """The items that speak for a listed one, the strongest first, and how it relates to that one. It may have none."""

    items: np.ndarray
    relation: str

    def sentence(self, first: object) -> str:
        """Return the reason, such as "often follows X", given the name of the first item. No reason is empty text."""
        return f"{self.relation} {first}" if len(self.items) and self.relation not in (SEEN, BOUGHT) else self.relation


def explain_to(predictor: Predictor, query: Query, items: np.ndarray) -> list[Explanation]:
    """Return what in a user's history speaks for each of `items`."""
    found = explain(predictor, _liked_items(predictor, query), items)
    bought = np.isin(items, query.bought) & _has_purchases(predictor)
    return [
        replace(each, relation=BOUGHT) if is_bought and each.relation == SEEN else each
        for each, is_bought in zip(found, bought, strict=True)
    ]


def _liked_items(predictor: Predictor, query: Query) -> np.ndarray:
    """Return the items of a user's history that can be a reason, newest first: those kept and on offer."""
    events = Sequences(np.array([0, len(query.items)]), query.items, query.times, np.array([-1]), query.types)
    newest = kept(events, predictor.model.types).items[::-1]
    newest = newest[np.sort(np.unique(newest, return_index=True)[1])]
    return newest[predictor.model.active[newest]]


def usual_wordings(predictor: Predictor) -> list[str]:
    """Return the wordings that a log can bear out, the strongest first."""
    wordings = [OFTEN_WITH, OFTEN_AFTER, LIKE, ALSO_WITH, SOMETIMES_AFTER, OFTEN_BEFORE]
    return [each for each in wordings if _has_purchases(predictor) or each not in (OFTEN_WITH, ALSO_WITH)]


def _has_purchases(predictor: Predictor) -> bool:
    """A log without baskets or types of event may be one of ratings or plays."""
    return bool(predictor.model.settings.data.baskets or predictor.buying.sum() < sum(predictor.model.types.target))


def explain(
    predictor: Predictor, sources: np.ndarray, items: np.ndarray, wordings: Sequence[str] | None = None
) -> list[Explanation]:
    """Return for each of `items` the first of some wordings that is true of it, and up to three `sources` behind it."""
    if not len(items):
        return []
    wordings = wordings or usual_wordings(predictor)
    near = sources[:SOURCES]
    # A wording's place decides first, and within a place the strength of its evidence.
    ranks, places = np.zeros((len(items), len(near))), np.zeros((len(items), len(near)), np.int64)
    for place, strength in reversed(list(enumerate(_strengths(predictor, near, items, wordings)))):
        holds = (strength > 0) & (items[:, None] != near)
        ranks[holds] = (len(wordings) - place + strength * RECENCY ** np.arange(len(near)) / 2)[holds]
        places[holds] = place
    found, orders = [], np.argsort(-ranks, axis=1, kind="stable")[:, :3]
    for row, (item, seen, popular) in enumerate(
        zip(items, np.isin(items, sources), _popular(predictor, items), strict=True)
    ):
        order = orders[row][ranks[row, orders[row]] > 0]
        if seen:
            found.append(Explanation(np.append(item, near[order[:2]]), SEEN))
        else:
            relation = wordings[places[row, order[0]]] if len(order) else POPULAR if popular else ""
            found.append(Explanation(near[order], relation))
    return found


def are_alike(predictor: Predictor, items: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return how alike in content some items and some others are, `[items, others]`: up to 1, and 0 if they are not."""
    if (content := predictor.model.ensemble.content) is None:
        return np.zeros((len(items), len(others)))
    typical, likeness = predictor.lasting(_typical_likeness), between(content, items, others)
    return likeness.clip(max=1) * (likeness >= typical + ALIKE * (1 - typical))


def _strengths(
    predictor: Predictor, sources: np.ndarray, items: np.ndarray, wordings: Sequence[str]
) -> list[np.ndarray]:
    """Return for each wording the strength of its evidence, `[items, sources]`: up to 1, and 0 where it is not true."""
    log = predictor.lasting(histories_of)
    counts, looked_at = count_customers(log, items.astype(np.int64), sources.astype(np.int64))
    strengths = {LIKE: are_alike(predictor, items, sources)}
    shares = counts / np.maximum(looked_at, 1)
    # As in a cosine, a share of many customers says more than the same share of few.
    weights = shares * np.sqrt(_customers(predictor, sources) / (len(log.users) + 1))
    # A bestseller is often in every basket, so it must be commoner beside an item than among all customers.
    usual = _customers(predictor, items)[:, None] / predictor.lasting(_population)
    for wording, (relation, (fewest, share)) in COUNTED.items():
        least = np.maximum(share, usual) if (fewest, share) == OFTEN else share
        strengths[wording] = weights[relation] * ((counts[relation] >= fewest) & (shares[relation] >= least))
    return [strengths[each] for each in wordings]


def _customers(predictor: Predictor, items: np.ndarray) -> np.ndarray:
    customers = predictor.lasting(histories_of).customers
    return customers.take(items, mode="clip") * (items < len(customers))


def _population(predictor: Predictor) -> int:
    return int(np.count_nonzero(np.diff(predictor.lasting(histories_of).users))) + 1


def _popular(predictor: Predictor, items: np.ndarray) -> np.ndarray:
    shares = predictor.trending()
    several = predictor.model.users is None or _customers(predictor, items) >= SEVERAL[0]
    return (shares[items] > shares.mean()) & several


def _typical_likeness(predictor: Predictor) -> float:
    content = predictor.model.ensemble.content
    assert content is not None
    sample = np.unique(np.linspace(0, len(content) - 1, 200).astype(np.int64))
    return float(np.median(between(content, sample, sample)))
