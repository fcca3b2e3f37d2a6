"""A model's folder that several hosts share: its files are at a URL or a path, and all that changes is in PostgreSQL.

The config is a row there, which a writer replaces through the connection that holds the lock. So a writer who has lost
the lock can publish nothing. The `config.json` among the files is a copy. It says where the model belongs, and it
outranks the row of a database that was restored from an older backup.
"""

import io
import json
import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa

from trierec.arguments import as_folder
from trierec.errors import StorageError, TrieRecError, require_extra
from trierec.files import flush, replacing
from trierec.record.journal import Journal
from trierec.record.postgres import Connection, Store
from trierec.record.shown import Shown

CONFIG, LOCK = "config.json", ".trierec.lock"
STORE_VARIABLE = "TRIEREC_STORE"

_URL = re.compile(r"([A-Za-z][\w+]+)://(.*)", re.DOTALL)
_HEAD = "head (one BOOLEAN PRIMARY KEY DEFAULT TRUE, saves BIGINT NOT NULL, config TEXT NOT NULL)"
_COMMIT = """INSERT INTO head (saves, config) VALUES (?, ?)
    ON CONFLICT (one) DO UPDATE SET saves = excluded.saves, config = excluded.config"""
_noting = threading.Lock()


class Fetched(pa.BufferReader):
    """A file of a shared folder, in memory, so that no host keeps a named file of customers' data."""

    name: str
    data: bytes

    def open(self, mode: str) -> IO[bytes]:
        """Return the contents to read, as a `Path` does."""
        return io.BytesIO(self.data)

    def read_bytes(self) -> bytes:
        """Return the contents, as a `Path` does."""
        return self.data


@dataclass(frozen=True)
class SharedFolder:
    """Every method may raise `StorageError`.

    Attributes:
        place: A URL that fsspec opens, or an absolute path. It has no secret.
    """

    place: str
    store: Store
    _newest: list[tuple[int, bytes]] = field(default_factory=list, compare=False, repr=False)

    @classmethod
    def of(cls, path: object, store: object, name: str = "path") -> Self:
        """Name a folder and its database, and look at neither."""
        if not (isinstance(path, str) and (url := _URL.fullmatch(path))):
            place = str(as_folder(path, name).resolve())
        elif url[1] == "file":
            place = str(as_folder(url[2], name).resolve())
        elif re.search(r"[?#]|:.*@", url[2], re.DOTALL):
            raise TrieRecError("A model's URL cannot hold a password or options. Give those in the environment.")
        else:
            place = path.rstrip("/")
        if not (store := store or os.environ.get(STORE_VARIABLE)):
            raise TrieRecError(
                f"The model at {place} needs the PostgreSQL database of its record. "
                f"Name that with --store URL (in Python, store=), or in {STORE_VARIABLE}."
            )
        return cls(place, Store.of(store, place))

    def __str__(self) -> str:
        return self.place

    @property
    def path(self) -> Path | None:
        """The place, unless it is a URL."""
        return None if _URL.fullmatch(self.place) else Path(self.place)

    def resolve(self) -> Self:
        """Return the folder itself, whose links were followed when it was named."""
        return self

    def config(self) -> bytes | None:
        """Return the text of the newest config, or None if no model was ever saved here."""
        with self.store.connected() as database:
            return self._config(database)

    def read_copy(self) -> bool:
        """Read `config.json`, and tell whether it is that of a model with a record of its own.

        Raises:
            TrieRecError: It is that of a shared model which belongs elsewhere.
        """
        if (copy := self.fetch(CONFIG)) is None:
            return False
        if (entry := stored_entry(copy.data)) is None:
            return True
        if entry["at"] != self.place:
            raise TrieRecError(
                f"The model in {self} belongs at {entry['at']}, and its record cannot be shared with a copy. "
                "Name that place. `trierec backup` makes a copy that stands alone."
            )
        self._note(entry["saves"], copy.data)
        return False

    @contextmanager
    def changing(self, patience: float | None) -> Iterator[None]:
        """Keep other writers out, and make the tables of a new model."""
        with self.store.locked(LOCK, patience) as database:
            self.read_copy()
            if self._config(database) is None:
                self.store.create(database, [_HEAD, *Journal.TABLES, *Shown.TABLES])
            yield

    def next_entry(self) -> dict[str, Any]:
        """Return what the next config says about the store, within `changing`."""
        return {"at": self.place, "schema": self.store.schema, "saves": 1 + max(self._newest, default=(0,))[0]}

    def commit(self, saves: int, draft: Path) -> None:
        """Make a file the config, within `changing`."""
        with self.store.locked(LOCK, None) as database:
            database.execute(_COMMIT, (saves, (text := draft.read_bytes()).decode()))
        self._note(saves, text)
        self.put(CONFIG, draft)

    def fetch(self, name: str) -> Fetched | None:
        """Return a file, or None if there is none."""
        with self._files() as (files, root), suppress(FileNotFoundError):
            file = Fetched(data := files.cat_file(f"{root}/{name}"))
            file.name, file.data = name, data
            return file
        return None

    def put(self, name: str, source: Path) -> None:
        """Copy a file in. No reader sees a part of it."""
        with self._files() as (files, root):
            if self.path is None:
                files.put_file(str(source), f"{root}/{name}")
            else:
                with replacing(Path(root, name)) as draft:
                    shutil.copyfile(source, draft)
                flush(Path(root))

    def names(self) -> list[str]:
        """Return the names of the files."""
        with self._files() as (files, root), suppress(FileNotFoundError):
            return [name for each in files.ls(root, detail=False) if (name := each[len(root) :].strip("/"))]
        return []

    def delete(self, name: str) -> None:
        """Delete a file, if it is there."""
        with self._files() as (files, root), suppress(FileNotFoundError):
            files.rm_file(f"{root}/{name}")

    def _config(self, database: Connection) -> bytes | None:
        exists = database.execute("SELECT to_regclass('head')").fetchone()[0]
        if row := exists and database.execute("SELECT saves, config FROM head").fetchone():
            return self._note(row[0], row[1].encode())
        if self._newest:
            raise StorageError(
                f"This database lacks the record of {self}, which is the schema {self.store.schema}. Name the database "
                "that has it. If that is lost, move a backup to a new place."
            )
        return None

    def _note(self, saves: int, text: bytes) -> bytes:
        with _noting:
            self._newest[:] = [newest := max([*self._newest, (saves, text)])]
        return newest[1]

    @contextmanager
    def _files(self) -> Iterator[tuple[Any, str]]:
        from fsspec import url_to_fs

        if self.place.startswith("s3://"):
            require_extra("s3", "s3fs", "A model in S3")
        try:
            yield url_to_fs(self.place, use_listings_cache=False)
        except Exception as error:  # Each of fsspec's back ends has errors of its own.
            raise StorageError(f"Cannot use the files of {self}: {str(error).rstrip('.')}.") from None


Folder = Path | SharedFolder


def locate(path: object, store: object = None, name: str = "path", fallback: Folder | None = None) -> Folder:
    """Return the folder that a caller names. It is a shared one if it is at a URL, was moved, or a store is given.

    Args:
        fallback: A folder whose database is used if this one needs one and none is given.
    """
    if isinstance(path, SharedFolder):
        return path
    if store is None and not (isinstance(path, str) and _URL.fullmatch(path)):
        try:
            is_moved = stored_entry((as_folder(path, name) / CONFIG).read_bytes()) is not None
        except OSError:
            is_moved = False
        if not is_moved:
            return as_folder(path, name)
    if store is None and isinstance(fallback, SharedFolder):
        store = fallback.store.address
    if (folder := SharedFolder.of(path, store, name)).read_copy():
        raise TrieRecError(
            f"{folder} is no model with its record in PostgreSQL. "
            "`trierec move DIR [URL] --store URL` moves that of a model's folder there."
        )
    return folder


def stored_entry(config: bytes) -> dict[str, Any] | None:
    """Return what the text of a config says about its store, if it has one."""
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        entry = json.loads(config)["record"]["store"]
        return {"at": str(entry["at"]), "saves": int(entry["saves"])}
    return None
