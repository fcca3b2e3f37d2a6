"""From a log and a catalogue to an import of the record: the first, or a later one that is checked against the rest."""

import logging
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from trierec.config.settings import Settings
from trierec.data.attributes import NO_ATTRIBUTES, Attributes, names_in, newest, read_users
from trierec.data.catalogues import read_catalogue
from trierec.data.columns import is_id, key
from trierec.data.dataset import Dataset
from trierec.data.events import NO_EVENTS, SCHEMA, Events, events_of
from trierec.data.frames import TEXT
from trierec.data.guests import are_guests
from trierec.data.ids import IdIndex
from trierec.data.io.tables import Source, describe
from trierec.data.logs import Log, read_log
from trierec.data.merging import named_like
from trierec.data.times import read_time
from trierec.errors import TrieRecError
from trierec.model.histories import Histories
from trierec.model.intake import given_listing, given_listings
from trierec.model.model import SEVERAL_USERS, Model
from trierec.model.shop import Shop
from trierec.record.changes import Import, Listing
from trierec.record.keys import LIVE, Coded, numbers
from trierec.record.overlap import overlap
from trierec.record.record import Record
from trierec.record.segments import Segment
from trierec.record.spelling import CURE, check_names, respelled
from trierec.record.stock import GIVEN, Status
from trierec.semantic_ids.content import Content
from trierec.training.refreshing import newer_cells

logger = logging.getLogger(__name__)

ERASED = "erased user"

MOST_RETIRED, FEW_ITEMS = 0.1, 5
"""A complete catalogue looks cut off if it lacks more than this share of the items on offer, and more than a few."""


@dataclass(frozen=True)
class Imported:
    """A later import, with the counts of its new events and of the known items that its log has changed."""

    batch: Import
    new_events: int
    refreshed_items: int


def without_erased(log: Log, record: Record) -> Log:
    """Return a log without the events that a record's erasures bar."""
    if not record.people.erasures:
        return log
    users = Coded.of(log.facts["user_id"])
    until = record.people.barred_until(users.names, record.known().users.names)
    facts = log.facts.filter(numbers(log.facts, "timestamp") > until[users.codes])
    kept = log.events["timestamp"] > log.events["user_id"].astype(TEXT).map(pd.Series(until, users.names))
    events, cells = (each if each is None else each[kept].reset_index(drop=True) for each in (log.events, log.cells))
    dropped = log.dropped | ({} if kept.all() else {ERASED: int((~kept).sum())})
    attributes = _of_remembered(log.attributes, record, facts)
    return replace(log, events=events, facts=facts, cells=cells, dropped=dropped, attributes=attributes)


def attributes_from(source: Source, settings: Settings, known: pd.Series, first: bool) -> tuple[Attributes, list[str]]:
    """Read a table of users, with the `known` ones in their known spelling. Return it with notes on how it was read.

    Args:
        first: Whether it is a new model's, which must have every column that is named and some of the log's users.
    """
    attributes, left_out = read_users(source, settings.data, known, exported_at(source, settings), first)
    users, names, where = Coded.of(attributes["user_id"]), names_in(attributes), describe(source, "the table of users")
    ids = respelled(pd.Series(users.names, dtype=TEXT, name="user_id"), known)
    if not (shared := int(known.isin(ids).sum())) and first and len(known):
        raise TrieRecError(f"No user of the log is in {where}. Check that they are a pair, and data.user_column.")
    notes = [f"{shared:,} of the log's {len(known):,} users have a row in the table of users, with {', '.join(names)}."]
    if left_out:
        notes.append(f"Its columns {', '.join(left_out)} are not read or kept; data.attribute_columns chooses others.")
    return attributes.set_column(0, "user_id", pa.array(ids, pa.string()).take(users.codes)), notes


def _of_remembered(attributes: Attributes, record: Record, events: Events) -> Attributes:
    """Leave out the users who were erased, unless the record or some further events show that they have come back."""
    if not (record.people.erasures and len(attributes)):
        return attributes
    users = Coded.of(attributes["user_id"])
    active = np.append(record.known().users.names, Coded.of(events["user_id"]).names)
    kept = (record.people.barred_until(users.names, active) == -np.inf) | pd.Index(users.names).isin(active)
    return attributes.filter(kept[users.codes])


def _later_attributes(source: Source, settings: Settings, record: Record, events: Events) -> Attributes:
    """Return what a table of users says that the record does not."""
    known = np.append(record.known().users.names, Coded.of(events["user_id"]).names)
    attributes, notes = attributes_from(source, settings, pd.Series(pd.unique(known), dtype=TEXT), first=False)
    if not settings.data.attribute_columns:
        notes.append("The model reads the attributes once it is trained afresh, which --fresh does at once.")
    logger.info("%s", "\n".join(notes))
    held = newest(record.known_attributes()).to_pandas()
    both = attributes.to_pandas().merge(held, "left", ["user_id", "name"], suffixes=("", "_held"))
    differs = both["value"].fillna("") != both["value_held"].fillna("")
    return _of_remembered(attributes.filter(differs.to_numpy()), record, events)


def first_import(
    log: Log, dataset: Dataset, content: Content, settings: Settings, sources: tuple[Source | None, ...]
) -> Import:
    """Return what a training read. What a k-core or `data.keep_last` has dropped is no part of it."""
    data, now, ids = settings.data, time.time(), dataset.items["item_id"]
    events, catalogue, drawn = log.facts, log.catalogue, log.items
    if data.k_core > 1 or data.keep_last or data.shuffle_ties:
        events = events_of(dataset.split.sequences, dataset.users, ids, dataset.split.types.names)
        for name in ("context", "query"):
            said = log.events[name].array.take(dataset.origins) if name in log.events else pa.nulls(len(events))
            events = events.set_column(SCHEMA.names.index(name), name, pa.array(said).cast(pa.string()))
    if data.k_core > 1:
        catalogue, drawn = (
            each if each is None else each[IdIndex(ids).find(each["item_id"]) >= 0] for each in (catalogue, drawn)
        )
    listings = [Listing(now, "log", Segment.of(drawn if catalogue is None else drawn[["item_id"]]))]
    if catalogue is not None:
        rows = Segment.of(catalogue.drop(columns=list(GIVEN), errors="ignore"))
        listings.append(Listing(exported_at(sources[1], settings), "partial", rows))
    given = zip(GIVEN, (content.vectors, content.codes), strict=True)
    listings += [given_listing(column, ids, rows, now) for column, rows in given if rows is not None]
    return Import.of(_names(sources), events, listings, log.attributes)


def later_import(
    shop: Shop,
    interactions: Source | None,
    items: Source | None,
    embeddings: Source | None,
    semantic_ids: Source | None,
    people: Source | None,
    settings: Settings,
) -> Imported:
    """Read a log that has only newer events or all of them again, and perhaps a catalogue and a table of users.

    Raises:
        TrieRecError: A file is unreadable, cut off, or looks like known events or IDs in another form.
    """
    model, record, now = shop.model, shop.record, time.time()
    listings, ids, checks = (
        given_listings(embeddings, semantic_ids, now),
        model.items["item_id"],
        settings.updates.checks,
    )
    catalogue = _catalogue(model, items, settings)
    if catalogue is not None:
        kind = "complete" if settings.updates.complete_catalogue else "partial"
        listings.append(listing := Listing(exported_at(items, settings), kind, Segment.of(catalogue)))  # type: ignore[arg-type]
        _note_older_cells(model, catalogue, listing.time)
        ids = pd.concat([ids.astype(TEXT), catalogue["item_id"].astype(TEXT)]).drop_duplicates()
    known, events, new, changed = record.known(), NO_EVENTS, NO_EVENTS, 0
    drawn = pd.DataFrame({"item_id": pd.Series([], dtype=TEXT)})
    if interactions is not None:
        users = pd.Series(known.users.names, dtype=TEXT)
        log = _read_log(interactions, settings, catalogue is not None, users, ids, record)
        export = log.facts.filter(~_cut_off(model, log.facts))
        found = overlap(record, export, settings.data, checks)
        events, new = found.events, export.filter(found.new)
        drawn = named_like(log.items, model.items).filter(model.items.columns)
        drawn = drawn[IdIndex(ids).find(drawn["item_id"]) < 0]
        _require_ruled_columns(model, drawn, catalogue, settings)
        if checks:
            named = new["user_id"].to_pandas()
            named = named[~are_guests(named)]
            check_names(named[~named.isin(users)].drop_duplicates(), users[~are_guests(users)], named, "user")
        if log.cells is not None:
            since = numbers(known.events, "timestamp")[known.sources != LIVE].max(initial=-np.inf)
            cells = newer_cells(model.stock, log.events, log.cells, since, not are_guests(users).all(), settings.data)
            listings += [Listing(now, "log", Segment.of(cells))] * bool(changed := len(cells))
    if checks:
        unknown = pd.concat([each["item_id"].astype(TEXT) for each in (drawn, catalogue) if each is not None])
        check_names(
            unknown[model.stock.index.find(unknown) < 0], model.items["item_id"], new["item_id"].to_pandas(), "item"
        )
    bare = _left_for_later(model.with_settings(settings), record, known.items.names, ids)
    listings += [Listing(now, "log", Segment.of(each)) for each in (drawn, bare) if len(each)]
    attributes = NO_ATTRIBUTES if people is None else _later_attributes(people, settings, record, events)
    return Imported(Import.of(_names((interactions, items, people)), events, listings, attributes), len(new), changed)


def _left_for_later(model: Model, record: Record, named: np.ndarray, listed: pd.Series) -> pd.DataFrame:
    """Return the items that belong in histories, and that their events could not add when they came.

    One that makes all IDs text needs several users.
    """
    ids = pd.Series(named[IdIndex(listed).find(named.tolist()) < 0], dtype=TEXT, name="item_id")
    if ids.empty or model.settings.data.item_rules:
        return ids[:0].to_frame()
    events = Histories(record, IdIndex(ids), model.ensemble, None).events
    users = pd.Series(events.rows).groupby(events.items).nunique().reindex(ids.index)
    return ids[users >= np.where(ids.map(model.stock.fits), 1, SEVERAL_USERS)].to_frame()


def exported_at(source: Source | None, settings: Settings) -> float:
    """Return the time at which a catalogue was true: as the settings say, or its file's. It is never in the future."""
    if (told := settings.updates.exported_at) is not None:
        try:
            return min(read_time(told, settings.data), time.time())
        except TrieRecError:
            raise TrieRecError(f"The time of the export, {told!r}, is no time such as 2026-03-01T02:00:00Z.") from None
    path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""
    return min(os.path.getmtime(path), time.time()) if os.path.exists(path) else time.time()


def _names(sources: tuple[Source | None, ...]) -> str:
    roles = ("a log", "a catalogue", "a table of users")
    named = (describe(each, what) for each, what in zip(sources, roles, strict=False) if each is not None)
    # A database's query may name customers.
    return " and ".join("a database" if "://" in each else Path(each).name for each in named)


def _catalogue(model: Model, source: Source | None, settings: Settings) -> pd.DataFrame | None:
    if source is None:
        if settings.updates.complete_catalogue:
            raise TrieRecError(
                "The update was told that its catalogue is complete, but it was given none. "
                "Add --items FILE, or leave out --complete (the setting updates.complete_catalogue)."
            )
        return None
    table, ids = named_like(read_catalogue(source, settings.data), model.items), model.items["item_id"]
    table = table.assign(item_id=respelled(table["item_id"], ids))
    if settings.updates.complete_catalogue and settings.updates.checks:
        times = model.stock.times("item_id")
        listed = (model.statuses < Status.RETIRED) & (times < exported_at(source, settings))
        listed &= times > 0 if (listed & (times > 0)).any() else True
        lacking = ids[listed & (IdIndex(table["item_id"]).find(ids) < 0)]
        if len(lacking) > max(MOST_RETIRED * listed.sum(), FEW_ITEMS):
            raise TrieRecError(
                f"The catalogue lacks {len(lacking):,} of the model's {listed.sum():,} items, such as "
                f"{str(lacking.iloc[0])!r}. It may be cut off, so nothing was changed.\n{CURE}"
            )
    return table


def _note_older_cells(model: Model, catalogue: pd.DataFrame, exported: float) -> None:
    rows = (rows := model.stock.index.find(catalogue["item_id"]))[rows >= 0]
    newer = [model.stock.times(name)[rows] > exported for name in catalogue.columns.drop("item_id")]
    if count := int(np.any(newer, axis=0).sum()):
        logger.info("%s", f"{count:,} items keep cells that were changed after the catalogue was exported.")


def _read_log(
    source: Source, settings: Settings, has_catalogue: bool, users: pd.Series, items: pd.Series, record: Record
) -> Log:
    """Read a log, with known users and items in their known spelling."""
    describing: dict[str, list] = {"item_columns": []} if has_catalogue else {}
    log = read_log(source, settings.data.model_copy(update={"item_rules": {}} | describing), later=True)
    if "data.user_column" not in log.mapping and not are_guests(users).all():
        raise TrieRecError(
            "The log has no column of users, so every order would be a guest's. Add it, with blank cells for guests, "
            "or name it with --set data.user_column=NAME."
        )
    if (log := without_erased(log, record)).dropped:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in log.dropped.items())
        logger.info("%s", f"Dropped {sum(log.dropped.values()):,} of {log.rows:,} rows ({reasons}).")
    if settings.data.context_columns and log.facts["context"].null_count == len(log.facts):
        logger.warning("The log has none of the context columns %s.", ", ".join(settings.data.context_columns))
    facts, spellings = log.facts, {}
    for name, known in (("user_id", users), ("item_id", items)):
        coded = Coded.of(facts[name])
        spellings[name] = respelled(pd.Series(coded.names, dtype=TEXT, name=name), known).set_axis(coded.names)
        column = pa.array(spellings[name], pa.string()).take(coded.codes)
        facts = facts.set_column(facts.column_names.index(name), name, column)
    events, table = (
        each.assign(item_id=each["item_id"].astype(TEXT).map(spellings["item_id"])) for each in (log.events, log.items)
    )
    return replace(log, facts=facts, events=events, items=table)


def _cut_off(model: Model, events: Events) -> np.ndarray:
    """Mark the events that are older than those which `data.keep_last` has left of their user."""
    if not (keep_last := model.settings.data.keep_last):
        return np.zeros(len(events), dtype=bool)
    held, users = model.histories.events, Coded.of(events["user_id"])
    oldest = np.where(held.lengths >= keep_last, np.append(held.times, 0)[held.offsets[:-1]], -np.inf)
    oldest = np.append(oldest, -np.inf)[model.histories.rows_of(pd.Series(users.names))]
    return numbers(events, "timestamp") <= oldest[users.codes]


def _require_ruled_columns(
    model: Model, drawn: pd.DataFrame, catalogue: pd.DataFrame | None, settings: Settings
) -> None:
    given = drawn if catalogue is None else catalogue
    ruled = {key(name) for name in settings.data.item_rules if not is_id(name)} - set(map(key, given))
    if len(drawn) and (unchecked := [name for name in model.items if key(name) in ruled]):
        raise TrieRecError(
            f"The item rules read the column {unchecked[0]!r}, which new items such as {drawn['item_id'].iloc[0]} "
            "lack. Give a catalogue that has it, as --items."
        )
