import ir_measures
import numpy as np
import pandas as pd
import pytest
import shops
import torch
from pandas.testing import assert_frame_equal
from shops import ALONE, FUSED

from trierec import Recommender, TrieRecError

MEASURES = {"recall@5": ir_measures.R @ 5, "ndcg@10": ir_measures.nDCG @ 10, "mrr@10": ir_measures.RR @ 10}

AS_TESTED = {"training.catch_up": False, "data.real_times": False}
"""A model that neither catches up nor reads the time answers afterwards as it did in its test."""


@pytest.fixture(scope="module")
def fused():
    return shops.fit(settings=FUSED | {"training.epochs": 3, "model.evidence_prior": False})


def test_every_scorer_learns_a_planted_pattern(fused):
    metrics = fused.evaluate().set_index("model")
    assert list(metrics.index[1:]) == ["generator-vectors", "generator-behaviour", "dense-1", "cooccurrence"]
    assert (metrics["ndcg@10"] > 0.8).all()
    assert fused.recommend(histories={"visitor": ["i3", "i4"]}, k=1)["item_id"].tolist() == ["i5"]


def test_a_reloaded_model_equals_the_saved_one(fused, tmp_path):
    fused.save(tmp_path)
    loaded = Recommender.load(tmp_path, device="cpu")
    assert loaded.settings == fused.settings
    for table in (Recommender.recommend, Recommender.evaluate, Recommender.semantic_ids, Recommender.health):
        assert_frame_equal(table(loaded), table(fused), check_exact=True)
    assert_frame_equal(loaded.evaluate(beam=40), fused.evaluate(beam=40), check_exact=True)


def test_a_batch_of_users_equals_each_alone(fused):
    histories = {"long": [f"i{item}" for item in range(25)], "short": ["i7"], "odd": ["i30", "i2", "i30"]}
    alone = [fused.recommend(histories={name: items}) for name, items in histories.items()]
    assert_frame_equal(fused.recommend(histories=histories), pd.concat(alone, ignore_index=True), atol=1e-4)


def test_one_round_of_each_network_is_marked_as_kept(fused):
    log = fused.training_log
    assert log.groupby("part")["best"].sum().to_dict() == dict.fromkeys(
        ["dense-1", "generator-behaviour", "generator-vectors"], 1
    )
    assert log["validation_ndcg@10"].between(0, 1).all()


@pytest.mark.parametrize("baskets", [False, True])
def test_stored_figures_equal_ir_measures_on_the_recommendations(baskets):
    log = shops.noise(users=60, items=40, length=12)
    log["timestamp"] = 1_700_000_000 + log.index % 12 // (3 if baskets else 1)
    model = shops.fit(log, settings=FUSED | {"training.epochs": 1, "data.baskets": baskets} | AS_TESTED)
    last = log["timestamp"] == log["timestamp"].max()
    relevant = {user: dict.fromkeys(items, 1) for user, items in log[last].groupby("user_id")["item_id"]}
    histories = {f"like {user}": items.tolist() for user, items in log[~last].groupby("user_id")["item_id"]}
    for exclude_seen in (True, False):
        lists = model.recommend(histories=histories, exclude_seen=exclude_seen).groupby("user_id")
        run = {name[5:]: dict(zip(rows["item_id"], -1.0 * rows["rank"], strict=True)) for name, rows in lists}
        expected, stored = ir_measures.calc_aggregate(MEASURES.values(), relevant, run), model.evaluate(exclude_seen)
        assert all(expected.values())
        assert stored.loc[0, list(MEASURES)].tolist() == pytest.approx([expected[each] for each in MEASURES.values()])
        assert ("next basket" if baskets else "next item") in stored.loc[0, "protocol"]


def test_a_split_by_time_trains_on_nothing_after_its_cut():
    log = shops.planted(items=40, length=10)
    late = log["timestamp"] > log["timestamp"].quantile(0.6)
    settings = {"data.split": "time", "data.time_share": 0.2}
    model = shops.fit(
        log.assign(item_id=log["item_id"].mask(late, "i40")), model="popularity", settings=settings, items=41
    )
    assert model.summary["training_events"] == (~late).sum()
    assert model.recommend(histories={"visitor": ["i0"]}, k=41, exclude_seen=False)["item_id"].iloc[-1] == "i40"
    assert "split by time (last 20%)" in model.evaluate().loc[0, "protocol"]


@pytest.mark.parametrize("form", [ALONE, {"training.catch_up": False}], ids=["alone", "with evidence"])
def test_catching_up_learns_from_held_out_events_and_keeps_the_figures_from_before(form):
    # Only the test events show that i41 follows i40.
    log = shops.log_of([[*((start + np.arange(4)) % 40), 40, 41] for start in range(120)])
    settings = form | {"training.epochs": 3}
    plain, refitted = (shops.fit(log, settings=settings, items=42, all_data=each) for each in (False, True))
    visitors = {start: [f"i{item}" for item in (*range(start, start + 4), 40)] for start in range(1, 30, 3)}
    assert (refitted.recommend(histories=visitors, k=1)["item_id"] == "i41").mean() >= 0.8
    assert "i41" not in set(plain.recommend(histories=visitors, k=1)["item_id"])
    assert_frame_equal(refitted.evaluate().drop(columns="protocol"), plain.evaluate().drop(columns="protocol"))
    assert refitted.evaluate().loc[0, "protocol"].endswith("before the refit on all data")
    if form is ALONE:
        with pytest.raises(TrieRecError, match="not refitted"):
            refitted.evaluate(beam=33)


def test_given_ids_become_the_first_trie():
    given = shops.catalogue()[["item_id"]].assign(semantic_id=[[item % 7, item // 7] for item in range(40)])
    model = shops.fit(settings=FUSED | {"training.epochs": 0.2}, embeddings=None, semantic_ids=given)
    table = model.semantic_ids().set_index("item_id").loc[given["item_id"]]
    assert table["semantic_id"].tolist() == given["semantic_id"].tolist()
    assert table["semantic_id_2"].map(tuple).is_unique


def test_a_log_alone_gets_ids_from_behaviour():
    model = Recommender(settings=shops.TINY | ALONE | {"training.epochs": 4}, device="cpu").fit(shops.planted())
    assert set(model.health()["part"]) == {"generator-behaviour"}
    assert model.evaluate().loc[0, "ndcg@10"] > 0.8


def test_a_history_of_200_trains():
    log = shops.planted(users=8, length=230)
    model = shops.fit(log, settings=ALONE | {"model.history": 200, "training.epochs": 2})
    losses = model.training_log["loss"]
    assert losses.iloc[-1] < losses.iloc[0]
    history = ["i1"] * 199
    near, other = (model.recommend(histories={"v": [first, *history]}, exclude_seen=False) for first in ("i2", "i3"))
    assert not near["score"].equals(other["score"])


def test_vectors_that_lack_an_item_are_refused():
    with pytest.raises(TrieRecError, match="lack 1 of the 40 items, such as i39"):
        shops.fit(embeddings=shops.vectors(39))


def test_an_untrained_model_says_so():
    with pytest.raises(TrieRecError, match="Call fit"):
        Recommender().evaluate()


def test_training_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    shops.fit(settings=FUSED | {"training.epochs": 0.2})
    assert torch.get_rng_state().equal(before[0]) and (np.random.get_state()[1] == before[1]).all()
