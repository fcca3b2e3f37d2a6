import pandas as pd
import pytest
import shops
from fastapi.testclient import TestClient

from trierec import Recommender
from trierec.serving import create_app

RULES = {"k": 4, "offset": 1, "max_per": {"brand": 2}, "pin": {"i20": 2}, "diversity": 0.2, "deny": ["i5"]}
RULES |= {"boost": [{"where": {"brand": "Cedar"}, "factor": 3}], "columns": ["price"], "explain": True}
LISTED = ["i4", "i5", "i20", "i21", "i22", "i30"]


@pytest.fixture
def own(shop, tmp_path):
    shop.save(tmp_path / "shop")
    return tmp_path / "shop"


def listed(client, **asked):
    return [each["item_id"] for each in client.post("/trending", json={"k": 100} | asked).json()["items"]]


@pytest.mark.parametrize(
    ("route", "body", "call"),
    [
        ("recommend", {"history": ["i3"]}, lambda model: model.recommend(history=["i3"], **RULES)),
        ("similar", {"item_id": "i3"}, lambda model: model.similar(["i3"], **RULES)),
        ("bought-together", {"items": ["i3", "i9"]}, lambda model: model.bought_together({0: ["i3", "i9"]}, **RULES)),
        ("rerank", {"items": LISTED, "history": ["i3"]}, lambda model: model.rerank(LISTED, history=["i3"], **RULES)),
        (
            "similar",
            {"items": ["i3", "i9"], "together": True},
            lambda model: model.similar(["i3", "i9"], together=True, **RULES),
        ),
        ("trending", {"exact": True}, lambda model: model.trending(**RULES)),
    ],
)
def test_each_shelf_answers_as_the_library_does(client, shop, route, body, call):
    items, expected = client.post(f"/{route}", json=body | RULES).json()["items"], call(shop)
    assert [(each["item_id"], each["rank"], each["columns"]["price"]) for each in items] == list(
        expected[["item_id", "rank", "price"]].itertuples(index=False, name=None)
    )
    assert [each["score"] for each in items] == pytest.approx(expected["score"].tolist(), abs=1e-4)
    assert [each["because"] for each in items] == expected["because"].tolist()
    assert (items[0]["item_id"], len(items)) == ("i20", 4)


def test_several_items_each_get_their_similar_ones_as_in_the_library(client, shop):
    reply = client.post("/similar", json={"items": ["i3", "what", "i9"], "k": 2}).json()
    expected = shop.similar(["i3", "i9"], 2)[["query_id", "item_id", "rank"]].values.tolist()
    assert [[each["query_id"], each["item_id"], each["rank"]] for each in reply["items"]] == expected
    assert reply["unknown_items"] == ["what"]


@pytest.mark.parametrize("at", ["20231114", 1_700_003_000, "2023-11-15T00:00:00+01:00"])
def test_a_time_means_what_it_does_in_the_library(client, shop, at):
    items = client.post("/buy-again", json={"user_id": "u1", "at": at}).json()["items"]
    assert [each["item_id"] for each in items] == shop.buy_again(user="u1", at=at)["item_id"].tolist()


def test_the_audience_and_the_flag_of_earlier_purchases(client, shop):
    users = client.post("/audience", json={"item_id": "i10", "k": 5}).json()["items"]
    assert [each["user_id"] for each in users] == shop.audience("i10", 5)["user_id"].tolist()
    items = client.post("/rerank", json={"items": ["i4", "i3", "what"], "history": ["i3"]}).json()["items"]
    assert {each["item_id"]: each["bought_before"] for each in items} == {"i4": False, "i3": True, "what": False}


@pytest.mark.parametrize(
    ("route", "body", "note"),
    [
        ("similar", {"item_id": "what"}, "none of the given items"),
        ("bought-together", {"items": []}, "No items were given"),
        ("rerank", {"items": []}, "No items were given"),
        ("trending", {"where": {"brand": "Oak"}}, "passes the filters"),
        ("recommend", {"user_id": "u1", "offset": 900}, "ends before"),
        ("audience", {"item_id": "what"}, "lacks this item"),
        ("audience", {"item_id": "i1", "allow": []}, "No user"),
    ],
)
def test_an_empty_answer_says_why(client, route, body, note):
    reply = client.post(f"/{route}", json=body).json()
    assert reply["items"] == []
    assert note in reply["note"]


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("similar", {}, "needs item_id or items"),
        ("rerank", {"items": ["i1"] * 1001}, "limit of 1,000"),
        ("similar", {"items": ["i1"] * 101}, "100 lists"),
        ("similar", {"item_id": "i\0"}, "NUL"),
        ("recommend", {"user_id": "u\0"}, "NUL"),
        ("audience", {"item_id": "i1", "offset": 10**30}, "or less"),
        ("recommend", {"histories": "events.csv"}, "no field 'histories'"),
        ("trending", {"at": ["soon"]}, "at must be one time"),
        ("trending", {"pin": 3}, "pin is a list"),
        ("trending", {"boost": [{"where": {}, "factr": 2}]}, "Did you mean 'factor'"),
        ("trending", {"columns": ["colour"]}, "no column 'colour'"),
    ],
)
def test_a_malformed_request_is_refused(client, route, body, message):
    response = client.post(f"/{route}", json=body)
    assert (response.status_code, message in response.json()["detail"]) == (422, True)


@pytest.mark.parametrize("histories", [True, False])
def test_prices_and_removals_act_at_once_and_outlive_the_server(shop, tmp_path, histories):
    shop.save(tmp_path, histories=histories)
    with TestClient(create_app(tmp_path)) as client:
        changes = [{"item_id": "i1", "price": 900}, {"item_id": "i2", "Brand": None}]
        assert client.put("/items", json={"items": changes}).json() == {"items": 2, "new_items": 0, "skipped": 0}
        assert client.delete("/items/i3").json() == {"removed": True}
        assert (listed(client, where={"price": {"gt": 100}}), len(listed(client))) == (["i1"], 39)
        assert client.delete("/items/what").status_code == 404
    with TestClient(create_app(tmp_path)) as client:
        assert listed(client, where={"price": 900, "brand": "Birch"}) == ["i1"]
        assert listed(client, where={"brand": None, "price": 2.5}) == ["i2"]
        assert "i3" not in listed(client)
        assert "i3" not in set(Recommender.load(tmp_path).items["item_id"])
        client.post("/items/i3/reinstate")
        assert "i3" in listed(client)


def test_a_later_change_to_the_folder_overrules_the_journal(own):
    with TestClient(create_app(own)) as client:
        client.put("/items", json={"items": [{"item_id": "i1", "price": 900}, {"item_id": "i2", "price": 800}]})
    Recommender.load(own).add_items(pd.DataFrame({"item_id": ["i1"], "price": [5.0]})).save(own)
    assert Recommender.load(own).items.query("price > 100")["item_id"].tolist() == ["i2"]
    with TestClient(create_app(own)) as client:
        client.put("/items", json={"items": [{"item_id": "i4", "price": 700}]})
    shops.fit(settings={"training.epochs": 0.1}).save(own)
    assert Recommender.load(own).items.query("price > 100").empty


def test_a_new_item_needs_a_description_and_is_then_on_the_shelves(own):
    vector = shops.vectors()["embedding"][7].tolist()
    with TestClient(create_app(own)) as client:
        for entry, message in [({}, "vectors"), ({"price": "dear"}, "must be a number"), ({"prize": 1}, "'price'")]:
            refusal = client.put(
                "/items", json={"items": [{"item_id": "i1", "price": 900}, {"item_id": "a/b"} | entry]}
            )
            assert (refusal.status_code, message in refusal.json()["detail"]) == (422, True)
        assert listed(client, where={"price": 900}) == []
        assert client.put("/items", json={"items": [{"item_id": "a/b", "embedding": vector}]}).json()["new_items"] == 1
        assert client.post("/similar", json={"item_id": "i7"}).json()["items"][0]["item_id"] == "a/b"
        assert client.delete("/items/a/b").status_code == 200
        assert "a/b" not in listed(client)


def test_a_change_to_an_item_that_an_event_brought_keeps_its_description(own):
    with TestClient(create_app(own)) as client:
        client.post("/events", json={"events": [{"user_id": "u1", "item_id": "new", "title": "Stool", "price": 3}]})
        client.put("/items", json={"items": [{"item_id": "new", "price": 900}]})
    assert Recommender.load(own).items.query("price == 900")["title"].tolist() == ["Stool"]


@pytest.mark.parametrize("histories", [True, False])
def test_a_user_is_forgotten_at_once(shop, tmp_path, histories):
    shop.save(tmp_path, histories=histories)
    with TestClient(create_app(tmp_path)) as client:
        client.post("/events", json={"events": [{"user_id": user, "item_id": "i3"} for user in ("u1", "other")]})
        assert client.delete("/users/u1").json() == {"forgotten": True}
        known = [not client.post("/recommend", json={"user_id": user}).json()["fallback"] for user in ("u1", "other")]
        assert known == [False, True]
        assert client.delete("/users/u1").json() == {"forgotten": False}
