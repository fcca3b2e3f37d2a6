"""From requests in the caller's IDs to recommendations, several at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from trierec.errors import TrieRecError
from trierec.kernels.shortlists import distinct, top_of
from trierec.model import Model
from trierec.model.ledger import NO_ROWS
from trierec.model.meanings import State
from trierec.queries.catalogue import CatalogueView
from trierec.queries.mix import mixed_top
from trierec.ranking.query import Query
from trierec.scorers.history import LONG_HISTORY, SESSION, steps_for

NOTHING = np.zeros(0, dtype=np.int64)

T = TypeVar("T")


@dataclass(frozen=True)
class Answer:
    """Up to k `item_num`s, best first. With `fallback`, nothing was known, and they are the recently popular.

    Attributes:
        unranked: The IDs that stand between them though no catalogue has them, each after its place from 0.
    """

    items: np.ndarray
    scores: np.ndarray
    fallback: bool
    unranked: tuple[tuple[int, Any], ...] = ()

    @property
    def places(self) -> np.ndarray:
        """The place of each of `items`, from 0."""
        places = np.arange(len(self.items) + len(self.unranked))
        return np.delete(places, [place for place, _ in self.unranked]) if self.unranked else places

    def __getitem__(self, places: slice) -> "Answer":
        return Answer(self.items[places], self.scores[places], self.fallback)


class _Events(NamedTuple):
    times: np.ndarray
    items: np.ndarray
    types: np.ndarray
    bought: np.ndarray

    def where(self, places: np.ndarray | slice) -> "_Events":
        return _Events(*(each[places] for each in self))

    def joined(self, later: "_Events") -> "_Events":
        return _Events(*map(np.concatenate, zip(self, later, strict=True))) if len(self.items) else later


class Predictor:
    """Answers queries with one model. It is safe to use from several threads.

    Attributes:
        buying: Whether each of the model's types of event is a purchase.
    """

    def __init__(self, model: Model) -> None:
        self.model, self.item_index, self.catalogue = model, model.stock.index, CatalogueView(model)
        self._active, meanings = None if model.active.all() else model.active, model.histories.meanings
        numbers = [meanings.number(name) for name in model.types.names or [None]]
        self.buying = meanings.table["bought"][numbers]
        self._blocking = [np.array(model.types.seen) & drops | model.types.negative for drops in (False, True)]

    @property
    def now(self) -> float:
        """The time of a request that names none: that of the newest event."""
        return self.model.activity.newest

    def lasting(self, make: Callable[["Predictor"], T]) -> T:
        """Return what a function makes of the histories, calling it only once. It should read `Histories.stored`."""
        return self.model.histories.derived(make, lambda: make(self))

    @property
    def is_exact(self) -> bool:
        """Whether every answer is the true top k."""
        return self.model.ensemble.ranker.is_exact

    def mask(
        self, where: Mapping[str, Any] | None = None, allow: Iterable | None = None, deny: Iterable | None = None
    ) -> np.ndarray | None:
        """Return the items that pass, or None if all do. IDs that the catalogue lacks have no effect."""
        if where is None and allow is None and deny is None:
            return self._active
        mask = self.model.active.copy() if where is None else self.model.active & self.catalogue.matches(where)
        if allow is not None:
            allowed = np.zeros_like(mask)
            allowed[self._known(allow)] = True
            mask &= allowed
        if deny is not None:
            mask[self._known(deny)] = False
        return mask

    def query(
        self,
        user: object = None,
        history: Sequence = (),
        k: int = 10,
        exclude_seen: bool | None = None,
        mask: np.ndarray | None = None,
        *,
        times: np.ndarray | None = None,
        types: np.ndarray | None = None,
        at: float | None = None,
        now: float | None = None,
        context: np.ndarray | None = None,
    ) -> Query:
        """Look up a request. `history` is added to the user's own events; `mask` is from `mask`.

        Args:
            exclude_seen: Unset, the model's choice holds, and in a log of baskets the current one is left out too.
            times: The times of the history's events, like their `types`. Without them, it is what happened last.
            at: The time that is asked about. Later events of the user are not read.
            now: The time of a request without `at`, if it is not that of the newest event.
            context: The request's own tokens. The user's attributes fill those that are missing.
        """
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise TrieRecError(f"k is the number of items to recommend, so it must be 1 or more, not {k!r}.")
        found, data, roles = self.item_index.find(history), self.model.settings.data, self.model.types
        (own, barred), moment = self._events_of(user, at), (self.now if now is None else now) if at is None else at
        given, blocked = found >= 0, [barred]
        if exclude_seen is None and data.baskets:
            blocked.append(own.items[(own.times > moment - SESSION) & bool(data.real_times)])
            blocked.append(found[given if times is None else given & (abs(moment - times) < SESSION)])
        unknown = [item for item, known in zip(history, given.tolist(), strict=True) if not known]
        if len(unknown) < len(found):
            if times is None:
                # It follows the user's own events, as one basket where the log has baskets, and the whole has no times.
                own = own._replace(times=steps_for(own.times, bool(data.baskets)))
                steps = np.ones(len(found)) if data.baskets else given.cumsum()
                times, moment = (own.times[-1] if len(own.times) else 0.0) + steps, np.nan
            elif at is not None:
                given &= times <= at
            types = np.full(len(found), roles.number(None)) if types is None else types
            own = own.joined(_Events(times, found, types, self.buying[types]).where(given))
            own = own.where(own.times.argsort(kind="stable"))
        drops_seen = bool(data.exclude_seen if exclude_seen is None else exclude_seen)
        blocked.append(own.items[self._blocking[drops_seen][own.types]])
        bought, own = self._distinct(own.items[own.bought]), own.where(slice(-LONG_HISTORY, None))
        histories = self.model.histories
        return Query(
            context=histories.tokens.of_request(None if user is None else histories.person(user), context),
            bought=bought,
            user=-1 if user is None else histories.number(user),
            items=np.ascontiguousarray(own.items, np.int64),
            times=np.ascontiguousarray(own.times, np.float64),
            types=np.ascontiguousarray(own.types, np.int8),
            unknown=unknown,
            k=min(int(k), len(self.item_index)),
            mask=self._active if mask is None else mask,
            blocked=self._distinct(np.concatenate(blocked)),
            at=moment if data.real_times else np.nan,
        )

    def answer(self, queries: Sequence[Query], exact: bool = False, share: float = 1.0) -> list[Answer]:
        """Answer each query as it would be answered alone; with `exact`, by the true top k.

        Args:
            share: The largest share of a list that past purchases may take.
        """
        ranker = self.model.ensemble.ranker
        ranker, known = ranker.made_exact() if exact else ranker, [query for query in queries if ranker.reads(query)]
        ranked = iter(mixed_top(ranker, known, share) if share < 1 else ranker.top(known))
        return [
            Answer(*next(ranked), False)
            if ranker.reads(query)
            else Answer(*top_of(self.trending(), query.k, self.passing(query)), True)
            for query in queries
        ]

    def scores_of(self, query: Query, items: np.ndarray, most: int | None = None) -> np.ndarray | None:
        """Return the model's scores of some items on offer, each with all its evidence; None if it knows nothing.

        Args:
            most: Of more items than this, only the model's best are told apart; the rest get the last one's score.
        """
        if not (ranker := self.model.ensemble.ranker).reads(query):
            return None
        mask, scores = np.zeros_like(self.model.active), np.full(len(self.model.active), np.nan)
        mask[items] = True
        if len(items):
            k = min(len(items), most or len(items))
            asked = replace(query, mask=mask, blocked=NOTHING, k=k, among=np.sort(items[:k]))
            ((found, values),) = ranker.top([asked])
            scores[found] = values
        return np.nan_to_num(scores[items], nan=np.nanmin(scores[items], initial=0))

    def log_trend(self) -> np.ndarray:
        """Return the logarithm of `trending`, in which an item without events has a tenth of an average share."""
        return np.log((shares := self.trending()) + 0.1 / len(shares), dtype=np.float64)

    def passing(self, query: Query) -> np.ndarray:
        """Mark the items that a query's filters let through."""
        passing = (self.model.active if query.mask is None else query.mask).copy()
        passing[query.blocked] = False
        return passing

    def bought(self, query: Query) -> np.ndarray:
        """Return the items that a query's user has bought, ascending."""
        return query.bought

    def trending(self) -> np.ndarray:
        """Return each item's share of the recent events."""
        latest = None if self.model.ensemble.live_counts is None else self.model.ensemble.live_counts.trending()
        return self.model.activity.trending if latest is None else latest

    def _events_of(self, user: object, at: float | None) -> tuple[_Events, np.ndarray]:
        """Return a user's history up to a time, and the items that other events of theirs bar."""
        histories = self.model.histories
        rows = NO_ROWS if user is None else histories.of(user)
        rows = rows if at is None else rows[: rows["time"].searchsorted(at, "right")]
        items, states = rows["item"].astype(np.int64), rows["state"].copy()
        # An item that has just been added is known only to the model that follows this one.
        states[items >= len(self.item_index)] = State.IGNORED
        meanings, names, kept = histories.meanings.table, rows["name"].astype(np.intp), states >= State.DISLIKED
        own = _Events(rows["time"], items, meanings["type"].take(names), meanings["bought"].take(names))
        return own if kept.all() else own.where(kept), items[states == State.BARRING]

    def _distinct(self, items: np.ndarray) -> np.ndarray:
        return distinct(items) if len(items) <= LONG_HISTORY else np.flatnonzero(np.bincount(items))

    def _known(self, ids: Iterable) -> np.ndarray:
        found = self.item_index.find(ids)
        return found[found >= 0]
