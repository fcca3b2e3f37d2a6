"""From what a caller asks for to a `Change`, checked against the model. Python, the commands and HTTP all come here."""

import json
import logging
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trierec.data.admission import admit
from trierec.data.attributes import NO_ATTRIBUTES, Attributes, attribute_rows, read_users
from trierec.data.catalogues import read_catalogue, read_embeddings, read_semantic_ids
from trierec.data.columns import key
from trierec.data.context import read_values
from trierec.data.events import Events
from trierec.data.ids import read_id
from trierec.data.io.tables import Source
from trierec.data.mappings import FIELDS, LIVE_FIELDS
from trierec.errors import TrieRecError, suggest
from trierec.model.histories import other_spellings
from trierec.model.model import Model
from trierec.model.new_items import NewItems, read_given
from trierec.progress import silent
from trierec.record.changes import WEAK, Change, ItemFacts, Listing
from trierec.record.keys import Coded
from trierec.record.people import People
from trierec.record.record import Record
from trierec.record.segments import Segment
from trierec.record.stock import GIVEN, Status, Stock

logger = logging.getLogger(__name__)


def events_in(model: Model, source: Source | Sequence[Mapping[str, Any]]) -> tuple[Change, int]:
    """Return the change that some events make, and the number of rows that were no events.

    Raises:
        TrieRecError: A field is unknown, unreadable, or does not fit its column of the catalogue.
    """
    admitted, stock = admit(source, model.settings.data, round(time.time(), 6)), model.stock
    events, listed = admitted.events, isinstance(source, list | tuple)
    if isinstance(source, str | os.PathLike):
        events = events.sort_by("timestamp")
    cells = admitted.cells() if listed else admitted.cells(_unknown(stock, events["item_id"].unique().to_pylist()))
    cells = {id: _fitting(stock, fields, f"An event of the item {id!r}", listed) for id, fields in cells.items()}
    if (barred := model.histories.are_barred(events)).any():
        events = events.filter(~barred)
    change = bringing(model, events, cells)
    if model.settings.data.attribute_columns:
        change = replace(change, attributes=_attributes_in(change.events, model.settings.data.attribute_columns))
    return change, sum(admitted.dropped.values()) + int(barred.sum())


def _attributes_in(events: Events, columns: Sequence[str]) -> Attributes:
    """Return what some events say about their users."""
    if events["context"].null_count == len(events):
        return NO_ATTRIBUTES
    said = zip(*(events[name].to_pylist() for name in ("user_id", "timestamp", "context")), strict=True)
    parsed = ((user, when, json.loads(text)) for user, when, text in said if text)
    return attribute_rows(
        [(user, when, name, own[key(name)]) for user, when, own in parsed for name in columns if key(name) in own]
    )


def users_in(model: Model, source: Source | Sequence[Mapping[str, Any]]) -> Change:
    """Return the change that sets some users' attributes. A null empties one, and a forgotten user gets none.

    Raises:
        TrieRecError: The model reads no attributes, or a field is none of them.
    """
    data, histories, now = model.settings.data, model.histories, time.time()
    if not (columns := data.attribute_columns):
        raise TrieRecError("This model reads no attributes of users. Train it with --users (in Python, users=).")
    if isinstance(source, list | tuple):
        names, rows = {key(name): name for name in columns}, []
        for place, entry in enumerate(source):
            if not isinstance(entry, Mapping):
                raise TrieRecError('Each user of a list is a mapping, such as {"user_id": "u1", "country": "FR"}.')
            user, where = _id(entry.get("user_id"), f"users[{place}]"), f"users[{place}]"
            values = read_values({name: cell for name, cell in entry.items() if name != "user_id"}, columns, where)
            rows += [(user, now, names[name], value) for name, value in values.items()]
        attributes = attribute_rows(rows)
    else:
        attributes = read_users(source, data, histories.ids, now)[0]  # type: ignore[arg-type]
    users = Coded.of(attributes["user_id"])
    spelled = list(map(histories.known_as, users.names.tolist()))
    attributes = attributes.set_column(0, "user_id", pa.array(spelled, pa.string()).take(users.codes))
    return Change(attributes=attributes.filter(~histories.are_forgotten(spelled)[users.codes]))


def bringing(model: Model, events: Events, cells: Mapping[str, Mapping[str, Any]]) -> Change:
    """Return the change that admitted events make, with the items that they are the first to name."""
    users, items, histories, stock = (
        events["user_id"].to_pylist(),
        events["item_id"].to_pylist(),
        model.histories,
        model.stock,
    )
    spellings = {user: histories.known_as(user) for user in set(users)}
    if any(user != known for user, known in spellings.items()):
        users = [spellings[user] for user in users]
        events = events.set_column(0, "user_id", pa.array(users, pa.string()))
    if not (unknown := [id for id in _unknown(stock, dict.fromkeys(items)) if stock.fits(id) or cells.get(id)]):
        return Change(events)
    added = len(model.items) - max(model.lineage.items, model.lineage.updated_items)
    if len(unknown) > (room := max(model.settings.live.new_items - added, 0)):
        logger.warning("Further new items wait for the next update: see live.new_items.")
    now, found, trained = time.time(), stock.index.find(items), model.ensemble.counts
    last, beside, wanted = dict[str, tuple[float, int]](), dict[str, str](), set(unknown[:room])
    for user, item, number, when in zip(
        map(histories.person, users), items, found.tolist(), events["timestamp"].to_pylist(), strict=True
    ):
        if number >= 0 and trained[number] and when >= last.get(user, (-np.inf,))[0]:
            last[user] = when, number
        elif item in wanted and item not in beside:
            past = (past := histories.of(user))[trained[past["item"]] > 0][["time", "item"]][-1:].tolist()
            latest = max([last[user], *past] if user in last else past, key=lambda each: each[0], default=None)
            beside[item] = "" if latest is None else str(stock.items["item_id"].iloc[latest[1]])
    said = {
        id: {"item_id": (now if cells.get(id) else now - WEAK, None)}
        | {name: (now - WEAK, value) for name, value in cells.get(id, {}).items()}
        for id in beside
    }
    return Change(events, ItemFacts(said), beside=beside)


def items_in(model: Model, entries: Sequence[Mapping[str, Any]]) -> Change:
    """Return the change that adds some items or sets their cells. A null empties its cell.

    Raises:
        TrieRecError: A field is unknown or does not fit its column, or nothing describes a new item.
    """
    now, cells = time.time(), dict[str, dict[str, Any]]()
    for place, entry in enumerate(entries):
        fields = _fitting(
            model.stock, {name: each for name, each in entry.items() if name != "item_id"}, f"items[{place}]", True
        )
        (number,) = model.stock.index.find([id := _id(entry["item_id"], f"items[{place}].item_id")])
        # A new price does not say that a known item is on offer.
        own = cells.setdefault(
            id, {"item_id": (now, None)} if number < 0 or model.statuses[number] == Status.UNLISTED else {}
        )
        own |= {name: (now, value) for name, value in fields.items()}
    return _checked(model, Change(items=ItemFacts(cells)))


def table_in(model: Model, items: Source, embeddings: Source | None, semantic_ids: Source | None) -> Change:
    """Return the change that a table of items makes, as `items_in` does. It may bring new columns too."""
    now, table = time.time(), read_catalogue(items, model.settings.data)
    listings = (Listing(now, "partial", Segment.of(table)), *given_listings(embeddings, semantic_ids, now))
    return _checked(model, Change(listings=listings))


def given_listings(embeddings: Source | None, semantic_ids: Source | None, now: float) -> list[Listing]:
    """Read tables of vectors and of semantic IDs for the record."""
    readers = zip(GIVEN, (embeddings, semantic_ids), (read_embeddings, read_semantic_ids), strict=True)
    read = {column: reader(source) for column, source, reader in readers if source is not None}
    return [given_listing(column, ids, rows, now) for column, (ids, rows) in read.items()]


def given_listing(column: str, ids: pd.Series, rows: np.ndarray, now: float) -> Listing:
    """Return some items' vectors or semantic IDs for the record."""
    return Listing(now, "given", Segment.of(pd.DataFrame({"item_id": ids.array, column: list(rows)})))


def removal(model: Model, ids: Sequence, removed: bool) -> Change:
    """Return the change that removes some items, or reinstates them.

    Raises:
        TrieRecError: The catalogue lacks one.
    """
    stock, verb = model.stock, ("remove", "removed") if removed else ("reinstate", "reinstated")
    names, rows = [_id(id, "An item") for id in ids], stock.index.find(ids)
    if unknown := [id for id, row in zip(names, rows, strict=True) if row < 0 and id not in stock.removed]:
        raise TrieRecError(
            f"The catalogue lacks {len(unknown):,} of the items to {verb[0]}, such as {unknown[0][:60]!r}, so none was "
            f"{verb[1]}. Check the IDs against `trierec items export`."
        )
    own = (id if row < 0 else str(stock.items["item_id"].iloc[row]) for id, row in zip(names, rows, strict=True))
    return Change(items=ItemFacts(removals=dict.fromkeys(own, (time.time(), removed))))


def merging(model: Model, merges: Mapping[Any, Any]) -> Change:
    """Return the change that makes each key's events those of its value.

    Raises:
        TrieRecError: A key is merged into somebody else already.
    """
    now, histories, pairs = time.time(), model.histories, {}
    for given, into in merges.items():
        user, target = map(histories.known_as, (_id(given, "The user to merge"), _id(into, "The user to merge into")))
        if histories.person(user) == histories.person(target):
            continue
        if histories.person(user) != user:
            raise TrieRecError(f"The user {user[:60]!r} is merged into somebody else already, so nobody was merged.")
        pairs[user] = now, target
    return Change(people=People(merges=pairs))


def check_forgettable(has_users_weights: bool) -> None:
    """Refuse to forget a user of a model that has weights for each."""
    if has_users_weights:
        raise TrieRecError(
            "Caser and a generator with user tokens have weights that belong to users, so nobody was forgotten. "
            "Train the model again, into a new folder, on a log without those users."
        )


def erasure(record: Record, ids: Sequence) -> tuple[Change, bool]:
    """Return the change that erases some people under all of their IDs, and whether the record knew any of them."""
    named = [_id(id, "A user") for id in ids]
    users = record.people.aliases([*named, *(other for id in named for other in other_spellings(id))])
    last = record.last_word_of(users)
    known = last > -np.inf or any(user in record.people.merges for user in users)
    return Change(people=record.people.erasing(users, max(time.time(), last))), known


def _checked(model: Model, change: Change) -> Change:
    stock = model.stock.with_facts(change.listings, change.items, model.settings.data)
    beside = np.full(len(stock.items) - len(model.items), -1)
    if lack := NewItems(model, stock, *read_given(stock, change.listings, change.items), beside, silent).undescribed():
        raise TrieRecError(f"{lack} Give that for every new item.")
    return change


def _fitting(stock: Stock, fields: Mapping[str, Any], where: str, strict: bool) -> dict[str, Any]:
    """Return fields under the catalogue's names. One that it lacks or that does not fit is refused, or left out."""
    cells = {}
    for name, value in fields.items():
        column = stock.column(name) or next((each for each in GIVEN if key(each) == key(name)), None)
        expected = None if column is None or column in GIVEN else stock.misfit(column, value)
        if column is not None and expected is None:
            cells[column] = value
        elif strict and column is None:
            known = suggest(name[:60], [*FIELDS, *LIVE_FIELDS, *stock.items.columns[1:]])
            raise TrieRecError(f"{where} has {name[:60]!r}, which is no field or column of the catalogue. {known}")
        elif strict:
            raise TrieRecError(f"{where}: {column} must be {expected}, as it is in the catalogue.")
    return cells


def _unknown(stock: Stock, ids: Iterable[str]) -> list[str]:
    listed = list(ids)
    return [id for id, number in zip(listed, stock.index.find(listed).tolist(), strict=True) if number < 0]


def _id(value: object, what: str) -> str:
    if not (id := read_id(value, what)):
        raise TrieRecError(f"{what} has no ID.")
    return id
