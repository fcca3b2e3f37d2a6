import inspect
import sys
import uuid

import numpy as np
import pandas as pd
import pytest
import shops

from trierec import Recommender, TrieRecError
from trierec.data.io.tables import read_table
from trierec.queries.options import Options
from trierec.queries.request import ListRequest


@pytest.fixture(scope="module")
def model():
    return shops.fit()


@pytest.fixture(scope="module")
def grocer():
    """Item n shares its basket with item n + 20, and each customer has two such pairs that they buy again and again."""
    random, rows = np.random.default_rng(0), []
    for user in range(80):
        usual = random.choice(20, 2, replace=False)
        for visit in range(6):
            for item in {*usual, random.integers(20)}:
                time = 1_700_000_000 + 86_400 * (7 * visit + user % 7) + user
                rows += [(f"u{user}", f"i{each}", time) for each in (item, item + 20)]
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    return shops.fit(log, settings={"data.baskets": True, "training.epochs": 0.5})


def test_an_item_that_has_never_sold_is_like_its_twin():
    model, vectors = shops.fit(settings={"training.epochs": 0.1}), shops.vectors()
    twin = pd.DataFrame({"item_id": ["new"], "embedding": [vectors["embedding"][7] + 0.01]})
    table = model.add_items(twin[["item_id"]], twin).similar(["new", "i7"], 3, explain=True)
    assert list(table.columns[:4]) == ["query_id", "item_id", "score", "rank"]
    assert table.query("rank == 1")[["query_id", "item_id", "reason"]].values.tolist() == [
        ["new", "i7", "like new"],
        ["i7", "new", "like i7"],
    ]
    assert (table["query_id"] != table["item_id"]).all()


def test_a_list_is_labelled_once_with_its_items_own_id():
    log = shops.planted()
    model = Recommender(model="cooccurrence").fit(log.assign(item_id=log["item_id"].str[1:].astype(int)))
    assert model.bought_together(["3", 3, "4.0"], 1)["query_id"].tolist() == [3, 4]
    assert model.bought_together({"5": [3]}, 1)["query_id"].tolist() == ["5"]


def test_without_content_similar_items_are_those_of_the_same_users():
    halves = [np.random.default_rng(user).permutation(20)[:8] + 20 * (user % 2) for user in range(150)]
    model = Recommender(settings=shops.TINY | {"training.epochs": 6}).fit(shops.log_of(halves))
    assert (model.similar(["i3"], 8)["item_id"].str[1:].astype(int) < 20).all()


def test_bought_together_finds_the_complement_of_an_item_and_of_each_in_a_cart(grocer):
    alone = grocer.bought_together(["i3", "i25"], 1)
    assert alone[["query_id", "item_id"]].values.tolist() == [["i3", "i23"], ["i25", "i5"]]
    assert set(grocer.bought_together({"cart": ["i3", "i25"]}, 2)["item_id"]) == {"i23", "i5"}


def test_what_is_only_viewed_together_is_not_bought_together():
    rows = []
    for user in range(120):
        item, start = user % 20, 1_700_000_000 + 10_000 * user
        steps = [((item + 1) % 20, "view")] * 3 + [(item, "view"), (item, "purchase"), (item + 20, "purchase")]
        rows += [(f"u{user}", f"i{each}", start + step, kind) for step, (each, kind) in enumerate(steps)]
    model = shops.fit(pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "event"]))
    assert model.bought_together(["i3"], 1)["item_id"][0] == "i23"
    assert model.trending(40, user="u3", columns=[]).query("bought_before")["item_id"].sort_values().tolist() == [
        "i23",
        "i3",
    ]


def test_a_model_without_histories_still_knows_what_goes_together(grocer, tmp_path):
    grocer.save(tmp_path, histories=False)
    loaded = Recommender.load(tmp_path)
    assert loaded.bought_together(["i3"], 1)["item_id"][0] == "i23"
    with pytest.raises(TrieRecError, match="without histories"):
        loaded.audience("i3")


def test_the_current_basket_is_not_offered_back_unless_that_is_asked_for(grocer):
    assert not grocer.settings.data.exclude_seen
    basket, everything = ["i3", "i23"], {"k": 40}
    assert len(set(basket) & set(grocer.recommend(history=basket, **everything)["item_id"])) == 0
    assert len(set(basket) & set(grocer.recommend(history=basket, exclude_seen=False, **everything)["item_id"])) == 2
    assert grocer.recommend(user="u0", k=4, max_repeats=4, columns=[])["bought_before"].all()


def test_rerank_without_the_lists_order_ranks_as_recommend_would_and_loses_nothing(model):
    listed = ["i20", "gone", "i6", "i4", "i30", "i6"]
    table = model.rerank(listed, history=["i4", "i5"], order_weight=0)
    expected = model.recommend(history=["i4", "i5"], allow=listed, exclude_seen=False)
    assert list(table) == ["item_id", "score", "rank"]
    assert table.dropna()["item_id"].tolist() == expected["item_id"].tolist() and "gone" in set(table["item_id"])
    assert (table["item_id"][0], table["rank"].tolist()) == ("i6", [1, 2, 3, 4, 5])
    assert model.rerank(listed, user="stranger").attrs["fallback"]


def test_trending_and_last_event_follow_live_events():
    model = shops.fit(settings={"training.epochs": 0.1})
    model.observe(pd.DataFrame({"user_id": range(300), "item_id": "i9", "timestamp": "2024-01-01T10:00:00Z"}))
    assert model.trending(1)["item_id"][0] == "i9"
    assert set(model.trending(where={"brand": "Alder"})["item_id"].str[1:].astype(int) % 4) == {0}
    fresh = model.trending(where={"last_event": {"gte": "2023-12-01"}}, columns=["last_event"])
    assert fresh[["item_id", "last_event"]].values.tolist() == [["i9", pd.Timestamp("2024-01-01T10:00:00Z")]]


def test_last_event_survives_a_save_without_histories(model, tmp_path):
    model.save(tmp_path, histories=False)
    found = Recommender.load(tmp_path).trending(40, columns=["last_event"]).set_index("item_id")["last_event"]
    assert (
        found.map(pd.Timestamp.timestamp).to_dict() == shops.planted().groupby("item_id")["timestamp"].max().to_dict()
    )


@pytest.mark.parametrize("asked", [1000, 20])
def test_an_audience_starts_with_those_who_had_the_item_before_it(model, monkeypatch, asked):
    monkeypatch.setattr("trierec.queries.audience.ASKED", asked)
    log = shops.planted()
    last = log.groupby("user_id")["item_id"].last()
    due, had = set(last[last == "i9"].index), set(log.query("item_id == 'i10'")["user_id"])
    table = model.audience("i10", 150)
    assert set(table["user_id"][: len(due)]) == due
    assert set(table["user_id"]) == set(last.index) - had
    assert table["score"].is_monotonic_decreasing
    assert model.audience("i10", 5, offset=18)["user_id"].tolist() == table["user_id"][18:23].tolist()
    assert set(model.audience("i10", allow=[*due, "u0"], deny=["u0"])["user_id"]) == due - {"u0"}


def test_an_audience_has_live_users_and_no_guests():
    log = shops.planted().assign(order_id=lambda log: log["user_id"].str[1:])
    model = shops.fit(log.assign(user_id=log["user_id"].mask(log["user_id"] < "u2")))
    customers = {*log["user_id"][log["user_id"] >= "u2"], "fresh"}
    model.observe([{"user_id": "fresh", "item_id": "i9"}])
    assert set(model.audience("i10", exclude_seen=False)["user_id"]) == customers
    assert set(model.recommend(k=1)["user_id"]) == customers


def test_an_empty_list_says_why(model):
    assert "none of the given items" in model.similar(["nothing"]).attrs["notes"]["nothing"]
    assert model.bought_together({"cart": []}).attrs["notes"] == {"cart": "No items were given."}
    assert "passes the filters" in model.recommend(user="u1", where={"brand": "Oak"}).attrs["notes"]["u1"]
    assert "ends before" in model.recommend(user="u1", offset=500).attrs["notes"]["u1"]
    assert model.rerank([], user="u1").empty
    assert model.similar([]).empty
    with pytest.raises(TrieRecError, match="'nothing' is not in the catalogue"):
        model.audience("nothing")
    with pytest.raises(TrieRecError, match="10,000 or less"):
        model.rerank(range(10_001))


def test_a_notebook_gets_a_repr_progress_and_the_commands_words(monkeypatch, capsys):
    model = Recommender("generative", settings=shops.TINY, keep_last=6)
    assert "not trained" in repr(model)
    model.fit(shops.planted(), epochs=0.1)
    assert capsys.readouterr().out == ""
    assert (model.settings.training.epochs, model.summary["events"]) == (0.1, 900)
    assert "40 items, 150 users, 900 events; test Recall@10" in repr(model)
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    assert model.fit(shops.planted(), minutes=0.01).settings.training.minutes == 0.01
    assert "Training dense-1: 100%" in capsys.readouterr().out


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "json"])
def test_a_file_that_is_written_in_pieces_holds_the_whole_table(monkeypatch, tmp_path, suffix):
    monkeypatch.setattr("trierec.queries.tables.CHUNK", 2)
    log, reports = shops.planted(), []
    model = shops.fit(log.assign(user_id=log["user_id"].str[1:].astype(int)), settings={"training.epochs": 0.1})
    model.progress, asked = (
        lambda *report: reports.append(report),
        {"users": [1, 2, "x", "y", 3], "k": 2, "explain": True},
    )
    assert model.recommend_to_file(tmp_path / f"out.{suffix}", **asked) == (10, 2)
    assert reports == [("Recommending", done, 5) for done in (2, 4, 5)]
    written, expected = read_table(tmp_path / f"out.{suffix}"), model.recommend(**asked)
    for name in ("user_id", "item_id", "reason"):
        assert written[name].astype("str").tolist() == expected[name].astype("str").tolist()
    assert [each.name for each in tmp_path.iterdir()] == [f"out.{suffix}"]


def test_the_typed_options_are_the_fields_of_a_request():
    assert Options.__optional_keys__ - {"titles"} == ListRequest.model_fields.keys() - {"user", "history", "k"}


def test_buy_again_lists_what_a_customer_has_bought_and_nothing_else(grocer):
    bought = set(grocer.trending(40, user="u0", columns=[]).query("bought_before")["item_id"])
    table = grocer.buy_again(["u0", "stranger"], 40, explain=True)
    assert set(table["item_id"]) == bought and set(table["reason"]) == {"bought before"}
    ranked = grocer.rerank(sorted(bought), "u0", max_repeats=40, order_weight=0)
    assert table["item_id"].tolist() == ranked["item_id"].tolist()
    assert table.attrs["notes"] == {"stranger": "No purchase of this user is known."}
    assert grocer.buy_again(k=1)["user_id"].nunique() == 80
    assert list(inspect.signature(grocer.buy_again).parameters)[:2] == ["users", "k"]
    with pytest.raises(TrieRecError, match="Did you mean 'explain'"):
        grocer.buy_again(user="u0", explian=True)


def test_buy_again_leaves_out_what_was_only_viewed_or_was_returned():
    kinds = [("i1", "purchase"), ("i2", "view"), ("i3", "purchase"), ("i3", "return")]
    own = pd.DataFrame([("me", id, 1.7e9 + n, kind) for n, (id, kind) in enumerate(kinds)])
    log = shops.planted().assign(event="purchase")
    model = Recommender(model="popularity").fit(pd.concat([log, own.set_axis(log.columns, axis=1)]))
    assert model.buy_again(user="me")["item_id"].tolist() == ["i1"]


def test_the_title_can_be_filtered_on_whatever_its_column_is_called():
    items = shops.catalogue().rename(columns={"title": "Description"})
    items.loc[3, "Description"] = "Red  <b>mug</b>"
    model = Recommender(model="popularity").fit(shops.planted(), items)
    for condition in ("Red mug", {"contains": "Red"}):
        table = model.trending(where={"title": condition}, titles=True)
        assert table[["item_id", "title"]].values.tolist() == [["i3", "Red mug"]]
    assert (
        model.trending(1, boost={"where": {"Title": "Red mug"}, "factor": 1e9}, max_per={"title": 1})["item_id"][0]
        == "i3"
    )


@pytest.mark.parametrize("shape", ["anon-{}".format, lambda n: str(uuid.UUID(int=n + 1)), "{}234567.1700000000".format])
def test_anonymous_visitors_are_in_no_audience_or_mailing_unless_they_are_the_customers(shape):
    log = shops.planted()
    numbers = log["user_id"].str[1:].astype(int)
    model = Recommender(model="cooccurrence").fit(
        log.assign(user_id=log["user_id"].mask(numbers < 30, numbers.map(shape)))
    )
    model.observe([{"user_id": shape(999), "item_id": "i9"}])
    customers = set(log["user_id"][numbers >= 30])
    assert (
        set(model.audience("i10", exclude_seen=False)["user_id"]) == set(model.recommend(k=1)["user_id"]) == customers
    )
    assert not model.recommend([shape(1)])["fallback"].any()
    assert len(Recommender(model="popularity").fit(log.assign(user_id=numbers.map(shape))).recommend(k=1)) == 150


def test_neither_a_stale_item_nor_a_respelled_id_leads_the_similar_ones():
    log, vectors = shops.planted(), shops.vectors()
    rare = [(f"old{n}", "stale", 1.7e9 - 200 * 86_400 + n) for n in range(5)] + [
        ("u1", "I7", 1.7e9),
        ("u1", "I9", 1.7e9),
    ]
    log = pd.concat([pd.DataFrame(rare, columns=log.columns), log])
    own = vectors["embedding"][7]
    near = {"stale": own + 0.01, "I7": own, "unsold": own + 0.3, "I9": own + 0.4}
    vectors = pd.concat([vectors, pd.DataFrame({"item_id": list(near), "embedding": list(near.values())})])
    settings = shops.TINY | shops.ALONE | {"training.epochs": 0.1}
    model = Recommender("generative", settings=settings).fit(log, vectors[["item_id"]], embeddings=vectors)
    listed = model.similar(["i7"], 43)["item_id"].tolist()
    assert set(listed[:2]) == {"unsold", "I9"} and listed[-1] == "I7" and "stale" in listed[2:30]
    assert model.similar(["I7"], 43)["item_id"].tolist()[-1] == "i7"
