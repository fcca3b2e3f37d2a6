"""One request as the ranker gets it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from trierec.data.event_types import EventTypes
from trierec.data.sequences import Sequences
from trierec.kernels.shortlists import distinct, outside
from trierec.scorers.history import NOTHING, History

FUSED = "fusion"
"""What the ranking by all scorers together is called, beside their own."""

Ranked = tuple[np.ndarray, np.ndarray]
"""Items and their scores."""


@dataclass(frozen=True)
class Query:
    """One request in internal numbers.

    Attributes:
        user: The `user_num`, or -1.
        items: The whole history, without the items in `unknown`. `times` and `types` go with it.
        unknown: The IDs of the given history that the catalogue lacks.
        mask: The items that may be recommended, or None for all.
        blocked: The items that the history rules out, ascending.
        at: The time of the request, or NaN if it cannot be related to the history's times.
        bought: The items that the user has bought, ascending.
        context: Like `among`, as in `History`.
    """

    user: int
    items: np.ndarray
    times: np.ndarray
    types: np.ndarray
    unknown: list[Any]
    k: int
    mask: np.ndarray | None
    blocked: np.ndarray
    at: float
    bought: np.ndarray = field(default_factory=lambda: NOTHING)
    context: np.ndarray = field(default_factory=lambda: NOTHING)
    among: np.ndarray = field(default_factory=lambda: NOTHING)

    @property
    def history(self) -> History:
        """What the scorers read."""
        return History(self.items, self.times, self.types, self.at, self.user, self.context, self.among)


class Allowed(NamedTuple):
    """The items that one list may have: those that a mask marks, if there is one, but for the blocked ones."""

    mask: np.ndarray | None = None
    blocked: np.ndarray = NOTHING

    def passes(self, items: np.ndarray) -> np.ndarray:
        """Mark those of some items that pass. They must ascend, and so must `blocked`."""
        passing = outside(items, self.blocked)
        return passing if self.mask is None else passing & self.mask[items]


def allowed_for(
    histories: Sequences, types: EventTypes, exclude_seen: bool, mask: np.ndarray | None = None
) -> list[Allowed]:
    """Return what drops each user's negative items and, where that is asked for, their seen ones."""
    ruled_out = histories.where(types.ruling_out(histories, exclude_seen))
    return [Allowed(mask, distinct(ruled_out[row])) for row in range(len(histories))]


def within(filters: list[Allowed], mask: np.ndarray) -> list[Allowed]:
    """Return the filters that also ask for an item to be marked in a mask. Those that shared a mask still do."""
    masks = {id(each.mask): each.mask for each in filters}
    narrowed = {key: mask if each is None else each & mask for key, each in masks.items()}
    return [Allowed(narrowed[id(each.mask)], each.blocked) for each in filters]


def best_of(lists: list[Ranked], k: int) -> Ranked:
    """Merge lists that share no item. At a tie the earlier place wins."""
    items, scores = (np.concatenate(each) for each in zip(*lists, strict=True))
    order = (-scores).argsort(kind="stable")[:k]
    return items[order], scores[order]
