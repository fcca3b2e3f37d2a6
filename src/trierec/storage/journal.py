"""The events and catalogue changes that servers have acknowledged, in an SQLite file in the model's folder.

Each request is one record with a random token. A model's mark is the token of the last record that it has folded in.
A mark that the journal lacks was either dropped with all before it or is from another folder, so every record is new.
Events and catalogue changes have a mark each.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from trierec.errors import TrieRecError

JOURNAL = "journal.sqlite"
JOURNAL_FILES = (JOURNAL, f"{JOURNAL}-journal")
"""The second is SQLite's own, with which it takes back a write that was cut short."""

PAGE_EVENTS = 20_000
"""About this many events are read at a time, since writers wait for a reader."""

PATIENCE = 20.0
"""The seconds for which one program waits for another to finish with the file."""

EVENTS, ITEMS, REMOVAL = range(3)
"""The kinds of record."""

_TABLE = """CREATE TABLE IF NOT EXISTS records (
    number INTEGER PRIMARY KEY, token TEXT UNIQUE NOT NULL, received REAL NOT NULL, size INTEGER NOT NULL,
    kind INTEGER NOT NULL, events BLOB NOT NULL)"""
_INDEX = "CREATE INDEX IF NOT EXISTS catalogue ON records (number) WHERE kind > 0"
_KIND = {True: "kind = 0", False: "kind > 0"}
_NUMBER = "coalesce((SELECT number FROM records WHERE token = ?), 0)"


class JournalError(TrieRecError):
    """The journal cannot be read or written."""


class ReadOnlyError(JournalError):
    """The folder may not be written to."""


@dataclass(frozen=True)
class Record:
    """The events of one request, and the Unix time at which it came.

    Each event has `user_id` and `item_id` as text, and perhaps `timestamp`, `event` and `item`, its catalogue cells.
    In a record of another `kind`, each entry has `item_id` and any cells.
    """

    token: str
    received: float
    events: list[dict[str, Any]]
    kind: int = EVENTS


@dataclass(frozen=True)
class Journal:
    """A folder's journal, which any number of threads and processes may use. The first record creates the file."""

    folder: Path

    def append(self, records: Sequence[Record]) -> None:
        """Return once the records are on the disk, all of them or none. One that is there already is skipped."""
        rows = [(each.token, each.received, len(each.events), each.kind, to_json(each.events)) for each in records]
        with self._writing() as database:
            database.executemany("INSERT OR IGNORE INTO records VALUES (NULL, ?, ?, ?, ?, ?)", rows)

    def after(self, mark: str | None, events: bool = True) -> Iterator[list[Record]]:
        """Yield the events, or else the catalogue changes, that follow a mark: oldest first, a page at a time."""
        while page := self._page(mark, events):
            yield page
            if sum(len(each.events) for each in page) < PAGE_EVENTS:
                return
            mark = page[-1].token

    def drop_folded(self, marks: Iterable[str | None], events: bool = True) -> None:
        """Delete the records that every one of these marks has passed."""
        if not self._exists():
            return
        with self._writing() as database:
            least = min(database.execute(f"SELECT {_NUMBER}", (mark,)).fetchone()[0] for mark in marks)
            database.execute(f"DELETE FROM records WHERE number <= ? AND {_KIND[events]}", (least,))

    def withdraw(self, records: Iterable[Record]) -> None:
        """Delete records that were never acknowledged."""
        with self._writing() as database:
            database.executemany("DELETE FROM records WHERE token = ?", [(each.token,) for each in records])

    def forget(self, users: Collection[str]) -> bool:
        """Overwrite the events of some users, and tell whether there were any. Their records stay, as marks."""
        if not self._exists():
            return False
        changed = []
        with self._writing() as database:
            for number, text in database.execute("SELECT number, events FROM records WHERE kind = 0"):
                events = from_json(text)
                if len(others := [each for each in events if each["user_id"] not in users]) < len(events):
                    changed.append((len(others), to_json(others), number))
            database.executemany("UPDATE records SET size = ?, events = ? WHERE number = ?", changed)
        if changed:
            # A page that was once split may still hold a copy.
            with self._connected() as database:
                database.execute("VACUUM")
        return bool(changed)

    def erase(self) -> None:
        """Delete every event and overwrite its bytes. The file stays for those who have it open, unless damaged."""
        try:
            if self._exists():
                with self._writing() as database:
                    database.execute("DELETE FROM records WHERE kind = 0")
        except JournalError:
            for name in JOURNAL_FILES:
                (self.folder / name).unlink(missing_ok=True)

    def size(self) -> int:
        """Return the bytes that the file takes."""
        try:
            return (self.folder / JOURNAL).stat().st_size
        except OSError:
            return 0

    def _exists(self) -> bool:
        if not self.size():
            return False
        with self._connected() as database:
            return bool(database.execute("SELECT 1 FROM sqlite_master").fetchone())

    def _page(self, mark: str | None, of_events: bool) -> list[Record]:
        if not self.size():
            return []
        rows, events = [], 0
        with self._connected() as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                return []
            wanted = f"number > {_NUMBER} AND {_KIND[of_events]}"
            query = f"SELECT token, received, size, kind, events FROM records WHERE {wanted} ORDER BY number"
            with closing(database.execute(query, (mark,))) as cursor:
                for row in cursor:
                    rows.append(row)
                    if (events := events + row[2]) >= PAGE_EVENTS:
                        break
            return [Record(token, received, from_json(text), kind) for token, received, _, kind, text in rows]

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        is_new = not self.size()
        with self._connected() as database:
            if is_new:
                database.execute("PRAGMA auto_vacuum = FULL")
            # Not WAL, which a read-only folder and a network file system cannot have, and which keeps deleted bytes.
            for pragma in ("journal_mode = TRUNCATE", "synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
                database.execute(f"PRAGMA {pragma}")
            database.execute("BEGIN IMMEDIATE")
            database.execute(_TABLE)
            database.execute(_INDEX)
            yield database
            database.execute("COMMIT")

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Open the file afresh each time, since the folder may have been replaced."""
        path = self.folder / JOURNAL
        try:
            with closing(sqlite3.connect(path, timeout=PATIENCE, isolation_level=None)) as database:
                yield database
        except (sqlite3.Error, ValueError) as error:
            code = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
            if code.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")) and self.folder.is_dir():
                raise ReadOnlyError(
                    f"The model's folder is read-only, so its journal cannot be used ({error}). "
                    "Give this program the right to write there."
                ) from None
            damaged = code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
            cure = "It is damaged: put a backup in its place, or move it away." if damaged else "Check the disk."
            raise JournalError(f"Cannot use {path}: {error}. {cure}") from None
