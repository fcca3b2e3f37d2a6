"""The engine of a folder's own databases: an SQLite file for each, which the first write creates."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trierec.errors import ReadOnlyError, StorageError

PATIENCE = 20.0
"""The seconds for which one program waits for another to finish with the file."""

_WORDS = {"counter": "INTEGER PRIMARY KEY", "never_reused": "AUTOINCREMENT", "by_key": "WITHOUT ROWID"}


@dataclass(frozen=True)
class Sqlite:
    """A file with some tables. Every method may raise `StorageError`."""

    path: Path
    tables: Sequence[str]

    def size(self) -> int:
        """Return the bytes that the file takes."""
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    def exists(self) -> bool:
        """Tell whether anything was ever written."""
        return bool(self.size())

    def select(self, table: str, query: str, parameters: Sequence[Any]) -> list[tuple]:
        """Return the rows of a query, or none if its table does not exist."""
        if not self.exists():
            return []
        with self._connected() as database:
            exists = database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone()
            return database.execute(query, parameters).fetchall() if exists else []

    def check_writable(self) -> None:
        """Refuse a folder that may not be written to."""
        if self.path.parent.is_dir() and not os.access(self.path.parent, os.W_OK):
            raise ReadOnlyError("The model's folder is read-only, so nothing can be kept. Serve a writable copy.")

    @contextmanager
    def reading(self) -> Iterator[Any]:
        """Yield a connection that sees the tables as they are between two writes."""
        with self._connected() as database:
            database.execute("BEGIN")
            database.execute("SELECT count(*) FROM sqlite_master")
            yield database

    @contextmanager
    def writing(self) -> Iterator[Any]:
        """Yield a transaction. Writers take turns."""
        self.check_writable()
        is_new = not self.exists()
        with self._connected() as database:
            if is_new:
                database.execute("PRAGMA auto_vacuum = FULL")
            # Not WAL, which a read-only folder and a network file system cannot have, and which keeps deleted bytes.
            for pragma in ("journal_mode = TRUNCATE", "synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
                database.execute(f"PRAGMA {pragma}")
            database.execute("BEGIN IMMEDIATE")
            for table in self.tables:
                database.execute(f"CREATE TABLE IF NOT EXISTS {table.format_map(_WORDS)}")
            yield database
            database.execute("COMMIT")

    def copy_to(self, path: Path) -> None:
        """Copy the file as it is between two writes."""
        with self.reading() as database, closing(sqlite3.connect(path)) as copy:
            database.backup(copy)

    def wipe(self, table: str, emptied: bool = False) -> None:
        """Leave no byte of what was deleted from a table. A page that was once split may still hold a copy.

        Args:
            emptied: All rows were deleted and some put back, which has overwritten every page already.
        """
        if not emptied:
            with self._connected() as database:
                database.execute("VACUUM")

    def damaged(self, error: Exception) -> StorageError:
        """Return the error for contents that cannot be read."""
        cure = "It is damaged: put a backup in its place, or move it away."
        return StorageError(f"Cannot use {self.path}: {error}. {cure}")

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Open the file afresh each time, since the folder may have been replaced."""
        try:
            with closing(sqlite3.connect(self.path, timeout=PATIENCE, isolation_level=None)) as database:
                yield database
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
            if code.startswith("SQLITE_READONLY"):
                raise ReadOnlyError(
                    f"The model's folder is read-only, so its journal cannot be used ({error}). "
                    "Give this program the right to write there."
                ) from None
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise self.damaged(error) from None
            raise StorageError(
                f"Cannot use {self.path}: {error}. Check the disk and the limit on open files."
            ) from None
