"""Every format that was ever released opens whole. The folders in `formats` are never made again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import shops

from trierec import Recommender
from trierec.data.frames import TEXT

LAST_RELEASED = 3
FORMATS = Path(__file__).parent / "formats"
MODELS = sorted(path.parent for path in FORMATS.glob("*/*/config.json"))
ASKED = {"users": ["u1", "u2", "stranger"], "histories": {"visitor": ["i3", "i40", "i5"]}, "titles": True}

every_model = pytest.mark.parametrize("folder", MODELS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")


def test_every_released_format_has_models():
    assert {int(folder.parent.name) for folder in MODELS} == set(range(1, LAST_RELEASED + 1))


@every_model
def test_it_gives_the_recommendations_that_it_gave(folder):
    expected = pd.read_csv(folder.with_suffix(".csv"), dtype=dict.fromkeys(["user_id", "item_id", "title"], TEXT))
    found = Recommender.load(folder, device="cpu").recommend(**ASKED)
    pd.testing.assert_frame_equal(found.astype({"user_id": TEXT}), expected, atol=1e-3)


@every_model
def test_it_can_be_evaluated_extended_updated_and_saved(folder, tmp_path):
    model = Recommender.load(shutil.copytree(folder, tmp_path / "model"), device="cpu")
    ids, stored = model.semantic_ids(), model.evaluate()["ndcg@10"][0]
    assert model.evaluate(beam=30)["ndcg@10"][0] == pytest.approx(stored, abs=0.1)
    model.add_items(shops.catalogue(44)[42:], shops.vectors(44))
    assert model.update(shops.planted(users=50)).new_users == 10
    model.save(tmp_path / "model")
    assert Recommender.load(tmp_path / "model").semantic_ids()[: len(ids)].equals(ids)


def test_training_a_default_model_of_format_2_afresh_gives_it_the_light_generator(tmp_path):
    model = Recommender.load(shutil.copytree(FORMATS / "2" / "default", tmp_path / "model"), device="cpu")
    model.update(fresh=True, settings={"training.epochs": 0.1})
    model.save(tmp_path / "model")
    assert '"light-generator"' in (tmp_path / "model" / "config.json").read_text()
    assert len(Recommender.load(tmp_path / "model").recommend(["u1"])) == 10


@pytest.fixture
def served(tmp_path):
    """Trained on 40 users, updated with 50 and then restored, with a removal and a journal.

    The journal has events of `u1`, `visitor` and `ann@example.org`, the new item `live`, a price for `i7` and the
    removal of `i8`. A note names the user `busy@example.org`.
    """
    return shutil.copytree(FORMATS / "2-served", tmp_path / "model")


def facts(model):
    items = model.items.set_index("item_id")
    return shops.history(model, "visitor"), items.loc["i7", "price"], {"i8", "i9", "live"} & set(items.index)


def test_a_served_folder_opens_with_its_journal_and_versions_and_moves_to_the_new_format(served):
    before, expected = sorted(served.iterdir()), (["i3", "live"], 70, {"live"})
    model = Recommender.load(served)
    assert facts(model) == expected and sorted(served.iterdir()) == before and not shops.history(model, "u45")
    versions = Recommender.versions(served)
    model.save(served)
    assert facts(Recommender.load(served)) == expected and Recommender.versions(served).equals(versions)
    assert not list(served.glob("events.*")) and "busy@" not in "".join(map(Path.read_text, served.glob("metrics.*")))
    Recommender.bring_back(served, Recommender.imports(served).query("set_aside")["name"].item())
    for number in versions.query("not current")["number"]:
        restored = Recommender.restore(served, number)
        assert facts(restored) == expected and len(shops.history(restored, "u45")) == 8
        assert len(restored.recommend(["u1"])) == 10


def test_a_served_folder_forgets_in_its_old_journal_and_versions(served, command):
    for user in ("ann@example.org", "busy@example.org"):
        assert shops.mentions(served, user) and command("forget", served, user).code == 0
        assert not shops.mentions(served, user)
    assert facts(Recommender.load(served)) == (["i3", "live"], 70, {"live"})


@pytest.fixture
def served_3(tmp_path):
    """Trained on 140 users with context, attributes and queries, then afresh on 150, without `i9` and the user `u7`.

    The journal has what that of format 2 has, though `visitor` got their events by a merge. In the experiment `spring`,
    `u1` was shown one list, and clicked on it.
    """
    return shutil.copytree(FORMATS / "3-served", tmp_path / "model")


def test_a_served_folder_of_format_3_keeps_its_facts_in_every_version(served_3):
    expected = (["i3", "live"], 70, {"live"})
    assert facts(Recommender.load(served_3)) == expected
    Recommender.load(served_3).save(served_3)
    for number in (1, 2):
        model = Recommender.restore(served_3, number)
        assert facts(model) == expected and shops.history(model, "u145")
        assert model.search("birthday")["item_id"][0] == "i5"
        assert len(model.recommend(["u1"], context={"device": "phone", "country": "FR"})) == 10


def test_a_served_folder_of_format_3_keeps_its_erasures(served_3):
    model = Recommender.load(served_3)
    model.update(shops.planted(users=9))
    assert not shops.history(model, "u7") and len(shops.history(model, "u8")) > 8


def test_a_served_folder_of_format_3_keeps_what_was_shown(served_3, command):
    (shelf,) = json.loads(command("results", served_3, "--json").out)["shelves"]
    assert [shelf[name] for name in ("shelf", "experiment", "lists", "clicks")] == ["home", "spring", 1, 1]
