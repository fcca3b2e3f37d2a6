"""No acknowledged event is lost or counted twice, whatever happens to the server and its folder."""

import errno
import os
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
import shops
from fastapi.testclient import TestClient
from shops import history

from trierec import Recommender
from trierec.errors import StorageError
from trierec.record.journal import JOURNAL, Journal
from trierec.serving import create_app, feed
from trierec.serving.live import LiveModel

pytestmark = pytest.mark.both_stores

NOW = 1_700_100_000


@pytest.fixture(scope="module")
def model():
    return shops.fit(model="cooccurrence", settings={"updates.versions": 2, "updates.fresh_days": None})


def serve(folder):
    return LiveModel(folder, "cpu")


def send(server, user, *items, **fields):
    (receipt,) = server.take([[{"user_id": user, "item_id": item} | fields for item in items]])
    return receipt


def update(folder, *log, out=None):
    model = Recommender.load(folder)
    outcome = model.update(*log)
    model.save(out or folder)
    return outcome


def lists(server):
    predictor = server.current.responder.predictor
    return [each.items.tolist() for each in predictor.answer([predictor.query(f"u{user}") for user in range(40)])]


def test_events_survive_every_kind_of_swap(folder, command):
    server, sent = serve(folder), []
    changes = [
        lambda: command("items", "remove", folder, "i30"),
        lambda: command("train", "--from", folder, "--out", folder, "--fresh"),
        lambda: command("restore", folder),
        lambda: shops.fit(model="popularity").save(folder),
    ]
    for number, change in enumerate(changes, 1):
        send(server, "v", f"i{number}", f"new{number}")
        sent += [f"i{number}", f"new{number}"]
        change()
        server.refresh()
        assert server.swaps == number and history(server, "v") == history(serve(folder), "v") == sent


def test_what_comes_during_an_update_is_kept(folder):
    server = serve(folder)
    send(server, "early", "i4")
    model = Recommender.load(folder)
    send(server, "between", "i4")
    assert model.update(fresh=True).journal_events == 2
    send(server, "late", "i5")
    server.change(lambda feed: feed.remove("i7", True))
    server.forget("u1")
    model.save(folder)
    model = Recommender.load(folder)
    assert history(model, "late") == ["i5"] and not history(model, "u1") and len(model.items) == 39
    assert model.update().journal_events == 1


def test_workers_and_a_restart_agree_on_late_events_also_once_the_journal_is_folded_in(shop, tmp_path, monkeypatch):
    shop.save(tmp_path)
    writer, reader, random = serve(tmp_path), serve(tmp_path), np.random.default_rng(0)
    for user, item, age in random.integers([40, 44, 200_000], size=(120, 3)).tolist():
        send(writer, f"u{user}", f"i{item}", timestamp=NOW - age)
    reader.refresh()
    expected = lists(writer)
    assert lists(reader) == lists(serve(tmp_path)) == expected
    monkeypatch.setattr(feed, "UPKEEP_FACTS", 100)
    writer.tend(60)
    assert writer.swaps == 1 and not writer.current.feed.home.unsaved and len(Recommender.versions(tmp_path)) == 1
    assert lists(writer) == lists(serve(tmp_path)) == expected


def test_events_that_are_in_the_log_too_count_once(folder):
    server = serve(folder)
    send(server, "v", "i1", timestamp=NOW + 0.25)
    send(server, "v", "i1", timestamp=NOW + 0.25)
    send(server, "v", "i2", "i3")
    clock = server.current.responder.predictor.now
    log = pd.DataFrame({"user_id": "v", "item_id": ["i1", "i2", "i4"], "timestamp": [NOW, clock - 2, clock]})
    assert update(folder, log.astype({"timestamp": int})).new_events == 1
    assert sorted(history(Recommender.load(folder), "v")) == ["i1", "i2", "i3", "i4"]


@pytest.mark.sqlite_only
def test_the_journal_does_not_grow(folder):
    server, sizes = serve(folder), []
    for night in range(6):
        send(server, f"night{night}", *[f"i{night}"] * 500)
        update(folder)
        server.refresh()
        sizes.append(Journal(folder).size())
    assert sizes[-1] < 1.3 * sizes[2] and [len(history(server, f"night{night}")) for night in range(6)] == [500] * 6


def test_a_forget_on_a_full_disk_is_a_503_that_reaches_every_worker_and_can_be_finished(folder, tmp_path, monkeypatch):
    (shared := tmp_path / "shared").mkdir()
    client, other = TestClient(create_app(folder, shared=shared)), LiveModel(folder, "cpu", shared)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as disk:
        disk.setattr(os, "fsync", full)
        assert client.delete("/users/u149").status_code == 503
    other.keep_up()
    assert not history(other, "u149") and shops.mentions(folder, "u149")
    assert client.delete("/users/u149").json() == {"forgotten": True} and not shops.mentions(folder, "u149")


@pytest.mark.sqlite_only
def test_a_lack_of_file_descriptors_is_a_503(folder, monkeypatch):
    client = TestClient(create_app(folder))
    monkeypatch.setattr(sqlite3, "connect", lambda _, connect=sqlite3.connect, **more: connect(folder / "no" / "file"))
    refusal = client.post("/events", json={"events": [{"user_id": "w", "item_id": "i1"}]})
    assert refusal.status_code == 503 and refusal.headers["Retry-After"] and "open files" in refusal.text


def test_a_backup_of_a_busy_server_has_all_that_was_acknowledged(folder, tmp_path, command):
    server, sent, done = serve(folder), [], threading.Event()

    def stream():
        while not done.is_set() and len(sent) < 1500:
            sent.append(send(server, "v", "i1"))
            if len(sent) % 40 == 0:
                Recommender.load(folder).save(folder)

    send(server, "v", "i1")
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(stream)
        for number in range(4):
            before = len(sent)
            assert command("backup", folder, tmp_path / f"copy{number}").code == 0
            assert len(history(Recommender.load(tmp_path / f"copy{number}"), "v")) > before
        done.set()
        job.result()
    assert "left alone" in command("backup", folder, tmp_path / "copy0").err


@pytest.mark.sqlite_only
def test_events_follow_a_link_to_another_folder(folder, tmp_path):
    (link := tmp_path / "current").symlink_to(folder)
    servers = [serve(link), serve(link)]
    send(servers[0], "v", "i1")
    update(link, out=tmp_path / "next")
    send(servers[0], "v", "i2")
    link.unlink()
    link.symlink_to(tmp_path / "next")
    servers[0].refresh()
    send(servers[1], "v", "i3")
    for server in servers[::-1]:
        server.refresh()
    shutil.rmtree(folder)
    assert [history(each, "v") for each in (*servers, serve(link))] == [["i1", "i2", "i3"]] * 3


@pytest.mark.sqlite_only
def test_a_model_that_is_copied_over_the_served_folder_gets_its_facts(folder, tmp_path):
    server = serve(folder)
    send(server, "v", "i1")
    server.change(lambda feed: feed.remove("i7", True))
    for user in ("u1", "u2"):
        server.forget(user)
    server.refresh()
    shops.fit(model="popularity").save(tmp_path / "other")
    shutil.copytree(tmp_path / "other", folder, dirs_exist_ok=True)
    server.refresh()
    model = Recommender.load(folder)
    assert (model.model, history(model, "v"), history(model, "u1"), len(model.items)) == ("popularity", ["i1"], [], 39)


def test_two_servers_on_one_folder_share_every_event_while_it_is_updated(folder):
    servers = [serve(folder), serve(folder)]

    def stream(number):
        for step in range(30):
            assert send(servers[number], f"v{number}", f"i{step}")["events"] == 1
            if step % 10 == 5:
                servers[number].refresh()

    with ThreadPoolExecutor(3) as pool:
        for job in [pool.submit(stream, 0), pool.submit(stream, 1), pool.submit(update, folder)]:
            job.result()
    for server in servers:
        server.refresh()
    update(folder)
    for holder in (*servers, Recommender.load(folder)):
        assert history(holder, "v0") == history(holder, "v1") == [f"i{step}" for step in range(30)]


def test_without_histories_no_user_is_on_the_disk_and_events_live_in_memory(folder):
    server = serve(folder)
    send(server, "private-one", "i1")
    update(folder)
    send(server, "private-two", "i1")
    Recommender.load(folder).save(folder, histories=False, erase_histories=True)
    assert isinstance(send(server, "private-three", "i1"), StorageError)
    server.refresh()
    assert send(server, "private-four", "i1")["durable"] is False
    Recommender.load(folder).remove_items(["i9"]).save(folder)
    server.refresh()
    assert server.swaps == 2 and history(server, "private-four") == ["i1"]
    assert not shops.mentions(folder, "private")
    shops.fit(model="cooccurrence").save(folder)
    server.refresh()
    assert history(serve(folder), "private-four") == ["i1"]


@pytest.mark.parametrize("refuser", ["the system", "sqlite"])
@pytest.mark.sqlite_only
def test_a_read_only_folder_is_served_with_its_journal_and_refuses_events(folder, monkeypatch, refuser):
    send(serve(folder), "v", "i1")
    # Permissions do not hold for root, whom tests may run as.
    if refuser == "sqlite":
        connect = partial(sqlite3.connect, uri=True)
        monkeypatch.setattr(sqlite3, "connect", lambda path, **more: connect(f"{path.as_uri()}?mode=ro", **more))
    else:
        monkeypatch.setattr(os, "access", lambda path, mode: not mode & os.W_OK)
    client = TestClient(create_app(folder))
    refusal = client.post("/events", json={"events": [{"user_id": "w", "item_id": "i1"}]})
    assert refusal.status_code == 403 and "read-only" in refusal.json()["detail"]
    assert [client.post("/recommend", json={"user_id": each}).json()["fallback"] for each in "vw"] == [False, True]


@pytest.mark.sqlite_only
def test_a_damaged_journal_stops_events_and_updates_but_not_answers(folder, command):
    (folder / JOURNAL).write_bytes(b"not a database" * 100)
    client = TestClient(create_app(folder))
    refusal = client.post("/events", json={"events": [{"user_id": "w", "item_id": "i1"}]})
    assert refusal.status_code == 503 and "damaged" in refusal.json()["detail"]
    assert client.post("/recommend", json={}).status_code == 200 and client.get("/health").json()["status"] == "stale"
    result = command("train", "--from", folder, "--out", folder)
    assert result.code == 2 and JOURNAL in result.err


def test_in_a_large_catalogue_an_events_new_item_waits_for_the_next_fold(tmp_path, monkeypatch):
    shops.fit(model="cooccurrence", settings={"search.scan_limit": 10}).save(folder := tmp_path / "model")
    writer, reader = serve(folder), serve(folder)
    receipt = send(writer, "u1", "brand-new", "i7")
    writer.change(lambda feed: feed.remove("i30", True))
    writer.change(lambda feed: feed.put([{"item_id": "listed", "embedding": [1.0] * 12}]))
    reader.refresh()
    assert (receipt["events"], receipt["skipped"], receipt["new_items"]) == (2, 0, 0)
    for server in (writer, reader):
        model = server.current.responder.model
        assert {"i30", "brand-new", "listed"} & set(model.items["item_id"][model.active]) == {"listed"}
        assert history(server, "u1")[-1] == "i7" and "brand-new" not in history(server, "u1")
    assert not writer.current.feed.needs_upkeep(stopping=False)
    monkeypatch.setattr(feed, "WAIT_SECONDS", 0)
    (later := serve(folder)).tend(60)
    assert history(later, "u1")[-2:] == ["brand-new", "i7"]


def test_a_fold_waits_for_a_burst_to_pass(folder, monkeypatch):
    monkeypatch.setattr(feed, "UPKEEP_FACTS", 10)
    monkeypatch.setattr(feed, "BURST_FACTS", 20)
    monkeypatch.setattr(feed, "BURST_SECONDS", 1e6)
    send(server := serve(folder), "u1", *(f"i{number}" for number in range(30)))
    assert not server.current.feed.needs_upkeep(stopping=False) and server.current.feed.needs_upkeep(stopping=True)
    monkeypatch.setattr(feed, "MOST_FACTS", 30)
    assert server.current.feed.needs_upkeep(stopping=False)
