"""The questions that a `Recommender` answers, one for each shelf of a shop."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from trierec.data.io.tables import Source
from trierec.errors import TrieRecError, suggest
from trierec.progress import Progress
from trierec.queries import QUERIES, request_type
from trierec.queries.options import Merchandising, Options
from trierec.queries.predictor import Predictor
from trierec.queries.tables import answer_in_pieces, joined, warn_of_gaps


class QueryMethods:
    """The queries of a `Recommender`. Those that answer with items all take the filters and rules of `recommend`.

    A frame's `attrs["unknown_items"]` lists the IDs that the catalogue lacks, and `attrs["notes"]` says why a list is
    empty. Both are by the list's label.

    Every query has a method. Those below are written out only for their types and docs, and any other is made from its
    request type.
    """

    progress: Progress

    def recommend(
        self,
        users: Iterable | None = None,
        k: int = 10,
        *,
        histories: Mapping[Any, Sequence] | Source | None = None,
        exclude_seen: bool | None = None,
        where: Mapping[str, Any] | None = None,
        allow: Iterable | None = None,
        deny: Iterable | None = None,
        titles: bool = False,
        explain: bool = False,
        exact: bool = False,
        at: object = None,
        user: object = None,
        history: Iterable | None = None,
        context: Mapping[str, Any] | None = None,
        **rules: Unpack[Merchandising],
    ) -> pd.DataFrame:
        """Return `user_id`, `item_id`, `score`, `rank` and `fallback`: the top k for each user and each history.

        Someone of whom nothing is known gets the recently popular items, marked as the fallback.

        Args:
            users: User IDs. With no user, no history and no context, every known user.
            k: The items for each. Fewer come back only if fewer pass the filters.
            histories: Item IDs, oldest first, by user or by any label; or a log. A known user's are appended.
            exclude_seen: Leave out the items of the history. Unset, the choice stored with the model holds, and where
                the log has baskets the current one is left out.
            where: Conditions on catalogue columns, such as `{"brand": ["OPI"], "price": {"lte": 20}}`.
            allow: The only item IDs that may be recommended.
            deny: Item IDs that may not.
            titles: Add a column `title`, if the catalogue has titles.
            explain: Add `because`, the IDs of up to three items of the history, nearest first, and `reason`, a phrase
                such as "often follows X" or "like Y". Both are empty where nothing true can be said.
            exact: Return the true top k where a beam could miss it. A model with evidence always does.
            at: The time of the request, as a date, its text or Unix seconds. Unset, that of the newest event.
            user: One user, in place of `users`.
            history: One list of item IDs, in place of `histories`. It is the given users', or else a visitor's.
            context: Values of the model's context columns, such as `{"device": "phone"}`. An attribute among them
                takes the place of the user's own, for this request alone.
            rules: `offset`, `boost`, `value`, `pin`, `max_per`, `diversity` and the others of `Merchandising`.
        """
        who = {"users": users, "histories": histories, "user": user, "history": history, "context": context}
        filters = {"exclude_seen": exclude_seen, "where": where, "allow": allow, "deny": deny, "at": at}
        return self.query("recommend", k=k, titles=titles, explain=explain, exact=exact, **who, **filters, **rules)

    def recommend_to_file(
        self,
        path: str | os.PathLike[str],
        users: Iterable | None = None,
        k: int = 10,
        *,
        histories: Mapping[Any, Sequence] | Source | None = None,
        **options: Unpack[Options],
    ) -> tuple[int, int]:
        """Write what `recommend` would return to a file or a database, without holding all of it in memory.

        Returns:
            The rows that were written, and the users who got the fallback.
        """
        return self.query_to_file(path, "recommend", users=users, k=k, histories=histories, **options)

    def search(self, query: str, user: object = None, k: int = 10, **options: Unpack[Options]) -> pd.DataFrame:
        """Return `item_id`, `score` and `rank`: the items that some words point to, in the order of one user.

        Spelling, meaning and what others chose after such words all count. If nothing matches, the frame is empty.

        Args:
            query: The words, of up to 200 characters.
        """
        return self.query("search", query=query, user=user, k=k, **options)

    def similar(
        self, items: Iterable, k: int = 10, *, user: object = None, together: bool = False, **options: Unpack[Options]
    ) -> pd.DataFrame:
        """Return `query_id`, `item_id`, `score` and `rank`: for each item, those most like it. It need not have sold.

        Args:
            user: Whose page it is. Their negative items are left out, and their seen ones with `exclude_seen`.
            together: Make one list, of what is like all of the items.
        """
        return self.query("similar", items=items, k=k, user=user, together=together, **options)

    def bought_together(
        self,
        items: Mapping[Any, Iterable] | Iterable,
        k: int = 10,
        *,
        user: object = None,
        together: bool = False,
        **options: Unpack[Options],
    ) -> pd.DataFrame:
        """Return `query_id`, `item_id`, `score` and `rank`: what goes into the same basket as an item or a cart.

        Args:
            items: Carts by any label, such as `{"cart": ["a", "b"]}`, or a list of items that each stand alone.
            user: As for `similar`.
            together: Take a list of items as one cart.
        """
        return self.query("bought-together", items=items, k=k, user=user, together=together, **options)

    def rerank(
        self,
        items: Iterable,
        user: object = None,
        history: Iterable | None = None,
        k: int | None = None,
        *,
        order_weight: float = 1,
        **options: Unpack[Options],
    ) -> pd.DataFrame:
        """Return `item_id`, `score` and `rank`: a list, such as search results, in the best order for one user.

        The list's own order, the user's dealings with its items and the model all count. Seen items stay unless
        `exclude_seen` is set. Items that the catalogue lacks keep a fair place, with no score. If nothing is known of
        the user, recent popularity stands in for the model, and `attrs["fallback"]` is true.

        Args:
            order_weight: From 0 to 1, how much the list's own order counts. Give 0 if it is by chance.
        """
        return self.query("rerank", items=items, user=user, history=history, k=k, order_weight=order_weight, **options)

    def trending(self, k: int = 10, *, user: object = None, **options: Unpack[Options]) -> pd.DataFrame:
        """Return `item_id`, `score` and `rank`: the items with the largest share of the recent events."""
        return self.query("trending", k=k, user=user, **options)

    def audience(
        self,
        item: object,
        k: int = 1000,
        *,
        offset: int = 0,
        exclude_seen: bool | None = None,
        allow: Iterable | None = None,
        deny: Iterable | None = None,
    ) -> pd.DataFrame:
        """Return `user_id`, `score` and `rank`: the users who are most likely to want an item next.

        Args:
            exclude_seen: Leave out those who have had it. Unset, the choice stored with the model.
            allow: The only users who may be listed, such as those who have agreed to mail.
            deny: Users who may not.
        """
        return self.query("audience", item=item, k=k, offset=offset, exclude_seen=exclude_seen, allow=allow, deny=deny)

    def query(self, name: str, /, **arguments: Any) -> pd.DataFrame:
        """Answer a query by the name of its command, such as `buy-again`, given the arguments of its method."""
        return warn_of_gaps(joined(list(self._pieces(name, arguments))))

    def query_to_file(self, path: str | os.PathLike[str], name: str, /, **arguments: Any) -> tuple[int, int]:
        """Write what `query` would return, as `recommend_to_file` does."""
        from trierec.data.io.writing import write_pieces

        counts, gaps = np.zeros(2, np.int64), []

        def pieces() -> Iterator[pd.DataFrame]:
            for table in self._pieces(name, arguments):
                unknown = table.loc[table["fallback"], "user_id"].nunique() if "fallback" in table else 0
                counts[:] += len(table), unknown + table.attrs.get("fallback", False)
                gaps.append(table[:0].copy())
                table.attrs = {}
                yield table

        write_pieces(pieces(), path)
        warn_of_gaps(joined(gaps))
        return int(counts[0]), int(counts[1])

    def _pieces(self, name: str, arguments: Mapping[str, Any]) -> Iterator[pd.DataFrame]:
        if name not in QUERIES:
            raise TrieRecError(f"There is no query {name!r}. {suggest(name, QUERIES)}")
        return answer_in_pieces(self._ready, request_type(name), arguments, self.progress)

    @property
    def _ready(self) -> Predictor:
        raise NotImplementedError


def _method(name: str) -> Callable[..., pd.DataFrame]:
    """Make a query's method, with the signature and the docstring that its request type gives."""
    kind, Parameter = request_type(name), inspect.Parameter
    fields = {
        each: Parameter.empty if field.is_required() else field.default for each, field in kind.model_fields.items()
    }
    defaults = {"self": Parameter.empty, **dict.fromkeys(kind.positional), **fields, "titles": False}
    defaults |= {"users": None, "histories": None} if getattr(kind, "for_users", False) else {}
    first = ("self", *kind.positional)
    signature = inspect.Signature(
        [
            Parameter(
                each, Parameter.POSITIONAL_OR_KEYWORD if each in first else Parameter.KEYWORD_ONLY, default=default
            )
            for each, default in defaults.items()
        ],
        return_annotation=pd.DataFrame,
    )

    def method(self: QueryMethods, *values: Any, **options: Any) -> pd.DataFrame:
        named = signature.bind_partial(self, *values, **{each: options.pop(each) for each in first & options.keys()})
        return self.query(name, **dict(list(named.arguments.items())[1:]), **options)

    described = "".join(f"\n    {each}: {field.description}" for each, field in kind.model_fields.items())
    method.__doc__ = f"{inspect.getdoc(kind)} Its frame is like that of `recommend`.\n\nArgs:{described}"
    method.__name__, method.__signature__ = name.replace("-", "_"), signature  # type: ignore[attr-defined]
    return method


for _name in QUERIES:
    if not hasattr(QueryMethods, _name.replace("-", "_")):
        setattr(QueryMethods, _name.replace("-", "_"), _method(_name))
