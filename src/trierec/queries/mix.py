"""The mix of `recommend`: past purchases take no more than a share of a list, so that new items get the rest.

The limit holds for the first n places, whatever n is, so a list is the same however it is cut into pages.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trierec.config.settings import Settings
from trierec.kernels.shortlists import distinct
from trierec.ranking.query import FUSED, Allowed, Query, Ranked
from trierec.ranking.ranker import Ranker


def share_of(settings: Settings) -> float:
    """Return the largest share of a model's lists that past purchases may take. At 1 there is no limit."""
    return 1.0 if settings.search.repeat_share is None else settings.search.repeat_share


def has_room(share: float, repeats: int, place: int) -> bool:
    """Tell whether a past purchase may take a place, counted from 0, after so many others. The share is rounded up."""
    return repeats < math.ceil(round(share * (place + 1), 9))


def only_new(allowed: Allowed, bought: np.ndarray) -> Allowed:
    """Return a filter that also drops a user's past purchases."""
    return Allowed(allowed.mask, distinct(np.append(allowed.blocked, bought)))


def mixed(free: Ranked, new: Ranked, bought: np.ndarray, share: float) -> Ranked:
    """Return the list that `merchandising.arrange` would make, from the top k of all items and of the new ones.

    Where no new item is left, past purchases fill the list.
    """
    items, scores = (np.concatenate(each) for each in zip(free, new, strict=True))
    own, values, size = set(bought.tolist()), scores.tolist(), len(free[0])
    repeats = [place for place, item in enumerate(free[0].tolist()) if item in own]
    chosen, taken, fresh = [], 0, size
    for place in range(size):
        is_better = taken < len(repeats) and (fresh == len(items) or values[repeats[taken]] >= values[fresh])
        if is_better and (fresh == len(items) or has_room(share, taken, place)):
            chosen.append(repeats[taken])
            taken += 1
        elif fresh < len(items):
            chosen.append(fresh)
            fresh += 1
    return items[chosen], scores[chosen]


def mixed_top(ranker: Ranker, queries: Sequence[Query], share: float) -> list[Ranked]:
    """Answer queries that have a history. Both lists of one come from the same scores, so the mix costs little."""
    by_size, found = defaultdict(list), {}
    for number, query in enumerate(queries):
        by_size[query.k].append(number)
    for k, numbers in by_size.items():
        own = [queries[number] for number in numbers]
        free = [Allowed(each.mask, each.blocked) for each in own]
        new = [only_new(allowed, each.bought) for allowed, each in zip(free, own, strict=True)]
        histories = [each.history for each in own]
        for rows, both in ranker.rank_all(histories, k, [free, new]):
            for row, *lists in zip(rows, *(each[FUSED] for each in both), strict=True):
                found[numbers[row]] = mixed(lists[0], lists[1], own[row].bought, share)
    return [found[number] for number in range(len(queries))]
