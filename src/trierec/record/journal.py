"""The newest changes to a record, as rows of a table that any number of servers append to.

A folder's mark is the token of the last row that its files have taken in. If the journal lacks a mark, every row is
read, which does no harm: a fact that is taken twice has no effect.
"""

from collections.abc import Collection, Sequence
from typing import Any

from pydantic_core import from_json

from trierec.record.changes import Change
from trierec.record.database import Database, F

JOURNAL = "journal.sqlite"
JOURNAL_FILES = (JOURNAL, f"{JOURNAL}-journal", "shown.sqlite", "shown.sqlite-journal")
"""What servers write. With a file that ends in `-journal`, SQLite takes back a write that was cut short."""

_NUMBER = "coalesce((SELECT number FROM changes WHERE token = ?), 0)"
_INSERT = "INSERT INTO changes (token, personal, facts) VALUES (?, CAST(? AS INTEGER) = 1, ?) ON CONFLICT DO NOTHING"


class Journal(Database[F]):
    """A folder's journal."""

    NAME = "journal"
    TABLES = ("changes (number {counter}, token TEXT UNIQUE NOT NULL, personal BOOLEAN NOT NULL, facts TEXT NOT NULL)",)
    COPIES = (("SELECT token, personal, facts FROM changes ORDER BY number", _INSERT),)

    def append(self, changes: Sequence[Change]) -> None:
        """Return once the changes are on the disk, all of them or none. One that is there already is skipped."""
        rows = [(each.token, each.is_personal, each.to_json().decode()) for each in changes]
        with self.writing() as database:
            database.executemany(_INSERT, rows)

    def after(self, mark: str | None, apart: Collection[str] = ()) -> list[Change]:
        """Return the changes that follow a mark, oldest first. Runs of them are joined, under the last one's token.

        Args:
            apart: The tokens of changes to leave on their own.
        """
        rows = self.select(
            "changes", f"SELECT facts, token FROM changes WHERE number > {_NUMBER} ORDER BY number", mark
        )
        runs: list[tuple[list[dict[str, Any]], str]] = []
        try:
            for facts, token in rows:
                part = from_json(facts)
                starts = not runs or token in apart or runs[-1][1] in apart or "merges" in part or "erasures" in part
                (run := [] if starts else runs.pop()[0]).append(part)
                runs.append((run, token))
            return [Change.of_parts(*each) for each in runs]
        except ValueError as error:
            raise self.engine.damaged(error) from None

    def withdraw(self, changes: Sequence[Change]) -> None:
        """Delete changes that were appended and are not going to be acknowledged."""
        with self.writing() as database:
            database.executemany("DELETE FROM changes WHERE token = ?", [(each.token,) for each in changes])

    def drop(self, through: str | None) -> None:
        """Delete the rows up to a mark, and the table of the last format. The mark's own row stays, as a mark."""
        if self.engine.exists():
            with self.writing() as database:
                database.execute(f"DELETE FROM changes WHERE number < {_NUMBER}", (through,))
                database.execute("DROP TABLE IF EXISTS records")

    def scrub(self, through: str | None) -> None:
        """Overwrite the rows up to a mark that name users, so that none of their bytes is left in the file."""
        if self.engine.exists():
            with self.writing() as database:
                empty = "UPDATE changes SET personal = FALSE, facts = '{}'"
                database.execute(f"{empty} WHERE personal AND number <= {_NUMBER}", (through,))
            self.engine.wipe("changes")
