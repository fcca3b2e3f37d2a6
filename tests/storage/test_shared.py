"""Several hosts on one PostgreSQL. The suites that are marked `both_stores` cover what works as it does on SQLite."""

import pickle
import shutil
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import psycopg
import pytest
import services
import shops
from fastapi.testclient import TestClient
from services import until
from shops import history

from trierec import Recommender, TrieRecError
from trierec.data.events import as_events
from trierec.errors import StorageError
from trierec.record.changes import Change
from trierec.record.journal import Journal
from trierec.record.shown import Answer, Shown
from trierec.serving import create_app, live
from trierec.serving.live import LiveModel
from trierec.storage import folder as folders
from trierec.storage.shared import locate


@pytest.fixture(scope="module")
def model():
    users = pd.DataFrame({"user_id": [f"u{n}" for n in range(150)], "country": ["FR", "DE"] * 75})
    items = shops.catalogue().assign(in_stock=True)
    return Recommender(model="cooccurrence").fit(shops.planted(), items, users=users)


@pytest.fixture
def url(postgres):
    return postgres.url


@pytest.fixture(scope="module")
def bucket():
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS is not on the PATH")
    s3fs = pytest.importorskip("s3fs")
    with services.s3(weed) as environment, pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "FSSPEC_S3_ENDPOINT_URL"):
            patch.delenv(name, raising=False)
        for name, value in environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem().mkdir("models")
        yield "s3://models"
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def serve(url):
    with ExitStack() as running:
        yield lambda folder: running.enter_context(TestClient(create_app(folder, store=url)))


def send(client, user, *items):
    return client.post("/events", json={"events": [{"user_id": user, "item_id": item} for item in items]})


def offered(client, user="stranger", **fields):
    reply = client.post("/recommend", json={"user_id": user, "k": 99, "exclude_seen": True} | fields)
    return [each["item_id"] for each in reply.json()["items"]]


def served(client):
    return client.app.state.tracker.live


def change(user):
    return Change(as_events({"user_id": [user], "item_id": ["i1"], "timestamp": [1.0]}))


def test_one_command_moves_the_record_and_the_old_server_acknowledges_no_more(folder, url, command):
    old = TestClient(create_app(folder))
    send(old, "early", "i1", "i2")
    old.delete("/items/i7")
    listed = old.post("/recommend", json={"user_id": "early"}).json()
    seen = {"user_id": "early", "item_id": listed["items"][0]["item_id"], "request_id": listed["request_id"]}
    old.post("/events", json={"events": [seen | {"event": "impression"}]})
    before = old.get("/results").json()
    assert command("move", folder, "--store", url).code == 0 and not list(folder.glob("*.sqlite*"))
    assert send(old, "late", "i1").status_code == 503 and len(offered(old)) == 39
    assert not any(b"late" in each.read_bytes() for each in folder.glob("*.sqlite*"))
    new = TestClient(create_app(folder, store=url))
    assert history(served(new), "early") == ["i1", "i2"] and not history(served(new), "late")
    assert new.get("/results").json() == before and before["shelves"][0]["impressions"] == 1
    assert "i7" not in offered(new) and "--store" in command("versions", folder).err
    assert "already" in command("move", folder, "--store", url).err
    assert command("backup", folder, folder.with_name("alone"), "--store", url).code == 0
    alone = TestClient(create_app(folder.with_name("alone")))
    assert history(served(alone), "early") == ["i1", "i2"] and alone.get("/results").json() == before


@pytest.mark.parametrize("format", ["1", "2"])
def test_a_folder_of_an_earlier_format_can_move(tmp_path, url, format):
    source = next(each.parent for each in sorted((Path(__file__).parent / "formats" / format).rglob("config.json")))
    expected = shops.events_of(Recommender.load(folder := shutil.copytree(source, tmp_path / "old")))
    Recommender.move(folder, tmp_path / "new", store=url)
    assert shops.events_of(Recommender.load(tmp_path / "new", store=url)) == expected
    assert [each.name for each in folder.glob("[a-z]*")] == ["config.json"]


def test_servers_hear_of_each_others_changes_without_polling(folder, url, serve, monkeypatch):
    Recommender.move(folder, store=url)
    one = serve(folder)
    with monkeypatch.context() as patch:
        other = TestClient(create_app(folder, store=url))
        patch.setattr(LiveModel, "refresh", lambda _: None)
        patch.setattr(live, "POLL_SECONDS", 3)
        with other:
            # The first change may be read as the server starts, but not the others.
            for item in ("i1", "i2", "i3"):
                send(one, "visitor", item)
                until(lambda item=item: item in history(served(other), "visitor"), 2)
            one.put("/items", json={"items": [{"item_id": "i4", "in_stock": False}]})
            one.delete("/items/i5")
            one.put("/users", json={"users": [{"user_id": "newcomer", "country": "FR"}]})
            one.post("/users/merge", json={"from": "visitor", "into": "customer"})
            until(lambda: history(served(other), "customer") == ["i1", "i2", "i3"])
            assert not {"i4", "i5"} & set(offered(other))
            assert "newcomer" in served(other).current.responder.model.histories.tokens
            assert offered(one, "customer") == offered(other, "customer")
    one.delete("/users/customer")
    served(other).refresh()
    assert not history(served(other), "visitor")


def test_servers_answer_while_the_database_is_away_and_then_catch_up(folder, postgres, url, serve):
    Recommender.move(folder, store=url)
    one, other, trainer = serve(folder), serve(folder), Recommender.load(folder, store=url)
    send(one, "v", "i1")
    postgres.crash()
    try:
        writes = [send(one, "v", "i2"), other.delete("/items/i3"), other.delete("/users/u1"), one.get("/results")]
        assert [(each.status_code, each.headers["Retry-After"]) for each in writes] == [(503, "1")] * 4
        assert len(offered(one, "v")) == 39 and one.get("/ready").is_success and one.get("/metrics").is_success
        until(lambda: one.get("/health").json()["status"] == "stale")
    finally:
        postgres.start()
    until(lambda: send(other, "v", "i4").is_success)
    trainer.remove_items(["i5"]).save(folder)
    for each in (one, other):
        until(lambda each=each: len(offered(each, "v", shelf="later")) == 37 and served(each).error is None)
        assert history(served(each), "v") == ["i1", "i4"] and each.get("/health").json()["status"] == "ok"
    assert {row["shelf"]: row["lists"] for row in one.get("/results").json()["shelves"]}["recommend"] == 1


def test_a_reader_skips_no_row_that_is_committed_late(folder, url):
    Recommender.move(folder, store=url)
    journal = Journal(locate(folder, url))
    with ThreadPoolExecutor(1) as pool:
        with journal.writing() as database:
            database.execute(Journal.COPIES[0][1], ("slow", True, change("slow").to_json().decode()))
            quick = pool.submit(journal.append, [change("quick")])
            waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
            until(lambda: quick.done() or journal.select("", waiting))
            first = journal.after(None)
        quick.result()
    read = first + journal.after(first[-1].token if first else None)
    assert [user for each in read for user in each.events["user_id"].to_pylist()] == ["slow", "quick"]


def test_a_writer_who_has_lost_the_lock_publishes_and_deletes_nothing(folder, url, monkeypatch):
    Recommender.move(folder, store=url)
    slow, publish = Recommender.load(folder, store=url).remove_items(["i1"]), folders.publish

    def overtaken(*arguments):
        monkeypatch.setattr(folders, "publish", publish)
        with psycopg.connect(url) as connection:
            connection.execute("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'")
        other = threading.Thread(target=lambda: Recommender.load(folder, store=url).remove_items(["i2"]).save(folder))
        other.start()
        other.join()
        return publish(*arguments)

    monkeypatch.setattr(folders, "publish", overtaken)
    with pytest.raises(StorageError, match="PostgreSQL"):
        slow.save(folder)
    assert set(shops.catalogue()["item_id"]) - set(Recommender.load(folder, store=url).items["item_id"]) == {"i2"}
    slow.save(folder)
    assert len(Recommender.load(folder, store=url).items) == 38


def test_a_database_from_an_older_backup_does_not_take_the_model_back(folder, url):
    Recommender.move(folder, store=url)
    with locate(folder, url).store.connected() as database:
        old = database.execute("SELECT saves, config FROM head").fetchone()
        Recommender.load(folder, store=url).remove_items(["i1"]).save(folder)
        database.execute("UPDATE head SET saves = ?, config = ?", old)
    Recommender.load(folder, store=url).remove_items(["i2"]).save(folder)
    assert len(Recommender.load(folder, store=url).items) == 38


def test_the_wrong_folder_or_database_is_refused(folder, url, model, tmp_path):
    with pytest.raises(TrieRecError, match="trierec move"):
        create_app(folder, store=url)
    Recommender.move(folder, store=url)
    with pytest.raises(TrieRecError, match="belongs at"):
        Recommender.load(shutil.copytree(folder, tmp_path / "copy"), store=url)
    with pytest.raises(TrieRecError, match="lacks the record"):
        create_app(folder, store=url.replace("/postgres", "/template1"))
    shutil.rmtree(folder)
    with pytest.raises(TrieRecError, match="files are gone"):
        model.save(folder, store=url)


def test_no_text_of_a_client_stops_what_was_shown_from_being_kept(folder, url):
    Recommender.move(folder, store=url)
    client, long = TestClient(create_app(folder, store=url)), "".join(map(str, range(3000)))
    Shown(locate(folder, url)).add([Answer(id[:5], time.time(), id, "long", "", "", []) for id in (long, "\0")], [])
    odd = {"user_id": "u1", "item_id": "i1", "request_id": "a%s?\\u0000"}
    assert client.post("/events", json={"events": [odd | {"event": "impression"}, odd | {"event": "click"}]}).is_success
    assert [row["shelf"] for row in client.get("/results").json()["shelves"]] == ["long"]


def test_a_password_is_never_saved_or_shown(folder, url, command, caplog):
    moved = command("move", folder, "--store", url)
    shown = [moved.out, moved.err, repr(locate(folder, url)), repr(Recommender.load(folder, store=url)._home)]
    faulty = [url.replace("word@", ending) for ending in ("wrong@", "w@rd@", "w%zz@", "w/rd@", "w#rd@")]
    for store in (*faulty, url.replace("postgresql", "mysql"), "host=/nowhere password=s3cr", url + "?no=such"):
        result = command("serve", folder, "--port", 0, "--store", store)
        with pytest.raises(TrieRecError) as error:
            Recommender.load(folder, store=store)
        assert result.code == 2
        shown += [result.err, *traceback.format_exception(error.value, limit=0)]
    for place in (url, "s3://key:s3cr@models/shop", "s3://models/shop?token=s3cr"):
        shown += [command("versions", place, "--store", url).err, command("backup", folder, place, "--store", url).err]
        assert all(each.startswith("Error") for each in shown[-2:])
    assert "s3cr" not in "".join(shown) + caplog.text and not shops.mentions(locate(folder, url), "s3cr")


def test_a_trainer_publishes_to_s3_every_server_takes_it_and_forget_reaches_it(
    bucket, url, serve, command, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRIEREC_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    shops.planted().replace({"user_id": {"u1": "ann@example.org"}}).to_csv("log.csv", index=False)
    place, training = f"{bucket}/shop", ("train", "log.csv", "--model", "cooccurrence", "--store", url, "--out")
    assert command(*training, place).code == 0
    servers = [serve(place), serve(place + "/")]
    send(servers[0], "ann@example.org", "i1")
    send(servers[1], "v", "i2")
    assert command("train", "--from", place, "--fresh", "--store", url).code == 0
    for each in servers:
        until(lambda each=each: served(each).current.feed.home.version["number"] == 2)
        assert history(served(each), "v") == ["i2"]
    assert shops.mentions(locate(place, url), "ann@")
    assert servers[1].delete("/users/ann@example.org").json() == {"forgotten": True}
    assert not shops.mentions(locate(place, url), "ann@")
    until(lambda: not history(served(servers[0]), "ann@example.org"))
    assert [each.name for each in tmp_path.rglob("*") if each.is_file()] == ["log.csv"]
    assert "left alone" in command(*training, bucket).err and "--store" in command("versions", place).err


def test_a_folder_moves_to_s3_and_workers_share_its_weights(bucket, url, command, tmp_path):
    (model := shops.fit(settings={"training.epochs": 0.1})).save(tmp_path / "shop")
    place = f"{bucket}/moved"
    assert command("move", tmp_path / "shop", place, "--store", url).code == 0
    assert f"belongs at {place}" in command("versions", tmp_path / "shop", "--store", url).err
    expected = model.recommend(["u1"], k=99, exclude_seen=True, at=1_800_000_000)["item_id"].tolist()
    for _ in range(2):
        worker = TestClient(create_app(pickle.loads(pickle.dumps(locate(place, url))), shared=tmp_path))
        assert offered(worker, "u1", at=1_800_000_000) == expected
    assert command("recommend", place, "--user", "u1", "--store", url).code == 0
    assert command("report", place, "--store", url, "--out", tmp_path / "report.html").code == 0
