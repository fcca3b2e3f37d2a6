"""PostgreSQL and SQLite in place of a file: the database's address, then `#` and a query or the name of a table."""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from trierec.data.cells import is_text, tidy
from trierec.data.frames import TEXT
from trierec.errors import TrieRecError, require_extra

# A password with a bare @, / or # does not match, so no driver gets to quote a part of one as a host or a port.
_POSTGRESQL = r"postgres(?:ql)?(?:\+\w+)?(://(?:[^@/#?]*@)?(?:[^@/#?:\[]*|\[[\w:]+\])(?::\d+)?/[^@#]*)#(.*\S.*)"
_OTHER_ADDRESS = r"^\W*[A-Za-z][\w+:]+:/|(?i:(?:password|passwd|pwd)\s*=)|^[^/\\:]{2,}:[^/\\]*@"
_PASSWORD = re.compile(r"://[^:@/]*:([^@/]+)@|password=([^&]+)")
_QUERY = re.compile(r"(?i)\(|--|/\*|(select|with|values|table)[\s*(]")
_PATIENCE: dict[str, Any] = {"connect_timeout": 30}
_TYPES = {"b": "BOOLEAN", "i": "BIGINT", "u": "BIGINT", "f": "DOUBLE PRECISION"}


def as_database(source: object) -> "Database | None":
    """Return the database that a source names, or None for a path. Any other address is refused, and not quoted."""
    text = str(source) if isinstance(source, str | os.PathLike) else ""
    if found := re.fullmatch(_POSTGRESQL, text, re.DOTALL):
        return Database("PostgreSQL", f"postgresql{found[1]}", found[2].strip())
    if found := re.fullmatch(r"sqlite:///([^#]+)#(.*\S.*)", text, re.DOTALL):
        return Database("SQLite", found[1], found[2].strip())
    if re.search(_OTHER_ADDRESS, text):
        raise TrieRecError(
            "Give a file, or as text postgresql://USER:PASSWORD@HOST/DATABASE#QUERY or sqlite:///FILE#QUERY, where a "
            "table's name may stand for the query.\nIn a password, write @ as %40, / as %2F, ? as %3F and # as %23."
        )
    return None


@dataclass(frozen=True)
class Database:
    """A query, or a table such as `orders` or `shop.orders`, in the `kind` of database at `address`."""

    kind: str
    address: str = field(repr=False)
    target: str

    def read(self) -> pd.DataFrame:
        """Return the rows, through a connection that can change nothing."""
        with self._connected(write=False) as connection:
            # A named cursor stays on the server, which then sends the rows a batch at a time.
            with closing(connection.cursor(*["trierec"] * (self.kind != "SQLite"))) as cursor:
                cursor.execute(self.target if _QUERY.match(self.target) else f"SELECT * FROM {self._table}")
                names, parts = [column[0] for column in cursor.description or ()], []
                while rows := cursor.fetchmany(100_000):
                    parts.append(
                        pd.DataFrame({n: tidy(cells) for n, cells in pd.DataFrame(rows, dtype=object).items()})
                    )
            return pd.concat(parts).set_axis(names, axis=1) if parts else pd.DataFrame(columns=names)

    def check_writable(self) -> None:
        """Refuse a query, and a server that does not let us in."""
        if _QUERY.match(self.target):
            raise TrieRecError("To write to a database, give the name of a table after the #, not a query.")
        if self.kind != "SQLite":
            with self._connected(write=True) as connection:
                connection.execute("SELECT 1")

    def write(self, frame: pd.DataFrame) -> None:
        """Replace the table's rows in one transaction. Its indexes, grants and views stay. It is created if absent."""
        frame = frame.astype({n: TEXT for n in frame if frame[n].dtype.kind not in _TYPES and not is_text(frame[n])})
        names = ", ".join(map(_quoted, frame))
        columns = ", ".join(f"{_quoted(name)} {_TYPES.get(frame[name].dtype.kind, 'TEXT')}" for name in frame)
        rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
        with self._connected(write=True) as connection:
            connection.execute(f"CREATE TABLE IF NOT EXISTS {self._table} ({columns})")
            present = [column[0] for column in connection.execute(f"SELECT * FROM {self._table} LIMIT 0").description]
            if set(present) != set(frame):
                raise TrieRecError(f"The table {self.target!r} has other columns than {names}. Name a new table.")
            if self.kind == "SQLite":
                connection.execute(f"DELETE FROM {self._table}")
                marks = ", ".join("?" * len(present))
                connection.executemany(f"INSERT INTO {self._table} ({names}) VALUES ({marks})", rows)
            else:
                # Without the lock, two writers at once would both leave their rows. Readers do not wait for it.
                connection.execute(f"LOCK TABLE {self._table} IN EXCLUSIVE MODE; DELETE FROM {self._table}")
                with connection.cursor().copy(f"COPY {self._table} ({names}) FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
            connection.commit()

    @property
    def _table(self) -> str:
        return ".".join(map(_quoted, self.target.split(".")))

    @contextmanager
    def _connected(self, *, write: bool) -> Iterator[Any]:
        connection: Any
        driver: Any = sqlite3
        if self.kind != "SQLite":
            require_extra("postgres", "psycopg", "PostgreSQL")
            driver = import_module("psycopg")
        try:
            if self.kind == "SQLite":
                path = Path(self.address).expanduser().absolute()
                connection = sqlite3.connect(f"{path.as_uri()}?mode={'rwc' if write else 'ro'}", 30, uri=True)
            else:
                connection = driver.connect(self.address, **{} if "connect_timeout" in self.address else _PATIENCE)
                connection.read_only = not write
            with closing(connection):
                yield connection
        except (driver.Error, UnicodeError) as error:
            reason = str(error).strip().partition("\n")[0]
            for secret in (found[1] or found[2] for found in _PASSWORD.finditer(self.address)):
                reason = reason.replace(secret, "***").replace(unquote(secret), "***")
            raise TrieRecError(f"Cannot {'write to' if write else 'read from'} {self.kind}: {reason}") from None


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
