"""The lists that servers have answered with, and the items that came into view. No model learns from either.

A user's ID is in one small table only, so that an erasure can write that table anew in place of the whole file.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from trierec.data.ids import LONGEST_ID
from trierec.errors import StorageError
from trierec.record.database import Database, F
from trierec.record.people import People

_USER = "(SELECT number FROM users WHERE id = ?)"
_ADD_USER = "INSERT INTO users (id) VALUES (?) ON CONFLICT DO NOTHING"
_ADD_ANSWER = f"INSERT INTO answers VALUES (?, ?, {_USER}, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_ADD_IMPRESSION = f"""INSERT INTO impressions (request_id, time, "user", item) VALUES (?, ?, {_USER}, ?)
    ON CONFLICT DO NOTHING"""
_NOTE = """INSERT INTO experiments VALUES (?, ?, ?)
    ON CONFLICT (name) DO UPDATE SET definition = excluded.definition, last_run = excluded.last_run"""
_NAMED = 'LEFT JOIN users ON "user" = users.number'
_IDLE = 7 * 86_400
"""An experiment that no server has run for this many seconds no longer keeps its versions in the folder."""


class Answer(NamedTuple):
    """A list that was served. Its `items` are None where the shop's old system has chosen them."""

    request_id: str
    time: float
    user: str | None
    shelf: str
    experiment: str
    arm: str
    items: list[str] | None


class Impression(NamedTuple):
    """An item of a list that came into a user's view."""

    request_id: str
    time: float
    user: str
    item: str


class Shown(Database[F]):
    """A folder's tables of what was shown, with the experiments that were run."""

    NAME = "shown"
    TABLES = (
        "users (number {counter}, id TEXT UNIQUE NOT NULL)",
        """answers (request_id TEXT PRIMARY KEY, time DOUBLE PRECISION, "user" BIGINT, shelf TEXT, experiment TEXT,
            arm TEXT, items TEXT) {by_key}""",
        """impressions (number {counter} {never_reused}, request_id TEXT, time DOUBLE PRECISION, "user" BIGINT,
            item TEXT, UNIQUE (request_id, "user", item))""",
        "experiments (name TEXT PRIMARY KEY, definition TEXT, last_run DOUBLE PRECISION)",
    )
    COPIES = (
        ("SELECT id FROM users", _ADD_USER),
        (f"SELECT request_id, time, id, shelf, experiment, arm, items FROM answers {_NAMED}", _ADD_ANSWER),
        (f"SELECT request_id, time, id, item FROM impressions {_NAMED} ORDER BY impressions.number", _ADD_IMPRESSION),
        ("SELECT * FROM experiments", _NOTE),
    )

    def add(
        self, answers: Sequence[Answer], impressions: Sequence[Impression], erased: Callable[[], People | None] = People
    ) -> None:
        """Write what no erasure bars.

        Args:
            erased: Returns the folder's erasures, or None if it must hold no user's data. It is called under the
                tables' lock, which an erasure takes after it is published, so no row can slip past one.
        """
        with self.writing() as database:
            if (people := erased()) is None:
                return
            users = list({each.user for rows in (answers, impressions) for each in rows if each.user is not None})
            until = dict(zip(users, people.erased_until(users).tolist(), strict=True))
            lists = [each for each in answers if each.user is None or each.time > until[each.user]]
            views = [each for each in impressions if each.time > until[each.user]]
            # No event can have a longer ID, and PostgreSQL cannot index one of any length.
            named = {each.user for rows in (lists, views) for each in rows if each.user is not None}
            database.executemany(_ADD_USER, [(each,) for each in named if len(each) <= LONGEST_ID])
            rows = [(*each[:-1], None if each.items is None else to_json(each.items).decode()) for each in lists]
            database.executemany(_ADD_ANSWER, rows)
            database.executemany(_ADD_IMPRESSION, views)

    def erase(self, people: People | None) -> None:
        """Delete all that is kept of the users whom some erasures bar or, with None, of everybody."""
        if not self.engine.exists():
            return
        with self.writing() as database:
            users = database.execute("SELECT number, id FROM users").fetchall()
            until = [time.time()] * len(users) if people is None else people.erased_until([id for _, id in users])
            database.execute("CREATE TEMP TABLE barred (who BIGINT PRIMARY KEY, until DOUBLE PRECISION)")
            barred = [(number, float(end)) for (number, _), end in zip(users, until, strict=True) if end > 0]
            database.executemany("INSERT INTO barred VALUES (?, ?)", barred)
            for table in ("answers", "impressions") if barred else ():
                until_then = f"(SELECT until FROM barred WHERE who = {table}.user)"
                database.execute(f"DELETE FROM {table} WHERE time <= {until_then}")
            database.execute("DROP TABLE barred")
            if barred:
                _drop_unused_users(database)
        self.engine.wipe("users", emptied=True)

    def expire(self, before: float) -> None:
        """Delete what is older than a time."""
        if self.engine.exists():
            with self.writing() as database:
                database.execute("DELETE FROM experiments WHERE last_run < ?", (before,))
                tables = ("answers", "impressions")
                if sum(database.execute(f"DELETE FROM {each} WHERE time < ?", (before,)).rowcount for each in tables):
                    _drop_unused_users(database)

    def note(self, name: str, definition: str) -> None:
        """Keep an experiment's definition, as JSON, and that it is running now."""
        with self.writing() as database:
            database.execute(_NOTE, (name, definition, time.time()))

    def experiments(self) -> dict[str, tuple[str, float]]:
        """Return each experiment's definition and the time at which it last ran, the latest first."""
        rows = self.select("experiments", "SELECT * FROM experiments ORDER BY last_run DESC")
        return {name: (definition, last_run) for name, definition, last_run in rows}

    def versions_in_use(self) -> set[int]:
        """Return the versions of the weights that the latest experiment has as arms."""
        with suppress(StorageError):
            for definition, last_run in self.experiments().values():
                arms = from_json(definition)["arms"].values() if last_run > time.time() - _IDLE else ()
                return {each["version"] for each in arms} - {None}
        return set()


def _drop_unused_users(database: Any) -> None:
    """All of the table's pages are overwritten, since one that was once split may still hold a copy of an ID."""
    used = 'SELECT "user" FROM answers UNION SELECT "user" FROM impressions'
    kept = database.execute(f"SELECT number, id FROM users WHERE number IN ({used})").fetchall()
    database.execute("DELETE FROM users")
    database.executemany("INSERT INTO users VALUES (?, ?)", kept)
