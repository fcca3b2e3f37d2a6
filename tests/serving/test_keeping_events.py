"""No acknowledged event is lost or counted twice, whatever happens to the server and its folder."""

import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd
import pytest
import shops
from fastapi.testclient import TestClient

from trierec import Recommender
from trierec.serving import create_app
from trierec.serving.live import LiveModel
from trierec.storage.journal import JOURNAL, Journal, JournalError

NOW = 1_700_100_000


@pytest.fixture(scope="module")
def model():
    return shops.fit(model="cooccurrence", settings={"updates.versions": 2})


@pytest.fixture
def folder(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def serve(folder):
    return LiveModel(folder, "cpu")


def send(server, user, *items, **fields):
    (receipt,) = server.take([[{"user_id": user, "item_id": item} | fields for item in items]])
    return receipt


def history(holder, user):
    predictor = holder._ready if isinstance(holder, Recommender) else holder.current.responder.predictor
    return predictor.model.items["item_id"][predictor.query(user).items].tolist()


def update(folder, *log, out=None):
    model = Recommender.load(folder)
    outcome = model.update(*log)
    model.save(out or folder)
    return outcome


def journalled(folder):
    return [event["item_id"] for page in Journal(folder).after(None) for record in page for event in record.events]


def test_events_survive_every_kind_of_swap(folder, command):
    server, sent = serve(folder), []
    changes = [
        lambda: command("items", "remove", folder, "i30"),
        lambda: command("train", "--from", folder, "--out", folder),
        lambda: command("restore", folder),
        lambda: shops.fit(model="popularity").save(folder),
    ]
    for number, change in enumerate(changes, 1):
        send(server, "v", f"i{number}", f"new{number}")
        sent += [f"i{number}", f"new{number}"]
        change()
        server.refresh()
        assert server.swaps == number and history(server, "v") == history(serve(folder), "v") == sent


def test_an_update_folds_in_all_that_is_past_the_room_and_leaves_what_comes_meanwhile(tmp_path):
    shops.fit(model="cooccurrence", settings={"live.room": 1000, "live.new_items": 1}).save(tmp_path)
    server = serve(tmp_path)
    server.take([[{"user_id": f"v{number}", "item_id": f"i{number % 43}"} for number in range(1500)]])
    assert history(server, "v0") == []
    model = Recommender.load(tmp_path)
    outcome = model.update()
    send(server, "late", "i5")
    model.save(tmp_path)
    assert (outcome.journal_events, outcome.new_events, outcome.new_items) == (1500, 1500, 3)
    server.refresh()
    assert (history(server, "v0"), history(server, "v42"), history(server, "late")) == (["i0"], ["i42"], ["i5"])
    assert update(tmp_path).journal_events == 1 and history(Recommender.load(tmp_path), "late") == ["i5"]


def test_events_that_are_in_the_log_too_count_once(folder):
    server = serve(folder)
    send(server, "v", "i1", timestamp=NOW + 0.25)
    send(server, "v", "i1", timestamp=NOW + 0.25)
    send(server, "v", "i2", "i3")
    clock = server.current.responder.predictor.now
    log = pd.DataFrame({"user_id": "v", "item_id": ["i1", "i2", "i4"], "timestamp": [NOW, clock - 2, clock + 9]})
    assert update(folder, log.astype({"timestamp": int})).new_events == 4
    assert history(Recommender.load(folder), "v") == ["i1", "i2", "i3", "i4"]


def test_the_journal_holds_only_what_a_restore_could_need(folder):
    server, sizes = serve(folder), []
    for night in range(6):
        send(server, f"night{night}", *[f"i{night}"] * 500)
        update(folder)
        server.refresh()
        sizes.append(Journal(folder).size())
    assert set(journalled(folder)) == {"i4", "i5"} and sizes[-1] < 1.3 * sizes[1]
    Recommender.restore(folder, Recommender.versions(folder)["number"].min())
    server.refresh()
    assert [len(history(server, f"night{night}")) for night in range(6)] == [500] * 6
    assert update(folder).new_events == 1000


def test_a_restore_takes_back_the_log_but_not_the_journal_and_no_removed_item_returns_through_it(folder):
    server = serve(folder)
    send(server, "v", "i1", "recalled", "live-only")
    Recommender.load(folder).remove_items(["live-only"]).save(folder)
    update(folder, pd.DataFrame({"user_id": ["v"], "item_id": ["i2"], "timestamp": [NOW]}))
    Recommender.load(folder).remove_items(["recalled"]).save(folder)
    Recommender.restore(folder)
    server.refresh()
    assert history(server, "v") == ["i1", "recalled", "live-only"] and server.current.responder.model.active.sum() == 40
    update(folder)
    assert len(Recommender.load(folder).items) == 40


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
    assert journalled(link) == ["i2", "i3"]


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


def test_without_histories_no_user_is_on_the_disk_and_events_live_in_memory(folder, model):
    server = serve(folder)
    send(server, "private-one", "i1")
    update(folder)
    send(server, "private-two", "i1")
    Recommender.load(folder).save(folder, histories=False)
    assert isinstance(send(server, "private-three", "i1"), JournalError)
    server.refresh()
    assert send(server, "private-four", "i1")["durable"] is False
    Recommender.load(folder).remove_items(["i9"]).save(folder)
    server.refresh()
    assert server.swaps == 2 and history(server, "private-four") == ["i1"]
    assert not any(b"private" in path.read_bytes() for path in folder.iterdir())
    model.save(folder)
    server.refresh()
    assert history(serve(folder), "private-four") == ["i1"]


@pytest.mark.parametrize("refuser", ["the system", "sqlite"])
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


def test_a_damaged_journal_stops_events_and_updates_but_not_answers(folder, command):
    (folder / JOURNAL).write_bytes(b"not a database" * 100)
    client = TestClient(create_app(folder))
    refusal = client.post("/events", json={"events": [{"user_id": "w", "item_id": "i1"}]})
    assert refusal.status_code == 503 and "damaged" in refusal.json()["detail"]
    assert client.post("/recommend", json={}).status_code == 200 and client.get("/health").json()["status"] == "stale"
    result = command("train", "--from", folder, "--out", folder)
    assert result.code == 2 and JOURNAL in result.err
    Recommender.load(folder).save(folder, histories=False)
    assert not (folder / JOURNAL).exists()
