"""A catalogue alone gives a model, which grows as events come."""

import json

import numpy as np
import pandas as pd
import pytest
import shops

from trierec import Recommender, TrieRecError
from trierec.report import write_report

ITEMS, KINDS = 120, 10
RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.standard_normal((KINDS, 12))[np.arange(ITEMS) % KINDS] + 0.1 * RANDOM.standard_normal((ITEMS, 12))
CATALOGUE = shops.catalogue(ITEMS).assign(embedding=list(VECTORS.astype(np.float32)))


def fit(log=None):
    return Recommender(settings=shops.TINY, device="cpu").fit(log, CATALOGUE)


def kinds_after(model, item):
    return {int(id[1:]) % KINDS for id in model.recommend(histories={"visitor": [item]}, k=5)["item_id"]}


@pytest.mark.parametrize(
    "log",
    [None, shops.log_of([[1]]), shops.noise(20, ITEMS, 2), shops.noise(10, ITEMS, 4)],
    ids=["none", "one event", "too short to split", "forty events"],
)
def test_with_few_events_it_recommends_by_content(log):
    model = fit(log)
    assert [kinds_after(model, f"i{item}") for item in range(KINDS)] == [{kind} for kind in range(KINDS)]
    assert len(model.recommend(["nobody"])) == 10 and len(model.similar(["i3"])) == 10


def test_it_takes_events_and_items_and_grows_into_the_full_model(tmp_path):
    fit().save(tmp_path / "shop")
    model = Recommender.load(tmp_path / "shop")
    assert "not tested yet" in repr(model) and not model.update().accepted
    for refused in (model.evaluate, lambda: write_report(model, tmp_path / "report.html")):
        with pytest.raises(TrieRecError, match="too few events"):
            refused()
    model.add_items(pd.DataFrame({"item_id": ["i124"], "embedding": [VECTORS[4]]}))
    model.observe([{"user_id": "first", "item_id": "i4"}])
    assert {int(id[1:]) % KINDS for id in model.recommend(["first"], k=5)["item_id"]} == {4}
    log = shops.planted(users=200, items=ITEMS)
    model.observe(log.assign(event=np.where(log.index % 5, "view", "purchase")).to_dict("records"))
    assert model.update().verdict == "fresh" and model.settings.data.event_types == ["view", "purchase"]
    assert model.evaluate()["recall@5"][0] > 0.9
    assert model.recommend(histories={"visitor": ["i6", "i7"]}, k=1)["item_id"].tolist() == ["i8"]


def test_the_command_starts_from_a_catalogue(command, tmp_path):
    CATALOGUE.to_parquet(tmp_path / "items.parquet")
    settings = [word for key, value in shops.TINY.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    trained = command("train", "--items", tmp_path / "items.parquet", "--out", tmp_path / "shop", *settings)
    assert not trained.code and "too few events to test on" in trained.err
    assert not command("recommend", tmp_path / "shop", "--history", "i1").code


def test_what_cannot_start_without_events_says_so():
    with pytest.raises(TrieRecError, match="nothing to train on"):
        Recommender().fit(None)
    with pytest.raises(TrieRecError, match="needs text, vectors or semantic IDs"):
        Recommender().fit(None, CATALOGUE[["item_id", "price"]])
    with pytest.raises(TrieRecError, match="only the default model"):
        Recommender(model="sasrec").fit(None, CATALOGUE)
