"""The default generator reads what happened, when, and in which context. So does the evidence."""

import numpy as np
import pandas as pd
import pytest
import shops

from trierec import Recommender
from trierec.report import write_report

ITEMS, DAY = 20, 86_400
ALONE = {"evidence.sources": [], "ensemble.habits": False, "training.epochs": 6, "data.split": "leave-one-out"}
CONTEXT = {"data.context_columns": ["device", "noise"], "data.check_context": False}


def log_by(cause):
    """The next item is one or seven further, as the last event's type, the pause after it or the next device says."""
    random, rows = np.random.default_rng(0), []
    for user in range(250):
        item, time, device = random.integers(ITEMS), 1.7e9 + 40 * user, "phone"
        for _ in range(9):
            far = dict(zip(("type", "pause", "device"), random.random(3) < 0.5, strict=True))
            rows.append(
                (f"u{user}", f"i{item}", time, "purchase" if far["type"] else "view", device, random.choice(["a", "b"]))
            )
            item, time = (item + (7 if far[cause] else 1)) % ITEMS, time + (3 * DAY if far["pause"] else 30)
            device = "tablet" if far["device"] else "phone"
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp", "event", "device", "noise"])


@pytest.mark.parametrize("cause", ["type", "pause", "device"])
def test_the_generator_alone_follows(cause):
    model = Recommender(settings=shops.TINY | ALONE | CONTEXT, device="cpu").fit(log_by(cause))
    for far, wanted in ((False, "i4"), (True, "i10")):
        user, is_far = f"new {far}", {each: far and each == cause for each in ("type", "pause", "device")}
        model.observe(
            [{"user_id": user, "item_id": "i3", "timestamp": 1.71e9, "event": "purchase" if is_far["type"] else "view"}]
        )
        request = {
            "at": 1.71e9 + (3 * DAY if is_far["pause"] else 30),
            "context": {"device": "tablet" if is_far["device"] else "phone"},
        }
        assert model.recommend([user], k=1, **request)["item_id"].tolist() == [wanted]


def test_a_run_of_repeats_is_read_once():
    model = Recommender(settings=shops.TINY | ALONE | {"training.epochs": 0.2}, device="cpu").fit(shops.planted())
    once, often = (model.recommend(histories={"v": each}) for each in (["i1", "i2"], ["i1", "i2", "i2", "i2"]))
    pd.testing.assert_frame_equal(once, often)


def test_a_visitor_without_a_past_gets_what_their_context_had_and_the_report_says_what_that_is_worth(tmp_path):
    random, size = np.random.default_rng(0), 3000
    cities = random.integers(10, size=size)
    log = pd.DataFrame({"user_id": random.integers(1500, size=size), "timestamp": 1.7e9 + 60 * np.arange(size)})
    log = log.assign(
        item_id=[f"i{10 * city + random.integers(5)}" for city in cities], device=[f"d{n}" for n in cities]
    )
    log["noise"] = random.choice(["a", "b"], size)
    model = Recommender(settings=shops.TINY | CONTEXT | {"training.epochs": 0.3, "evidence.replayed_events": 1500}).fit(
        log
    )

    def cities_for(device):
        found = model.recommend(context={"device": device}, k=5)
        return {int(id[1:]) // 10 for id in found["item_id"]}, bool(found["fallback"].any())

    assert cities_for("d3") == ({3}, False) and cities_for(None)[1]
    assert len(model.recommend(context={"device": "d3"}, allow=["i10", "i21", "i32"])) == 3
    model.observe([{"user_id": f"v{n}", "item_id": f"i{70 + n % 5}", "device": "new"} for n in range(60)])
    model.save(tmp_path / "shop")
    model = Recommender.load(tmp_path / "shop")
    assert cities_for("new") == ({7}, False)
    worth = model._trained.results["context"]
    assert (
        worth["columns"]["device"]["interval"][0] > 0.2
        and abs(worth["columns"]["noise"]["without"] - worth["ndcg@10"]) < 0.03
    )
    write_report(model, tmp_path / "report.html")
    assert "What the context is worth" in (tmp_path / "report.html").read_text()
