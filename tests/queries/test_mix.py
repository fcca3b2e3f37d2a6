import json
import math

import numpy as np
import pandas as pd
import pytest
import shops
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from trierec import Recommender
from trierec.kernels.shortlists import top_of
from trierec.queries.merchandising import Rules, arrange
from trierec.queries.mix import mixed
from trierec.serving import create_app

COUNTING = {"ensemble.tries": [], "ensemble.dense": 0, "training.catch_up": False}


def regulars(users=120):
    """Each order has ten of the customer's twelve staples, and the next item of a series."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        staples, start = random.choice(40, 12, replace=False), random.integers(20)
        for order in range(6):
            items = [*random.choice(staples, 10, replace=False), 40 + (start + order) % 20]
            rows += [(f"u{user}", f"i{item}", 1_700_000_000 + 86_400 * order + user) for item in items]
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    return pd.concat([log, pd.DataFrame([("late", "i0", 1_701_000_000)], columns=log.columns)], ignore_index=True)


@pytest.fixture(scope="module")
def model():
    return shops.fit(regulars(), settings=COUNTING, items=60)


def repeats_in(model, **asked):
    lists = model.recommend([f"u{n}" for n in range(20)], columns=[], **asked)
    return lists.groupby("user_id")["bought_before"].sum()


@given(st.integers(0, 10_000), st.integers(0, 10), st.integers(1, 30), st.integers(0, 30))
def test_two_top_lists_give_the_list_that_is_filled_place_by_place(seed, tenths, k, count):
    random, share = np.random.default_rng(seed), tenths / 10
    scores, bought, passing = random.normal(size=30), random.permutation(30)[:count], random.random(30) < 0.8
    is_new = ~np.isin(np.arange(30), bought)
    items, _ = mixed(top_of(scores, k, passing), top_of(scores, k, passing & is_new), bought, share)
    filled, _ = arrange(lambda n, mask: top_of(scores, n, mask), Rules(repeat_share=share), passing, bought, k, 3)
    assert items.tolist() == filled.tolist()
    assert len(items) == min(k, passing.sum())
    for size in range(1, len(items) + 1):
        new = is_new[items[:size]].sum()
        assert size - new <= -(-tenths * size // 10) or new == (passing & is_new).sum()


def test_the_chosen_share_scales_with_the_list_and_max_repeats_replaces_it(model):
    share = model.settings.search.repeat_share
    assert 0 < share < 1
    assert repeats_in(model, max_repeats=10).max() == 10
    for k in (5, 10):
        assert repeats_in(model, k=k).max() == math.ceil(share * k)
    assert repeats_in(model, boost={"where": {"brand": "Alder"}, "factor": 2}).max() == math.ceil(share * 10)


@pytest.mark.parametrize("rules", [{}, {"max_per": {"brand": 9}}], ids=str)
def test_pages_of_the_mix_neither_repeat_nor_skip(model, rules):
    pages = pd.concat([model.recommend(user="u1", k=3, offset=offset, **rules) for offset in range(0, 18, 3)])
    assert pages["item_id"].tolist() == model.recommend(user="u1", k=18, **rules)["item_id"].tolist()


def test_other_shelves_and_a_list_with_nothing_new_are_not_limited(model):
    free = model.recommend(user="u1", k=60, max_repeats=60)["item_id"].tolist()
    own = model.buy_again(["u1"])["item_id"].tolist()
    assert set(model.rerank(free, user="u1", k=10)["item_id"]) == set(free[:10])
    assert model.recommend(user="u1", allow=own)["item_id"].tolist() == own
    assert len(own) == 10


def test_the_figures_are_those_of_the_lists_that_are_served(model):
    log, figures = regulars().query("user_id != 'late'"), model.evaluate()
    is_last = log["timestamp"] == log.groupby("user_id")["timestamp"].transform("max")
    trial = model._trained.trial
    lists = dict(zip(trial.ids[trial.ranked["user_num"]], trial.ranked["seen_kept"], strict=True))
    before = log[~is_last].groupby("user_id")["item_id"].agg(set)
    most = max(len(before[user] & set(model.items["item_id"][own])) for user, own in lists.items())
    assert most == math.ceil(10 * model.settings.search.repeat_share)
    served, free = figures.attrs["slices"], figures.attrs["mix"]["slices"]
    assert served["new items"]["recall@10"] > free["new items"]["recall@10"]
    assert served["repeats"]["recall@10"] < free["repeats"]["recall@10"]


def test_the_commands_and_the_server_give_the_same_mix(model, folder, command, tmp_path):
    wanted = model.recommend(user="u1")["item_id"].tolist()
    assert command("recommend", folder, "--out", tmp_path / "mailing.csv").code == 0
    assert pd.read_csv(tmp_path / "mailing.csv").query("user_id == 'u1'")["item_id"].tolist() == wanted
    with TestClient(create_app(folder)) as client:
        asked = {"user_id": "u1", "at": model._trained.activity.newest}
        assert [each["item_id"] for each in client.post("/recommend", json=asked).json()["items"]] == wanted
    printed = command("evaluate", folder).out
    assert all(words in printed for words in ("past purchases in at most", "New items (", "Repeats (", "Without the"))
    assert json.loads(command("evaluate", folder, "--json").out)["mix"]["share"] < 1


def test_no_share_is_chosen_for_a_method_or_where_seen_items_are_dropped():
    assert Recommender(model="repeat").fit(regulars()).settings.search.repeat_share is None
    dropping = shops.fit(regulars(40), settings=COUNTING | {"data.exclude_seen": True}, items=60)
    assert dropping.settings.search.repeat_share is None
