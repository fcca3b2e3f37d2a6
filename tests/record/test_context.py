"""Context and attributes, from files, events and requests to the tokens that a ranker reads."""

import numpy as np
import pandas as pd
import pytest
import shops
from fastapi.testclient import TestClient

from trierec import Recommender, TrieRecError
from trierec.config.data import DataSettings
from trierec.data.attributes import read_users
from trierec.data.context import token, value_text
from trierec.data.events import events_of
from trierec.evaluation.replay import replay
from trierec.progress import silent
from trierec.serving import create_app

RANDOM = np.random.default_rng(0)
LOG = shops.planted(users=60)
LOG = LOG.assign(device=RANDOM.choice(["Phone", "desk", None], len(LOG)), spend=RANDOM.random(len(LOG)).round(3) * 100)
USERS = pd.DataFrame({"user_id": [f"u{n}" for n in range(62)], "country": ["FR", "NA"] * 31, "age": range(18, 80)})
USERS = USERS.assign(email=USERS["user_id"] + "@example.com")
SETTINGS = {"data.context_columns": ["device", "spend"], "training.epochs": 0.1}
NOW = 1_710_000_000


def fit(log=LOG, users=USERS, **settings):
    return shops.fit(log, settings=SETTINGS | {f"data.{name}": each for name, each in settings.items()}, users=users)


@pytest.fixture(scope="module")
def model():
    return fit()


def tokens(model, **values):
    data = model.settings.data
    return [token(name, value_text(values.get(name), name), data) for name in data.token_columns]


def asked(model, user):
    return model._ready.query(user).context.tolist()


def held(model, user):
    ids, events, _ = model._trained.histories.table()
    return events.context[events.rows == ids.tolist().index(user)].tolist()


def expected(model, user):
    rows = LOG.merge(USERS)
    return [tokens(model, **row) for row in rows[rows["user_id"] == user].to_dict("records")]


def test_each_event_has_its_context_and_its_users_attributes(model, folder):
    data = model.settings.data
    assert data.token_columns == ["device", "spend", "country", "age"] and set(data.buckets) == {"spend", "age"}
    assert tokens(model, device=" PHONE ", age=30.0) == tokens(model, device="phone", age="31")
    assert tokens(model, age=18) != tokens(model, age=79) and tokens(model, country="NA")[2] != 0
    for each in (model, Recommender.load(folder)):
        events, number = each._trained.split.sequences, each._trained.trial.ids.tolist().index("u3")
        assert held(each, "u3") == events.context[events.rows == number].tolist() == expected(model, "u3")
        assert asked(each, "u61") == tokens(model, country="NA", age=79) and not any(asked(each, "stranger"))
    assert not shops.mentions(folder, "example.com")


def test_a_cut_log_keeps_the_values_of_the_events_that_stay():
    log = pd.concat([LOG[:1].assign(user_id="passer-by"), LOG], ignore_index=True)
    model = fit(log.assign(query=log["item_id"] + " please"), keep_last=5, k_core=2, buckets={"age": [40]})
    assert held(model, "u3") == expected(model, "u3")[-5:] and model.settings.data.buckets == {"age": [40]}
    events = model._own_shop.record.known().events.to_pandas()
    assert (events["query"].astype("str") == events["item_id"].astype("str") + " please").all()


def test_live_facts_outlast_saves_merges_backups_updates_and_training_afresh(folder, tmp_path):
    model = Recommender.load(folder)
    model.observe([{"user_id": "v", "item_id": "i1", "timestamp": NOW, "context": {"device": "watch"}, "age": 20}])
    model.observe(pd.DataFrame({"user_id": ["v"], "item_id": "i2", "timestamp": NOW + 1, "Device": "tv"}))
    model.set_users([{"user_id": "v", "country": "PE"}, {"user_id": "u1", "age": None}]).merge_users({"v": "w"})
    model.save(folder)
    Recommender.backup(folder, tmp_path / "copy")
    updated, afresh = Recommender.load(tmp_path / "copy"), Recommender.load(folder)
    export = pd.DataFrame({"user_id": ["v"], "item_id": "i1", "timestamp": NOW, "spend": None})
    updated.update(pd.concat([LOG, export]))
    afresh.update(fresh=True)
    for each in (model, Recommender.load(folder), updated, afresh):
        assert held(each, "w") == [tokens(each, device=name, country="PE", age=20) for name in ("watch", "tv")]
        assert asked(each, "v") == tokens(each, country="PE", age=20) and asked(each, "u1") == tokens(
            each, country="NA"
        )


def test_an_update_takes_a_newer_table_and_training_afresh_takes_new_columns(command, tmp_path):
    shops.fit(LOG, settings={"training.epochs": 0.1}).save(folder := tmp_path / "model")
    LOG.to_csv(log := tmp_path / "log.csv", index=False)
    USERS.to_csv(users := tmp_path / "users.csv", index=False)
    flags = ("--from", folder, "--users", users, "--context", "device")
    assert "--fresh" in command("train", log, *flags).err
    assert command("train", log, *flags, "--fresh").code == 0
    model = Recommender.load(folder)
    assert held(model, "u3") == expected(model, "u3") and len(asked(model, "u3")) == 3
    model.update(users=USERS.assign(country=USERS["country"].mask(USERS.index == 3, "PE")))
    assert asked(model, "u3") == tokens(model, country="PE", age=21)
    assert model._own_shop.record.imports[-1].attributes.rows == 1
    users.write_text("Customer ID;Country\nu4;CL\n")
    assert command("set-users", folder, users).code == 0
    assert asked(Recommender.load(folder), "u4") == tokens(model, country="CL", age=22)
    assert command("recommend", folder, "--context", "device=phone").out.count("(visitor)") == 10
    assert "Did you mean 'device'" in command("recommend", folder, "--context", "devise=phone").err


def test_forgetting_leaves_no_byte_and_no_table_brings_it_back(tmp_path):
    own = LOG["user_id"] == "u3"
    log = LOG.assign(device=LOG["device"].mask(own, "zeppelin"), query=pd.Series("unicycle", LOG.index).where(own))
    users = USERS.assign(country=USERS["country"].mask(USERS.index == 3, "atlantis"))
    fit(log, users).save(tmp_path)
    secrets = ("zeppelin", "unicycle", "atlantis", "periscope", "marzipan", "lemuria")
    with TestClient(create_app(tmp_path)) as client:
        event = {"user_id": "u3", "item_id": "i1", "query": "marzipan", "context": {"device": "periscope"}}
        assert client.post("/events", json={"events": [event]}).json()["events"] == 1
        assert client.put("/users", json={"users": [{"user_id": "u3", "country": "lemuria"}]}).json() == {"users": 1}
        assert all(shops.mentions(tmp_path, each) for each in secrets)
        model = Recommender.load(tmp_path)
        assert asked(model, "u3") == tokens(model, country="lemuria", age=21)
        assert client.delete("/users/u3").json()["forgotten"] and client.delete("/users/u61").json()["forgotten"]
        assert client.put("/users", json={"users": [{"user_id": "u3", "country": "lemuria"}]}).json() == {"users": 0}
    model.update(log, users=users)
    model.save(tmp_path)
    assert not any(shops.mentions(tmp_path, each) for each in secrets)
    assert not any(asked(model, "u3")) and not any(asked(Recommender.load(tmp_path), "u61"))


def test_a_model_without_histories_keeps_no_attribute(model, tmp_path):
    model.save(tmp_path, histories=False)
    with TestClient(create_app(tmp_path)) as client:
        assert client.put("/users", json={"users": [{"user_id": "u3", "country": "lemuria"}]}).json() == {"users": 1}
    assert not shops.mentions(tmp_path, "lemuria") and not shops.mentions(tmp_path, "u61")


def test_a_requests_context_reaches_the_ranker_on_every_list(model, monkeypatch):
    seen, top = [], type(ranker := model._trained.ensemble.ranker).rank
    monkeypatch.setattr(type(ranker), "rank", lambda *a, **k: seen.append(a[1][0].context.tolist()) or top(*a, **k))
    context = {"Device": "new thing", "age": 79, "spend": None}
    model.recommend(["u0"], context=context)
    model.buy_again(["u0"], context=context)
    model.rerank(["i1", "i2"], "u0", context=context)
    assert seen == [tokens(model, device="new thing", country="FR", age=79)] * 3
    for faulty, message in (({"devise": 1}, "Did you mean 'device'"), ({"device": [1]}, "one value"), (3, "mapping")):
        with pytest.raises(TrieRecError, match=message):
            model.recommend(["u0"], context=faulty)


def test_a_replay_asks_with_each_events_tokens(model, monkeypatch):
    trained = model._trained
    later = trained.histories.events.take(np.arange(2))
    events = events_of(later, pd.Series(["a", "b"]), trained.items["item_id"], ())
    queries = []
    monkeypatch.setattr("trierec.evaluation.replay.Rivals.lists", lambda _, model, query: queries.append(query) or {})
    replay(trained, events, np.arange(len(events)), True, silent)
    assert np.array_equal([each.context for each in queries], later.context)


def test_attributes_do_not_exist_for_a_page(folder):
    keys = {"api_key": "private", "read_key": "public", "token_secret": "s" * 32}
    with TestClient(create_app(folder, **keys), headers={"X-API-Key": "public"}) as client:
        assert client.post("/recommend", json={"context": {"device": "phone"}}).status_code == 200
        refusal = client.post("/recommend", json={"context": {"countr": "FR"}})
        assert refusal.status_code == 422 and "country" not in refusal.text
        assert "200 characters" in client.post("/recommend", json={"context": {"device": "x" * 201}}).text
        assert client.put("/users", json={"users": []}).status_code == 403
        bearer = {"Authorization": f"Bearer {client.post('/visitors').json()['token']}"}
        for context, status in (({"device": "tv"}, 200), ({"country": "FR"}, 422)):
            event = {"item_id": "i1", "event": "click", "query": "thing", "context": context}
            assert client.post("/events", json={"events": [event]}, headers=bearer).status_code == status


def test_inspect_suggests_columns_and_refuses_those_that_give_the_target_away(command, tmp_path):
    numbers = LOG["item_id"].str[1:].astype(int)
    log = LOG.assign(aisle=numbers % 5, shown="i1|" + LOG["item_id"], price=numbers + (LOG.index % 9 == 0))
    log.to_csv(path := tmp_path / "log.csv", index=False)
    out = command("inspect", path).out
    assert "knows them: --context device --context spend\n" in out
    for name, reason in (("aisle", "follows from"), ("price", "follows from"), ("shown", "holds the ID")):
        assert f"Not {name}" in out and reason in command("inspect", path, "--context", name).err
        assert reason in command("train", path, "--context", name, "--out", tmp_path / "model").err
    assert "Did you mean 'device'" in command("inspect", path, "--context", "devise").err
    assert command("inspect", path, "--context", "aisle", "--set", "data.check_context=false").code == 0


def test_a_column_that_stays_while_a_user_browses_is_context_though_each_item_has_one_value(command, tmp_path):
    log = shops.log_of([10 * (user % 4) + RANDOM.permutation(10)[:6] for user in range(60)])
    log.assign(destination="city " + (log["item_id"].str[1:].astype(int) // 10).astype(str)).to_csv(tmp_path / "l.csv")
    assert "--context destination" in command("inspect", tmp_path / "l.csv").out


def test_a_spreadsheets_table_of_users_reads_like_a_clean_one(tmp_path):
    rows = "".join(f"{n};Ann {n % 2};1{n % 2}.01.2024;1.200,{n % 2}\n" for n in range(12))
    (path := tmp_path / "users.csv").write_text(f"Our customers\n\nCustomer ID;Name;Joined;Spend\n{rows}Total;;;9\n")
    attributes, left_out = read_users(path, DataSettings(), pd.Series(["1"]), 0.0)
    assert left_out == ["Name", "Joined"] and attributes["value"].to_pylist() == ["1200", "1200.1"] * 6


@pytest.mark.parametrize(
    ("users", "settings", "message"),
    [
        (USERS.assign(user_id="x" + USERS["user_id"]), {}, "No user of the log"),
        (pd.concat([USERS, USERS[:1].assign(age=3)]), {}, "u0 has rows that differ"),
        (USERS[["user_id", "email"]], {}, "values that several users share"),
        (USERS.drop(columns=["user_id", "email"]), {}, "no user_id column"),
        (USERS, {"attribute_columns": ["age", "contry"]}, "Did you mean 'country'"),
        (USERS, {"context_columns": ["device", "Device"]}, "named twice"),
    ],
)
def test_a_faulty_table_of_users_is_refused(users, settings, message):
    with pytest.raises(TrieRecError, match=message):
        fit(users=users, **settings)
