import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import shops
from report.pages import load, text_of, with_figures

from trierec import Recommender
from trierec.data.reasons import explain
from trierec.report import write_report

COUNTING = {"ensemble.tries": [], "ensemble.dense": 0}


@pytest.fixture
def page(tmp_path):
    def text(model, **options):
        write_report(model, tmp_path / "page.html", **options)
        return text_of(tmp_path / "page.html")

    return text


def verdict_in(text):
    return re.search(r"This (model|folder) .*?(?= [\d.]+ Recall@10)", text)[0]


def test_the_sentence_gives_the_gap_and_survives_a_forget_and_a_save_without_histories(page, tmp_path):
    log = shops.fashions(users=700)
    model = shops.fit(log, settings=COUNTING | {"data.split": "time"})
    own = model.evaluate()["recall@10"][0]
    rivals = [Recommender(model=name, settings={"data.split": "time"}) for name in ("cooccurrence", "popularity")]
    best = max(each.fit(log, shops.catalogue(), shops.vectors()).evaluate()["recall@10"][0] for each in rivals)
    said = verdict_in(page(model))
    assert said.startswith(f"This model beats the simple baselines. Its top 10 found {own:.1%}")
    assert f"That is {own / best:.1f} times as much as the best baseline" in said and f"found {best:.1%}." in said
    assert "the strongest rival, live" in said
    model.forget([f"u{number}" for number in range(100)])
    assert verdict_in(page(model)) == said
    model.save(tmp_path / "bare", histories=False)
    assert verdict_in(page(Recommender.load(tmp_path / "bare"))) == said


def test_a_loser_is_called_one_and_another_model_gets_its_own_sentence(page):
    loser, winner = (Recommender(model=name).fit(shops.planted()) for name in ("popularity", "cooccurrence"))
    said = verdict_in(page(loser, against={"pairs": winner}))
    assert said.startswith("This model does worse than a simple baseline.") and "less than pairs (" in said
    assert verdict_in(page(winner)).startswith("This model is itself the best")


def test_a_gap_that_could_be_chance_is_no_win(page):
    said = verdict_in(page(shops.fit(shops.noise(users=60, items=40), settings=COUNTING)))
    assert said.startswith("This model is not clearly better")


def test_the_mix_is_told_apart_from_the_comparison(page):
    log = shops.log_of([[*range(user % 9, user % 9 + 12)] * 2 + [30 if user % 2 else user % 9] for user in range(40)])
    model = Recommender(model="repeat", settings={"search.repeat_share": 0.5}).fit(log)
    figures, text = model.evaluate(), page(model)
    assert f"at most 50% of the places, and found {figures['recall@10'][0]:.1%} in all" in verdict_in(text)
    assert f"with no limit on past purchases {figures.attrs['mix']['metrics']['recall@10']:.4f}" in text


def test_an_earlier_format_measures_the_baselines_if_it_has_histories(page):
    old = with_figures(load(Path(__file__).parents[1] / "storage" / "formats" / "2" / "default"), log=[])
    assert "best baseline" in verdict_in(page(old))
    assert "no figures of the simple baselines" in verdict_in(page(replace(old, trial=None)))


def test_the_period_is_that_of_the_counted_events(page):
    log = shops.fashions(users=40)
    model = Recommender(model="popularity").fit(log)
    model.observe(pd.DataFrame({"user_id": ["u1"], "item_id": ["i1"], "timestamp": ["2024-03-01"]}))
    text = page(model)
    assert "Log 2023-11-15 to 2023-12-14 Newest event 2024-03-01" in text and f"{len(log):,} events" in text


def test_the_catalogues_dropped_rows_are_explained(page):
    items = shops.catalogue()
    items = pd.concat([items, items[:2].assign(item_id=None)], ignore_index=True)
    text = page(Recommender(model="popularity").fit(shops.planted(users=20), items))
    assert f"Dropped from the catalogue Rows no item ID {explain('no item ID')} 2 Total 2" in text
