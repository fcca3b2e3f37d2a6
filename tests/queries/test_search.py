import pickle

import numpy as np
import pandas as pd
import pytest
import shops
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from trierec import Recommender, TrieRecError
from trierec.serving import create_app

TITLES = ["Christmas Lights", "Borderlands II", "Café crème mug", "Assassin's Creed", "陶瓷茶杯", "Alarm clock, red"]
ITEMS = shops.catalogue().assign(supplier=["Secret Wholesale"] + ["Other Firm"] * 39)
ITEMS.loc[:5, "title"] = TITLES
SETTINGS = shops.TINY | {"text.columns": ["title", "brand", "supplier"]}


@pytest.fixture(scope="module")
def model():
    """Its log has queries for two items."""
    log = shops.planted()
    log["Search Term"] = log["item_id"].map({"i20": "Gizmo", "i21": "gizmo deluxe"})
    return Recommender("generative", settings=SETTINGS, device="cpu").fit(log, ITEMS, shops.vectors())


def found(model, *arguments, **options):
    return model.search(*arguments, **options)["item_id"].tolist()


@pytest.mark.parametrize(
    ("words", "item"),
    {
        "christmas light": "i0",
        "chirstmas": "i0",
        "chri": "i0",
        "border lands 2": "i1",
        "CAFE CREME": "i2",
        "assassins": "i3",
        "茶杯": "i4",
        "alarmclock": "i5",
        'clock" OR * NEAR(': "i5",
        "thing number 17": "i17",
        "i33": "i33",
        "gizmo": "i20",
        "gizmo delux": "i21",
    }.items(),
)
def test_words_find_their_item_however_they_are_typed(model, words, item):
    assert found(model, words)[0] == item


def test_nonsense_gives_an_empty_list_and_a_note_and_a_long_query_is_refused(model):
    for words, note in (("qzxv wkpl 17", "No item matches these words."), (" ?! ", "The query has no words.")):
        table = model.search(words, explain=True, titles=True)
        assert table.empty and list(table.attrs["notes"].values()) == [note]
        assert table["title"].str.lower().empty
    for words, message in (("a" * 201, "limit is 200"), (None, "text")):
        with pytest.raises(TrieRecError, match=message):
            model.search(words)


@given(st.text(st.characters(), max_size=40))
def test_any_text_gives_a_valid_list(model, words):
    table = model.search(words, "u1", deny=["i7"], explain=True)
    assert table["item_id"].is_unique and "i7" not in set(table["item_id"]) and table["score"].is_monotonic_decreasing


def test_the_user_and_the_filters_count(model):
    assert [found(model, "thing", history=[f"i{n - 1}", f"i{n}"])[0] for n in (10, 30)] == ["i11", "i31"]
    assert set(model.search("thing", where={"brand": "Alder"}, columns=["brand"])["brand"]) == {"Alder"}
    assert found(model, "clock", pin=["i9"])[:2] == ["i9", "i5"]


def test_it_follows_new_changed_and_removed_items(folder):
    model = Recommender.load(folder)
    assert found(model, "clock")[0] == "i5"
    items = pd.DataFrame({"item_id": ["i5", "new"], "title": ["Garden spade", "Cuckoo clock"]})
    model.add_items(items, shops.vectors(1).assign(item_id="new"))
    assert (found(model, "clock")[0], found(model, "spade")[0], found(model, "alarm")) == ("new", "i5", [])
    assert found(model.remove_items(["new"]), "cuckoo") == []


def test_choices_count_users_are_never_quoted_and_follow_merges_and_forgetting(folder):
    model, words = Recommender.load(folder), "pimpernel"
    events = [("bot", "i8", words + "s" * (n % 3)) for n in range(30)] + [(user, "i9", words) for user in "abc"]
    model.observe([dict(zip(("user_id", "item_id", "query"), each, strict=True)) for each in events])
    model.observe([{"user_id": "d", "item_id": "i10", "query": words, "event": "impression"}])
    model.save(folder)
    for each in (model, Recommender.load(folder), pickle.loads(pickle.dumps(model))):
        table = each.search("Pimpernell", explain=True)
        assert table["item_id"].tolist()[:2] == ["i9", "i8"] and not table["reason"].str.contains("pimp").any()
        assert table["reason"][0] == "often chosen after such searches" != table["reason"][1]
    assert "chosen" not in model.merge_users({"a": "b"}).search(words, explain=True)["reason"][0]
    assert found(model.forget(["b", "c"]), words)[0] == "i8" and found(model.forget(["bot", "d"]), words) == []
    model.save(folder)
    assert not shops.mentions(folder, words)


def test_meaning_finds_other_words_and_a_missing_encoder_leaves_the_spelling(monkeypatch, caplog):
    shops.embed_by_hash(monkeypatch)
    vectors = dict(zip(ITEMS["title"], np.eye(40, dtype=np.float32), strict=True))
    monkeypatch.setattr(
        "trierec.semantic_ids.content.embed_texts", lambda texts, *_: np.array([*map(vectors.get, texts)])
    )
    model = Recommender("generative", settings=shops.TINY | {"training.epochs": 0.1}, device="cpu")
    model.fit(shops.planted(), ITEMS[["item_id", "title"]])
    monkeypatch.setattr("trierec.search.meaning.embed_once", lambda *_: vectors["Christmas Lights"])
    assert model.search("xyl", explain=True).loc[0, ["item_id", "reason"]].tolist() == ["i0", "close in meaning"]

    def fail(*_):
        raise TrieRecError("Cannot load the text encoder.")

    monkeypatch.setattr("trierec.search.meaning.embed_once", fail)
    monkeypatch.setattr("trierec.search.meaning._failed", {})
    assert found(model, "clock")[0] == "i5" and "without the words' meaning" in caplog.text


def test_the_command_and_the_route_agree_and_a_page_searches_public_columns_only(model, folder, command):
    out = command("search", folder, "alarm", "clock", "--user", "u1", "-k", "1", "--explain").out
    assert out.splitlines()[1].startswith("i5") and "has all the words" in out
    assert "No item matches" in command("search", folder, "qzxv").err
    client = TestClient(create_app(folder, api_key="full", read_key="read"))

    def ask(key, words):
        return client.post("/search", json={"query": words}, headers={"X-API-Key": key})

    assert [each["item_id"] for each in ask("read", "gizmo").json()["items"]] == found(model, "gizmo")
    assert ask("full", "wholesale").json()["items"][0]["item_id"] == "i0"
    assert ask("read", "wholesale").json()["note"] == "No item matches these words."
    assert "limit of 200 characters" in ask("read", "a" * 201).json()["detail"]
