"""An interaction log: who had which item when, with an account of every row that was left out."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.reading import ReadingSettings
from trierec.data import disk
from trierec.data.attributes import NO_ATTRIBUTES, Attributes
from trierec.data.catalogues import DEFAULTS, as_catalogue, cell_notes, open_catalogue, titled
from trierec.data.columns import ROLES, key, printable
from trierec.data.conditions import matches
from trierec.data.events import NO_EVENTS, Events
from trierec.data.frames import TEXT
from trierec.data.giveaways import Candidates
from trierec.data.ids import IdIndex, clean_ids, same_type
from trierec.data.io.tables import Source, describe
from trierec.data.layout import shared_with
from trierec.data.log_items import append_items, summarise_items, telling_rows
from trierec.data.returns import RETURN
from trierec.data.rows import CANCELLED, Rows
from trierec.errors import TrieRecError


@dataclass
class Log:
    """A log as read.

    Attributes:
        events: `user_id`, `item_id` and `timestamp` (float64 Unix seconds, or positions), in file order. If the
            log has event types, they are the text column `event`. It may have `context` and `query` too.
        facts: Every admitted row in file order, with the returns, the sales that they cancel, and the events of
            items that fail the item rules.
        catalogue: The given catalogue as it was read, before the item rules and without the items that only the log
            names.
        items: The catalogue after the item rules. It has every item of `events`, under IDs of the same type.
        rows: The rows read, which is the events plus the dropped rows.
        dropped: The rows left out, counted by the first reason that applied.
        notes: Sentences worth showing to the user.
        chosen: What was decided from the content and a later file needs again, as settings by their keys.
        mapping: The settings under which the log reads again as it did, without any guess.
        catalogue_dropped: The rows of the given catalogue that were left out, counted by reason.
        cells: For a later log without a catalogue, what each event says about its item.
        attributes: What a table of users says.
    """

    events: pd.DataFrame
    items: pd.DataFrame
    rows: int
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    chosen: dict[str, Any] = field(default_factory=dict)
    mapping: dict[str, Any] = field(default_factory=dict)
    cells: pd.DataFrame | None = None
    facts: Events = field(default_factory=lambda: NO_EVENTS)
    catalogue: pd.DataFrame | None = None
    catalogue_dropped: dict[str, int] = field(default_factory=dict)
    attributes: Attributes = field(default_factory=lambda: NO_ATTRIBUTES)


def read_log(
    source: Source,
    settings: ReadingSettings = DEFAULTS,
    items: pd.DataFrame | None = None,
    *,
    catalogue: Source | None = None,
    later: bool = False,
) -> Log:
    """Read a log, apply the row and item rules, and pair it with its catalogue.

    Args:
        source: The log.
        settings: Columns, rules and formats.
        items: The result of `read_catalogue`.
        catalogue: In place of `items`, a catalogue not yet read, so that the two are joined on the IDs that they
            share. With neither, the catalogue is drawn from the log's own columns.
        later: The log is for an update, so it may hold nothing but returns, and lack columns that describe items.

    Raises:
        TrieRecError: The log is unreadable or ambiguous, has no usable row, or shares no item with the catalogue.
    """
    table, names = (items, ["item_id"]) if catalogue is None else open_catalogue(catalogue, settings)
    offered = [] if table is None else [table[name] for name in names]
    rows = Rows(source, settings, "later" if later else "first", offered)
    rows.drop_untimed(time.time())
    rows.drop_repeats()
    facts, sieve = rows.sieve.events(), rows.sieve
    rows.cancel_returns()
    if not sieve.keep.any() and not (later and {RETURN, CANCELLED} & set(sieve.dropped)):
        raise rows.nothing_left()
    if settings.context_columns and settings.check_context and not later:
        Candidates(rows, () if table is None else table).check(settings.context_columns)
    events = rows.events()
    log = Log(events, events[:0], len(rows.table), sieve.dropped, rows.remarks(events), rows.chosen, facts=facts)
    codes, ids = sieve.items.codes, rows.table.ids(rows.mapping.item_column).ids
    if table is None:
        _describe(log, rows, later)
    else:
        used = ids[disk.counts(codes, len(ids), sieve.keep) > 0]
        if catalogue is not None:
            table = _identify(log, table, names, used, settings, describe(catalogue, "the catalogue"))
        _join(log, table, used, rows.where)
    if settings.item_rules:
        log.items = log.items[passing_items(log.items, settings, rows.mapping.item_column)].reset_index(drop=True)
        allowed = disk.take(np.append(IdIndex(log.items["item_id"]).find(ids) >= 0, [False] * 2), codes)
        log.events = disk.rows_where(log.events, allowed[sieve.keep])
        log.cells = None if log.cells is None else log.cells[allowed[sieve.keep]].reset_index(drop=True)
        sieve.drop("item rules", ~allowed)
        if log.events.empty and not later:
            raise rows.nothing_left()
    own = ["platform", *(role.setting for role in ROLES.values()), "time_format", "cancelled_orders"]
    log.mapping = {f"data.{name}": value for name in own if (value := getattr(rows.mapping, str(name)))} | log.chosen
    return log


def no_log(catalogue: Source, settings: ReadingSettings) -> Log:
    """Return the log of a shop that has a catalogue, and no events yet."""
    table, names = open_catalogue(catalogue, settings)
    events = pd.DataFrame({"user_id": pd.Series([], dtype=TEXT), "item_id": [], "timestamp": np.zeros(0)})
    log = Log(events, events, 0)
    log.catalogue = _identify(log, table, names[:1], events["user_id"], settings, describe(catalogue, "the catalogue"))
    log.items = log.catalogue[passing_items(log.catalogue, settings)].reset_index(drop=True)
    log.events = events.astype({"item_id": log.items["item_id"].dtype})
    if log.items.empty:
        raise TrieRecError("No item of the catalogue meets data.item_rules. Check the rules.")
    return log


def _describe(log: Log, rows: Rows, later: bool) -> None:
    """Draw the catalogue from the log's own columns."""
    settings, codes, ids = rows.mapping, rows.sieve.items.codes, rows.table.ids(rows.mapping.item_column).ids
    keep, cells = rows.sieve.keep if later else telling_rows(codes, len(ids), rows.sieve.keep), {}
    for name in rows.describing:
        places, values = rows.table.coded(name)
        cells[name] = disk.cells_at(rows.typed(values), disk.where(places, keep))
    items = summarise_items(disk.where(codes, keep), ids, cells, guessed=settings.item_columns is None)
    if items.shape[1] > 1:
        log.notes.append(f"Items are described by the log's columns {', '.join(items.columns[1:])}.")
    log.notes += cell_notes(rows.table.frame[rows.describing][disk.thinned(len(keep))], items)
    log.items = titled(items, settings)
    log.cells = pd.DataFrame(cells).reset_index(drop=True) if later and cells else None


def _identify(
    log: Log, table: pd.DataFrame, names: list[str], used: pd.Series, settings: ReadingSettings, where: str
) -> pd.DataFrame:
    """Return a catalogue under those of its IDs that the log uses."""
    name = names[0]
    if len(names) > 1:
        shares = {each: round(shared_with(used, table[each]), 1) for each in names}
        name = log.chosen["data.catalogue_id_column"] = max(names, key=shares.__getitem__)
    if name != names[0]:
        log.notes.append(f"The catalogue's column {name!r} holds the log's items, so it is taken as their ID.")
    items, log.catalogue_dropped = as_catalogue(table, name, settings, where)
    log.notes += cell_notes(table, items)
    return items


def _join(log: Log, catalogue: pd.DataFrame, used: pd.Series, where: str) -> None:
    """Give the events and the catalogue one type of ID, and add the items that only the log names."""
    used, known = same_type(used, clean_ids(catalogue["item_id"]))
    if log.events["item_id"].dtype != used.dtype:
        codes, ids = disk.numbered(log.events["item_id"])
        log.events["item_id"] = disk.cells_at(ids.astype(used.dtype), codes)
    absent = used[pd.Index(known.unique()).get_indexer(used) < 0].sort_values()
    if len(absent) == len(used) > 0:
        raise TrieRecError(
            f"No item of {where} is in the catalogue: the log has IDs such as {used.head(2).tolist()}, the "
            f"catalogue such as {known.head(2).tolist()}.\n"
            "Check that they are a pair, and data.item_column and data.catalogue_id_column."
        )
    if len(absent):
        example = printable(absent.iloc[0])
        log.notes.append(f"The catalogue lacks {len(absent):,} of the log's {len(used):,} items, such as {example}.")
    log.catalogue = catalogue.assign(item_id=known).reset_index(drop=True)
    log.items = append_items(log.catalogue, absent)


def read_events(source: Source, settings: ReadingSettings = DEFAULTS) -> pd.DataFrame:
    """Read a log for a trained model: `user_id`, `item_id` and, if it has them, `timestamp` in seconds and `event`.

    Row rules apply where the file has their columns. Item rules do not, since they belong to the catalogue.
    """
    rows = Rows(source, settings, "live")
    rows.sieve.drop("no time", np.isnan(rows.sieve.seconds))
    if not rows.sieve.keep.any():
        raise rows.nothing_left()
    rows.drop_repeats()
    rows.cancel_returns()
    return rows.events() if rows.mapping.time_column else rows.events().drop(columns="timestamp")


def passing_items(items: pd.DataFrame, settings: ReadingSettings, item_column: str | None = None) -> np.ndarray:
    """Mark the items that meet the item rules, which may call the ID and the title by their names in the files.

    Without the log's name for the ID, the rules are those of a trained model, so one that names no column means it.
    """
    rules = dict(settings.item_rules)
    for name in settings.item_rules:
        names = map(key, (item_column, settings.catalogue_id_column or item_column))
        is_id = key(name) in names if item_column else key(name) not in map(key, items)
        meant = "title" if name == settings.title_column else "item_id" if is_id else name
        if name not in items and meant not in rules:
            rules[meant] = rules.pop(name)
    return matches(items, rules)
