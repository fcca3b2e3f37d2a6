"""The page at the server's root, and the look-ups of items and users that it needs beside the shelves."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass
from importlib.resources import files
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from pydantic_core import to_json

from trierec.data.columns import key
from trierec.data.frames import TEXT
from trierec.data.guests import are_guests
from trierec.data.ids import LONGEST_ID, id_text
from trierec.kernels.shortlists import top_of
from trierec.queries.columns import VisibleColumns
from trierec.queries.value import PRICES
from trierec.semantic_ids.text import item_texts, title_column
from trierec.serving.access import Access
from trierec.serving.batching import WorkQueue
from trierec.serving.live import LiveModel
from trierec.serving.responder import Responder

FOUND, MOST_WORDS, MOST_CARDS, QUEUE = 12, 8, 50, 16
"""The most entries of an answer, words of a search, items asked for by ID, and look-ups that wait."""

BLOCK = 20_000
"""The rows that are searched at once. Turning more into text would hold the GIL, and with it the event loop."""

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' http: https:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {"Content-Security-Policy": POLICY, "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}
_ASSETS = {
    "/": ("page.html", "text/html"),
    "/dashboard": ("results.html", "text/html"),
    "/trierec.js": ("trierec.js", "text/javascript"),
    "/page/results.js": ("results.js", "text/javascript"),
    "/page/page.css": ("page.css", "text/css"),
    "/page/icon.svg": ("icon.svg", "image/svg+xml"),
    **{f"/page/{name}": (name, "text/javascript") for name in ("page.js", "api.js", "cards.js", "picker.js")},
}
_BRANDS = ("brand", "vendor")
_PICTURE_NAME = re.compile(r"image|img|imurl|picture|photo|thumb|poster|cover")
# A cell may be a list, whose text starts with a bracket and a quote.
_LINK = re.compile(r"""[\s['"]*https?://""", re.IGNORECASE)
_PICTURE_LINK = re.compile(_LINK.pattern + r"\S+\.(avif|gif|jpe?g|png|svg|webp)\b", re.IGNORECASE)


@dataclass(frozen=True)
class CardColumns:
    """The catalogue's columns that a card shows, as far as it has them."""

    title: str | None
    picture: str | None
    brand: str | None
    price: str | None

    @classmethod
    def of(cls, items: pd.DataFrame) -> "CardColumns":
        """Choose them. A column of pictures holds links, and its name or their endings say so."""
        pictures = []
        for name in items.columns.drop("item_id"):
            if items[name].dtype.kind == "O":
                is_named = bool(_PICTURE_NAME.search(key(name)))
                cells = items[name].iloc[np.flatnonzero(items[name].notna())[:50]]
                if count := sum(bool((_LINK if is_named else _PICTURE_LINK).match(str(cell))) for cell in cells):
                    pictures.append((is_named, count, name))
        picture = max(pictures, key=lambda each: each[:2])[2] if pictures else None
        brand, price = (next((name for name in items if key(name) in usual), None) for usual in (_BRANDS, PRICES))
        return cls(title_column(items), picture, brand, price)

    def among(self, names: Sequence[str]) -> "CardColumns":
        """Return those that a caller may see."""
        return CardColumns(*(each if each in names else None for each in astuple(self)))

    @property
    def asked(self) -> list[str]:
        """Those that come in an item's `columns`."""
        return [*filter(None, [self.picture, self.brand, self.price])]


_columns: WeakKeyDictionary[Responder, CardColumns] = WeakKeyDictionary()


def add_page(
    app: FastAPI, public: APIRouter, private: APIRouter, live: LiveModel, access: Access, public_columns: Sequence[str]
) -> None:
    """Add the page and its routes. Its files hold no data, so they need no key."""
    queue: WorkQueue[Callable[[], Any], Any] = WorkQueue(lambda jobs: [job() for job in jobs], 1, QUEUE)

    async def look_up(find: Callable[..., dict[str, Any] | None], text: str, request: Request) -> Response:
        if len(text) > LONGEST_ID:
            raise HTTPException(422, f"A search or an ID may have up to {LONGEST_ID} characters.")
        allowed = None if access.is_trusted(request) else public_columns

        def job() -> dict[str, Any] | None:
            live.keep_up()
            responder = live.current.responder
            if responder not in _columns:
                _columns[responder] = CardColumns.of(responder.model.items)
            return find(responder, _columns[responder].among(VisibleColumns(responder.predictor, allowed).names), text)

        if (found := await queue.submit(job)) is None:
            raise HTTPException(404, f"The model knows no user {text[:60]!r}.")
        return Response(to_json(found), media_type="application/json", headers={"Cache-Control": "no-store"})

    for path, (name, kind) in _ASSETS.items():
        app.add_api_route(path, _asset(name, kind), methods=["GET", "HEAD"], include_in_schema=False)

    @public.get("/page/shop", include_in_schema=False)
    async def shop(request: Request) -> Response:
        rights = {"may_see_users": access.is_trusted(request)}
        return await look_up(lambda responder, columns, _: describe(responder, columns) | rights, "", request)

    @public.get("/page/items", include_in_schema=False)
    async def items(request: Request, q: str = "") -> Response:
        return await look_up(find_items, q, request)

    @public.get("/page/cards", include_in_schema=False)
    async def cards(request: Request) -> Response:
        ids = request.query_params.getlist("id")[:MOST_CARDS]
        return await look_up(lambda responder, columns, _: find_cards(responder, columns, ids), "", request)

    @private.get("/page/users", include_in_schema=False)
    async def users(request: Request, q: str = "") -> Response:
        return await look_up(lambda responder, _, text: find_users(responder, text), q, request)

    @private.get("/page/history", include_in_schema=False)
    async def history(request: Request, user_id: str = "") -> Response:
        return await look_up(find_history, user_id, request)


def describe(responder: Responder, columns: CardColumns) -> dict[str, Any]:
    """Return what the page has to know before it asks for shelves."""
    shown = {"picture": columns.picture, "brand": columns.brand, "price": columns.price, "columns": columns.asked}
    return {"items": int(responder.model.active.sum()), "has_users": responder.model.users is not None, **shown}


def find_cards(responder: Responder, columns: CardColumns, ids: Sequence[str]) -> dict[str, Any]:
    """Return those of some items that are on offer."""
    found = [item for item in responder.predictor.item_index.find(ids).tolist() if item >= 0]
    return {"items": _cards(responder, columns, [item for item in found if responder.model.active[item]])}


def find_items(responder: Responder, columns: CardColumns, text: str) -> dict[str, Any]:
    """Return the items on offer that have every word in their title or ID: that very ID first, then the popular."""
    model, predictor, words = responder.model, responder.predictor, text.split()
    if len(words) > MOST_WORDS:
        # The longest words tell the most, so a pasted title still finds its item.
        words = sorted(words, key=len)[-MOST_WORDS:]
    searched = [model.items[name] for name in ("item_id", columns.title) if name is not None]
    passing = model.active & np.concatenate([matches for _, matches in _matches(searched, words)])
    exact = [item for item in predictor.item_index.find([text]).tolist() if item >= 0 and model.active[item]]
    passing[exact] = True
    found = list(dict.fromkeys([*exact, *top_of(predictor.trending(), FOUND, passing)[0].tolist()]))[:FOUND]
    return {"items": _cards(responder, columns, found), "total": int(passing.sum())}


def find_users(responder: Responder, text: str) -> dict[str, Any]:
    """Return users who have a text in their ID, with that very ID first. Guests are left out."""
    stored, text = responder.model.users, text.strip()
    found = [id_text(text)] if text and not _is_guest(text) else []
    if stored is not None:
        for start, matches in _matches([stored.ids], [text] if text else []):
            ids = stored.ids.iloc[start + np.flatnonzero(matches)]
            found += [str(id) for id in ids[~are_guests(ids)].iloc[:FOUND]]
            if len(found) > FOUND:
                break
    counts = {user: len(responder.predictor.query(user).items) for user in found}
    return {"users": [{"user_id": user, "events": count} for user, count in counts.items() if count][:FOUND]}


def find_history(responder: Responder, columns: CardColumns, user: str) -> dict[str, Any] | None:
    """Return a user's latest items, newest first and each with its last event, or None for a guest or a stranger."""
    query, types = responder.predictor.query(user), responder.model.types
    if not len(query.items) or _is_guest(user):
        return None
    places = np.sort(np.unique(query.items[::-1], return_index=True)[1])[:FOUND]
    cards = _cards(responder, columns, query.items[::-1][places].tolist())
    for card, kind in zip(cards, query.types[::-1][places].tolist(), strict=True):
        card |= {"event": types.names[kind] if types.names else None, "negative": bool(types.negative[kind])}
    return {"items": cards, "events": len(query.items)}


def _asset(name: str, kind: str) -> Callable[[], Any]:
    content = (files("trierec.serving") / "assets" / name).read_bytes()

    async def send() -> Response:
        return Response(content, media_type=kind, headers=_HEADERS | {"Cache-Control": "no-cache"})

    return send


def _is_guest(user: str) -> bool:
    return bool(are_guests(pd.Series([id_text(user).removesuffix(".0")]))[0])


def _matches(columns: Sequence[pd.Series], words: Sequence[str]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the first row of each block, and which of its rows have every word in some column, in any letter case."""
    for start in range(0, len(columns[0]), BLOCK):
        blocks = [column.iloc[start : start + BLOCK] for column in columns]
        texts, matches = [each.astype(TEXT) for each in blocks if words], np.ones(len(blocks[0]), dtype=bool)
        for word in words:
            matches &= np.any([each.str.contains(word, case=False, regex=False, na=False) for each in texts], axis=0)
        yield start, matches


def _cards(responder: Responder, columns: CardColumns, items: list[int]) -> list[dict[str, Any]]:
    """Describe items as a shelf does, but with their IDs as text."""
    rows = responder.model.items.iloc[items]
    titles = item_texts(rows, [columns.title] if columns.title else [])
    cells = responder.cells(columns.asked, np.array(items, dtype=np.int64))
    described = zip(rows["item_id"].tolist(), titles, cells, strict=True)
    return [{"item_id": str(id), "title": title or None, "columns": own} for id, title, own in described]
