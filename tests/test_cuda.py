"""Training and answering on a real GPU. Without one, all of these are skipped unless another device is named."""

import os

import numpy as np
import pytest
import shops
import torch

from trierec import Recommender
from trierec.config.methods import METHODS

DEVICE = os.environ.get("TRIEREC_TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else None)
pytestmark = pytest.mark.skipif(DEVICE is None, reason="There is no CUDA device")

SETTINGS = shops.TINY | {"training.precision": "auto", "model.width": 32}
RECIPES = {
    "default": ("default", None, {}),
    "generative": ("generative", None, {}),
    "fused": ("default", None, shops.FUSED),
    "paper": ("paper", None, {"training.epochs": 12, "training.learning_rate": 0.01}),
}
# Popularity and repeats cannot follow the planted rule, and a rival encoding is the same on every backbone.
LEARNERS = [
    name for name in METHODS if name not in ("popularity", "repeat") and not name.startswith(("cost+", "letter+"))
]
RECIPES |= {name: ("tables", name, {"training.epochs": 8}) for name in LEARNERS}


@pytest.fixture(autouse=True)
def no_text_encoder(monkeypatch):
    shops.embed_by_hash(monkeypatch)


def trained(recipe):
    preset, method, settings = RECIPES[recipe]
    return Recommender(preset, method, 0, SETTINGS | settings, device=DEVICE).fit(shops.planted(), shops.catalogue())


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_model_learns_on_the_gpu_and_scores_the_same_on_a_cpu(recipe, tmp_path):
    model = trained(recipe)
    assert {each.device.type for each in model._trained.ensemble.scorers.values()} == {torch.device(DEVICE).type}
    # Of 40 items, chance would put the next one among the first five an eighth of the time.
    assert model.evaluate()["recall@5"].iloc[0] > 0.5
    model.save(tmp_path / "model")
    users, expected = [f"u{user}" for user in range(20)], None
    for each in (model, *(Recommender.load(tmp_path / "model", device=device) for device in (DEVICE, "cpu"))):
        found = each.recommend(users, k=3, exact=True)
        expected = found if expected is None else expected
        np.testing.assert_allclose(found["score"], expected["score"], rtol=0.01, atol=0.01)
        assert (found["item_id"] == expected["item_id"]).mean() > 0.9


@pytest.mark.parametrize("recipe", ["default", "generative"])
def test_a_model_on_the_gpu_filters_and_keeps_up_with_its_shop(recipe):
    model = trained(recipe)
    alder = set(shops.catalogue().query("brand == 'Alder'")["item_id"])
    assert set(model.recommend(["u1"], k=3, where={"brand": "Alder"}, explain=True)["item_id"]) < alder
    assert len(model.similar(["i1"], k=3)) == len(model.audience(["i1"], k=3)) == 3
    model.observe([{"user_id": "new", "item_id": "i3"}])
    assert model.recommend(["new"], k=1)["item_id"].item() == "i4"
    model.add_items(shops.catalogue(44)).remove_items(["i4"])
    listed = set(model.recommend(["new"], k=44)["item_id"])
    assert "i43" in listed and "i4" not in listed
    later = shops.planted(seed=1).assign(timestamp=lambda log: log["timestamp"] + 86_400)
    model.update(later)
    assert model.summary["events"] == len(shops.planted()) + 1 + len(later)
