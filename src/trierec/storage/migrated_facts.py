"""The record that a folder of an earlier format implies.

In formats 1 and 2, each version had its own copy of the events and knew the removed items, and a table of the journal
had what servers had taken in since. Reading such a folder changes nothing. Its next save writes the record, and leaves
the earlier versions' weights as they are.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import safe_open

from trierec.config.data import DataSettings
from trierec.data.event_types import EventTypes
from trierec.data.events import NO_EVENTS, Events, as_events, events_of
from trierec.data.frames import TEXT, read_frame
from trierec.data.logs import passing_items
from trierec.data.merging import join
from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.model.trial import Trial
from trierec.record.changes import WEAK, Change, Import, ItemFacts, Listing
from trierec.record.journal import Journal
from trierec.record.keys import keys
from trierec.record.record import Record
from trierec.record.segments import Segment
from trierec.storage.folder import Config, verified
from trierec.storage.shared import Folder

OLD_FILES = ("events.parquet", "pending.parquet")
"""The files in which a version had its events."""

_DRAWN_FROM_LOG = "Items are described by the log's columns"


def migrated_trial(folder: Folder, version: Config) -> Trial:
    """Return what a version's own copy of the events says about its training and its test."""
    tables = _Tables(folder, version)
    ids, split = tables.split()
    learned = split.sequences.lengths if tables.figures["results"]["refitted"] else split.cuts[:, 0]
    return Trial.of(ids[: len(split.sequences)], split, tables.read("ranked.parquet"), learned)


def migrated_record(folder: Folder, versions: list[Config]) -> tuple[Record, bool]:
    """Return the facts of a folder, and whether its journal has events that the current version has not counted.

    The current version gives the import that counts. Events that only an earlier one has become an import that is
    set aside.
    """
    current = _Tables(folder, versions[0])
    events, imports = current.events(), []
    known = keys(events)
    for version in versions[1:]:
        theirs = _Tables(folder, version).events()
        if len(theirs := theirs.filter(~np.isin(keys(theirs), known))):
            imports.append(_import(version, theirs, (), True))
            known = np.append(known, keys(theirs))
    imports = [*reversed(imports), _import(versions[0], events, current.listings(), False)]
    removals = ItemFacts(removals=dict.fromkeys(current.removed(), (_saved(versions[0]), True)))
    journalled = _journalled(Journal(folder), versions[0], current.figures["summary"].get("trained_at", 0))
    return Record(tuple(imports), items=removals).with_changes([journalled]), bool(len(journalled.events))


def _import(version: Config, events: Events, listings: tuple[Listing, ...], set_aside: bool) -> Import:
    number, token = version["version"]["number"], version["files"]["items.parquet"]["name"].split(".")[1]
    return Import(
        f"version-{number}-{token[:4]}", _saved(version), f"version {number}", Segment.of(events), listings, set_aside
    )


def _saved(version: Config) -> float:
    return pd.Timestamp(version["version"]["saved"]).timestamp() if version["version"]["saved"] else 2.0


class _Tables:
    """The files of one version."""

    def __init__(self, folder: Folder, version: Config) -> None:
        self.folder, self.version = folder, version
        self.figures = json.loads(self.path("metrics.json").read_bytes())
        self.settings = DataSettings.model_validate(version["settings"]["data"])

    def path(self, name: str) -> Path:
        return verified(self.folder, {"files": {name: self.version["files"][name]}})[name]

    def read(self, name: str) -> pd.DataFrame:
        return read_frame(self.path(name))

    def split(self) -> tuple[pd.Series, Split]:
        users = self.read("users.parquet")
        tested = users[users["events"] > 0]
        events = _sequences(tested["events"].to_numpy(), self.read("events.parquet"))
        cuts = tested[["validation_from", "test_from"]].to_numpy()
        return users["user_id"], Split(events, cuts, bool(self.settings.baskets), EventTypes.of(self.settings))

    def events(self) -> Events:
        if "events.parquet" not in self.version["files"]:
            return NO_EVENTS
        ids, split = self.split()
        events = split.sequences
        if "pending.parquet" in self.version["files"]:
            pending = self.read("pending.parquet")
            events = join(events, _sequences(np.bincount(pending["user_num"], minlength=len(ids)), pending))[0]
        table = events_of(events, ids, self.read("items.parquet")["item_id"], split.types.names)
        # A time far in the future was a mistake, and stays only in the event's key.
        times = np.minimum(events.times, self.version.get("newest") or events.newest_time())
        return as_events(dict(zip(table.column_names, table.columns, strict=True)) | {"timestamp": times})

    def listings(self) -> tuple[Listing, ...]:
        items, summary, time = self.read("items.parquet"), self.figures["summary"], _saved(self.version)
        drawn = any(note.startswith(_DRAWN_FROM_LOG) for note in summary["notes"])
        from_log = summary.get("columns_from_log", list(items.columns[1:]) if drawn else [])
        listings = [Listing(time, "log", Segment.of(items[["item_id", *from_log]]))]
        listings.append(Listing(time - 1, "partial", Segment.of(items.drop(columns=from_log))))
        retired = items["item_id"].astype(TEXT).isin(summary.get("retired", [])) & ~self.active()
        return (
            *listings,
            *[Listing(time, "complete", Segment.of(items.loc[~retired, ["item_id"]]))] * bool(retired.any()),
        )

    def active(self) -> np.ndarray:
        with safe_open(self.path("weights.safetensors"), "numpy") as tensors:
            return tensors.get_tensor("active")

    def removed(self) -> list[str]:
        """Format 1 does not list its removals."""
        removed = {*self.version.get("removed", ()), *self.version.get("still_removed", ())}
        if "removed" not in self.version and not (active := self.active()).all():
            items = self.read("items.parquet")
            removed |= set(items["item_id"][~active & passing_items(items, self.settings)].astype(TEXT))
        return sorted(removed)


def _sequences(lengths: np.ndarray, events: pd.DataFrame) -> Sequences:
    types = events["type"].to_numpy() if "type" in events else None
    items, times = events["item_num"].to_numpy(), events["timestamp"].to_numpy()
    return Sequences(np.append(0, np.cumsum(lengths)), items, times, np.arange(len(lengths)), types)


def _journalled(journal: Journal, version: Config, trained_at: float) -> Change:
    """Return the old journal's records after a version's marks. Their kinds are events, items and removals."""
    after = "coalesce((SELECT number FROM records WHERE token = ?), 0)"
    query = f"SELECT received, kind, events FROM records WHERE number > iif(kind = 0, {after}, {after}) ORDER BY number"
    rows, facts, saved = [], [], _saved(version)
    for received, kind, text in journal.select(
        "records", query, version.get("journal_mark"), version.get("catalogue_mark")
    ):
        for place, entry in enumerate(json.loads(text)):
            id, time = entry["item_id"], max(received, saved)
            if kind == 0:
                stated, now = entry.get("timestamp"), received + place * 1e-6
                rows.append(
                    (entry["user_id"], id, now if stated is None else min(stated, now), entry.get("event"), stated)
                )
                cells = {name: (-WEAK, value) for name, value in entry.get("item", {}).items()}
                facts.append(ItemFacts({id: cells | {"item_id": (1.0 if cells else -WEAK, None)}}))
            elif received > trained_at:
                cells = {name: (time, value) for name, value in entry.items()}
                facts.append(ItemFacts({id: cells} if kind == 1 else {}, {id: (time, kind == 2)}))
    names = ("user_id", "item_id", "timestamp", "event", "stated_time")
    events = as_events(dict(zip(names, zip(*rows, strict=True), strict=True))) if rows else NO_EVENTS
    return Change(events, ItemFacts.newest(facts))
