import json
import re
from pathlib import Path

import numpy as np
import pytest
import shops
from report.pages import load, text_of, with_figures

from trierec import Recommender
from trierec.config.settings import TRE_GAIN
from trierec.data.reasons import explain
from trierec.evaluation import baselines
from trierec.networks.generator.encodings.tre import Tre
from trierec.progress import silent
from trierec.report import biases, catalogue, scoreboard, write_report
from trierec.report.glossary import OUTCOMES

REASON = "(?:often follows|often comes before|sometimes follows|like) "


@pytest.fixture
def model(fused):
    """Without its log, since drawing the curves is most of the time that a page takes."""
    return with_figures(load(fused), log=[])


def test_the_page_counts_dropped_rows_and_names_no_user(page_file):
    assert f"of 1,200 rows Rows Share no user {explain('no user')} 3 0.2% Total 3 0.2%" in text_of(page_file)
    assert "customer-" not in page_file.read_text("utf-8")
    assert [each.name for each in page_file.parent.iterdir()] == ["report.html"]


@pytest.mark.parametrize("name", baselines.BASELINES)
def test_a_baselines_row_equals_that_baseline_trained_alone(model, log, name):
    alone = Recommender(model=name).fit(log, model.items, shops.vectors())
    for board in scoreboard.boards(model, {}, scoreboard.baselines_of(model, silent)):
        (row,) = (row for row in board.rows if row.name == name)
        assert row.metrics == pytest.approx(alone.evaluate(board.exclude_seen).iloc[0][list(row.metrics)].to_dict())


def test_another_model_is_listed_only_if_it_has_the_same_split(log, command, tmp_path):
    for name, events in [("own", log), ("same", log), ("other", log[:800])]:
        Recommender(model="repeat" if name == "own" else "cooccurrence").fit(events).save(tmp_path / name)
    page = tmp_path / "page.html"
    assert command("report", tmp_path / "own", "--out", page, "--against", tmp_path / "same").code == 0
    written = text_of(page)
    figure = Recommender.load(tmp_path / "same").evaluate()["ndcg@10"][0]
    assert f"{tmp_path / 'same'} cooccurrence {figure:.4f}" in written
    for absent in ("no learning curves", "no semantic IDs", "no trie", "does not use TRE"):
        assert absent in written
    refused = command("report", tmp_path / "own", "--out", page, "--against", tmp_path / "other")
    assert refused.code == 2 and "another split" in refused.err
    assert text_of(page) == written and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("name", ["config.json", "config.json/report.html"])
def test_a_bad_target_is_refused(fused, command, name):
    before = (fused / "config.json").read_bytes()
    result = command("report", fused, "--out", fused / name)
    assert result.code == 2 and name in result.err
    assert (fused / "config.json").read_bytes() == before


def test_a_model_without_histories_has_the_baselines_and_other_samples(fused, tmp_path):
    Recommender.load(fused).save(tmp_path / "bare", histories=False)
    write_report(with_figures(load(tmp_path / "bare"), log=[]), tmp_path / "page.html")
    text = text_of(tmp_path / "page.html")
    assert "popularity baseline" in text
    assert "each sample starts from one" in text and "not shown" not in text.partition("Sample rec")[2]


def test_a_caught_up_and_updated_generator_without_text_or_tre(tmp_path):
    log, settings = shops.planted(users=300), shops.TINY | shops.ALONE | {"model.encodings": []}
    recommender = Recommender(settings=settings).fit(log[:800], all_data=True)
    update = recommender.update(log, all_data=True, fresh=False)
    recommender.save(tmp_path / "model")
    write_report(load(tmp_path / "model"), tmp_path / "page.html")
    text = text_of(tmp_path / "page.html")
    for expected in ("caught up on the held-out", "popularity baseline", "does not use TRE", "often follows i"):
        assert expected in text
    assert re.search(rf"Weights Test 1 1,600 [\d. ]+ {OUTCOMES[update.verdict]} {update.test_ndcg:.4f}", text)
    assert ("held out by the last update" in text) == update.accepted
    assert "weighting" not in text


def test_the_page_says_how_the_model_ranks(page_file, tmp_path):
    text = text_of(page_file)
    assert "probabilities of generator-vectors" in text and "fixed weights" not in text
    assert (
        "evidence: co-occurrence, content similarity, trends, the votes of similar users, generator-behaviour, dense-1."
        in text
    )
    old = with_figures(load(Path(__file__).parents[1] / "storage" / "formats" / "1" / "default"), log=[])
    write_report(old, tmp_path / "old.html")
    text = text_of(tmp_path / "old.html")
    assert " + ".join(f"{weight:.2f} \u00d7 {name}" for name, weight in old.ensemble.weights.items()) in text
    assert "learned weighting" not in text


def test_a_baseline_that_has_a_row_gets_no_second(log):
    settings = shops.TINY | {"ensemble.tries": [], "ensemble.dense": 0, "ensemble.scorers": ["cooccurrence"]}
    model = Recommender(settings=settings | {"data.real_times": False}).fit(log)._trained
    against = {"mine": Recommender(model="repeat").fit(log)._trained}
    for board in scoreboard.boards(model, against, scoreboard.baselines_of(model, silent)):
        assert sorted(row.name for row in board.rows) == ["cooccurrence", "default", "mine", "popularity"]


def test_a_reason_names_an_item_that_its_sample_shows(model, monkeypatch):
    monkeypatch.setattr(catalogue, "SAMPLE_HISTORY", 1)
    samples = catalogue.samples(model)
    assert any(len(sample.history) > 1 for sample in samples)
    for sample in samples:
        assert sum(1 + event.skipped for event in sample.history) in (7, 8)
        named = {re.sub(f"^{REASON}", "", reason) for _, reason in sample.items} - {"", "recently popular"}
        assert named | {sample.history[-1].name} == {event.name for event in sample.history}


def test_event_types_are_shown_as_text(log, tmp_path):
    events = log.assign(event=np.where(np.arange(len(log)) % 2, "view", "<script>buy"))
    write_report(Recommender(model="popularity").fit(events), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert ">view</i>" in page and ">&lt;script&gt;buy</i>" in page and "<script>buy" not in page


def test_a_large_catalogue_is_cut_to_its_most_popular_items(model, tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "MOST_ITEMS", 7)
    order = np.argsort(-model.ensemble.counts, kind="stable")
    model.active = np.arange(40) != order[0]
    write_report(model, tmp_path / "page.html")
    data = json.loads(re.search(r'application/json">(.*)</script>', (tmp_path / "page.html").read_text("utf-8"))[1])
    assert data["ids"] == model.items["item_id"].take(order[1:8]).tolist()
    assert data["tries"] == {
        name: each.trie.codes[order[1:8]].tolist() for name, each in model.ensemble.generators.items()
    }
    text = text_of(tmp_path / "page.html")
    assert "Only the 7 most popular of 39 items" in text


def test_a_large_test_measures_the_baselines_on_a_sample(log, tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "MOST_USERS", 25)
    write_report(Recommender(model="popularity").fit(log), tmp_path / "page.html")
    assert "cooccurrence baseline, on 25 users" in text_of(tmp_path / "page.html")


def test_tre_cells_are_the_entries_of_their_triples(model):
    modules = [
        each
        for generator in model.ensemble.generators.values()
        for each in generator.encodings
        if isinstance(each, Tre)
    ]
    learned = [table for tre in modules for table in (tre.encoder, tre.cross)]
    assert len(learned) == 4
    for shown, tre in zip(biases.tables(model), learned, strict=True):
        cells = {(grid.depth, *pair): values for grid in shown.grids for pair, values in grid.cells.items()}
        assert set(cells) == set(map(tuple, tre.triples.flatten(1).T.tolist()))
        assert shown.largest > 0
        for triple, values in cells.items():
            heads = (TRE_GAIN * tre.table[triple]).tolist()
            assert values == pytest.approx([np.mean(heads), *heads], abs=1e-6)
