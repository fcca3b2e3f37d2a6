import os
import subprocess
import sys

import pytest

from trierec.storage import journal as journals
from trierec.storage.journal import JOURNAL, Journal, JournalError, Record

# Writes a record that is too large for SQLite's cache, and dies once part of it is in the file.
TORN = """
import os, signal, sys
from pathlib import Path
from trierec.storage.journal import Journal

with Journal(Path(sys.argv[1]))._writing() as database:
    database.execute("PRAGMA cache_size = 1")
    database.execute("INSERT INTO records VALUES (NULL, 'torn', 0, 1, 0, ?)", (b"x" * 500_000,))
    os.kill(os.getpid(), signal.SIGKILL)
"""


def record(token, events=1):
    return Record(token, 1.5, [{"user_id": token, "item_id": "i"}] * events)


def tokens(journal, mark=None):
    return "".join(each.token for page in journal.after(mark) for each in page)


@pytest.fixture
def journal(tmp_path):
    Journal(tmp_path).append([record(each) for each in "abcde"])
    return Journal(tmp_path)


def test_records_come_back_once_and_in_order_from_any_mark(journal, monkeypatch):
    monkeypatch.setattr(journals, "PAGE_EVENTS", 2)
    journal.append([record("b"), record("f")])
    assert next(journal.after(None)) == [record("a"), record("b")]
    assert [tokens(journal, mark) for mark in (None, "c", "f", "foreign")] == ["abcdef", "def", "", "abcdef"]


def test_only_what_every_mark_has_passed_is_dropped(journal):
    journal.drop_folded(["d", None])
    assert tokens(journal) == "abcde"
    journal.drop_folded(["d", "b"])
    assert (tokens(journal), tokens(journal, "b"), tokens(journal, "d")) == ("cde", "cde", "e")


def test_reading_and_tidying_create_nothing(tmp_path):
    journal = Journal(tmp_path)
    journal.drop_folded([None])
    journal.erase()
    assert tokens(journal) == "" and not os.listdir(tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_torn_last_record_is_dropped_and_the_journal_goes_on(journal):
    whole = journal.size()
    assert subprocess.run([sys.executable, "-c", TORN, journal.folder]).returncode == -9 and journal.size() > whole
    assert tokens(journal) == "abcde"
    with (journal.folder / JOURNAL).open("ab") as file:
        file.write(b'{"user_id": "half a rec')
    journal.append([record("f")])
    assert tokens(journal) == "abcdef"


def test_a_write_that_the_system_cuts_short_is_refused_whole(journal):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (journal.size() + 20_000, usual[1]))
    try:
        with pytest.raises(JournalError, match="Check the disk"):
            journal.append([record("f"), record("g", 5000)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    journal.append([record("h")])
    assert tokens(journal) == "abcdeh"
