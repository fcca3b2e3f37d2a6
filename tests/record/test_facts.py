"""Training, updating and restoring change weights and never facts, and every reader has all of them."""

import copy
import os
import time

import pandas as pd
import pytest
import shops
from fastapi.testclient import TestClient
from shops import history

from trierec import Recommender, TrieRecError
from trierec.serving import create_app

pytestmark = pytest.mark.both_stores

LOG = shops.planted(users=60).assign(quantity=2)
NOON = "2024-03-01T12:00:00"


def fit(log=LOG, items=None, **settings):
    return Recommender(model="cooccurrence", settings=settings).fit(log, shops.catalogue() if items is None else items)


@pytest.fixture(scope="module")
def model():
    return fit()


@pytest.fixture
def client(folder):
    return TestClient(create_app(folder))


def send(client, *events):
    response = client.post("/events", json={"events": events})
    assert response.status_code == 200, response.text
    return response.json()


def offered(model, user="stranger"):
    return set(model.recommend([user], k=99, exclude_seen=False)["item_id"])


def price(model, item):
    return model.items.set_index("item_id").loc[item, "price"]


def test_a_recalled_item_and_the_servers_users_outlive_a_new_price_and_a_new_training(client, folder):
    send(client, {"user_id": "only-live", "item_id": "i1"})
    client.delete("/items/i5")
    assert client.put("/items", json={"items": [{"item_id": "i5", "price": 1}]}).json()["items"] == 0
    model = Recommender.load(folder)
    model.update()
    model.save(folder)
    fit().save(folder)
    model = Recommender.load(folder)
    assert "i5" not in offered(model) and history(model, "only-live") == ["i1"]
    assert Recommender.imports(folder)["set_aside"].tolist() == [False, True]
    assert client.post("/items/i5/reinstate").json() == {"removed": False} and "i5" in offered(Recommender.load(folder))
    assert client.post("/items/i404/reinstate").status_code == 404


def test_the_commands_remove_reinstate_and_merge(folder, command):
    command("items", "remove", folder, "i5", "i6")
    assert command("items", "reinstate", folder, "i5").out.startswith("39 items")
    assert command("merge", folder, "u1", "u2").code == 0 and len(history(Recommender.load(folder), "u2")) == 16


@pytest.mark.parametrize("returned", [{"quantity": -2}, {"event": "return"}, {"event": "Order Refunded"}], ids=str)
def test_a_mailing_does_not_advertise_what_was_returned_this_morning(client, folder, model, command, returned):
    kept, item = history(model, "u1")[:2]
    send(client, {"user_id": "u1", "item_id": item} | returned, {"user_id": "u1", "item_id": kept, "quantity": -1})
    mailed = command("recommend", folder, "--user", "u1", "-k", 40, "--include-seen").out.split()
    assert item not in mailed and kept in mailed
    assert item not in history(Recommender.load(folder), "u1") and item in offered(Recommender.load(folder), "u2")


def test_an_item_that_is_bought_again_after_its_return_is_no_longer_barred(model):
    model, item = copy.copy(model), history(model, "u1")[0]
    model.observe([{"user_id": "u1", "item_id": item, "quantity": -2}])
    assert item not in offered(model, "u1")
    model.observe([{"user_id": "u1", "item_id": item}])
    assert item in offered(model, "u1") and history(model, "u1").count(item) == 1


def test_a_forget_leaves_the_item_that_the_user_brought(client, folder):
    send(client, {"user_id": "ann", "item_id": "new", "title": "A stool", "price": 24.5})
    assert client.delete("/users/ann").json() == {"forgotten": True}
    assert price(Recommender.load(folder), "new") == 24.5


def test_a_cell_that_is_newer_than_the_export_stays(tmp_path):
    export, folder, now = tmp_path / "items.csv", tmp_path / "shop", time.time()

    def exported(age, price):
        shops.catalogue().assign(price=price).to_csv(export, index=False)
        os.utime(export, (now - age, now - age))
        return export

    fit(items=exported(9000, 1.0)).save(folder)
    TestClient(create_app(folder)).put("/items", json={"items": [{"item_id": "i5", "price": 55}]})
    model = Recommender.load(folder)
    model.update(items=exported(3600, 2.0))
    assert (price(model, "i5"), price(model, "i6")) == (55, 2)
    model.update(items=exported(7200, 3.0))
    assert (price(model, "i5"), price(model, "i6")) == (55, 2)
    model.update(items=export, settings={"updates.exported_at": time.time()})
    assert (price(model, "i5"), price(model, "i6")) == (3, 3)


@pytest.mark.parametrize("order", [1, -1], ids=["live first", "export first"])
@pytest.mark.parametrize(
    ("live", "settings"),
    [
        ({"timestamp": NOON}, {}),
        ({"timestamp": f"{NOON}+01:00"}, {}),
        ({"timestamp": "2024-03-01T11:00:00Z"}, {"data.time_zone": "Europe/Berlin"}),
    ],
    ids=["no type", "local time", "named zone"],
)
def test_a_live_event_and_its_row_of_the_export_are_one_event(tmp_path, live, settings, order):
    model = fit(LOG.assign(event=["view", "view", "purchase"] * 160), **settings)
    row = pd.DataFrame({"user_id": ["v"], "item_id": "i1", "timestamp": NOON, "event": "purchase"})
    for step in [lambda: model.observe([{"user_id": "v", "item_id": "i1"} | live]), lambda: model.update(row)][::order]:
        step()
    model.save(tmp_path)
    for each in (model, Recommender.load(tmp_path)):
        table = each.recommend(["v"], allow=["i1"], exclude_seen=False, columns=["price"])
        assert history(each, "v") == ["i1"] and table["bought_before"].item()


def test_live_events_in_utc_against_an_export_in_local_time_stop_the_update(model):
    model, rows = copy.copy(model), shops.log_of([[1]] * 8).assign(timestamp=lambda log: 1_710_000_001 + 97 * log.index)
    model.observe(rows)
    with pytest.raises(TrieRecError, match=r"(?s)1:00:00 later.*data\.time_zone"):
        model.update(rows.assign(timestamp=rows["timestamp"] + 3600))


def test_every_way_in_reads_times_guests_and_rules_alike(tmp_path):
    rules = {"data.row_rules": {"timestamp": {"lt": "2026-06-01"}}}
    model, events = fit(**rules), [{"user_id": "v", "item_id": "i1", "timestamp": 20260301}]
    events += [{"order_id": "web-1", "item_id": "i2", "timestamp": 20260302}, events[0] | {"timestamp": 20260701}]
    model.save(tmp_path)
    assert send(TestClient(create_app(tmp_path)), *events)["skipped"] == model.observe(events).skipped == 1
    assert shops.events_of(Recommender.load(tmp_path)) == shops.events_of(model)
    assert ("v", "i1", pd.Timestamp("2026-03-01", tz="UTC").timestamp()) in shops.events_of(model)
    assert len(shops.events_of(model)) == len(LOG) + 2


def test_a_visitor_who_logs_in_keeps_their_events_and_is_merged_only_once(client, folder):
    send(client, {"user_id": "anon", "item_id": "i1"})
    assert client.post("/users/merge", json={"from": "anon", "into": "u1"}).json() == {"merged": True}
    send(client, {"user_id": "anon", "item_id": "i2"})
    assert client.post("/users/merge", json={"from": "anon", "into": "u1"}).status_code == 200
    assert "somebody else" in client.post("/users/merge", json={"from": "anon", "into": "u2"}).json()["detail"]
    model = Recommender.load(folder)
    assert history(model, "u1")[8:] == ["i1", "i2"] and "anon" not in set(model.recommend(k=1)["user_id"])


def test_a_model_without_histories_erases_those_of_a_folder_only_if_told_to(folder, command, tmp_path):
    LOG.to_csv(log := tmp_path / "log.csv", index=False)
    training = ("train", log, "--model", "popularity", "--out", folder, "--no-histories")
    refusal = command(*training)
    assert refusal.code == 2 and "--erase-histories" in refusal.err and shops.mentions(folder, "u59")
    assert command(*training, "--erase-histories").code == 0 and not shops.mentions(folder, "u59")


@pytest.fixture(scope="module")
def log():
    log = shops.fashions(users=60)
    return log.assign(timestamp=log["timestamp"] - log["timestamp"].max() + int(time.time()) - 3600)


def with_trends(log):
    return Recommender(settings=shops.TINY | {"training.epochs": 0.1}).fit(log)


@pytest.fixture(scope="module")
def trained(log):
    return with_trends(log)


class TestTrends:
    def first(self, model):
        return model.trending(1)["item_id"].item()

    def rush(self, model, item, **more):
        model.observe([{"user_id": f"crowd{number}", "item_id": item} | more for number in range(300)])
        return self.first(model)

    def test_rows_from_the_future_do_not_freeze_them(self, log):
        model = with_trends(pd.concat([log, log[:4].assign(timestamp=7_400_000_000)]))
        assert self.rush(model, "i33") == "i33"

    @pytest.mark.parametrize("step", [0, 23 * 3600])
    def test_nor_does_a_visitor_whose_clock_is_ahead(self, trained, step):
        model, ahead = copy.copy(trained), time.time() + 12 * 3600
        for number in range(30):
            model.observe([{"user_id": "hasty", "item_id": f"i{number}", "timestamp": ahead + number * (step or 1)}])
        assert model._ready.now <= time.time() and self.rush(model, "i33") == "i33"

    @pytest.mark.parametrize(
        "name",
        ["dislike", "refund", "return", "impression", "view_item_list", "remove_from_cart", "skip", "unlike", "zap"],
    )
    def test_an_event_that_is_no_liking_lifts_nothing(self, trained, name):
        model = copy.copy(trained)
        assert self.rush(model, "i33", event=name) == self.first(trained) != "i33"
        barred = "i33" not in offered(model, "crowd1")
        assert barred == (name in ("dislike", "refund", "return")) and not history(model, "crowd1")

    def test_an_unknown_type_is_reported_and_counts_once_it_has_a_role(self, trained, tmp_path):
        trained.save(tmp_path)
        events = [{"user_id": f"crowd{number}", "item_id": "i33", "event": "zap"} for number in range(300)]
        assert send(TestClient(create_app(tmp_path)), *events)["unknown_types"] == ["zap"]
        model = Recommender.load(tmp_path)
        model.update(settings={"data.event_roles": {"zap": "interest"}, "training.epochs": 0.1})
        model.save(tmp_path)
        assert self.first(Recommender.load(tmp_path)) == "i33"

    def test_a_mistyped_id_is_shown_only_once_several_users_have_had_it(self, trained):
        listed = copy.copy(trained).add_items(pd.DataFrame({"item_id": ["i3"], "title": "Lamp"}))
        for model, others in ((copy.copy(trained), []), (listed, ["b"])):
            model.observe([{"user_id": user, "item_id": "i3x"} for user in ["a"] * 40 + others])
            assert "i3x" not in offered(model)
            model.observe([{"user_id": "c", "item_id": "i3x"}])
            assert "i3x" in offered(model)


def test_a_log_of_impressions_trains_on_the_other_events_alone():
    shown = shops.log_of([[39] * 5] * 60).assign(event="impression")
    clicks = LOG.assign(event="click")
    model = fit(pd.concat([clicks, shown]))
    assert model.summary["dropped"] == {"only shown": 300} and model.recommend().equals(fit(clicks).recommend())


def test_training_into_a_used_folder_doubles_no_live_event(client, folder):
    send(client, {"user_id": "v", "item_id": "i3"}, {"user_id": "v", "item_id": "i4", "timestamp": f"{NOON}.25"})
    rows = pd.DataFrame({"user_id": "v", "item_id": ["i4", "i3"], "timestamp": [1_709_294_400, int(time.time()) - 2]})
    fit(pd.concat([LOG, rows])).save(folder)
    assert history(Recommender.load(folder), "v") == ["i4", "i3"]


def test_a_live_event_that_comes_after_its_row_in_whole_seconds_counts_once(model, tmp_path):
    model, row = copy.copy(model), LOG.iloc[0].to_dict()
    assert model.observe([row | {"timestamp": row["timestamp"] + 0.25}]).duplicates == 1
    model.save(tmp_path)
    assert len(history(Recommender.load(tmp_path), "u0")) == 8


def test_setting_an_import_aside_takes_back_the_column_that_it_brought(folder):
    model = Recommender.load(folder)
    model.update(items=shops.catalogue().assign(stock=0))
    model.save(folder)
    assert model.items.empty
    Recommender.set_aside(folder, Recommender.imports(folder)["name"][0])
    assert Recommender.load(folder).items.shape == (40, 4)


def test_the_only_import_can_be_replaced_by_a_corrected_one(folder):
    Recommender.set_aside(folder, Recommender.imports(folder)["name"][0])
    model = Recommender.load(folder)
    assert model.update(LOG, shops.catalogue()).new_events == len(LOG) and len(model.items) == 40


def test_a_forgotten_user_does_not_come_back_in_another_spelling():
    numbers = LOG.assign(user_id=LOG["user_id"].str[1:].astype(int))
    model = fit(numbers.assign(user_id=numbers["user_id"].map("{:05}".format))).forget(["00007"])
    assert model.update(numbers).new_events == 0


def test_a_barred_event_leaves_no_trace_and_a_forget_knows_the_servers_merges(client, folder):
    model, event = Recommender.load(folder), {"user_id": "anon-77", "item_id": "i1", "timestamp": NOON}
    send(client, event)
    client.post("/users/merge", json={"from": "anon-77", "into": "u1"})
    model.forget(["u1"]).save(folder)
    assert send(TestClient(create_app(folder)), event)["skipped"] == 1 and not shops.mentions(folder, "anon-77")


def test_whoever_trained_a_model_keeps_the_imports_of_later_updates_when_saving_again(tmp_path):
    (trainer := fit()).save(tmp_path)
    nightly = Recommender.load(tmp_path)
    nightly.update(shops.planted(users=70))
    nightly.save(tmp_path)
    trainer.remove_items(["i1"]).save(tmp_path)
    assert len(shops.events_of(Recommender.load(tmp_path))) == 70 * 8


def test_a_training_afresh_that_is_due_does_not_keep_that_nights_settings(model):
    model, log = copy.copy(model), shops.planted(users=150).rename(columns={"user_id": "who"})
    assert model.update(log, settings={"data.user_column": "who"}).verdict == "fresh"
    assert model.update(LOG).new_events == 0


def test_a_new_price_does_not_bring_a_retired_item_back(client, folder):
    model = Recommender.load(folder)
    model.update(items=shops.catalogue(39), settings={"updates.complete_catalogue": True})
    model.save(folder)
    client.put("/items", json={"items": [{"item_id": "i39", "price": 1}]})
    assert "i39" not in offered(Recommender.load(folder))


def test_one_mistyped_id_does_not_turn_integer_ids_into_text():
    model = Recommender(model="cooccurrence").fit(LOG.assign(item_id=LOG["item_id"].str[1:].astype(int)))
    for users, kind in ((["a"], "i"), (["b", "c"], "O")):
        model.observe([{"user_id": user, "item_id": "12x"} for user in users])
        model.update()
        assert model.items["item_id"].dtype.kind == kind


def test_reasons_are_given_after_a_merge_of_two_stored_users(model, tmp_path):
    copy.copy(model).merge_users({"u1": "u2"}).save(tmp_path)
    assert Recommender.load(tmp_path).recommend(["u2"], explain=True)["reason"].notna().any()


def test_an_update_does_not_add_the_items_that_were_only_ever_returned():
    rows = {"user_id": "u1", "item_id": ["fee", "lamp", "lamp"], "quantity": [-1, 1, -1]}
    model = fit(pd.concat([LOG, pd.DataFrame(rows).assign(timestamp=LOG["timestamp"].max() + pd.Series([1, 2, 3]))]))
    outcome = model.update(LOG[-1:].assign(timestamp=LOG["timestamp"].max() + 10))
    assert (outcome.new_events, outcome.new_items) == (1, 0)
