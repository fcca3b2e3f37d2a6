import numpy as np
import pandas as pd
import pytest
import shops
from fastapi.testclient import TestClient

from trierec import Recommender, TrieRecError
from trierec.serving import create_app

NOW = 1_710_000_000
LISTED = ["x0", "i30", "x1", "i12", "i25", "x2", "i7", "i18"]


@pytest.fixture(scope="module")
def model():
    """Users look at an item twice and go on to any other."""
    log = shops.log_of(np.repeat(np.random.default_rng(0).integers(40, size=(80, 4)), 2, axis=1))
    return shops.fit(
        log.assign(event=np.where(log.index % 8 == 7, "purchase", "view")), settings={"training.epochs": 0.1}
    )


def order(model, *arguments, **options):
    return model.rerank(*arguments, **options)["item_id"].tolist()


def test_the_lists_own_order_counts_and_unknown_items_keep_their_place(model):
    assert order(model, LISTED)[0] == "x0" and order(model, LISTED[::-1])[0] == "i18"
    assert order(model, LISTED).index("x1") < order(model, LISTED).index("i7") and len(order(model, LISTED)) == 8
    assert order(model, ["x1", "x0", "x1"]) == ["x1", "x0"]
    with pytest.raises(TrieRecError, match="order_weight"):
        model.rerank(LISTED, order_weight=2)


def test_what_a_user_has_just_looked_at_comes_first_unless_it_was_bought_or_is_long_ago(folder):
    model = Recommender.load(folder)
    events = [("a", "i7", "view"), ("b", "x2", "view"), ("c", "i7", "purchase"), ("d", "x2", "dislike")]
    model.observe(pd.DataFrame(events, columns=["user_id", "item_id", "event"]).assign(timestamp=NOW))
    assert [order(model, LISTED, user, at=NOW + 5)[0] for user in "abc"] == ["i7", "x2", "x0"]
    assert order(model, LISTED, "a", at=NOW + 86_400)[0] == "x0" and "x2" not in order(model, LISTED, "d")
    assert order(model, LISTED, history=iter(["i7", "x1"]))[0] == "x1"


def test_pages_rules_and_filters_hold_with_unknown_items_in_python_and_over_http(model, folder):
    whole = model.rerank(LISTED, "u1", pin=["i18"])
    pages = pd.concat([model.rerank(LISTED, "u1", k=3, offset=offset, pin=["i18"]) for offset in (0, 3, 6, 9)])
    assert pages["item_id"].tolist() == whole["item_id"].tolist() and pages["rank"].tolist() == list(range(1, 9))
    assert whole["item_id"][0] == "i18" and whole["score"].isna().sum() == 3
    assert set(order(model, LISTED, allow=iter(["x1", "x2", "i7"]), deny=["x2"])) == {"x1", "i7"}
    assert set(order(model, LISTED, where={"brand": "Alder"})) == {"i12"}
    body = {"items": LISTED, "k": 3, "offset": 1}
    items = TestClient(create_app(folder)).post("/rerank", json=body).json()["items"]
    assert [(each["item_id"], each["rank"]) for each in items] == list(
        zip(order(model, LISTED)[1:], (2, 3, 4), strict=False)
    )
