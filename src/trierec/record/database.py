"""What servers write beside a model's files. The SQL is the same whether that is in SQLite or in PostgreSQL."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from trierec.record.postgres import Postgres, Store
from trierec.record.sqlite import Sqlite


class Stored(Protocol):
    """A folder whose databases are in PostgreSQL."""

    @property
    def store(self) -> Store: ...


F = TypeVar("F", bound=Path | Stored)


@dataclass(frozen=True)
class Database(Generic[F]):
    """Some tables that belong to a model's folder. Every method may raise `StorageError`."""

    NAME: ClassVar[str]
    TABLES: ClassVar[tuple[str, ...]]
    """Each engine has its own words for what is in braces."""

    COPIES: ClassVar[tuple[tuple[str, str], ...]]
    """For each table, what reads its rows from one engine and what writes them to the other."""

    folder: F

    @property
    def engine(self) -> Sqlite | Postgres:
        """What holds the tables."""
        folder: Path | Stored = self.folder
        if isinstance(folder, Path):
            return Sqlite(folder / f"{self.NAME}.sqlite", self.TABLES)
        return Postgres(folder.store, self.NAME)

    def select(self, table: str, query: str, *parameters: Any) -> list[tuple]:
        """Return the rows of a query, or none if its table does not exist."""
        return self.engine.select(table, query, parameters)

    def size(self) -> int:
        """Return the bytes that it takes in the folder."""
        return engine.size() if isinstance(engine := self.engine, Sqlite) else 0

    def copy_to(self, folder: Path | Stored) -> None:
        """Copy the tables, as they are between two writes, to a folder that has none."""
        if not (source := self.engine).exists():
            return
        target = type(self)(folder).engine  # type: ignore[arg-type]
        if isinstance(source, Sqlite) and isinstance(target, Sqlite):
            return source.copy_to(target.path)
        with source.reading() as rows, target.writing() as database:
            for select, insert in self.COPIES:
                database.executemany(insert, rows.execute(select))

    def writing(self) -> AbstractContextManager[Any]:
        """Return a transaction, during which nobody else writes."""
        return self.engine.writing()
