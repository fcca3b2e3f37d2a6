import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import shops

from trierec import Recommender, TrieRecError


@pytest.fixture
def folder(tmp_path):
    shops.fit(model="cooccurrence").save(tmp_path)
    return tmp_path


def update(folder, length=9, **options):
    model = Recommender.load(folder)
    model.update(shops.planted(length=length), **options)
    model.save(folder)


def remove(folder, *ids):
    Recommender.load(folder).remove_items(ids).save(folder)


def state(folder):
    """The events of each user, and the items that are out."""
    model = Recommender.load(folder)
    return len(model._ready.query("u0").items), set(shops.catalogue()["item_id"]) - set(model.items["item_id"])


def test_versions_are_listed_with_date_and_cause_and_the_oldest_make_room(folder, command):
    update(folder)
    remove(folder, "i1")
    Recommender.load(folder).add_items(shops.catalogue(42)).save(folder)
    table = Recommender.versions(folder)
    assert table["number"].tolist() == [4, 3, 2, 1] and table["current"].tolist() == [True, False, False, False]
    causes = ["new items: 2", "removal of 'i1'", "update with 150 new events", "training on 1,200 events"]
    assert all(part in cause for part, cause in zip(causes, table["cause"], strict=True))
    assert (pd.Timestamp.now("UTC") - table["saved"]).between(pd.Timedelta(0), pd.Timedelta(hours=1)).all()
    assert "new items: 2 (current)" in command("versions", folder).out.splitlines()[1]
    remove(folder, "i2")
    remove(folder, "i3")
    assert Recommender.versions(folder)["number"].tolist() == [6, 5, 4, 3, 2]
    update(folder, settings={"updates.versions": 1})
    remove(folder, "i4")
    assert len(Recommender.versions(folder)) == len(list(folder.glob("weights.*"))) == 2


def test_a_restore_undoes_the_update_and_the_recalled_product_stays_out(folder, command):
    update(folder)
    remove(folder, "i1")
    remove(folder, "i2")
    report = command("restore", folder).out
    assert "Restored version 1 (training" in report and "undid version 2 (update" in report
    assert "stay removed until `items add` names them: 'i1', 'i2'" in report and "undid version 3" not in report
    for events in (8, 9, 8):
        assert state(folder) == (events, {"i1", "i2"})
        Recommender.restore(folder)
    Recommender.restore(folder, 1)
    update(folder, 10, items=shops.catalogue())
    Recommender.load(folder).add_items(shops.catalogue()[1:2]).save(folder)
    assert state(folder) == (10, {"i2"})


def test_any_version_can_be_chosen_and_left_again(folder, command):
    update(folder)
    remove(folder, "i1")
    update(folder, 10)
    report = command("restore", folder, "--to", 1).out
    assert state(folder) == (8, {"i1"}) and "undid version 4" in report and "undid version 2" in report
    assert command("restore", folder, "--to", 4).code == 0 and state(folder) == (10, {"i1"})
    for version, cause in [(4, "current version"), (9, "Choose from: 1, 2, 3, 4"), ("1", "whole number")]:
        with pytest.raises(TrieRecError, match=cause):
            Recommender.restore(folder, version)


def test_a_removal_that_followed_no_update_is_itself_undone(folder, command):
    remove(folder, "i1")
    assert "no longer removed: 'i1'" in command("restore", folder).out and state(folder) == (8, set())
    Recommender.restore(folder)
    assert state(folder) == (8, {"i1"})


def test_a_folder_of_the_first_format_gains_versions(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "formats" / "1" / "paper", tmp_path / "model")
    before = Recommender.load(folder).recommend(["u1"], 5, deny=["i1"])
    assert Recommender.versions(folder)["cause"].tolist() == ["not recorded"]
    update(folder, settings={"training.epochs": 0.1})
    remove(folder, "i1")
    restored = Recommender.restore(folder)
    assert restored.recommend(["u1"], 5).equals(before) and "i1" not in set(restored.items["item_id"])
    assert Recommender.versions(folder)["current"].tolist() == [False, False, True]


def test_threads_that_change_and_save_one_model_lose_nothing(folder):
    model = Recommender.load(folder)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: model.remove_items([f"i{number}"]).save(folder), range(16)))
    assert len(Recommender.load(folder).items) == 24
