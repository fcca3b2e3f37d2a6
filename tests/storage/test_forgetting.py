import shutil
from pathlib import Path

import pytest
import shops
from shops import mentions

from trierec import Recommender, TrieRecError
from trierec.serving.live import LiveModel

pytestmark = pytest.mark.both_stores

NAME = "ann@example.org"


def log():
    return shops.planted().replace({"user_id": {"u1": NAME}})


@pytest.mark.parametrize("by", ["library", "command"])
def test_no_file_of_the_folder_names_the_user_and_the_others_are_as_before(tmp_path, command, by):
    model = shops.fit(log(), settings={"training.epochs": 0.1})
    model.save(tmp_path)
    model.observe([{"user_id": user, "item_id": "i3"} for user in (NAME, "late")])
    model.save(tmp_path)
    model.update(fresh=True)
    model.save(tmp_path)
    LiveModel(tmp_path, "cpu").take([[{"user_id": user, "item_id": "i4"} for user in (NAME, "u2")]])
    others = [each for each in shops.events_of(Recommender.load(tmp_path)) if each[0] != NAME]
    assert mentions(tmp_path, NAME)
    if by == "library":
        Recommender.load(tmp_path).forget([NAME]).save(tmp_path)
    else:
        assert "no longer holds" in command("forget", tmp_path, NAME).out
    assert not mentions(tmp_path, NAME)
    after = Recommender.load(tmp_path)
    assert shops.events_of(after) == others
    assert after.recommend([NAME])["fallback"].all()
    assert after.update(log()).new_events == 0 and after.recommend([NAME])["fallback"].all()
    assert Recommender.restore(tmp_path).recommend([NAME])["fallback"].all()
    assert "held none" in command("forget", tmp_path, NAME).out


def test_a_copy_that_was_loaded_earlier_cannot_bring_the_user_back(folder, command):
    stale = Recommender.load(folder)
    command("forget", folder, "u1")
    stale.save(folder)
    assert not shops.history(Recommender.load(folder), "u1")


def test_training_afresh_on_a_log_that_has_the_user_does_not_bring_them_back(tmp_path, command):
    log().to_csv(export := tmp_path / "log.csv", index=False)
    folder, training = tmp_path / "shop", ("train", export, "--model", "popularity", "--out", tmp_path / "shop")
    command(*training)
    command("forget", folder, NAME)
    assert "erased user: 8" in command(*training).err and not mentions(folder, NAME)
    Recommender(model="popularity").fit(export).save(folder)
    assert not mentions(folder, NAME)
    model = Recommender.load(folder)
    assert model.observe([{"user_id": NAME, "item_id": "i1"}]).events == 1 and shops.history(model, NAME) == ["i1"]


def test_all_ids_of_a_merged_user_go(folder):
    model = Recommender.load(folder)
    model.observe([{"user_id": "anon-7", "item_id": "i1"}])
    model.merge_users({"anon-7": NAME}).save(folder)
    model.forget([NAME]).save(folder)
    assert not mentions(folder, NAME) and not mentions(folder, "anon-7") and not shops.history(model, "anon-7")


def test_a_folder_of_format_1_can_forget(tmp_path, command):
    folder = shutil.copytree(Path(__file__).parent / "formats" / "1" / "default", tmp_path / "old")
    assert command("forget", folder, "u1").code == 0
    assert Recommender.load(folder).recommend(["u1", "u2"], 1)["fallback"].tolist() == [True, False]


def test_weights_that_belong_to_one_user_are_not_called_forgotten():
    with pytest.raises(TrieRecError, match=r"Caser .* have weights"):
        shops.fit(model="caser", settings={"training.epochs": 0.1}).forget(["u1"])
    with pytest.raises(TrieRecError, match="user tokens have weights"):
        shops.fit(model="tiger", settings={"training.epochs": 0.1, "model.user_tokens": 5}).forget(["u1"])
