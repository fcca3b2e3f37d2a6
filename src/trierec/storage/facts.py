"""A folder's record: the segments that `config.json` names, and the journal's rows after its mark."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from trierec.errors import TrieRecError
from trierec.record.changes import Change, Import, Listing
from trierec.record.journal import Journal
from trierec.record.people import People
from trierec.record.record import Record
from trierec.record.segments import Segment
from trierec.record.shown import Shown
from trierec.storage import folder as folders
from trierec.storage.codec import BULK, PERSONAL, read_trial, trial_files, write_json
from trierec.storage.folder import Config
from trierec.storage.migrated_facts import OLD_FILES, migrated_record
from trierec.storage.migrations import migrated_figures
from trierec.storage.shared import Folder

REMEMBERED_SAVES = 20
"""A config names this many of those before it, so that a server can tell a save from a folder that was copied in."""


@dataclass(frozen=True)
class Contents:
    """A folder at one moment.

    Attributes:
        versions: As `folder.kept` gives them. Each has `read`, the `digest` of the record that it was saved with.
        record: What its files hold.
        tail: The journal's changes that those lack.
    """

    folder: Folder
    config: Config
    versions: list[Config]
    record: Record
    tail: list[Change]

    @classmethod
    def of(cls, folder: Folder, config: Config, journal: bool = True) -> Self:
        """Read a folder, within `folder.read` or under its lock.

        Args:
            journal: Read the tail too.
        """
        versions = folders.kept(config)
        if "record" in config:
            record = _decode(folder, config["record"])
        else:
            record, has_news = migrated_record(folder, versions)
            versions[0]["read"] = None if has_news else digest(record)
        tail = Journal(folder).after(_mark(config)) if journal else []
        if folders.read_config(folder) != config:
            raise TrieRecError(f"{folder} was saved to while it was read.")
        return cls(folder, config, versions, record, tail)

    @property
    def mark(self) -> str | None:
        """The token of the journal's last row."""
        return self.tail[-1].token if self.tail else _mark(self.config)

    @property
    def whole(self) -> Record:
        """The record with the tail."""
        return self.record.with_changes(self.tail)


def digest(record: Record) -> str:
    """Return a hash of all facts."""
    return hashlib.sha256(json.dumps(_encode(record)[0]).encode()).hexdigest()[:16]


def publish(folder: Folder, drafts: Path, versions: Sequence[Config], record: Record, mark: str | None) -> Config:
    """Make some versions and a record the folder's, within `folder.drafting`, and return its new config.

    Whoever the record has erased is taken out of every version, of the journal and of what was shown.

    Args:
        mark: The token of the journal's last row that the record has.
    """
    before = folders.read_config(folder) if folders.has_model(folder) else {}
    entry, segments = _encode(record)
    for name, segment in segments.items():
        if name not in before.get("record", {}).get("files", ()):
            with folders.writing(folder, name, drafts) as draft:
                draft.write_bytes(segment.data)
    erased = hashlib.sha256(json.dumps(record.people.erasures, sort_keys=True).encode()).hexdigest()[:16]
    is_purged = before.get("record", {}).get("erased") == erased
    versions = [each if is_purged else _purged(folder, drafts, each, record) for each in versions]
    read = digest(record)
    versions = [each if each.get("read") == read else _without(each, BULK) for each in versions]
    entry |= {"files": {name: {"name": name, "sha256": each.digest} for name, each in segments.items()}}
    follows = (
        [before["checksum"][:12], *before.get("record", {}).get("follows", [])][:REMEMBERED_SAVES] if before else []
    )
    histories = folders.has_histories(versions[0])
    config = folders.publish(folder, versions, entry | {"mark": mark, "erased": erased, "follows": follows})
    journal = Journal(folder)
    # Rows stay for one save more, since a server may not have read them yet.
    journal.drop(_mark(before))
    if not histories or (record.people.erasures and not is_purged):
        journal.scrub(mark)
        Shown(folder).erase(record.people if histories else None)
    return config


def people_of(folder: Folder, config: Config) -> People:
    """Return the merges and erasures in a folder's files, without reading its events."""
    if "record" not in config:
        return People()
    name = config["record"]["facts"]
    path = folders.verified(folder, {"files": {name: config["record"]["files"][name]}})[name]
    return Change.of_parts([json.loads(path.read_bytes())]).people


def without_histories(version: Config) -> Config:
    """Return a version without its files about individual users."""
    return _without(version, BULK, *PERSONAL, *OLD_FILES)


def _without(version: Config, *names: str) -> Config:
    return version | {"files": {name: each for name, each in version["files"].items() if name not in names}}


def _purged(folder: Folder, drafts: Path, version: Config, record: Record) -> Config:
    """Return a version without erased users, and without the copy of the events that the earlier formats gave it."""
    files, is_old = {}, version["format"] < folders.FORMAT
    if (trial := read_trial(folder, version)) is not None and (
        (left := trial.without(record.people)) is not trial or is_old
    ):
        files, version = trial_files(left), without_histories(version)
    if is_old:
        path = folders.verified(folder, {"files": {"": version["files"]["metrics.json"]}})[""]
        files["metrics.json"] = lambda draft: write_json(migrated_figures(json.loads(path.read_bytes())), draft)
    return version | {"files": version["files"] | folders.write_files(folder, drafts, files)}


def _mark(config: Config) -> str | None:
    return config.get("record", {}).get("mark")


def _encode(record: Record) -> tuple[Config, dict[str, Segment]]:
    """Return a record's entry, and the segments that it names."""
    segments: dict[str, Segment] = {}

    def named(segment: Segment, pattern: str = "segment.{}.parquet") -> str:
        segments[name := pattern.format(segment.digest[:12])] = segment
        return name

    def listed(listings: Sequence[Listing]) -> list[dict[str, Any]]:
        return [vars(each) | {"rows": named(each.rows)} for each in listings]

    def attributes(owner: Import | Record) -> Config:
        return {"attributes": named(owner.attributes)} if owner.attributes else {}

    def imported(each: Import) -> Config:
        own = {name: value for name, value in vars(each).items() if name != "attributes"}
        return own | {"events": named(each.events), "listings": listed(each.listings)} | attributes(each)

    entry = {
        "imports": list(map(imported, record.imports)),
        "live": [named(each) for each in record.live],
        "listings": listed(record.listings),
        "facts": named(Segment(Change(items=record.items, people=record.people).to_json()), "facts.{}.json"),
    }
    return entry | attributes(record), segments


def _decode(folder: Folder, entry: Config) -> Record:
    segments = {}
    for name, path in folders.verified(folder, entry).items():
        with path.open("rb") as file:
            segments[name] = Segment.read(file, entry["files"][name]["sha256"])

    def listings(entries: list[dict[str, Any]]) -> tuple[Listing, ...]:
        return tuple(Listing(each["time"], each["kind"], segments[each["rows"]]) for each in entries)

    imports = (
        Import(
            each["name"],
            each["time"],
            each["source"],
            segments[each["events"]],
            listings(each["listings"]),
            each["set_aside"],
            segments.get(each.get("attributes", "")),
        )
        for each in entry["imports"]
    )
    facts = Change.of_parts([json.loads(bytes(segments[entry["facts"]].data))])
    live = tuple(segments[name] for name in entry["live"])
    attributes = segments.get(entry.get("attributes", ""))
    return Record(tuple(imports), live, listings(entry["listings"]), facts.items, facts.people, attributes)
