"""The questions that a model answers. Each is one request type, in one file, with one line in `QUERIES`.

Its Python method, its command and its route are all made from that type. `buy_again.py` is a short example.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trierec.queries.request import Request

QUERIES = {
    "recommend": ("trierec.queries.recommend:Recommend", "Recommend items for users or histories."),
    "search": ("trierec.queries.search:Search", "Find items by words, in the order of a user."),
    "buy-again": ("trierec.queries.buy_again:BuyAgain", "List the past purchases that a user may want again."),
    "similar": ("trierec.queries.similar:Similar", "List the items that are most like each given one."),
    "bought-together": ("trierec.queries.together:BoughtTogether", "List what is bought with an item or a cart."),
    "rerank": ("trierec.queries.rerank:Rerank", "Put a list of items in the best order for a user."),
    "trending": ("trierec.queries.trending:Trending", "List the items with the most recent events."),
    "audience": ("trierec.queries.audience:Audience", "List the users who are most likely to want an item."),
}
"""By name, each query's request type and its line in `trierec --help`, which must not wait for the imports."""


def request_type(name: str) -> "type[Request]":
    """Return the request type of a query."""
    return resolve_name(QUERIES[name][0])
