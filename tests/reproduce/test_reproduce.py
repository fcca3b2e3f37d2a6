import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shops

from trierec import Recommender, TrieRecError
from trierec.config.methods import METHODS
from trierec.config.presets import resolve
from trierec.networks.generator.encodings import ENCODINGS
from trierec.plugins import load_plugin
from trierec.ranking.registry import SCORERS
from trierec.reproduce import paper, recipe, reproduce, runs, schedule, write_tables
from trierec.reproduce.records import content_hash

QUICK = shops.TINY | {"training.epochs": 1, "tokenizer.epochs": 2}
EXAMPLE = Path(__file__).parents[2] / "examples" / "sibling_bias.py"


@pytest.fixture
def trained(monkeypatch):
    """The runs that were really trained."""
    seen, measure = [], runs.Run.measure
    monkeypatch.setattr(runs.Run, "measure", lambda run, *rest: seen.append(run) or measure(run, *rest))
    monkeypatch.setattr(runs, "REQUESTS", 1)
    return seen


def test_the_papers_gain_follows_from_its_table():
    assert paper.gains(paper.published()).stack().mean() == pytest.approx(0.0883, abs=1e-4)


def test_the_tables_hold_means_spreads_and_the_papers_figures(data, tmp_path, trained):
    out = tmp_path / "out"
    lines = reproduce(out, [data], ["tiger", "tiger+trierec"], seeds=[0, 1], settings=QUICK).set_index("model")
    by_seed = pd.read_csv(out / "runs.csv").query("model == 'tiger'")["ndcg@10"]
    assert len(by_seed) == 2
    assert lines.loc["tiger", "ndcg@10"] == pytest.approx(by_seed.mean())
    assert lines.loc["tiger", "ndcg@10_std"] == pytest.approx(by_seed.std())
    assert lines.loc["tiger", "ndcg@10_paper"] == paper.published().loc[("beauty", "tiger"), "ndcg@10"]
    assert pd.isna(lines.loc["letter", "ndcg@10"])
    assert f"{by_seed.mean():.4f} ± {by_seed.std():.4f}" in (out / "results.md").read_text("utf-8")
    assert rf"{by_seed.mean():.4f} $\pm$" in (out / "results.tex").read_text("utf-8")
    assert (out / "figure-3.png").read_bytes().startswith(b"\x89PNG")
    gain = lines.loc["tiger+trierec", "ndcg@10"] / lines.loc["tiger", "ndcg@10"] - 1
    assert pd.read_csv(out / "gains.csv")["ndcg@10"].item() == pytest.approx(gain)


def test_runs_name_their_semantic_ids(data, tmp_path, trained):
    reproduce(tmp_path / "out", [data], ["tiger", "tiger+trierec", "sasrec"], seeds=[0, 1], settings=QUICK)
    ids = pd.read_csv(tmp_path / "out" / "runs.csv").set_index(["model", "seed"])["semantic_ids"]
    assert ids["tiger", 0] == ids["tiger+trierec", 0] != ids["tiger", 1]
    assert ids.isna().tolist() == [False] * 4 + [True] * 2


def test_rows_that_are_compared_share_one_fit_of_the_tokenizer(data, tmp_path, trained, monkeypatch):
    out, fit = tmp_path / "out", Recommender.semantic_ids

    def fits(*rows):
        notes = reproduce(out, [data], rows, settings=QUICK).attrs["notes"]
        return pd.read_csv(out / "runs.csv")["semantic_ids"].nunique(), any("one fit" in note for note in notes)

    fits("tiger")
    # Another machine, whose fit would differ.
    monkeypatch.setenv("TRIEREC_CACHE", str(tmp_path / "another"))
    monkeypatch.setattr(Recommender, "semantic_ids", lambda model: fit(model)[::-1])
    assert fits("tiger+hit") == (1, False)
    shutil.rmtree(out / "semantic-ids")
    assert fits("tiger") == (1, False) and len(trained) == 2
    assert fits("tiger", "tiger+trierec") == (2, True)
    assert fits("tiger", "tiger+hit") == (1, False)
    assert [run.model for run in trained[2:]] == ["tiger+trierec", "tiger", "tiger+hit"]


def test_a_run_on_validation_reads_no_test_event_and_stays_out_of_the_tables(data, tmp_path, trained, command):
    log, tables = pd.read_parquet(data / "interactions.parquet"), []
    flags = ["--model=tiger", "--validation", *(f"--set={key}={value}" for key, value in QUICK.items())]
    for out in (tmp_path / "one", tmp_path / "two"):
        assert "40 validation users" in command("reproduce", "--out", out, "--data", data, *flags).out
        assert not list((out / "records").iterdir()) and len(list((out / "semantic-ids").iterdir())) == 1
        tables.append(pd.read_csv(out / "validation" / "runs.csv").iloc[0])
        log.loc[log.index % 8 == 7, "item_id"] = log["item_id"][7::8].to_numpy()[::-1]
        log.to_parquet(data / "interactions.parquet")
    assert tables[0]["ndcg@10"] == tables[1]["ndcg@10"] == pytest.approx(tables[0]["validation_ndcg@10"])
    assert tables[0]["ndcg@10"] > 0


def test_a_tables_hash_follows_its_values_and_not_how_they_are_stored():
    table = pd.DataFrame({"item_id": ["a", "b"], "count": [1, 2], "embedding": list(np.zeros((2, 2000)))})
    assert content_hash(table) == content_hash(table.astype({"item_id": object, "count": "int32"}).set_axis([7, 3]))
    other = table.assign(embedding=list(np.eye(2, 2000, 1000)))
    assert len({content_hash(each) for each in (table, other, table[::-1], table.rename(columns=str.upper))}) == 4


def test_a_row_equals_the_same_model_trained_alone(data, tmp_path, trained):
    row = reproduce(tmp_path / "out", [data], ["tiger+trierec"], settings=QUICK).set_index("model")
    alone = Recommender("tables", "tiger+trierec", settings=paper.PROTOCOL | QUICK)
    alone.fit(data / "interactions.parquet", data / "items.parquet")
    assert row.loc["tiger+trierec", "ndcg@10"] == pytest.approx(alone.evaluate()["ndcg@10"].item())


@pytest.mark.parametrize("preset", ["default", "generative", "tables", "paper"])
def test_no_row_of_the_paper_gets_our_extensions(preset):
    for name in {name for table in paper.TABLES for name in paper.rows(table)}:
        settings = resolve(preset, name, paper.PROTOCOL)
        ensemble, model = settings.ensemble, settings.model
        assert len(ensemble.tries) + ensemble.dense + len(ensemble.scorers) == 1
        assert not (settings.evidence.sources or ensemble.habits or settings.training.catch_up or settings.search.exact)
        if ensemble.tries:
            assert not (model.distillation or model.item_vectors or model.popularity_prior)
            assert not (model.child_softmax or model.tre_cross_attention or model.tre_per_head)
            assert model.tre_gain == 1
            assert runs._reads_only_ids(settings)


def test_a_row_trains_one_network_once_and_keeps_no_places_for_cold_items(data, tmp_path, trained, monkeypatch):
    shops.vectors(60).to_parquet(data / "items.parquet")
    models, fit = [], runs.Run._fit
    monkeypatch.setattr(runs.Run, "_fit", lambda *given: models.append(fit(*given)) or models[-1])
    reproduce(tmp_path / "out", [data], ["tiger"], settings=QUICK)
    model = models[-1]._trained
    assert list(model.ensemble.scorers) == list({record["part"] for record in model.figures.log}) == ["generator-ids"]
    assert model.ensemble.weighting is None and not model.results["refitted"] and not model.results["exact"]
    unsold = model.items["item_id"].str[1:].astype(int).to_numpy() >= 40
    assert unsold.sum() == 20
    assert model.ensemble.cold is None


@pytest.mark.parametrize(
    "change", [{"model.distillation": 0.5}, {"model.item_vectors": True}, {"evidence.sources": ["content"]}]
)
def test_a_row_that_reads_more_than_ids_does_not_take_shared_ones(change):
    assert not runs._reads_only_ids(resolve("generative", "tiger", change))


def test_an_edit_to_a_plugins_scorer_changes_the_version_of_its_runs(tmp_path, request):
    request.addfinalizer(lambda: (METHODS.pop("mine"), SCORERS.pop("mine")))
    plugin, versions = tmp_path / "mine.py", []
    for power in (1, 2):
        plugin.write_text(
            "from trierec import Scorer, register_scorer\n"
            f"class Mine(Scorer):\n    power = {power}\n"
            "register_scorer('mine', Mine)\n"
        )
        load_plugin(plugin)
        versions.append(recipe.outside_version(resolve("generative", "mine")))
    assert versions[0] != versions[1]


def test_a_run_is_repeated_only_when_its_data_settings_or_version_change(data, tmp_path, trained, monkeypatch):
    def runs_after(**settings):
        reproduce(tmp_path / "out", [data], ["popularity"], settings=settings)
        return len(trained)

    assert [runs_after(), runs_after()] == [1, 1]
    assert runs_after(**{"data.keep_last": 5}) == 2
    shops.planted(users=41).to_parquet(data / "interactions.parquet")
    assert runs_after() == 3
    monkeypatch.setattr(recipe, "VERSION", recipe.VERSION + 1)
    assert runs_after() == 4


def test_a_failed_run_leaves_the_others_and_is_the_only_one_repeated(data, tmp_path, trained, monkeypatch):
    with monkeypatch.context() as patch:
        measure = runs.Run.measure
        patch.setattr(runs.Run, "measure", lambda run, *rest: 1 / 0 if run.model == "repeat" else measure(run, *rest))
        with pytest.raises(TrieRecError, match="repeat on beauty"):
            reproduce(tmp_path / "out", [data], ["repeat", "popularity"])
    reproduce(tmp_path / "out", [data], ["repeat", "popularity"])
    assert [run.model for run in trained] == ["popularity", "repeat"]


@pytest.mark.parametrize(("rates", "best"), [((1e-6, 0.03, 1e-5), 0.03), ((1e-6, 1e-5), None)])
def test_the_grid_and_the_presets_rates_compete_on_validation(rates, best, data, tmp_path, trained, monkeypatch):
    monkeypatch.setattr(schedule.paper, "GRID", {"learning_rate": rates, "weight_decay": (0.1,)})
    settings = {key: value for key, value in QUICK.items() if key != "dense.learning_rate"} | {"training.epochs": 5}
    reproduce(tmp_path / "out", [data], ["sasrec"], settings=settings, grid=True)
    table = pd.read_csv(tmp_path / "out" / "runs.csv")
    trials, result = table[table["role"] == "trial"], table[table["role"] == "result"]
    assert len(trials) == len(trained) == len(rates) + 1
    assert result["key"].item() == trials.loc[trials["validation_ndcg@10"].idxmax(), "key"]
    assert json.loads(result["settings"].item()).get("dense.learning_rate") == best


def test_given_ids_stand_for_every_tokenizer(data, tmp_path, trained):
    (data / "items.parquet").unlink()
    ids = {"item_id": [f"i{n}" for n in range(40)], "semantic_id": [[n // 8, n % 8] for n in range(40)]}
    pd.DataFrame(ids).to_parquet(data / "semantic_ids.parquet")
    lines = reproduce(tmp_path / "out", [data], ["tiger", "letter"], settings=QUICK)
    assert len(trained) == 1
    assert lines.dropna(subset="seeds")["model"].tolist() == ["given-ids"]


def test_the_example_runs_through_the_same_tables(data, tmp_path, trained, command, request):
    request.addfinalizer(lambda: (METHODS.pop("tiger+siblings"), ENCODINGS.pop("siblings")))
    flags = [f"--set={key}={value}" for key, value in QUICK.items()]
    rows = ["--model", "tiger+siblings"]
    done = command("reproduce", "--out", tmp_path / "out", "--data", data, "--plugin", EXAMPLE, *rows, *flags)
    assert done.code == 0
    assert write_tables(tmp_path / "out").set_index("model").loc["tiger+siblings", "seeds"] == 1
    table = pd.read_csv(tmp_path / "out" / "runs.csv").set_index("model")
    assert table["semantic_ids"].nunique() == 1 and pd.isna(table.loc["tiger", "saved"])
    verdict = pd.read_csv(tmp_path / "out" / "verdicts.csv").query("dataset == 'all'").iloc[0]
    assert verdict["claim"] == "tiger+siblings beats its backbone TIGER" and pd.isna(verdict["paper"])
    assert verdict["lead"] == pytest.approx(table["ndcg@10"]["tiger+siblings"] / table["ndcg@10"]["tiger"] - 1)
    assert f"TIGER, with seen items kept: {verdict['verdict']} ({verdict['lead']:+.1%}" in done.out
    model = Recommender.load(tmp_path / "out" / table.loc["tiger+siblings", "saved"])
    assert model.evaluate()["ndcg@10"].item() == pytest.approx(table.loc["tiger+siblings", "ndcg@10"])
    assert model._trained.ensemble.generators["generator-ids"].encodings[0].table.any()


def test_the_docs_show_the_example_as_it_is():
    code = EXAMPLE.read_text("utf-8").partition("\n\n")[2]
    assert code in (EXAMPLE.parents[1] / "docs" / "extending.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": ["tigger"]}, "Did you mean 'tiger'"),
        ({"tables": [5]}, "no table 5"),
        ({"settings": {"model.encodings": []}}, "register_method"),
        ({"models": "tiger"}, "must be a list"),
    ],
)
def test_a_mistake_is_refused_before_any_run(data, tmp_path, arguments, message):
    with pytest.raises(TrieRecError, match=message):
        reproduce(tmp_path / "out", [data], **arguments)
    assert not (tmp_path / "out").exists()


def test_someone_elses_files_are_not_overwritten(data, tmp_path):
    (tmp_path / "results.md").write_text("mine")
    with pytest.raises(TrieRecError, match="did not write"):
        reproduce(tmp_path, [data], ["popularity"])
    assert (tmp_path / "results.md").read_text() == "mine"
