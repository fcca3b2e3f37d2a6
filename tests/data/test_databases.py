"""Databases in place of files. The PostgreSQL server is the test's own, on a free port of this computer."""

import sqlite3
import traceback
from contextlib import closing
from pathlib import Path

import pandas as pd
import psycopg
import pytest
from services import IN_A_URL, PASSWORD

from trierec.data.catalogues import read_catalogue
from trierec.data.id_lists import read_id_list
from trierec.data.io.tables import read_table
from trierec.data.io.writing import check_writable, write_table
from trierec.data.logs import read_log
from trierec.errors import TrieRecError

ROWS = [(2**60 + row // 5, f"00{row * 3 % 11}", f"2024-03-01 10:{row:02}:00+01:00") for row in range(40)]


@pytest.fixture
def server(postgres):
    return postgres.url


def execute(url, *statements):
    sqlite = url.startswith("sqlite")
    with closing(sqlite3.connect(url.removeprefix("sqlite:///")) if sqlite else psycopg.connect(url)) as connection:
        for statement in statements:
            connection.execute(statement)
        connection.commit()


@pytest.fixture(params=["PostgreSQL", "SQLite"])
def url(request, tmp_path):
    if request.param == "SQLite":
        url = f"sqlite:///{tmp_path}/my shop.db"
    else:
        execute(url := request.getfixturevalue("server"), "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    table = "CREATE TABLE orders (customer_id BIGINT, sku TEXT, created_at TIMESTAMPTZ)"
    execute(url, table, f"INSERT INTO orders VALUES {str(ROWS)[1:-1]}, (NULL, '001', NULL)")
    return url


@pytest.mark.parametrize("target", ["orders", "SELECT * FROM orders WHERE sku LIKE '0%' OR sku = '#?';"])
def test_a_table_or_a_query_reads_as_the_frame_does(url, target):
    log = read_log(f"{url}#{target}")
    assert log.events.equals(read_log(pd.DataFrame(ROWS, columns=["user_id", "item_id", "timestamp"])).events)
    assert log.dropped == {"no user": 1}
    assert read_id_list(f"{url}#SELECT sku FROM orders ORDER BY sku LIMIT 1") == ["000"]


def test_the_types_of_postgresql(server):
    id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    query = f"SELECT '{id}'::uuid AS id, 4.50::numeric AS price, ARRAY['a', 'b'] AS tags, true AS sold"
    items = read_catalogue(f"{server}#{query}")
    assert items.to_dict("records") == [{"item_id": id, "price": 4.5, "tags": ["a", "b"], "sold": True}]


@pytest.mark.parametrize(
    "target",
    ["WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone", "SELECT 1; COMMIT; DELETE FROM orders"],
)
def test_reading_changes_nothing(url, target):
    with pytest.raises(TrieRecError, match="Cannot read from"):
        read_table(f"{url}#{target}")
    assert len(read_table(f"{url}#orders")) == 41


def test_writing_replaces_the_rows_and_text_stays_text(url):
    frame = pd.DataFrame({"item_id": ["007", "'); DROP TABLE orders; --"], 'a "%s?': [0.5, None], "tags": [["é"], []]})
    for _ in range(2):
        write_table(frame, f'{url}#top "10"')
    assert read_catalogue(f'{url}#top "10"').equals(frame)


def test_a_refused_write_leaves_the_table(url):
    with pytest.raises(TrieRecError, match="other columns"):
        write_table(pd.DataFrame({"sku": ["a"]}), f"{url}#orders")
    execute(url, "CREATE TABLE best (sku TEXT UNIQUE)", "INSERT INTO best VALUES ('old')")
    with pytest.raises(TrieRecError, match="Cannot write to"):
        write_table(pd.DataFrame({"sku": ["a", "a"]}), f"{url}#best")
    assert (len(read_table(f"{url}#orders")), read_id_list(f"{url}#best")) == (41, ["old"])
    with pytest.raises(TrieRecError, match="not a query"):
        check_writable(f"{url}#SELECT 1")


def test_a_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(TrieRecError, match="unable to open"):
        read_table(f"sqlite:///{tmp_path}/absent.db#orders")
    assert not list(tmp_path.iterdir())


def test_no_message_has_the_password(server):
    sources = [server.replace(IN_A_URL, each) + "#orders" for each in ("s3cr-wrong", "s3cr%zz", PASSWORD, "s3cr#t")]
    sources += [server, f"{server}#absent", f"{server}#SELECT 1 AS x", f"{server}?password=s3cr%zz#orders"]
    for source in [*sources, Path(f"{server}#orders"), server.replace("postgresql", "mysql")]:
        with pytest.raises(TrieRecError) as refusal:
            read_log(source)
        assert "s3cr" not in "".join(traceback.format_exception(refusal.value, limit=0))


def test_train_update_and_recommend_without_a_file(url, command, tmp_path):
    model = tmp_path / "model"
    results = [command("train", f"{url}#SELECT * FROM orders LIMIT 35", "--model", "popularity", "--out", model)]
    results.append(command("train", f"{url}#orders", "--from", model, "--out", model))
    results.append(command("recommend", model, "-k", 2, "--out", f"{url}#picks"))
    assert [each.code for each in results] == [0, 0, 0], results
    picks = read_table(f"{url}#picks")
    assert sorted(picks["user_id"]) == sorted(2 * [2**60 + user for user in range(8)])
    saved = b"".join(file.read_bytes() for file in model.rglob("*") if file.is_file())
    assert "s3cr" not in str(results) and b"s3cr" not in saved
