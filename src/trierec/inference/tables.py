"""The frames that a model hands back, in the caller's IDs."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from trierec.errors import TrieRecError
from trierec.inference.recommend import NOTHING, Predictor, Query
from trierec.model import Model
from trierec.semantic_ids.health import health
from trierec.semantic_ids.text import item_texts, title_column

logger = logging.getLogger(__name__)


def recommendations_table(
    predictor: Predictor, labels: Sequence[Any], queries: Sequence[Query], titles: bool, explain: bool, exact: bool
) -> pd.DataFrame:
    """Answer the queries with one row per recommended item. A known user's ID comes back as the log had it."""
    model, answers = predictor.model, predictor.answer(queries, exact)
    if model.users is not None:
        known = model.users.ids.take([max(query.user, 0) for query in queries]).tolist()
        labels = [label if q.user < 0 else id for label, q, id in zip(labels, queries, known, strict=True)]
    counts = [len(answer.items) for answer in answers]
    items = np.concatenate([NOTHING, *(answer.items for answer in answers)])
    table = pd.DataFrame(
        {
            "user_id": pd.Series(labels).repeat(counts).array,
            "item_id": model.items["item_id"].array.take(items),
            "score": np.concatenate([np.zeros(0), *(answer.scores for answer in answers)]),
            "rank": np.concatenate([NOTHING, *(np.arange(1, count + 1) for count in counts)]),
            "fallback": np.repeat(np.array([answer.fallback for answer in answers], dtype=bool), counts),
        }
    )
    if (column := title_column(model.items)) and titles:
        table["title"] = item_texts(model.items.take(items), [column])
    if explain:
        ids = model.items["item_id"].array
        found = [each for pair in zip(queries, answers, strict=True) for each in predictor.explain(*pair)]
        table["because"] = pd.Series([ids.take(each.items).tolist() for each in found], dtype=object)
        firsts = np.array([each.items[0] if len(each.items) else 0 for each in found], np.int64)
        names = item_texts(model.items.take(firsts), [column]) if titles and column else [""] * len(found)
        pairs = zip(found, names, ids.take(firsts), strict=True)
        table["reason"] = pd.Series([each.sentence(name or id) for each, name, id in pairs], dtype="str")
    unknown = {label: query.unknown for label, query in zip(labels, queries, strict=True) if query.unknown}
    if unknown:
        count, first = sum(map(len, unknown.values())), next(iter(unknown.values()))[0]
        logger.warning("Skipped %d unknown item%s of the history, such as %r.", count, "s" * (count > 1), first)
    table.attrs["unknown_items"] = unknown
    return table


def semantic_id_table(model: Model) -> pd.DataFrame:
    """Return every active item's path in each trie."""
    if not model.generators:
        raise TrieRecError(f"{model.name} has no semantic IDs. Train a generator, such as --preset generative.")
    table = model.items[["item_id"]]
    for number, generator in enumerate(model.generators.values(), 1):
        table["semantic_id" if number == 1 else f"semantic_id_{number}"] = generator.trie.codes.tolist()
    return table[model.active].reset_index(drop=True)


def health_table(model: Model) -> pd.DataFrame:
    """Return one row for each level of each trie; none for a model without one."""
    tables = {}
    for name, generator in model.generators.items():
        tokenizer = model.origins[name].tokenizer
        tables[name] = health(generator.trie.codes.cpu().numpy(), tokenizer.codebook_sizes if tokenizer else None)
    return pd.concat(tables, names=["part"]).reset_index("part").reset_index(drop=True) if tables else pd.DataFrame()
