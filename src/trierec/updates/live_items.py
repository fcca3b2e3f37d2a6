"""Changes to the catalogue that a server has journalled: stock, prices, new items and removals."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from trierec.data.cells import tidy
from trierec.data.ids import spell
from trierec.model import Model
from trierec.progress import silent
from trierec.storage.journal import EVENTS, REMOVAL, Journal, JournalError, Record
from trierec.updates.catalogue import changed_items, remove_items
from trierec.updates.cold_start import with_cold_start

logger = logging.getLogger(__name__)


def with_journalled_items(model: Model, journal: Journal | None) -> Model:
    """Return the model with the journal's changes to the catalogue that it lacks."""
    try:
        records = [
            each for page in (journal.after(model.catalogue_mark, events=False) if journal else ()) for each in page
        ]
    except JournalError as error:
        logger.warning("Any changes that a server has made to the catalogue are missing. %s", error)
        return model
    return with_changes(model, records, retry=True)


def with_changes(model: Model, records: Sequence[Record], retry: bool = False) -> Model:
    """Apply some records in order. They are acknowledged, so one that no longer fits does not hold up the others.

    Those from before the model's training are passed over, since its catalogue is the newer.

    Args:
        retry: If one fails, leave the model's mark where it is, so that a later load tries them all again.
    """
    if not records:
        return model
    mark: str | None = records[-1].token
    cells: dict[str, dict[str, Any]] = {}
    removed: dict[str, bool] = {}
    for record in records:
        if record.kind != EVENTS and record.received > model.summary.get("trained_at", 0):
            for entry in record.events:
                removed[entry["item_id"]] = record.kind == REMOVAL
                if record.kind != REMOVAL:
                    cells[entry["item_id"]] = cells.get(entry["item_id"], {}) | entry
    for table in tables_of(cells.values()):
        try:
            model = put(model, table)
        except Exception as error:  # Above all, the text encoder may be missing on a machine that only serves.
            logger.warning("The changes to %d items cannot be used: %s", len(table), error)
            mark = model.catalogue_mark if retry else mark
    if gone := [id for id, each in removed.items() if each]:
        model = remove_items(model, gone, lambda: gone)
    return replace(model, catalogue_mark=mark)


def put(model: Model, table: pd.DataFrame) -> Model:
    """Return the model with some items added or changed. Only new items cost it any ranking."""
    changed = changed_items(model, table, None, None, silent, undescribed=True)
    return with_cold_start(changed) if len(changed.items) > len(model.items) else changed


def tables_of(entries: Iterable[dict[str, Any]]) -> list[pd.DataFrame]:
    """Return a table for each set of fields, since an item keeps the cells that its entry does not name."""
    by_fields: dict[frozenset[str], dict[str, dict[str, Any]]] = {}
    for entry in entries:
        by_fields.setdefault(frozenset(entry), {})[spell(entry["item_id"])] = entry
    frames = (pd.DataFrame(list(rows.values()), dtype=object) for rows in by_fields.values())
    return [pd.DataFrame({name: tidy(column) for name, column in frame.items()}) for frame in frames]
