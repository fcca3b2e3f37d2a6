import copy

import numpy as np
import pandas as pd
import pytest
import shops

from trierec import Recommender, TrieRecError
from trierec.loop.attribution import DAY, Outcomes, credited
from trierec.loop.experiment import Experiment
from trierec.loop.simulation import simulate
from trierec.loop.verdict import judge

pytestmark = pytest.mark.both_stores

FILE = """
name = "spring"
goal = "revenue"
[arms]
old = {share = 2, external = true}
popular = {share = 1, baseline = "popular"}
dear = {share = 1, options = {value = "price", where = {brand = "Alder"}}}
first = {share = 1, version = 1}
now = {share = 1}
"""
TWO = Experiment.model_validate({"name": "two", "lift": 0.3, "arms": {"a": {"share": 1}, "b": {"share": 1}}})


@pytest.fixture
def file(tmp_path):
    (tmp_path / "experiment.toml").write_text(FILE, "utf-8-sig")
    return tmp_path / "experiment.toml"


def test_each_arm_fills_its_users_shelves_in_its_own_way_on_every_worker(serve, folder, file, command):
    second = shops.fit(items=42, settings={"updates.versions": 1, "training.epochs": 0.1})
    serve(experiment=file)
    for _ in range(2):
        copy.copy(second).save(folder)
    assert Recommender.versions(folder)["number"].tolist() == [3, 2, 1]
    server, other, plain, users = serve(experiment=file), serve(experiment=file), serve(), {}
    for user in (f"u{n}" for n in range(30)):
        users[arm := server.ask(user_id=user)["arm"]] = user
        assert other.ask(user_id=user, shelf="elsewhere")["arm"] == arm
    old = server.ask(user_id=users["old"])
    assert old["external"] and not old["items"] and old["experiment"] == "spring"
    assert server.ids(user_id=users["now"]) == plain.ids(user_id=users["now"])
    assert server.ids(user_id=users["popular"]) == plain.ids("trending", user_id=users["popular"], exclude_seen=True)
    dear = {"user_id": users["dear"], "value": "price", "where": {"brand": "Alder"}}
    assert server.ids(user_id=users["dear"]) == plain.ids(**dear)
    dear["where"] = {"brand": "Birch"}
    assert server.ids(user_id=users["dear"], where=dear["where"]) == plain.ids(**dear)
    server.send({"user_id": users["first"], "item_id": "i20", "event": "view"})
    Recommender.backup(folder, folder.with_name("copy"))
    first = Recommender.restore(folder.with_name("copy"), 1).recommend([users["first"]])
    assert server.ids(user_id=users["first"]) == first["item_id"].tolist() != server.ids(user_id=users["now"])
    assert "arm" not in server.ask(history=["i1"]) and "arm" not in server.ask("trending", user_id="u1")

    own = {"user_id": users["old"], "item_id": "i9"}
    server.send(own | {"event": "click", "request_id": old["request_id"]}, own | {"item_id": "i8", "value": 40})
    found = server.client.get("/results").json()["experiment"]
    row = found["arms"][0]
    assert sum(each["users"] for each in found["arms"]) == 30
    assert [row[name] * row["users"] for name in ("clicks", "conversion", "revenue")] == pytest.approx([1, 1, 40])
    assert "too early" in found["verdict"] and found["verdict"] in command("results", folder).out
    assert "Did you mean 'spring'" in command("results", folder, "--experiment", "sprung").err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("[arms]", "[arms", "line 4"),
        ("goal", "gaol", "Did you mean 'goal'"),
        ("share = 2", "share = -2", "arms.old.share"),
        ("share = 2", "share = nan", "arms.old.share"),
        ("share = 2", "share = 2, version = 1", "nothing but its share"),
        ('value = "price"', 'user_id = "u1"', "no option 'user_id'"),
        ('value = "price"', "diversity = 7", "less than or equal to 1"),
        ('"price"', '"brand"', "a column with numbers"),
        ("version = 1", "version = 9", "no version 9"),
    ],
)
def test_a_faulty_file_is_refused(serve, file, old, new, cause):
    file.write_text(FILE.replace(old, new))
    with pytest.raises(TrieRecError, match=cause):
        serve(experiment=file)


def test_the_running_experiment_outlasts_a_faulty_file_until_another_starts_or_it_is_ended(serve, file):
    server = serve(experiment=file)
    for text, cause in (("name = ", "refused"), (FILE.replace("share = 2", "share = 3"), "new name")):
        file.write_text(text)
        server.flush()
        for each in (server, serve(experiment=file)):
            assert each.ask(user_id="u1")["experiment"] == "spring"
            assert cause in each.client.get("/health").json()["update_error"]
    file.write_text(FILE.replace("spring", "summer"))
    server.flush()
    assert server.ask(user_id="u1")["experiment"] == "summer" and server.client.get("/health").json()["status"] == "ok"
    file.write_text(f"running = false\n{FILE}")
    server.flush()
    assert "arm" not in server.ask(user_id="u1")


def outcomes(lift, shoppers, seed):
    lists = dict.fromkeys("ab", np.array([["x", "y"]]))
    answers, events = simulate(TWO, lists, {"b": lift}, pd.Series({"x": 5, "y": 50}), shoppers, 10, seed)
    entries = answers.sort_values("time").drop_duplicates("user")[["user", "arm", "time"]]
    return Outcomes(TWO.name, entries, credited(events, answers))


def test_a_planted_lift_wins_and_equal_arms_do_not_however_often_one_looks():
    for lift, winner in ((0.4, "b"), (-0.4, "a")):
        found = judge(TWO, outcomes(lift, 6000, 0).until(10 * DAY), 10 * DAY)
        assert found["winner"] == winner and found["verdict"].startswith(f"{winner} wins")
        assert found["arms"][1]["low"] < lift < found["arms"][1]["high"]
    for seed in range(5):
        own = outcomes(0, 8000, seed)
        looks = [judge(TWO, own.until(day * DAY), day * DAY) for day in range(1, 11)]
        assert not any(each["winner"] for each in looks)
        assert "more days" in looks[3]["verdict"] and "enough users" in looks[-1]["verdict"]


def test_lost_users_stop_the_verdict_and_one_huge_order_does_not_make_one():
    users = outcomes(0, 6000, 0).until(10 * DAY)
    found = judge(TWO, users[(users["arm"] == "a") | (users.index % 4 > 0)], 10 * DAY)
    assert not found["sizes_fit"] and "do not fit" in found["verdict"]
    users.loc[0, "revenue"] = 1e9
    assert abs(judge(TWO.model_copy(update={"goal": "revenue"}), users, 10 * DAY)["arms"][1]["lift"]) < 0.3
