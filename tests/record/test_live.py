import copy
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import shops
from pandas.testing import assert_frame_equal

from trierec import Recommender, TrieRecError

NOW = shops.fashions()["timestamp"].max()


@pytest.fixture(scope="module")
def trained():
    return shops.fit(shops.fashions(), "default", settings={"evidence.replayed_events": 1500})


@pytest.fixture
def model(trained):
    return copy.copy(trained)


def events(*rows, start=NOW + 1):
    return pd.DataFrame(rows, columns=["user_id", "item_id"]).assign(timestamp=start + np.arange(len(rows)))


def top(model, user, k=3, **more):
    return model.recommend([user], k, **more)["item_id"].tolist()


def rush(item, count=60, start=NOW + 1):
    return events(*((f"crowd{number}", item) for number in range(count)), start=start)


def test_the_next_answer_follows_the_users_own_event(model, trained):
    first = top(model, "u1")[0]
    assert model.recommend(["stranger"])["fallback"].all()
    assert model.observe(events(("u1", first), ("stranger", "i7"))).events == 2
    assert first not in top(model, "u1", 40) and not model.recommend(["stranger"])["fallback"].any()
    assert top(trained, "u1")[0] == first and "stranger" in set(model.recommend(k=1)["user_id"])


def test_trends_follow_other_users_events_and_an_unknown_item_is_taken_in(model):
    ids = model.semantic_ids()
    assert model.observe(rush("brand-new")).new_items == 1
    assert "brand-new" in top(model, "u1") and top(model, "nobody", 1) == ["brand-new"]
    assert model.semantic_ids()[:40].equals(ids) and len(model.semantic_ids()) == 41


def test_cooccurrence_follows_other_users_events(model):
    def rank_after(item):
        table = model.recommend(histories={"v": [item]}, k=40, explain=True).set_index("item_id")
        return table.loc["i31", ["rank", "reason"]].tolist()

    model.observe(events(*((f"pair{number}", item) for number in range(40) for item in ("i3", "i31"))))
    model.observe(rush("i20", 200, NOW + 100))
    assert rank_after("i3")[0] < rank_after("i9")[0]


def test_a_new_item_with_text_gets_its_place_in_the_trie(monkeypatch):
    shops.embed_by_hash(monkeypatch)
    model = shops.fit(embeddings=None, settings={"ensemble.tries": ["content"], "training.epochs": 0.2})
    model.observe(events(("u1", "twin")).assign(title="Thing number 8", brand="Alder"))
    ids = model.semantic_ids().set_index("item_id")["semantic_id"]
    assert ids["twin"][:-1] == ids["i8"][:-1] and model.items["title"].iloc[-1] == "Thing number 8"


def test_an_event_sent_twice_counts_once_even_after_saving(model, tmp_path):
    log = rush("i5")
    model.observe(log)
    before = model.recommend(["u1", "crowd3"])
    model.save(tmp_path)
    for each in (model, Recommender.load(tmp_path)):
        outcome = each.observe(pd.concat([log, shops.fashions()[:50]]))
        assert (outcome.events, outcome.duplicates) == (0, 110)
        assert_frame_equal(each.recommend(["u1", "crowd3"]), before)
    assert model.update(log, settings={"training.epochs": 0.1}).new_events == 0


def test_the_answers_do_not_depend_on_how_late_events_are_batched(model, trained):
    random, other = np.random.default_rng(0), copy.copy(trained)
    log = events(*((f"u{n % 17}", f"i{item}") for n, item in enumerate(random.integers(44, size=150))))
    log["timestamp"] += random.integers(-9 * 86_400, 1000, len(log))
    other.observe(log)
    for row in range(len(log)):
        model.observe(log[row : row + 1] if row % 9 == 0 else log[row : row + 1].to_dict("records"))
    assert_frame_equal(model.recommend(), other.recommend())


def test_a_late_event_goes_in_its_place(model):
    model.observe(events(("v", "i3"), start=NOW + 500))
    model.observe(events(("v", "i2"), start=NOW + 100))
    query = model._ready.query("v")
    assert model.items["item_id"][query.items].tolist() == ["i2", "i3"] and query.at == NOW + 500


@pytest.mark.parametrize("when", ["2999-01-01T00:00:00Z", "1970-01-02T00:00:00Z", None])
def test_an_absurd_or_missing_time_does_not_wipe_out_the_trends(model, when):
    model.observe(rush("i33"))
    odd = [{"user_id": "odd", "item_id": "i2", "timestamp": when}]
    assert model.observe(odd).events == 1 and model.observe(odd).events == (when is None)
    assert top(model, "nobody", 1) == ["i33"] and "i33" in top(model, "u1")
    assert model._ready.now <= time.time() + 1


def test_a_model_left_idle_for_a_month_still_follows_its_trends(model):
    model.observe(rush("i33"))
    assert "i33" in top(model, "u1", at=NOW + 30 * 86_400)


def test_at_reads_no_later_event_and_may_be_written_in_any_way(model):
    model.observe(events(("v", "i3"), ("v", "i4"), start=NOW + 10))
    assert "i4" in top(model, "v", 40, at=NOW + 10) and "i4" not in top(model, "v", 40)
    assert model.recommend(["v"], at=NOW)["fallback"].all()
    moment = pd.Timestamp(NOW + 5000, unit="s", tz="UTC")
    for at in (moment, moment.isoformat(), moment.to_datetime64(), str(NOW + 5000), (NOW + 5000) * 1000):
        assert_frame_equal(model.recommend(["v"], at=at), model.recommend(["v"], at=NOW + 5000))
    assert not model.recommend(["v"], at=moment).equals(model.recommend(["v"]))


def test_no_history_makes_room_unless_it_is_kept_in_memory_alone(tmp_path, caplog):
    model = shops.fit(model="popularity", settings={"live.room": 1000, "live.new_items": 2})
    model.save(tmp_path, histories=False)
    bare = Recommender.load(tmp_path)
    for night in range(5):
        for each in (model, bare):
            each.observe(events(*((f"n{night}-{n}", "i1") for n in range(400)), start=NOW + night * 2000))
    assert len(shops.events_of(model)) == 1200 + 2000
    assert 400 <= len(shops.events_of(bare)) <= 1000 and shops.history(bare, "n4-0") == ["i1"]
    outcome = model.observe(events(*(("u1", f"new{n}") for n in range(5))))
    assert (outcome.new_items, outcome.skipped) == (2, 3) and "live.new_items" in caplog.text
    assert model.update(fresh=False).new_items == 3 and shops.history(model, "u1")[-5:] == [f"new{n}" for n in range(5)]


def test_a_very_long_history_is_cut_for_the_ranker_and_stays_seen(model):
    model.observe(events(("bot", "i7"), *(("bot", f"i{n % 5}") for n in range(5000))))
    assert len(shops.history(model, "bot")) < 5000 and "i7" not in top(model, "bot", 40, exclude_seen=True)


def test_threads_lose_no_event_and_no_removal(model):
    def work(number):
        model.observe(events((f"t{number}", "i1")))
        model.remove_items([f"i{number}"])
        return len(model.recommend(["u1"], k=1))

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(24))) == {1}
    assert len(model.items) == 16 and model.recommend(k=1)["user_id"].str.startswith("t").sum() == 24


def test_a_model_without_histories_learns_of_users_live(trained, tmp_path):
    trained.save(tmp_path, histories=False)
    model = Recommender.load(tmp_path)
    model.observe(events(("v", "i3")))
    assert "i3" not in top(model, "v", 40) and not model.recommend(["v"])["fallback"].any()


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.observe(["u1", "i1"]),
        lambda model: model.observe([{"user_id": "u1"}]),
        lambda model: model.recommend(["u1"], at="soon"),
        lambda model: model.recommend(["u1"], at=[1, 2]),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(model, trained, call):
    with pytest.raises(TrieRecError):
        call(model)
    assert_frame_equal(model.recommend(["u1"]), trained.recommend(["u1"]))
