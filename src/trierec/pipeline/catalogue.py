"""Adding, changing and removing the items of a trained model."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trierec.data.catalogues import read_catalogue
from trierec.data.ids import IdIndex
from trierec.data.logs import passing_items
from trierec.data.merging import merge_items, named_like
from trierec.data.sequences import Sequences
from trierec.data.tables import Source
from trierec.errors import TrieRecError
from trierec.pipeline.content import GIVEN
from trierec.pipeline.descriptions import Describer, read_given
from trierec.pipeline.model import Model
from trierec.progress import Progress
from trierec.retrieval.newcomers import LENDERS, Newcomers, Welcome, nearest

logger = logging.getLogger(__name__)

CALIBRATION_HISTORIES = 1000


def add_items(
    model: Model, source: Source, embeddings: Source | None, semantic_ids: Source | None, progress: Progress
) -> Model:
    """Return a model with a table's new items added, its known ones changed, and its removed ones brought back."""
    table = named_like(read_catalogue(source, model.settings.data), model.items)
    items, passing = merged_catalogue(model, table)
    grown = with_catalogue(Describer(model, items, *read_given(items, table, embeddings, semantic_ids), None, progress))
    rows, active = IdIndex(items["item_id"]).find(table["item_id"]), grown.active.copy()
    rows = rows[rows >= 0]
    active[rows] = passing[rows]
    if left_out := len(table) - passing[rows].sum():
        logger.warning("The model's item rules leave out %d of the %d items.", left_out, len(table))
    return with_newcomers(replace(grown, active=active))


def remove_items(model: Model, ids: Sequence) -> Model:
    """Return a model that never recommends these items. They keep their semantic IDs, and still count in histories."""
    rows = IdIndex(model.items["item_id"]).find(ids)
    if unknown := [id for id, row in zip(ids, rows, strict=True) if row < 0]:
        raise TrieRecError(
            f"The catalogue lacks {len(unknown):,} of the items to remove, such as {unknown[0]!r}, so none was "
            "removed. Check the IDs against `trierec items export`."
        )
    active = model.active.copy()
    active[rows] = False
    return replace(model, active=active)


def merged_catalogue(model: Model, table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Merge a table into the catalogue, but for new items that fail the item rules. Also mark the items that pass."""
    table = table.drop(columns=list(GIVEN), errors="ignore")
    items = merge_items(model.items, table)
    passing = passing_items(items, model.settings.data)
    if passing[len(model.items) :].all():
        return items, passing
    # Merged again, so that an item that is left out cannot change the type of a column.
    rows = IdIndex(items["item_id"]).find(table["item_id"])
    items = merge_items(model.items, table[passing[rows] | (rows < len(model.items))])
    return items, np.append(passing[: len(model.items)], np.ones(len(items) - len(model.items), dtype=bool))


def with_catalogue(describer: Describer) -> Model:
    """Return the describer's model with its next catalogue. `with_newcomers` has to follow."""
    model, features = describer.model, describer.features
    added = (0, len(describer.items) - len(model.items))
    counts, content, parts = np.pad(model.counts, added), features.values if features else None, {}
    for name, part in model.parts.items():
        codes = describer.codes(name) if name in model.generators else None
        parts[name] = replace(part, scorer=part.scorer.grown(counts, content, describer.like, codes))
    return replace(
        model,
        items=describer.items,
        active=np.pad(model.active, added, constant_values=True),
        trending=np.pad(model.trending, added),
        features=features,
        parts=parts,
        added_items=model.added_items + added[1],
    )


def with_newcomers(model: Model) -> Model:
    """Return a model in which the added items that it has no training events of get their share of the lists."""
    added = np.arange(len(model.items) - model.added_items, len(model.items))
    items = added[model.counts[added] == 0]
    if model.features is None or not len(items):
        return replace(model, newcomers=None)
    lenders = nearest(model.features.values, items, np.flatnonzero(model.counts), LENDERS)
    welcome = Welcome(model.ensemble, Newcomers(items, lenders, np.zeros((), np.float32)), model.features.values)
    exclude_seen = bool(model.settings.data.exclude_seen)
    return replace(model, newcomers=welcome.calibrated(_typical_histories(model), model.active, exclude_seen))


def _typical_histories(model: Model) -> Sequences:
    """Return a sample of the users' histories or, in a model without them, of popular items, each alone."""
    if model.customers is None:
        chances = model.counts / model.counts.sum()
        return Sequences.of(list(np.random.default_rng(0).choice(len(chances), (CALIBRATION_HISTORIES, 1), p=chances)))
    rows = np.flatnonzero(model.customers.events.lengths)
    return model.customers.events.take(rows[:: -(-len(rows) // CALIBRATION_HISTORIES)])
