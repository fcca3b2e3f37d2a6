import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import schemathesis
import shops
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from trierec import Recommender
from trierec.evaluation import replay
from trierec.model import intake, new_items
from trierec.serving import changes, create_app, routes
from trierec.serving.live import LiveModel

NOW = 1_700_100_000
ONE = {"user_id": "v", "item_id": "i3"}


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


@pytest.fixture
def client(folder):
    return TestClient(create_app(folder))


def send(client, *events):
    response = client.post("/events", json={"events": events})
    assert response.status_code == 200, response.text
    return response.json()


def top(client, user, **body):
    return [each["item_id"] for each in client.post("/recommend", json={"user_id": user} | body).json()["items"]]


def served(model, folder):
    model.save(folder)
    return TestClient(create_app(folder))


def test_the_next_answer_reflects_the_events(client):
    first = top(client, "u1")[0]
    receipt = send(client, {"user_id": "u1", "item_id": first}, ONE, {"user_id": 7, "item_id": "unheard-of"})
    assert receipt == {"events": 3, "duplicates": 0, "skipped": 0, "new_items": 1, "durable": True}
    assert first not in top(client, "u1", k=99) and "unheard-of" not in top(client, "u1", k=99)
    assert not any(client.post("/recommend", json={"user_id": each}).json()["fallback"] for each in ("v", "7"))
    assert client.get("/health").json()["items"] == 40


def test_an_event_counts_once_however_its_time_is_written(client):
    times = [
        NOW,
        float(NOW),
        str(NOW),
        NOW * 1000,
        "2023-11-16T02:00:00Z",
        "2023-11-16 03:00+01:00",
        "2023-11-16T02:00",
    ]
    assert [send(client, ONE | {"timestamp": each})["events"] for each in times] == [1] + [0] * 6
    absurd = ONE | {"timestamp": "2999-01-01"}
    assert (send(client, absurd)["events"], send(client, absurd)["duplicates"]) == (1, 1)
    assert send(client, ONE, ONE | {"timestamp": None})["events"] == 2
    metrics = client.get("/metrics").text
    assert 'events_total{outcome="taken"} 4.0' in metrics and 'events_total{outcome="duplicate"} 7.0' in metrics


def test_the_default_time_is_the_clock_and_at_reads_no_later_event(client, folder):
    started = time.time()
    send(client, ONE)
    assert "i3" in top(client, "v", k=40, at=started - 1) and "i3" not in top(client, "v", k=40, at=time.time() + 1)
    library = Recommender.load(folder)
    fresh = served(library, folder.with_name("fresh"))
    for body, at in [({}, time.time()), ({"at": "2023-11-16T02:00:00Z"}, NOW)]:
        scores = [each["score"] for each in fresh.post("/recommend", json={"user_id": "u1"} | body).json()["items"]]
        assert scores == pytest.approx(library.recommend(["u1"], at=at)["score"].tolist(), abs=1e-4)


def test_a_served_stream_gives_the_lists_of_its_replay(tmp_path):
    log = shops.fashions(items=60, new_each_day=True).sort_values("timestamp")
    earlier, later = log[:-200], log[-200:]
    model = Recommender(settings=shops.TINY | {"search.replay_requests": 50, "training.epochs": 1}).fit(earlier)
    client, trained = served(model, tmp_path), model._trained
    rows = intake.events_in(trained, later)[0].events
    asked, lists = replay.drawn(replay.requests_in(trained, rows, True), 50), []
    ranked = replay.replay(trained, rows, asked, True, lambda *_: None).ranked["live"]
    ids = pd.concat([trained.items["item_id"], later["item_id"]]).drop_duplicates(ignore_index=True)
    for row, event in enumerate(later.to_dict("records")):
        if row in asked:
            lists.append(top(client, event["user_id"], at=event["timestamp"], exclude_seen=True))
        send(client, event)
    assert len(lists) == 50 and lists == [ids[items].tolist() for items in ranked]
    assert len(ids) > len(trained.items)


def test_every_thread_sees_its_own_events_while_the_others_ask_and_add_items(client):
    def visit(number):
        for step in range(4):
            item = f"new{number}" if step == 2 else f"i{number + step}"
            assert send(client, {"user_id": f"t{number}", "item_id": item})["events"] == 1
            assert item not in top(client, f"t{number}", k=50)
        return client.post("/recommend", json={"history": [f"new{number}"]}).json()["unknown_items"]

    with client, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(visit, range(4))) == [[]] * 4


class TestNewItemsText:
    TWIN = {"user_id": "v", "item_id": "twin", "Title": "Thing number 8", "brand": "Alder", "price": 77}  # noqa: RUF012

    @pytest.fixture
    def folder(self, tmp_path, monkeypatch):
        shops.embed_by_hash(monkeypatch)
        shops.fit(embeddings=None, settings={"ensemble.tries": ["content"], "training.epochs": 0.2}).save(tmp_path)
        return tmp_path

    def stands_by_its_text(self, model):
        twin, original = model.ensemble.codes[model.stock.index.find(["twin", "i8"])]
        return list(twin[:-1]) == list(original[:-1]) and not model.unread

    def test_no_write_waits_for_a_stalled_encoder_and_the_text_is_read_afterwards(self, folder, monkeypatch):
        server, embed, go_on = LiveModel(folder, "cpu"), new_items.embed_texts, threading.Event()
        monkeypatch.setattr(new_items, "embed_texts", lambda *given: go_on.wait(60) and embed(*given))
        assert server.take([[self.TWIN], [ONE | {"title": "A known item keeps its title"}]])[0]["new_items"] == 1
        assert server.take([[ONE]])[0]["events"] == 1 and server.forget("u1")
        assert server.change(lambda feed: feed.put([{"item_id": "i1", "title": "Oak stool"}]))["items"] == 1
        model = server.current.responder.model
        assert model.active[-1] and model.unread and model.items["title"].iloc[-1] == "Thing number 8"
        go_on.set()
        for _ in range(2):
            server.tend(60)
        assert self.stands_by_its_text(server.current.responder.model)

    def test_a_server_without_the_encoder_loses_nothing(self, folder, monkeypatch, caplog):
        def lacking(*_):
            raise ImportError("no encoder here")

        with monkeypatch.context() as broken:
            broken.setattr(new_items, "embed_texts", lacking)
            client, item = (
                TestClient(create_app(folder)),
                {"item_id": "twin", "title": "Thing number 8", "brand": "Alder"},
            )
            assert (
                client.put("/items", json={"items": [item]}).json()["items"] == 1 and "no encoder here" in caplog.text
            )
        model = Recommender.load(folder)
        assert model._trained.unread
        model.update()
        content = model._trained.ensemble.content[model._trained.stock.index.find(["twin", "i8"])]
        assert content[0] @ content[1] == pytest.approx(1, abs=1e-3)

    def test_put_answers_once_the_text_is_read(self, folder):
        item = {"item_id": "twin", "title": "Thing number 8", "brand": "Alder"}
        assert TestClient(create_app(folder)).put("/items", json={"items": [item]}).json()["new_items"] == 1
        assert self.stands_by_its_text(LiveModel(folder, "cpu").current.responder.model)


def test_event_types_and_row_rules_apply_as_far_as_an_event_has_their_columns(tmp_path):
    log = shops.planted().rename(columns={"user_id": "who"}).assign(quantity=1, action="view")
    log.loc[::50, "action"] = "return"
    rules = {"quantity": {"gt": 0}, "who": {"ne": "bot"}, "action": {"ne": "ping"}}
    client = served(
        shops.fit(log, model="cooccurrence", settings={"data.user_column": "who", "data.row_rules": rules}), tmp_path
    )
    assert send(client, ONE, ONE | {"quantity": 2}, ONE | {"item_id": "i4", "event": "Return"})["events"] == 3
    left_out = [{"quantity": 0}, {"user_id": "bot"}, {"event": "ping"}, {"user_id": "(not set)"}, {"item_id": " "}]
    assert send(client, *(ONE | each for each in left_out))["skipped"] == 5
    assert {"i3", "i4"} & set(top(client, "v", k=40, exclude_seen=False)) == {"i3"}
    model = Recommender.load(tmp_path)
    assert model.update().journal_events == 3
    assert {"i3", "i4"} & set(model.recommend(["v"], 40, exclude_seen=False)["item_id"]) == {"i3"}


BAD = [
    (b"", "Send a JSON object"),
    (b"[]", '{"events": [{'),
    ({}, "events: Field required"),
    ({"event": []}, "Did you mean 'events'"),
    ({"events": [ONE, 5]}, "events[1]"),
    ({"events": [ONE] * (changes.MOST_EVENTS + 1)}, "limit of 5,000"),
    *(
        ({"events": [ONE, ONE | fields]}, message)
        for fields, message in [
            ({"item_id": None}, "events[1].item_id must be an ID"),
            ({"user_id": True}, "events[1].user_id must be an ID"),
            ({"user_id": "x" * 257}, "over 256 characters"),
            ({"timestamp": "soon"}, "events[1].timestamp: a time is Unix seconds"),
            ({"timestamp": float("nan")}, "events[1].timestamp"),
            ({"timestamp": 10**400}, "events[1].timestamp"),
            ({"timestamp": [1]}, "events[1].timestamp"),
            ({"event": 3}, "events[1].event"),
            ({"timestmap": 3}, "Did you mean 'timestamp'"),
            ({"price": "cheap"}, "price must be a number"),
            ({"price": float("inf")}, "'price' must be a number"),
            ({"brand": ["a", "b"]}, "must be a single value"),
            ({"title": {"en": "a"}}, "'title' must be"),
            ({"title": "x" * 10_001}, "10,000 characters"),
            (dict.fromkeys(map(str, range(33)), 1), "32 further fields"),
        ]
    ),
]


def test_a_bad_request_is_told_why_and_none_of_its_events_is_taken(client, folder):
    for body, message in BAD:
        response = client.post("/events", content=body if isinstance(body, bytes) else json.dumps(body))
        assert response.status_code == 422 and message in response.json()["detail"] and len(response.text) < 400
    assert client.post("/events", content=b" " * (routes.MOST_BYTES + 1)).status_code == 413
    assert client.post("/recommend", json={"at": "soon"}).status_code == 422
    assert client.post("/recommend", json={"user_id": "v"}).json()["fallback"] and not list(folder.glob("journal*"))
    assert send(client)["events"] == 0 and send(client, *[ONE] * changes.MOST_EVENTS)["events"] == changes.MOST_EVENTS


def test_the_api_key_guards_events(folder):
    client = TestClient(create_app(folder, api_key="k"))
    assert client.post("/events", json={"events": [ONE]}).status_code == 401
    assert client.post("/events", json={"events": [ONE]}, headers={"X-API-Key": "k"}).json()["events"] == 1


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_generated_events_get_documented_replies_and_can_be_folded_in(tmp_path, mode, caplog):
    model, statuses = shops.fit(model="cooccurrence"), set()
    model.save(tmp_path)
    api = schemathesis.openapi.from_asgi("/openapi.json", create_app(tmp_path))

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(api["/events"]["POST"].as_strategy(generation_mode=mode))
    def check(case):
        checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
        statuses.add(case.call_and_validate(checks=checks).status_code)

    check()
    assert (200 if mode == schemathesis.GenerationMode.POSITIVE else 422) in statuses and "cannot be" not in caplog.text
    outcome = model.update()
    assert outcome.journal_events == sum(each.rows for each in model._shop.record.live)


def test_odd_ids_and_times_are_served_and_folded_in(client, folder, caplog):
    ids = ["1.0", "1", "01", "1.2E+5", "'7", "\U0001f600", 10**30, 2.5, -3, "I3"]
    times = [0, -5e10, 1e300, "0001-01-01", "9999-12-31T23:59:59Z", 0.5]
    events = [{"user_id": id, "item_id": id, "timestamp": time} for id in ids for time in times]
    assert send(client, *events)["events"] == len(events) and not caplog.text
    assert all(len(top(client, id)) == len(top(client, id, at=times[1])) == 10 for id in ids)
    model = Recommender.load(folder)
    assert model.update(settings={"training.epochs": 0.1}).journal_events == len(events)
    model.save(folder)
    assert len(top(TestClient(create_app(folder)), "1.2E+5")) == 10
