"""Every format that was ever released opens whole. The folders in `formats` are never made again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import shops

from trierec import Recommender
from trierec.storage.folder import FORMAT

FORMATS = Path(__file__).parent / "formats"
MODELS = sorted(path.parent for path in FORMATS.glob("*/*/config.json"))
ASKED = {"users": ["u1", "u2", "stranger"], "histories": {"visitor": ["i3", "i40", "i5"]}, "titles": True}

every_model = pytest.mark.parametrize("folder", MODELS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")


def test_every_format_has_models():
    assert {int(folder.parent.name) for folder in MODELS} == set(range(1, FORMAT + 1))


@every_model
def test_it_gives_the_recommendations_that_it_gave(folder):
    expected = pd.read_csv(folder.with_suffix(".csv"))
    pd.testing.assert_frame_equal(Recommender.load(folder, device="cpu").recommend(**ASKED), expected, atol=1e-3)


@every_model
def test_it_can_be_evaluated_extended_updated_and_saved(folder, tmp_path):
    model = Recommender.load(shutil.copytree(folder, tmp_path / "model"), device="cpu")
    ids, stored = model.semantic_ids(), model.evaluate()["ndcg@10"][0]
    assert model.evaluate(beam=30)["ndcg@10"][0] == pytest.approx(stored, abs=0.1)
    model.add_items(shops.catalogue(44)[42:], shops.vectors(44))
    assert model.update(shops.planted(users=50)).new_users == 10
    model.save(tmp_path / "model")
    assert Recommender.load(tmp_path / "model").semantic_ids()[: len(ids)].equals(ids)
