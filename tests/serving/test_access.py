import time

import jwt
import pytest
import shops
from fastapi.testclient import TestClient

from trierec import Recommender, TrieRecError
from trierec.queries import QUERIES
from trierec.serving import create_app

SECRET = "0123456789abcdef" * 4
FULL, READ = {"X-API-Key": "full"}, {"X-API-Key": "read"}
PRIVATE = ["Cost per item", "Price (wholesale)", "last_event"]
LISTS = {name: {"items": ["i1"]} if name in ("similar", "bought-together", "rerank") else {} for name in QUERIES}
LISTS["search"] = {"query": "thing 17"}
del LISTS["audience"]


def token(user="u1", seconds=600, secret=SECRET, algorithm="HS256", **claims):
    claims = {"sub": user, "exp": None if seconds is None else int(time.time() + seconds)} | claims
    signed = jwt.encode({name: each for name, each in claims.items() if each is not None}, secret, algorithm)
    return {"Authorization": f"Bearer {signed}"}


@pytest.fixture(scope="module")
def model():
    items = shops.catalogue().assign(colour="red", scan="https://files.example/invoice.png")
    items[["Cost per item", "Price (wholesale)"]] = 1.25
    model = Recommender("generative", settings=shops.TINY | {"training.epochs": 0.1})
    return model.fit(shops.planted(), items, embeddings=shops.vectors())


@pytest.fixture(scope="module")
def locked(model, tmp_path_factory):
    model.save(folder := tmp_path_factory.mktemp("locked"))
    return TestClient(
        create_app(folder, api_key="full", read_key="read", token_secret=SECRET, public_columns=["Colour"])
    )


def test_the_read_key_and_a_token_get_lists_and_nothing_else(folder):
    client = TestClient(create_app(folder, api_key="full", read_key="read", token_secret=SECRET))
    calls = [("POST", "/similar", {"item_id": "i1"}), ("POST", "/audience", {"item_id": "i1"})]
    calls += [("POST", "/events", {"events": [{"user_id": "u1", "item_id": "i1"}]})]
    calls += [("PUT", "/items", {"items": []}), ("GET", "/metrics", None)]
    calls += [("GET", "/page/users", None), ("DELETE", "/items/i2", None), ("DELETE", "/users/u1", None)]
    statuses = [
        [client.request(*call[:2], json=call[2], headers=headers).status_code for call in calls]
        for headers in ({"X-API-Key": "wrong"}, READ, token(), FULL)
    ]
    assert statuses == [[401] * 8, [200] + [403] * 7, [200] + [403] * 7, [200] * 8]


@pytest.mark.parametrize("route", LISTS)
def test_a_list_names_a_user_only_with_that_users_token(locked, route):
    def ask(headers, **body):
        return locked.post(f"/{route}", json=LISTS[route] | {"explain": True} | body, headers=headers)

    assert ask(READ, history=["i3"]).status_code == 200
    for headers in (READ, token("u2")):
        known, unknown = ask(headers, user_id="u1"), ask(headers, user_id="nobody")
        assert (known.status_code, known.text) == (403, unknown.text)
    own = ask(FULL, user_id="u1").json()["items"]
    assert ask(token(), user_id="u1").json()["items"] == ask(token() | READ).json()["items"] == own and own
    assert ask(token(), at=1_700_000_000).status_code == 403


@pytest.mark.parametrize(
    "claims",
    [
        {"seconds": -5},
        {"seconds": None},
        {"user": None},
        {"user": ["u1"]},
        {"secret": "x" * 32},
        {"exp": [1]},
        {"algorithm": "HS512"},
        {"algorithm": "none", "secret": None},
    ],
    ids=str,
)
def test_a_token_that_is_expired_or_not_ours_is_refused(locked, claims):
    assert locked.post("/recommend", json={}, headers=token(**claims) | READ).status_code == 401


def test_a_numeric_id_may_be_signed_and_sent_either_way(locked):
    for signed, sent in ((7, "7"), ("7", 7)):
        assert locked.post("/recommend", json={"user_id": sent}, headers=token(signed)).status_code == 200


def uses(name):
    condition = {name: {"ne": None}}
    return [
        {"columns": [name]},
        {"where": condition},
        {"boost": [{"where": condition, "factor": 2}]},
        {"max_per": {name: 1}},
    ]


@pytest.mark.parametrize("name", PRIVATE)
def test_without_the_api_key_a_private_column_does_not_exist(locked, name):
    for body in uses(name):
        assert locked.post("/trending", json=body, headers=FULL).status_code == 200
        for headers in (READ, token()):
            reply = locked.post("/trending", json=body, headers=headers)
            # Without its brackets, the name is that of the public price.
            assert "1.25" not in reply.text and reply.status_code == (200 if "wholesale" in name else 422)
    for body in (*uses(name[:-3]), *uses("zzz")):
        assert not any(each in locked.post("/trending", json=body, headers=READ).text for each in PRIVATE)


def test_the_usual_columns_and_the_named_ones_are_public_also_on_the_page(locked):
    for name in ("item_id", "title", "brand", "price", "colour"):
        assert {locked.post("/trending", json=body, headers=READ).status_code for body in uses(name)} == {200}
    for path in ("/page/shop", "/page/items", "/page/cards?id=i1"):
        assert "scan" in locked.get(path, headers=FULL).text and "scan" not in locked.get(path, headers=READ).text


def test_a_public_caller_cannot_reach_a_removed_item(folder):
    client = TestClient(create_app(folder, api_key="full", read_key="read", token_secret=SECRET))
    user = shops.planted().query("item_id == 'i17'")["user_id"].iloc[0]
    assert "number 17" in client.post("/bought-together", json={"item_id": "i17", "explain": True}, headers=READ).text
    client.delete("/items/i17", headers=FULL)
    asked = {
        "k": 40,
        "explain": True,
        "history": ["i17"],
        "pin": ["i17"],
        "allow": ["i16", "i17", "i18"],
        "exclude_seen": False,
    }
    for headers in (READ, token(user)):
        for route, body in LISTS.items():
            reply = client.post(
                f"/{route}", json=asked | ({"items": ["i17", "i18"]} if "items" in body else body), headers=headers
            ).json()
            assert not any(
                "number 17" in str(each) or "i17" in (each["item_id"], *each["because"]) for each in reply["items"]
            )
        assert client.get("/page/items?q=i17", headers=headers).json()["items"] == []
        assert client.get("/page/cards?id=i17", headers=headers).json()["items"] == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"api_key": "one", "read_key": "one"}, "equals the API key"),
        ({"read_key": SECRET, "token_secret": SECRET}, "equals the token secret"),
        ({"token_secret": "short"}, "32 characters"),
        ({"cors": ["*"]}, "any web page"),
        ({"cors": ["shop.example"]}, "not an origin"),
        ({"public_columns": ["brnd"]}, "Did you mean 'brand'"),
    ],
)
def test_a_mistaken_setup_is_refused(saved, options, message):
    with pytest.raises(TrieRecError, match=message):
        create_app(saved, **options)


def test_only_the_named_origins_may_call_from_a_browser(saved):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization, content-type"}
    for keys in ({"read_key": "read"}, {}):
        client = TestClient(create_app(saved, cors=["https://Shop.example/"], **keys))
        replies = [
            client.options("/recommend", headers=asking | {"Origin": f"https://{name}.example"})
            for name in ("shop", "other")
        ]
        assert [each.headers.get("access-control-allow-origin") for each in replies] == ["https://shop.example", None]


def test_a_keyless_server_obeys_no_other_site(folder):
    app = create_app(folder)
    client, event = TestClient(app, "http://127.0.0.1:8000"), '{"events": [{"user_id": "planted", "item_id": "i1"}]}'
    foreign = [{"Origin": each} for each in ("https://other.example", "null", "http://127.0.0.1:9000")]
    foreign += [{"Host": each} for each in ("other.example:8000", "localhost.other.example", "testserver")]
    for headers in [*foreign, {"Host": "other.example", "Origin": "http://other.example"}]:
        assert (
            client.post("/events", content=event, headers=headers | {"Content-Type": "text/plain"}).status_code == 403
        )
        assert (
            client.get("/page/users", headers=headers).status_code
            == client.delete("/items/i1", headers=headers).status_code
            == 403
        )
    assert client.post("/recommend", json={"user_id": "planted"}).json()["fallback"]
    for host in ("localhost:8000", "LOCALHOST", "127.0.0.1:8000", "[::1]:8000", "shop.localhost"):
        assert (
            client.post("/trending", content="{}", headers={"Host": host, "Origin": f"http://{host}"}).status_code
            == 200
        )
    assert TestClient(app).get("/health", headers={"Host": "other.example"}).status_code == 403
    assert TestClient(app, "http://192.0.2.1").get("/health", headers={"Host": "localhost"}).status_code == 403


def test_a_server_that_is_called_unsafe_has_any_name_but_still_obeys_no_other_site(saved):
    client = TestClient(create_app(saved, unsafe_no_key=True), "http://recs.example")
    origins = ("http://recs.example", "http://other.example")
    assert [client.post("/trending", json={}, headers={"Origin": each}).status_code for each in origins] == [200, 403]
