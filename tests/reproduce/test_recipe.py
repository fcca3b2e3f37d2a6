"""Stored runs stay valid for as long as the same settings give the same seeded losses.

If a row's losses have changed, undo that or raise `recipe.VERSION`. Running this file then notes the losses of each
recipe that is new, by its version or its settings. It never changes those of a known one.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shops
from pydantic import create_model

from trierec import Recommender
from trierec.config import presets
from trierec.config.settings import SearchSettings, Settings
from trierec.reproduce import paper, recipe, records
from trierec.reproduce.benchmarks import Benchmark
from trierec.reproduce.runs import Run

LOSSES = Path(__file__).with_name("seeded_losses.json")
STORED = Path(__file__).parents[2] / "benchmarks" / "results"
SMALL = {"model.width": 16, "model.heads": 2, "model.head_width": 8, "model.feed_forward": 32, "dense.width": 16}
SMALL |= {"tokenizer.epochs": 2, "tokenizer.hidden": [32], "training.precision": "float32", "training.epochs": 2}
# A rival encoding is the same on every backbone.
NAMES = {
    name: None for table in paper.TABLES for name in paper.rows(table) if not name.startswith(("cost+", "letter+"))
}
ROWS = [*(("tables", name) for name in NAMES), ("tables", paper.REFERENCE), ("paper", paper.REFERENCE)]


def untrained(preset, name):
    """Return a small model of a row, and the name under which its losses are noted."""
    model = Recommender(preset, name, 0, paper.PROTOCOL | SMALL, device="cpu")
    return model, f"{preset} {name} {records.digest(recipe.recipe(preset, model.settings))}"


def figures(model):
    """Train on a log with tied times and histories of more than 20 events."""
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(40), random.integers(5, 26, 40))
    items, days = (np.cumsum(random.integers(low, 3, len(users))) for low in (1, 0))
    log = {"user_id": [f"u{each}" for each in users], "item_id": [f"i{each % 60}" for each in items]}
    catalogue = shops.catalogue(60).assign(category=["Home goods", "Garden tools"] * 30)
    model.fit(pd.DataFrame(log).assign(timestamp=1_700_000_000 + 10_800 * days), catalogue)
    losses = model.training_log["loss"].round(6).tolist()
    return {"losses": losses, "ndcg": [round(model.evaluate(each)["ndcg@10"].item(), 4) for each in (False, True)]}


@pytest.mark.parametrize(("preset", "name"), ROWS)
def test_a_recipe_gives_the_losses_that_it_always_has(preset, name, monkeypatch):
    shops.embed_by_hash(monkeypatch)
    (model, key), noted = untrained(preset, name), json.loads(LOSSES.read_text())
    assert key in noted, "This recipe is new. Run: PYTHONPATH=tests python tests/reproduce/test_recipe.py"
    found = figures(model)
    # Processors round differently, which can also swap two items in a list.
    assert found["losses"] == pytest.approx(noted[key]["losses"], rel=2e-4)
    assert found["ndcg"] == pytest.approx(noted[key]["ndcg"], abs=0.01)


@pytest.mark.parametrize(("folder", "fewest"), [("paper", 100), ("paper-size", 2)])
def test_the_published_runs_are_those_of_todays_recipes(folder, fewest):
    for record in records.load(STORED / folder):
        benchmark = Benchmark(record.dataset, None, record.data, record.source or "text")
        name, setup = record.model.replace(paper.GIVEN_IDS, "tiger"), record.setup
        run = Run(benchmark, setup.preset, name, record.seed, paper.PROTOCOL | setup.changes, record.rates)
        assert (run.key, recipe.name_of(setup.preset)) == (record.key, setup.code)
    assert len(records.load(STORED / folder)) >= fewest


def identity(changes=None):
    run = Run(Benchmark("beauty", None, "", "text"), "tables", "letter", 0, paper.PROTOCOL | (changes or {}))
    return run.key, run.tokenizer, recipe.name_of("tables")


def test_a_new_setting_changes_a_recipe_only_if_it_is_set(monkeypatch):
    before, search = identity(), create_model("Search", __base__=SearchSettings, novelty=(int, 3))
    monkeypatch.setattr(presets, "Settings", create_model("Later", __base__=Settings, search=(search, search())))
    assert identity() == before
    assert identity({"search.novelty": 4})[0] != before[0]


def test_a_change_to_a_presets_network_is_another_recipe_with_the_same_tokenizer(monkeypatch):
    before = identity()
    monkeypatch.setitem(presets.PRESETS["tables"], "model.encoder_layers", 4)
    assert [new == old for new, old in zip(identity(), before, strict=True)] == [False, True, False]


def test_every_setting_that_a_recipe_names_exists():
    assert presets.flatten(Settings().model_dump()).keys() >= recipe.READ


if __name__ == "__main__":
    shops.embed_by_hash(pytest.MonkeyPatch())
    known = json.loads(LOSSES.read_text())
    lines = [
        f'"{key}": {json.dumps(known.get(key) or figures(model))}' for model, key in (untrained(*row) for row in ROWS)
    ]
    LOSSES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
