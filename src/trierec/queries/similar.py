"""Items that are like some others: in their content, and in who has them."""

import numpy as np
import pandas as pd

from trierec.data.frames import TEXT
from trierec.errors import TrieRecError
from trierec.queries.explanations import LIKE, Explanation, are_alike, explain, usual_wordings
from trierec.queries.predictor import Predictor
from trierec.queries.request import ItemsRequest
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.query import Query
from trierec.semantic_ids.similarity import similarity

BEHAVIOUR = 0.5
"""The weight of the learned vectors beside the content, for an item with many events."""

HALF_TRUST = 5
"""With this many events, an item's learned vector has half that weight."""

MOST_CODES = 100
"""Of a long list, this many items' semantic IDs are compared."""

STALE_SECONDS, STALE = 90 * 86_400, 0.75
"""An item that has had events, but none for so long, keeps this share of its score."""


class Similar(ItemsRequest):
    """The items most like each given one, or like several taken together. An item need not have sold."""

    value_scale = 0.05

    def scores(self, predictor: Predictor, items: np.ndarray) -> np.ndarray:
        if (scores := likeness(predictor, items)) is None:
            raise TrieRecError(f"{predictor.model.name} has no item vectors to compare. Train the default model.")
        if predictor.model.settings.data.real_times:
            scores[predictor.catalogue.last_event < predictor.now - STALE_SECONDS] *= STALE
        lesser, main = predictor.lasting(_respellings)
        scores[lesser[predictor.model.active[main]]] = 0
        own = np.zeros(len(scores), dtype=bool)
        own[items] = True
        own[main[own[lesser]]] = True
        scores[own] = scores[lesser[own[main]]] = 0
        return scores

    def reasons(self, predictor: Predictor, query: Query, items: np.ndarray, listed: np.ndarray) -> list[Explanation]:
        return explain(predictor, items, listed, [LIKE, *usual_wordings(predictor)])


def likeness(predictor: Predictor, items: np.ndarray) -> np.ndarray | None:
    """Return how like `items` every item is, from 0 to 1, if the model has anything to compare them by."""
    ensemble, scores = predictor.model.ensemble, np.zeros(len(predictor.model.active), np.float32)
    tables = [each for each in (ensemble.content, ensemble.item_vectors) if each is not None]
    if not tables and ensemble.codes is not None:
        tables = [ensemble.codes]
    if not tables:
        return None
    among = _worth_comparing(ensemble, items)
    scores[among] = alike(tables[0], items, among)
    if len(tables) == 2:
        counts, own = ensemble.counts[among].astype(np.float32), float(ensemble.counts[items].mean())
        share = BEHAVIOUR * own / (own + HALF_TRUST) * counts / (counts + HALF_TRUST)
        scores[among] += share * (alike(tables[1], items, among) - scores[among])
    return scores


def alike(table: np.ndarray, items: np.ndarray, among: np.ndarray | slice) -> np.ndarray:
    """Return the mean similarity to `items`, from 0 to 1, by unit vectors or by the prefixes of semantic IDs."""
    if table.dtype.kind == "f":
        return (1 + table[among] @ table[items].mean(0)) / 2
    items = items[:MOST_CODES]
    return np.sum([similarity(table[[item]], table[among])[0] for item in items], 0) / len(items)


def _worth_comparing(ensemble: Ensemble, items: np.ndarray) -> np.ndarray | slice:
    """In a huge catalogue, only the items in the same branches of the trie are compared."""
    if ensemble.codes is None or len(ensemble.codes) <= ensemble.settings.search.scan_limit:
        return slice(None)
    return np.flatnonzero(np.isin(ensemble.codes[:, 0], ensemble.codes[items, 0]))


def _respellings(predictor: Predictor) -> tuple[np.ndarray, np.ndarray]:
    """Return the items whose ID is a busier one's in another letter case, and those busier ones.

    IDs that differ only in case can also be those of different things, which their content then shows.
    """
    ensemble, ids = predictor.model.ensemble, predictor.model.items["item_id"]
    groups = pd.factorize(ids if ids.dtype.kind == "i" else ids.astype(TEXT).str.lower())[0]
    order = np.lexsort((-ensemble.counts, groups))
    main = order[np.unique(groups[order], return_index=True)[1]][groups]
    lesser = np.flatnonzero(main != np.arange(len(ids)))
    if ensemble.content is not None:
        lesser = lesser[[bool(are_alike(predictor, each, main[each])[0, 0]) for each in lesser[:, None]]]
    return lesser, main[lesser]
