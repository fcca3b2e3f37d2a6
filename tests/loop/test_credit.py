import json
import shutil
import time

import pandas as pd
import pytest
import shops
from fastapi.testclient import TestClient

from trierec import Recommender, TrieRecError
from trierec.data.events import SCHEMA, as_events
from trierec.loop.results import COUNTS, results
from trierec.record.record import Record
from trierec.record.segments import Segment
from trierec.record.shown import Answer, Shown
from trierec.serving import create_app
from trierec.storage.shared import locate

pytestmark = pytest.mark.both_stores

DAY = 86_400


def event(answer, kind="click", user="u1", place=0, **fields):
    own = {"user_id": user, "item_id": answer["items"][place]["item_id"], "request_id": answer["request_id"]}
    return {name: each for name, each in (own | {"event": kind} | fields).items() if each is not None}


def counts(server):
    return {row["shelf"]: [row[name] for name in COUNTS] for row in server.client.get("/results").json()["shelves"]}


def test_clicks_and_purchases_are_credited_to_the_list_that_led_to_them(serve, folder, command):
    server = serve()
    home, cart, page = (server.ask(user_id="u1", shelf=name) for name in ("home", "cart", "page"))
    similar = server.ask("similar", item_id="i3")
    assert len({each["request_id"] for each in (home, cart, page, similar)}) == 4
    seen = [event(home, "impression", place=place) for place in (0, 1, 1)]
    assert server.send(*seen, event(home), event(home, "view"), event(cart), event(similar, user="u2")).is_success
    server.send(event(cart, "purchase", request_id=None, value=30, quantity=2))
    server.send(event(page, "purchase", place=1, quantity=2))
    server.send(event(page, "purchase", place=2, value=500), event(page, "return", place=2))
    price = int(page["items"][1]["item_id"][1:]) + 0.5
    assert counts(server) == {
        "home": [1, 2, 1, 0, 0],
        "cart": [1, 0, 1, 1, 30],
        "page": [1, 0, 0, 1, 2 * price],
        "similar": [1, 0, 1, 0, 0],
    }
    assert json.loads(command("results", folder, "--json").out) == server.client.get("/results").json()
    assert "similar" in command("results", folder).out


def test_an_unknown_expired_or_foreign_id_keeps_the_event_and_credits_nothing(serve, folder):
    server, now = serve(), time.time()
    Shown(locate(folder)).add([Answer("old", now - 8 * DAY, "u1", "home", "", "", ["i1", "i2"])], [])
    answer = server.ask(user_id="u1", shelf="home", allow=["i1"], exclude_seen=False)
    faulty = [event(answer, user="u2"), event(answer, item_id="i2")]
    faulty += [event(answer, kind, request_id=id) for kind in ("click", "purchase") for id in ("old", "made-up")]
    faulty += [event(answer, request_id="old", item_id="i2", timestamp=now - 7.5 * DAY)]
    assert server.send(*faulty, event(answer, "purchase", item_id="i2", request_id=None)).json()["events"] == 8
    server.send(event(answer, "impression", user="u2"))
    assert counts(server) == {"home": [2, 0, 1, 0, 0]}


def test_a_merged_visitors_click_earns_the_customers_purchase_also_after_an_export(serve, folder):
    server, now = serve(), int(time.time())
    answer = server.ask(user_id="anon-7", shelf="home")
    server.send(event(answer, user="anon-7", timestamp=now - 2))
    server.client.post("/users/merge", json={"from": "anon-7", "into": "u1"})
    sale = event(answer, "purchase", request_id=None, value=12, timestamp=now - 1)
    server.send(sale)
    assert counts(server) == {"home": [1, 0, 1, 1, 12]}
    model = Recommender.load(folder)
    model.update(pd.DataFrame([sale]).drop(columns=["value", "event"]), settings={"training.epochs": 0.1})
    model.save(folder)
    assert Recommender.imports(folder)["events"][0] == 1
    assert results(locate(folder))["shelves"][0]["revenue"] == 12


@pytest.mark.parametrize("value", [-1, 1e12, "much"])
def test_a_negative_or_absurd_value_is_refused(serve, folder, value):
    sale = {"user_id": "u1", "item_id": "i1", "value": value}
    reply = serve().send(sale)
    assert reply.status_code == 422 and "value" in reply.json()["detail"]
    for events in ([sale], pd.DataFrame([sale]))[: 1 if value == "much" else 2]:
        with pytest.raises(TrieRecError, match="value"):
            Recommender.load(folder).observe(events)


def test_a_segment_without_the_last_columns_is_read():
    events = as_events({"user_id": ["u"], "item_id": ["a"], "timestamp": [1.0]})
    segment = Segment.of(events.select(SCHEMA.names[:7]))
    assert segment.table() == events
    assert len(Record(live=(segment, Segment.of(events))).known().events) == 1


@pytest.mark.parametrize("way", ["server", "command", "python"])
def test_forgetting_leaves_no_byte_of_the_id(serve, folder, command, way):
    server, other, gone = serve(), serve(), ["secret-visitor", "secret-customer"]
    crowd = [Answer(str(n), time.time(), f"secret-{n}", "crowd", "", "", []) for n in range(1500)]
    Shown(locate(folder)).add(crowd[:20], [])
    for user in gone:
        server.send(event(server.ask(user_id=user), "impression", user))
    server.client.post("/users/merge", json={"from": gone[0], "into": gone[1]})
    server.flush()
    Shown(locate(folder)).add(crowd[20:], [])
    other.ask(user_id=gone[1])
    assert all(shops.mentions(folder, each) for each in gone)
    if way == "server":
        server.client.delete(f"/users/{gone[1]}")
    elif way == "command":
        command("forget", folder, gone[1])
    else:
        Recommender.load(folder).forget(gone[1:]).save(folder)
    other.flush()
    assert not any(shops.mentions(folder, each) for each in gone)
    assert counts(server) == {"crowd": [1500, 0, 0, 0, 0]}


@pytest.mark.sqlite_only
def test_what_was_shown_expires_is_backed_up_and_follows_a_link(serve, folder, tmp_path):
    Shown(locate(folder)).add([Answer("old", time.time() - 61 * DAY, "long-ago", "old", "", "", [])], [])
    (link := tmp_path / "link").symlink_to(folder)
    shutil.copytree(folder, tmp_path / "next", ignore=shutil.ignore_patterns("shown.*"))
    with TestClient(app := create_app(link)) as client:
        client.post("/trending", json={})
    assert not shops.mentions(folder, "long-ago")
    Recommender.backup(folder, tmp_path / "copy")
    link.unlink()
    link.symlink_to(tmp_path / "next")
    app.state.tracker.live.refresh()
    app.state.tracker.flush()
    for each in ("copy", "next"):
        assert [row["shelf"] for row in results(tmp_path / each)["shelves"]] == ["trending"]


def test_a_model_without_histories_keeps_nothing_that_was_shown(serve, folder):
    server = serve()
    server.ask(user_id="first-user")
    server.flush()
    server.ask(user_id="second-user")
    Recommender.load(folder).save(folder, histories=False, erase_histories=True)
    server.flush()
    server.send(event(server.ask(user_id="third-user"), "impression", "third-user"))
    server.flush()
    assert not shops.mentions(folder, "-user") and counts(server) == {}


@pytest.mark.sqlite_only
def test_lists_are_answered_while_the_file_is_damaged(folder):
    (folder / "shown.sqlite").write_bytes(b"not a database" * 100)
    with TestClient(create_app(folder)) as client:
        assert client.post("/recommend", json={"user_id": "u1"}).json()["items"]
        assert "move it away" in client.get("/results").json()["detail"]
        (folder / "shown.sqlite").unlink()
        assert client.get("/results").json()["shelves"][0]["lists"] == 1


def test_what_a_user_ignores_fades_for_them_on_every_worker_until_they_want_it(serve):
    server, other, now = serve(), serve(), time.time()
    server.send({"user_id": "u1", "item_id": "i0", "timestamp": now - 9 * DAY})
    other.send({"user_id": "u3", "item_id": "i0", "timestamp": now - 9 * DAY})
    answer, before = server.ask(user_id="u1", k=42, exclude_seen=False), other.ids(user_id="u2")
    top = answer["items"][0]

    def score(worker=other, flush=True):
        for each in (server, worker) * flush:
            each.flush()
        found = worker.ask(user_id="u1", k=42, exclude_seen=False)["items"]
        return next(each["score"] for each in found if each["item_id"] == top["item_id"])

    server.send(event(answer, "impression"), event(answer, "impression", request_id="x", timestamp=now - 8 * DAY))
    assert score() == pytest.approx(top["score"], abs=0.05)
    server.send(*(event(answer, "impression", request_id=str(n), timestamp=now - n * 3600) for n in range(2, 7)))
    assert score() == pytest.approx(top["score"] - 5 * 0.35667, abs=0.05)
    assert other.ids(user_id="u2") == before
    server.send(event(answer))
    assert score() == pytest.approx(score(serve(), flush=False), abs=0.05)


def test_new_items_are_marked(serve):
    items = serve().ask(history=["i1"], k=42)["items"]
    assert {each["item_id"] for each in items if each.get("new")} == {"i40", "i41"}
