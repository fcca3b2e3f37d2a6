import shutil
from pathlib import Path

import pandas as pd
import pytest
import shops

from trierec import Recommender, TrieRecError
from trierec.storage.journal import Journal, Record

NAME = "ann@example.org"


def log():
    return shops.planted().replace({"user_id": {"u1": NAME}})


def mentions(folder):
    tables = "".join(pd.read_parquet(each).to_csv() for each in folder.glob("*.parquet")).encode()
    return NAME.encode() in tables + b"".join(each.read_bytes() for each in folder.iterdir() if each.is_file())


@pytest.mark.parametrize("by", ["library", "command"])
def test_no_file_of_the_folder_names_the_user_and_the_others_are_as_before(tmp_path, command, by):
    model = shops.fit(log(), settings={"training.epochs": 0.1})
    model.save(tmp_path)
    model.observe([{"user_id": user, "item_id": "i3"} for user in (NAME, "late")])
    model.save(tmp_path)
    Journal(tmp_path).append([Record("t", 1.8e9, [{"user_id": user, "item_id": "i4"} for user in (NAME, "u2")])])
    others = {"users": ["u0", "u2", "u149", "late"]}
    before = Recommender.load(tmp_path).recommend(**others)
    assert mentions(tmp_path)
    if by == "library":
        Recommender.load(tmp_path).forget([NAME]).save(tmp_path)
    else:
        assert "no longer holds" in command("forget", tmp_path, NAME).out
    assert not mentions(tmp_path)
    after = Recommender.load(tmp_path)
    pd.testing.assert_frame_equal(after.recommend(**others), before)
    assert after.recommend([NAME])["fallback"].all()
    assert after.update().journal_events == 1
    assert Recommender.restore(tmp_path).recommend([NAME])["fallback"].all()
    assert "unchanged" in command("forget", tmp_path, NAME).out


def test_a_copy_that_was_loaded_earlier_cannot_bring_the_user_back(folder, command):
    stale = Recommender.load(folder)
    command("forget", folder, "u1")
    with pytest.raises(TrieRecError, match="has changed since"):
        stale.save(folder)


def test_a_folder_of_format_1_can_forget(tmp_path, command):
    folder = shutil.copytree(Path(__file__).parent / "formats" / "1" / "default", tmp_path / "old")
    assert command("forget", folder, "u1").code == 0
    assert Recommender.load(folder).recommend(["u1", "u2"], 1)["fallback"].tolist() == [True, False]


def test_weights_that_belong_to_one_user_are_not_called_forgotten():
    with pytest.raises(TrieRecError, match="Caser has weights"):
        shops.fit(model="caser", settings={"training.epochs": 0.1}).forget(["u1"])
    with pytest.raises(TrieRecError, match="user tokens has weights"):
        shops.fit(model="tiger", settings={"training.epochs": 0.1, "model.user_tokens": 5}).forget(["u1"])
