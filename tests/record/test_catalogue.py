import copy

import numpy as np
import pandas as pd
import pytest
import shops

from trierec import Recommender, TrieRecError

ITEMS = [f"i{number}" for number in range(40)]


def given_ids():
    return pd.DataFrame({"item_id": ITEMS, "semantic_id": [[n // 8, n % 8] for n in range(40)]})


def twins(*numbers):
    """New items with the vectors and the semantic IDs of old ones."""
    rows = list(numbers)
    table = pd.DataFrame({"item_id": [f"twin{number}" for number in rows], "title": "A twin", "price": 99.5})
    return table.assign(
        embedding=shops.vectors()["embedding"][rows].tolist(), semantic_id=given_ids()["semantic_id"][rows].tolist()
    )


def bare(preset="generative", model=None, log=None, items=None, settings=None, **inputs):
    recommender = Recommender(preset, model, settings=shops.TINY | (settings or {}), device="cpu")
    return recommender.fit(shops.planted() if log is None else log, items, **inputs)


KINDS = {
    "default": lambda: shops.fit(preset="default"),
    "generative": lambda: shops.fit(settings={"training.epochs": 6}),
    "letter": lambda: shops.fit(model="letter+trierec", settings={"training.epochs": 1}),
    "given IDs": lambda: bare(semantic_ids=given_ids()),
    "no content": bare,
    "sasrec": lambda: shops.fit(model="sasrec"),
    "cooccurrence": lambda: shops.fit(model="cooccurrence"),
}


@pytest.fixture(scope="module")
def trained():
    models = {}
    # A change makes a new model, so a shallow copy keeps the tests apart.
    return lambda kind: copy.copy(models[kind] if kind in models else models.setdefault(kind, KINDS[kind]()))


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_item_can_be_recommended_at_once_and_no_id_moves(trained, kind, tmp_path):
    before, after = trained(kind), trained(kind).add_items(twins(5, 6, 21))
    assert len(before.items) == 40 and len(after.items) == 43
    table = after.recommend(histories={"v": ["twin21", "i4"]}, where={"price": {"gt": 99}})
    assert set(table["item_id"]) == {"twin5", "twin6"} and np.isfinite(table["score"]).all()
    if before.settings.ensemble.tries:
        old, new = before.semantic_ids(), after.semantic_ids()
        assert new[:40].equals(old)
        assert all(new[column].map(tuple).is_unique for column in new.columns[1:])
    after.save(tmp_path)
    assert Recommender.load(tmp_path).recommend(k=43).equals(after.recommend(k=43))


@pytest.mark.parametrize("kind", ["default", "generative", "given IDs"])
def test_a_twin_goes_to_those_who_would_get_the_original(trained, kind):
    model = trained(kind).add_items(twins(5, 25))
    table = model.recommend(histories={"a": ["i2", "i3", "i4"], "b": ["i22", "i23", "i24"]})
    first = table[table["item_id"].str.startswith("twin")].groupby("user_id")["item_id"].first()
    assert first.to_dict() == {"a": "twin5", "b": "twin25"}


def test_of_two_new_items_beside_one_old_item_that_which_is_like_the_history_comes_first(trained):
    vectors, tilts = shops.vectors()["embedding"], {"unlike": -0.5, "like": 0.5}
    rows = [vectors[25] + tilt * vectors[4] for tilt in tilts.values()]
    model = trained("default").add_items(pd.DataFrame({"item_id": list(tilts), "embedding": rows}))
    assert model.recommend(history=["i4"], allow=list(tilts))["item_id"].tolist() == ["like", "unlike"]


def test_a_twin_stands_beside_the_original_in_both_tries():
    model = shops.fit(settings=shops.FUSED | {"training.epochs": 0.2})
    ids = model.add_items(twins(5)).semantic_ids().set_index("item_id")
    assert len(ids.columns) == 2 and all(ids.loc["twin5", each][:-1] == ids.loc["i5", each][:-1] for each in ids)


@pytest.mark.parametrize(("added", "least", "most"), [(2, 0.02, 0.05), (40, 0.08, 0.11)])
def test_cold_items_take_a_bounded_share_of_the_lists(trained, added, least, most):
    table = trained("default").add_items(twins(*range(0, 40, 40 // added))).recommend()
    assert least < table["item_id"].str.startswith("twin").mean() < most


@pytest.mark.parametrize("kind", ["default", "generative"])
def test_filters_hold_for_cold_items_and_change_no_score(trained, kind):
    model, history = trained(kind).add_items(twins(*range(12))), {"v": ["i3", "twin6", "i4"]}
    whole = model.recommend(histories=history, k=100).set_index("item_id")["score"]
    assert len(whole) == 49 and whole.index.is_unique and whole.is_monotonic_decreasing and "twin6" not in whole
    for allow in (["twin1", "twin9"], ["twin5", "i30", "i31"], ["i7"], []):
        scores = model.recommend(histories=history, allow=allow).set_index("item_id")["score"]
        assert scores.index.tolist() == [id for id in whole.index if id in allow]
        np.testing.assert_allclose(scores, whole[scores.index], atol=1e-4)
    assert "twin5" not in set(model.remove_items(["twin5"]).recommend(histories=history, k=100)["item_id"])


def test_the_order_of_the_new_rows_changes_nothing(trained):
    one, other = (trained("default").add_items(twins(*order)) for order in ([3, 9, 17], [17, 3, 9]))
    assert one.semantic_ids().equals(other.semantic_ids()) and one.recommend(["u1"]).equals(other.recommend(["u1"]))


def test_a_model_without_histories_takes_new_items(trained, tmp_path):
    trained("default").save(tmp_path, histories=False)
    model = Recommender.load(tmp_path).add_items(twins(5, 25))
    assert "twin5" in set(model.recommend(histories={"v": ["i4"]})["item_id"])


def test_a_removed_item_is_never_recommended_but_counts_in_a_history_and_can_come_back(trained):
    before, model = trained("default"), trained("default").remove_items(["i5", "i4"])
    table = model.recommend(["u1", "stranger"], k=40, histories={"v": ["i4"]}, allow=ITEMS)
    assert not {"i4", "i5"} & {*table["item_id"], *model.items["item_id"], *model.semantic_ids()["item_id"]}
    assert not table.attrs["unknown_items"] and not table.loc[table["user_id"] == "v", "fallback"].any()
    assert len(model.add_items(pd.DataFrame({"item_id": ["i4", "i5"], "price": [4.5, 5.5]})).items) == 38
    model.reinstate_items(["i4", "i5"])
    assert model.recommend().equals(before.recommend()) and model.semantic_ids().equals(before.semantic_ids())


def test_known_items_get_the_new_cells_and_keep_the_other_columns(trained):
    model = trained("generative")
    ids = model.semantic_ids()
    model.add_items(pd.DataFrame({"Item ID": ["i1", "i2"], "Price": [500, None], "sale": [True, False]}))
    items = model.items.set_index("item_id")
    assert items.columns.tolist() == ["title", "brand", "price", "sale"] and model.semantic_ids().equals(ids)
    assert items.loc["i1"].tolist() == ["Thing number 1", "Birch", 500, True] and np.isnan(items.loc["i2", "price"])
    assert model.recommend(["u0"], where={"sale": True}, exclude_seen=False)["item_id"].tolist() == ["i1"]


def test_a_text_file_keeps_the_types_of_the_columns(tmp_path):
    items = shops.catalogue().assign(
        price=np.float32(19.99), stock=3, tags=[["a", "b"]] * 40, since=pd.Timestamp("2024-01-01")
    )
    (tmp_path / "new.csv").write_text("item_id,price,stock,tags,since\nnew,0.1,,c,2025-03-04\n")
    model = bare(model="popularity", items=items).add_items(tmp_path / "new.csv")
    model.save(tmp_path / "model")
    model = Recommender.load(tmp_path / "model")
    for where in ({"price": 0.1}, {"stock": None}, {"tags": "c"}, {"since": {"gt": "2025-01-01"}}):
        assert model.recommend(["stranger"], where=where)["item_id"].tolist() == ["new"]
    assert len(model.recommend(["stranger"], k=50, where={"price": 19.99, "stock": 3, "tags": "b"})) == 40


def test_integer_ids_stay_integers_until_a_new_one_is_not():
    log = shops.planted()
    model = bare(model="popularity", log=log.assign(item_id=log["item_id"].str[1:].astype(int)))
    assert model.add_items(pd.DataFrame({"item_id": ["7", "100"]})).items["item_id"].dtype == "int64"
    ids = model.add_items(pd.DataFrame({"item_id": ["007"]})).items["item_id"].tolist()
    assert len(ids) == 42 and {"7", "007", "100"} <= set(ids)
    assert model.recommend(["stranger"], allow=[7])["item_id"].tolist() == ["7"]


def test_the_item_rules_apply_to_added_items():
    model = shops.fit(model="popularity", settings={"data.item_rules": {"price": {"lt": 50}}})
    model.add_items(pd.DataFrame({"item_id": ["cheap", "dear", "i1"], "price": [1, 60, 70]}))
    assert set(model.items["item_id"]) == {*ITEMS, "cheap"} - {"i1"}


def test_a_model_of_text_encodes_only_the_text_that_is_new(monkeypatch):
    asked = shops.embed_by_hash(monkeypatch)
    model = shops.fit(embeddings=None)
    old = model.semantic_ids()
    titles = ["Thing number 1", "Renamed", "Thing number 8"]
    model.add_items(pd.DataFrame({"item_id": ["i1", "i2", "new"], "title": titles, "brand": ["Birch", "Oak", "Alder"]}))
    assert asked[-1] == ["Renamed. Oak", "Thing number 8. Alder"] and model.semantic_ids()[:40].equals(old)
    ids = model.semantic_ids().set_index("item_id")["semantic_id"]
    assert ids["new"][:-1] == ids["i8"][:-1]
    with pytest.raises(TrieRecError, match=r"text in title, brand.*such as nameless"):
        model.add_items(pd.DataFrame({"item_id": ["nameless"], "price": [3]}))
    with pytest.raises(TrieRecError, match="Leave the embeddings out"):
        model.add_items(twins(1))


def test_a_free_semantic_id_is_used_as_given(trained):
    model = trained("given IDs").add_items(pd.DataFrame({"item_id": ["new"], "semantic_id": [[9, 300]]}))
    assert model.semantic_ids()["semantic_id"].iloc[-1] == [9, 300]
    assert len(model.recommend(histories={"v": ["new"]}, k=50, exclude_seen=False)) == 41


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("default", lambda model: model.add_items(twins(1)[["item_id"]]), "--embeddings.*such as twin1"),
        ("default", lambda model: model.add_items(twins(1).assign(embedding=[[1.0, 2.0]])), "2 wide.*12"),
        ("given IDs", lambda model: model.add_items(twins(1)[["item_id"]]), "--semantic-ids"),
        ("given IDs", lambda model: model.add_items(twins(1).assign(semantic_id=[[1, 2, 3]])), "3 codes"),
        ("default", lambda model: model.remove_items(["i1", "i404"]), "'i404', so none was removed"),
        ("default", lambda model: model.remove_items("i1"), "list of IDs"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(trained, kind, change, message):
    model = trained(kind)
    with pytest.raises(TrieRecError, match=message):
        change(model)
    assert model.items.equals(trained(kind).items)
