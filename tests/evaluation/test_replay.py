import copy
import json

import numpy as np
import pytest
import shops

from trierec import Recommender, TrieRecError
from trierec.evaluation import replay
from trierec.model import intake

LOG = shops.fashions(items=60, new_each_day=True)
LATER = LOG["timestamp"] > LOG["timestamp"].quantile(0.85)
QUICK = {"search.replay_requests": 60, "training.epochs": 1}


@pytest.fixture(scope="module")
def model():
    return Recommender(settings=shops.TINY | QUICK, device="cpu").fit(LOG[~LATER])


def test_the_live_model_finds_what_the_frozen_one_cannot_know_and_is_left_as_it_was(model):
    before = model.recommend()
    table = model.evaluate(replay=LOG[LATER])
    recall = table.set_index("model")["recall@5"]
    assert recall["default"] > 0.5 > recall["default, frozen"] and recall["live trend, half-life 10"] > 0.4
    assert table["protocol"].str.startswith("replay, next new item, seen items dropped").all()
    assert len(table.attrs["periods"]) == 5 and model.recommend().equals(before)
    assert model.evaluate(replay=LOG).drop(columns="protocol").equals(table.drop(columns="protocol"))


def test_a_replay_gives_the_lists_of_a_stream_of_single_events(model):
    trained, stream, log = model._trained, copy.copy(model), LOG[LATER].sort_values("timestamp")
    rows = intake.events_in(trained, log)[0].events
    asked, lists = replay.drawn(replay.requests_in(trained, rows, True), 60), []
    ranked = replay.replay(trained, rows, asked, True, lambda *_: None).ranked["live"]
    for row, event in enumerate(log.to_dict("records")):
        if row in asked:
            lists.append(stream.recommend([event["user_id"]], at=event["timestamp"])["item_id"].tolist())
        stream.observe([event])
    ids = stream._trained.items["item_id"]
    assert len(lists) == 60 and lists == [ids[items].tolist() for items in ranked]
    assert len(ids) > len(trained.items)


def test_on_random_events_a_replay_stays_at_chance():
    log = shops.noise(users=300, items=100, length=6)
    later = log["timestamp"] > log["timestamp"].quantile(0.85)
    model = shops.fit(log[~later], settings=QUICK | {"search.replay_requests": 250}, items=100)
    assert model.evaluate(replay=log[later])["recall@10"].between(0.04, 0.18).all()


def test_only_a_new_item_of_a_user_with_a_past_is_asked_about(model):
    own = LOG[~LATER].iloc[0]
    events = [(own["user_id"], own["item_id"]), ("v", "i1"), ("v", "i1"), ("v", "never-seen")]
    log = [{"user_id": u, "item_id": i, "timestamp": 1.75e9 + n} for n, (u, i) in enumerate(events)]
    dropped, kept = (model.evaluate(each, replay=log).iloc[0] for each in (True, False))
    assert (dropped["users"], dropped["recall@10"], kept["users"]) == (1, 0, 3)
    with pytest.raises(TrieRecError, match="no event to ask about"):
        model.evaluate(replay=LOG[~LATER])
    with pytest.raises(TrieRecError, match="time of every event"):
        model.evaluate(replay=LOG[LATER].drop(columns="timestamp"))


def test_the_commands_replay(command, tmp_path):
    LOG[~LATER].to_csv(tmp_path / "log.csv", index=False)
    LOG[LATER].to_csv(tmp_path / "later.csv", index=False)
    settings = [word for key, value in (shops.TINY | QUICK).items() for word in ("--set", f"{key}={json.dumps(value)}")]
    trained = command("train", tmp_path / "log.csv", "--split", "time", "--out", tmp_path / "shop", *settings)
    assert "replay, next new item" in trained.out and "live cooccurrence" in trained.out
    figures = json.loads(command("evaluate", tmp_path / "shop", "--replay", tmp_path / "later.csv", "--json").out)
    assert figures["ndcg@10"] > figures["parts"]["default, frozen"]["ndcg@10"]
    assert np.diff([each["until"] for each in figures["periods"]]).min() > 0
