"""A log with real times is split by time, learned from by replay, and judged by it."""

import logging
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import shops

from trierec import Recommender, compare
from trierec.config.data import DataSettings
from trierec.data.sequences import Sequences
from trierec.evaluation.requests import draw
from trierec.evaluation.rivals import BLEND, NEIGHBOURS
from trierec.report import write_report
from trierec.training import weigher
from trierec.training.first_day import fixed_weighting

LOG = shops.fashions(users=900, items=60, length=7, new_each_day=True).sort_values("timestamp", ignore_index=True)
QUICK = shops.TINY | {"training.epochs": 1, "search.replay_requests": 240, "evidence.replayed_events": 1200}


def fit(log=LOG, model=None, **settings):
    return Recommender(model=model, settings=QUICK | settings, device="cpu").fit(log)


@pytest.fixture(scope="module")
def model():
    return fit()


def test_by_default_the_test_is_a_replay_beside_the_rivals(model, tmp_path):
    table = model.replayed
    ndcg = table.set_index("model")["ndcg@10"]
    assert model.settings.data.split == "time" and "replay" in model.evaluate()["protocol"][0]
    assert {NEIGHBOURS, BLEND, "live cooccurrence"} < set(ndcg.index) and ndcg[table.attrs["rival"]] == ndcg[2:].max()
    assert ndcg["default"] > max(ndcg["default, frozen"], 0.6)
    low, high = table.attrs["intervals"]["ndcg@10"]
    assert low < ndcg["default"] < high
    write_report(model, tmp_path / "report.html")
    assert "the strongest rival" in (page := (tmp_path / "report.html").read_text()) and NEIGHBOURS in page


def test_the_saved_networks_know_the_items_of_the_held_out_periods(model):
    assert model._trained.ensemble.counts.min() > 0 and not model._trained.results["replay"]["slices"].keys() <= {
        "sold before"
    }


@pytest.mark.parametrize(
    ("log", "settings"),
    [(LOG, {"data.split": "leave-one-out"}), (LOG.assign(timestamp=range(len(LOG))), {}), (LOG[:900], {})],
    ids=["asked for", "no real times", "too short"],
)
def test_leave_one_out_stays(log, settings):
    assert fit(log, "popularity", **settings).evaluate()["protocol"][0].startswith("leave-one-out")


def test_a_method_gets_the_same_split_so_the_two_can_be_compared(model):
    recall = compare([fit(model="popularity"), model]).metrics["recall@10"]
    assert recall.iloc[1] > recall.iloc[0] + 0.3


def test_no_test_event_has_a_say_in_the_validation_figures(model):
    changed, last = LOG.copy(), LOG.index[-len(LOG) // 10 + 2 :]
    changed.loc[last, "user_id"] = np.random.default_rng(0).permutation(changed.loc[last, "user_id"])
    ours, theirs = (each._trained.results for each in (model, fit(changed)))
    assert ours["validation_replay"]["metrics"] == theirs["validation_replay"]["metrics"]
    assert ours["replay"]["metrics"] != theirs["replay"]["metrics"]


def test_training_says_when_a_rival_wins_on_validation(monkeypatch, caplog):
    def backwards(examples, names, *_):
        fixed = fixed_weighting(names)
        fixed.arrays["direct.weight"] *= -1
        return fixed

    monkeypatch.setattr(weigher, "fit_weighting", backwards)
    with caplog.at_level(logging.WARNING):
        fit(**{"training.catch_up": False})
    assert "On validation, a plain method is ahead" in caplog.text and "loses to" in caplog.text


def test_an_update_refreshes_the_weighting(model):
    later = LOG[-1500:].assign(timestamp=LOG["timestamp"] + 9 * 86_400, user_id="new-" + LOG["user_id"])
    later = pd.concat([later, later.assign(user_id="other-" + later["user_id"], timestamp=later["timestamp"] + 7)])
    updated = deepcopy(model)
    assert updated.update(later, settings={"updates.checks": False}, fresh=False).accepted
    old, new = (each._trained.ensemble.weighting for each in (model, updated))
    assert old.names == new.names and not np.allclose(old.arrays["direct.weight"], new.arrays["direct.weight"])


@pytest.mark.parametrize("is_ordered", [True, False])
def test_the_next_line_of_a_basket_counts_most_only_if_the_order_of_lines_says_something(is_ordered):
    random = np.random.default_rng(0)
    baskets = random.integers(100, size=(100, 1)) + random.integers(1, 3, (100, 8)).cumsum(1)
    baskets = baskets if is_ordered else random.permuted(baskets, axis=1)
    events = Sequences(np.arange(0, 801, 8), baskets.ravel(), np.repeat(1.7e9 + np.arange(100), 8), np.arange(100))
    asked = draw(events, np.ones(800, bool), 200, DataSettings(baskets=True), random)
    expected = [baskets[each.history.user, len(each.history.items)] if is_ordered else -1 for each in asked]
    assert len(asked) == 200 and [each.first for each in asked] == expected
