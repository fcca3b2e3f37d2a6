"""Keeping a catalogue current: retiring what a complete one lacks, and taking prices and titles from newer rows."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from trierec.config.settings import Settings
from trierec.data.catalogues import titled
from trierec.data.cells import has_lists
from trierec.data.columns import key
from trierec.data.ids import IdIndex, spell
from trierec.data.log_items import DESCRIBED, summarise_items
from trierec.data.merging import merge_items, named_like
from trierec.errors import TrieRecError
from trierec.model import Model, Users


def require_catalogue(settings: Settings, given: bool) -> None:
    """Refuse an update that is told that its catalogue is complete, and has none."""
    if settings.updates.complete_catalogue and not given:
        raise TrieRecError(
            "The update was told that its catalogue is complete, but it was given none. "
            "Add --items FILE, or leave out --complete (the setting updates.complete_catalogue)."
        )


def are_retired(model: Model, ids: pd.Series, given: pd.DataFrame | None, settings: Settings) -> np.ndarray:
    """Mark the retired items among `ids`, which are the model's and then the new ones.

    Raises:
        TrieRecError: A complete catalogue lacks most of the items that are recommended now.
    """
    listed = np.zeros(len(ids), dtype=bool) if given is None else IdIndex(given["item_id"]).find(ids) >= 0
    if not settings.updates.complete_catalogue:
        retired = np.zeros(len(ids), dtype=bool)
        if earlier := model.summary.get("retired"):
            rows = IdIndex(model.items["item_id"]).find(earlier)
            # One that is active again was brought back by `add_items`.
            retired[rows[(rows >= 0) & ~model.active[rows]]] = True
        return retired & ~listed
    lacking = model.items["item_id"][model.active & ~listed[: len(model.items)]]
    if settings.updates.checks and 2 * len(lacking) > model.active.sum():
        raise TrieRecError(
            f"The catalogue lacks {len(lacking):,} of the model's {model.active.sum():,} items, such as "
            f"{spell(lacking.iloc[0])!r}. That would retire most of them, so nothing was changed.\n"
            "Give the whole catalogue, leave out --complete, or insist with --force (in Python, the setting "
            "updates.checks=False)."
        )
    return ~listed


def columns_from_log(model: Model) -> list[str]:
    """Return the catalogue's columns that were drawn from the log, and that no catalogue file has supplied since."""
    if "columns_from_log" in model.summary:
        return list(model.summary["columns_from_log"])
    drawn = any(note.startswith(DESCRIBED) for note in model.summary.get("notes", []))
    return list(model.items.columns[1:]) if drawn else []


def refreshed(
    model: Model, known: Users, events: pd.DataFrame, cells: pd.DataFrame, settings: Settings
) -> tuple[pd.DataFrame, int]:
    """Return the model's catalogue with what newer rows of a log say about its items, and how many items changed.

    Args:
        events: The log's new events. Only those count that are no older than the model's last event of their item.
        cells: What each of them says about its item.
    """
    items, cells = model.items, named_like(titled(cells, settings.data), model.items)
    names = [name for name in columns_from_log(model) if name in cells and _are_alike(items[name], cells[name])]
    if not names:
        return items, 0
    numbers, last = IdIndex(items["item_id"]).find(events["item_id"]), np.full(len(items), -np.inf)
    np.maximum.at(last, known.events.items, known.events.times)
    counted = (numbers >= 0) & (events["timestamp"].to_numpy() >= last[numbers])
    for name in (name for name in cells if key(name).endswith("price") and is_numeric_dtype(cells[name])):
        # A row without a charge is a gift or a stock correction, and its text is often a remark.
        counted &= ~(cells[name] <= 0).to_numpy(dtype=bool, na_value=False)
    if not counted.any():
        return items, 0
    said = {name: cells[name][counted] for name in names}
    newer = summarise_items(numbers[counted], pd.Series(range(len(items))), said, guessed=False)
    older = items.take(newer["item_id"]).reset_index(drop=True)[["item_id", *names]]
    newer = older.assign(**{name: newer[name].where(newer[name].notna(), older[name]) for name in names})
    changed = (newer[names].map(_contents) != older[names].map(_contents)).any(axis=1)
    return merge_items(items, newer[changed].reset_index(drop=True)) if changed.any() else items, int(changed.sum())


def _are_alike(old: pd.Series, new: pd.Series) -> bool:
    """Tell whether a column can take some cells without changing its type, which would break the filters on it."""
    return bool(new.notna().any()) and (is_numeric_dtype(old), has_lists(old)) == (
        is_numeric_dtype(new),
        has_lists(new),
    )


def _contents(cell: object) -> str:
    return spell(cell.tolist() if isinstance(cell, np.ndarray) else cell)
