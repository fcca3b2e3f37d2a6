import re

import pytest
import shops
from report.pages import load, text_of, with_figures

from trierec import Recommender
from trierec.progress import silent
from trierec.report import write_report
from trierec.report.replay import replay_of


def assert_shows(path, frame):
    """Every ranker has one row with an explanation and its figures, and every period has one too."""
    section = re.search(r'<section id="replay">.*?</section>', path.read_text("utf-8"), re.DOTALL)[0]
    rows = re.findall(r"<span>(.*?)</span> <small>(.*?)</small>.*?ndcg@10\">([\d.]+)", section, re.DOTALL)
    assert [(name, value) for name, _, value in rows] == [
        (name, f"{value:.4f}") for name, value in zip(frame["model"], frame["ndcg@10"], strict=True)
    ]
    assert len({explanation for _, explanation, _ in rows}) == len(rows) == 10
    periods = re.findall(r"<td>([\d.]+)</td><td>([\d.]+)</td>", section)
    assert periods == [(f"{each['live']:.4f}", f"{each['frozen']:.4f}") for each in frame.attrs["periods"]]
    assert len(periods) == 5 and section.count("data:image/svg+xml") == 1


def test_a_given_log_is_replayed_as_evaluate_does(page_file, fused, later):
    assert_shows(page_file, Recommender.load(fused).evaluate(replay=later))
    assert "A later log was replayed" in text_of(page_file)


def test_a_split_by_time_shows_its_own_replay_unless_a_log_is_given(later, tmp_path):
    settings = {"data.split": "time", "search.replay_requests": 40, "training.epochs": 0.5}
    recommender = shops.fit(shops.fashions(users=100), settings=settings)
    model = with_figures(recommender._trained, log=[])
    write_report(model, tmp_path / "page.html")
    assert_shows(tmp_path / "page.html", recommender.replayed)
    last = recommender.replayed.attrs["periods"][-1]
    text = text_of(tmp_path / "page.html")
    assert "The test period was replayed" in text and f"reached {last['frozen'] / last['live']:.0%} of" in text
    assert "--replay" not in text and "no live counts" not in text
    assert not replay_of(model, later, silent).stored


def test_without_a_replay_the_page_says_how_to_get_one(fused, tmp_path):
    write_report(with_figures(load(fused), log=[]), tmp_path / "page.html")
    text = text_of(tmp_path / "page.html")
    assert "--replay LATER-LOG" in text and "--split time" in text and "Frozen" not in text


def test_a_baseline_is_replayed_from_python_and_says_that_it_has_no_live_counts(log, later, tmp_path):
    recommender = Recommender(model="popularity").fit(log)
    write_report(recommender, tmp_path / "page.html", replay=later)
    assert_shows(tmp_path / "page.html", recommender.evaluate(replay=later))
    assert "no live counts" in text_of(tmp_path / "page.html")


def test_a_log_with_nothing_new_is_refused_and_no_page_is_written(fused, log, command, tmp_path):
    log.to_csv(tmp_path / "old.csv", index=False)
    result = command("report", fused, "--out", tmp_path / "page.html", "--replay", tmp_path / "old.csv")
    assert result.code == 2 and "no event to ask about" in result.err
    assert [each.name for each in tmp_path.iterdir()] == ["old.csv"]


@pytest.mark.parametrize(
    ("real_times", "ends", "names"),
    [
        (True, [1_700_000_000, 1_700_200_000], ["2023-11-14", "2023-11-17"]),
        (True, [1_700_000_000, 1_700_003_600], ["2023-11-14 22:13", "2023-11-14 23:13"]),
        (False, [900, 1200], ["900", "1,200"]),
    ],
)
def test_periods_are_named_by_their_ends(fused, real_times, ends, names):
    model = load(fused)
    periods = [{"until": float(end), "live": 0.0, "frozen": 0.0} for end in ends]
    figures = {"requests": 2, "exclude_seen": True, "metrics": {"live": {}, "frozen": {}}, "periods": periods}
    data = model.settings.data.model_copy(update={"real_times": real_times})
    model = with_figures(
        model.with_settings(model.settings.model_copy(update={"data": data})), results={"replay": figures}
    )
    assert [each.until for each in replay_of(model, None, silent).periods] == names
