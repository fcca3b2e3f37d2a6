"""The frames that a model hands back, in the caller's IDs."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from trierec.data.frames import TEXT
from trierec.errors import TrieRecError
from trierec.model import Model
from trierec.progress import Progress
from trierec.queries.audience import Audience
from trierec.queries.options import BOUGHT_BEFORE, read_page
from trierec.queries.predictor import NOTHING, Predictor
from trierec.queries.request import ListRequest, Request, read_ids
from trierec.queries.shelves import Shelf, fill
from trierec.queries.users import people
from trierec.scorers.catalogue import as_array
from trierec.semantic_ids.health import health
from trierec.semantic_ids.text import item_texts

logger = logging.getLogger(__name__)

CHUNK = 2000
"""The lists that are made at a time."""


def answer_in_pieces(
    predictor: Predictor, kind: type[Request], arguments: Mapping[str, Any], progress: Progress
) -> Iterator[pd.DataFrame]:
    """Yield the frame that answers a Python caller's query in pieces, at least one."""
    fields = dict(arguments)
    if not issubclass(kind, ListRequest):
        assert issubclass(kind, Audience)
        yield kind.of(fields).table(predictor)
        return
    titles = fields.pop("titles", False)
    users, histories = (fields.pop(name, None) if kind.for_users else None for name in ("users", "histories"))
    request = kind.of(fields)
    if kind.for_users and request.context is not None and all(e is None for e in (request.user, users, histories)):
        request.history = [] if request.history is None else request.history
    lists: list[tuple[Any, list, dict[str, Any]]]
    if kind.for_users:
        lists = [
            (each.user, [], vars(each)) for each in people(predictor, request.user, users, request.history, histories)
        ]
    else:
        (user,), history = read_ids([request.user], "user"), () if request.history is None else request.history
        request.history = read_ids(history, "history")
        who = {"user": user, "history": request.history}
        lists = [(label, ids, who) for label, ids in request.lists(predictor)]
    page = read_page(predictor, request)
    for start in range(0, max(len(lists), 1), CHUNK):
        shelves = [
            Shelf.of(predictor, request, page, label, ids, **who) for label, ids, who in lists[start : start + CHUNK]
        ]
        table = _table(predictor, request, shelves, page.visible.title if titles else None)
        if not kind.for_users:
            table.attrs["fallback"] = bool(table.pop("fallback").any())
        yield table
        if len(lists) > CHUNK:
            progress("Recommending", start + len(shelves), len(lists))


def _table(predictor: Predictor, request: ListRequest, shelves: Sequence[Shelf], title: str | None) -> pd.DataFrame:
    """Fill some shelves, and return one row for each item."""
    model, answers, labels = predictor.model, fill(predictor, shelves), _labels(predictor, request, shelves)
    counts, pairs = [len(answer.items) for answer in answers], list(zip(shelves, answers, strict=True))
    items, ids = np.concatenate([NOTHING, *(answer.items for answer in answers)]), model.items["item_id"].values
    rows = np.repeat(np.arange(len(counts)), counts)
    table = pd.DataFrame(
        {
            **({request.label: pd.Index(labels).values.take(rows)} if request.label else {}),
            "item_id": ids.take(items),
            "score": np.concatenate([np.zeros(0), *(answer.scores for answer in answers)]),
            "rank": np.concatenate([NOTHING, *(answer.places + 1 for answer in answers)]) + (request.offset or 0),
            "fallback": np.array([answer.fallback for answer in answers], dtype=bool)[rows],
        },
        copy=False,
    )
    if title:
        table["title"] = pd.array(item_texts(model.items.take(items), [title]), TEXT)
    if request.explain:
        found = [each for shelf, answer in pairs for each in shelf.reasons(predictor, answer)]
        table["because"] = pd.Series([ids.take(each.items).tolist() for each in found], dtype=object)
        firsts = np.array([each.items[0] if len(each.items) else 0 for each in found], np.int64)
        names = item_texts(model.items.take(firsts), [title]) if title else [""] * len(found)
        named = zip(found, names, ids.take(firsts), strict=True)
        table["reason"] = pd.Series([each.sentence(name or id) for each, name, id in named], dtype=TEXT)
    if request.columns is not None:
        flags = (np.isin(answer.items, predictor.bought(shelf.query)) for shelf, answer in pairs)
        table[BOUGHT_BEFORE] = np.concatenate([np.zeros(0, dtype=bool), *flags])
        for name in shelves[0].page.columns if shelves else ():
            if name not in ("item_id", "title") or name not in table:
                table[f"item_{name}" if name in table else name] = shelves[0].page.visible.cells(name, items)
    for shelf, answer in pairs:
        if answer.unranked:
            others = pd.DataFrame([(id, shelf.page.offset + place + 1, False) for place, id in answer.unranked])
            table = pd.concat([table, others.set_axis(["item_id", "rank", "fallback"], axis=1)])
            table = table.sort_values("rank", ignore_index=True)
    table.attrs["unknown_items"] = {each: one.skipped for each, one in zip(labels, shelves, strict=True) if one.skipped}
    notes = (shelf.note(answer) for shelf, answer in pairs)
    table.attrs["notes"] = {each: note for each, note in zip(labels, notes, strict=True) if note}
    return table


def _labels(predictor: Predictor, request: ListRequest, shelves: Sequence[Shelf]) -> list[Any]:
    """The ID of a known user or item comes back as the model has it, however it was spelled."""
    labels = [each.label for each in shelves]
    if request.for_users:
        return [predictor.model.histories.label(each) for each in labels]
    if request.label is None:
        return labels
    found = predictor.item_index.find(labels)
    known = zip(shelves, found.tolist(), predictor.model.items["item_id"].take(found.clip(0)).tolist(), strict=True)
    return [id if each.items.tolist() == [item] else each.label for each, item, id in known]


def joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Return the pieces of an answer as one frame."""
    attrs = dict(tables[0].attrs)
    for name in attrs.keys() & {"unknown_items", "notes"}:
        attrs[name] = {key: each for table in tables for key, each in table.attrs[name].items()}
    for table in tables:
        table.attrs = {}
    whole = pd.concat(tables, ignore_index=True) if len(tables) > 1 else tables[0]
    whole.attrs = attrs
    return whole


def warn_of_gaps(table: pd.DataFrame) -> pd.DataFrame:
    """Log the items that were skipped and the lists that are empty, and return the table."""
    if unknown := table.attrs.get("unknown_items"):
        count, first = sum(map(len, unknown.values())), next(iter(unknown.values()))[0]
        logger.warning("Skipped %d unknown item%s of the request, such as %r.", count, "s" * (count > 1), first)
    for note, count in Counter(table.attrs.get("notes", {}).values()).items():
        logger.warning("%s%s", note, f" That holds for {count:,} lists." * (count > 1))
    return table


def semantic_id_table(model: Model) -> pd.DataFrame:
    """Return every active item's path in each trie."""
    if not model.ensemble.generators:
        raise TrieRecError(f"{model.name} has no semantic IDs. Train a generator, such as --preset generative.")
    table = model.items[["item_id"]].copy()
    for number, generator in enumerate(model.ensemble.generators.values(), 1):
        table["semantic_id" if number == 1 else f"semantic_id_{number}"] = generator.trie.codes.tolist()
    return table[model.active].reset_index(drop=True)


def health_table(model: Model) -> pd.DataFrame:
    """Return one row for each level of each trie; none for a model without one."""
    tables = {}
    for name, generator in model.ensemble.generators.items():
        tokenizer = model.ensemble.origins[name].tokenizer
        tables[name] = health(as_array(generator.trie.codes), tokenizer.codebook_sizes if tokenizer else None)
    return pd.concat(tables, names=["part"]).reset_index("part").reset_index(drop=True) if tables else pd.DataFrame()
