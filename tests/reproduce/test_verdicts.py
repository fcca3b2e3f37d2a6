import numpy as np
import pandas as pd
import pytest
import shops

from trierec.reproduce import paper, records, reproduce, verdicts, write_tables
from trierec.reproduce.claims import CLAIMS
from trierec.reproduce.figure import costs
from trierec.reproduce.records import Measured, Record, Setup, pack_ranks, unpack_ranks
from trierec.reproduce.summary import summarise

USERS = 4000


def record(dataset, model, hits, seed=0, dropped=None, code="one", machine="", slowdown=1):
    """A run in which the first `hits` users have their target first, and the others miss it."""
    ranks = {"seen_kept": hits, "seen_dropped": dropped or hits}
    metrics = dict.fromkeys(paper.METRICS, hits / USERS)
    measured = Measured(
        metrics=metrics,
        other_metrics=metrics,
        exclude_seen=False,
        protocol="",
        validation=None,
        seconds=1,
        cpu_seconds=slowdown * (2 if "+" in model else 1),
        training_seconds=1,
        tokenizer_seconds=None,
        latency_ms=1,
        device="cpu",
        machine=machine,
        ranks={protocol: pack_ranks(np.arange(USERS) < count) for protocol, count in ranks.items()},
    )
    setup = Setup(code=code, preset="tables", changes={}, grid=False)
    shared = {"data": "", "source": None, "own": "", "role": "result", "rates": {}, "asked": 0}
    return Record(key="key", dataset=dataset, model=model, seed=seed, setup=setup, measured=measured, **shared)


def verdict(runs, claim="TrieRec improves TIGER", protocol="seen_kept"):
    found = verdicts.judge(runs).query("claim == @claim and protocol == @protocol and dataset == 'all'")
    return None if found.empty else found.iloc[0]


def pair(dataset, plain, encoded, **more):
    return [record(dataset, "tiger", plain, **more), record(dataset, "tiger+trierec", encoded, **more)]


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (pair("beauty", 400, 500), verdicts.HOLDS),
        (pair("beauty", 400, 401), verdicts.OPEN),
        (pair("beauty", 400, 300), verdicts.FAILS),
        (pair("beauty", 400, 800) + pair("toys", 400, 370), verdicts.FAILS),
        (pair("beauty", 400, 650) + pair("beauty", 400, 300, seed=1) + pair("beauty", 400, 400, seed=2), verdicts.OPEN),
    ],
)
def test_a_verdict_follows_the_users_the_seeds_and_every_data_set(runs, expected):
    assert verdict(runs)["verdict"] == expected


def test_each_protocol_has_its_own_lead_and_the_papers_stands_beside_it():
    runs = [record("beauty", "tiger", 400, dropped=600), record("beauty", "tiger+trierec", 500, dropped=450)]
    assert verdict(runs)[["lead", "paper"]].tolist() == pytest.approx([0.25, 0.0410 / 0.0395 - 1])
    assert verdict(runs, protocol="seen_dropped")["lead"] == pytest.approx(-0.25)


def test_the_papers_lead_is_over_the_pairs_that_were_run():
    runs = [record("beauty", "letter+hit", 400), record("beauty", "letter+trierec", 500)]
    assert verdict(runs, "TrieRec beats HiT")["paper"] == pytest.approx(0.0464 / 0.0429 - 1)
    runs += [record("beauty", "tiger+hit", 400), record("beauty", "tiger+trierec", 500)]
    assert verdict(runs, "TrieRec beats HiT")["paper"] == pytest.approx((0.0464 / 0.0429 + 0.0410 / 0.0396) / 2 - 1)


def test_rows_of_different_set_ups_or_seeds_are_no_pair():
    assert verdict([record("beauty", "tiger", 400), record("beauty", "tiger+trierec", 500, code="two")]) is None
    assert verdict([record("beauty", "tiger", 400), record("beauty", "tiger+trierec", 500, seed=1)]) is None


def test_a_gain_counts_only_the_seeds_that_both_rows_have():
    runs = [*pair("beauty", 400, 500), record("beauty", "tiger", 800, seed=1)]
    assert summarise(runs).gains["mean"].item() == pytest.approx(0.25)
    unpaired = summarise(runs[1:])
    assert unpaired.gains.empty
    assert any("No gain is given for tiger on beauty" in note for note in unpaired.notes)


def test_given_ids_count_once_for_all_backbones():
    runs = [record("food", "given-ids", 400), record("food", "given-ids+trierec", 500)]
    assert verdict(runs, "Its mean gain in the four metrics reaches 8.83%")["pairs"] == 1


def test_a_row_of_ones_own_is_judged_against_its_backbone_with_and_without_trierec():
    own = record("food", "letter+mine", 500).model_copy(update={"backbone": "letter"})
    runs = [record("food", "given-ids", 400), record("food", "given-ids+trierec", 600), own]
    assert verdict(runs, "letter+mine beats its backbone LETTER")["verdict"] == verdicts.HOLDS
    assert verdict(runs, "letter+mine beats LETTER with TrieRec")["verdict"] == verdicts.FAILS


def test_the_interval_covers_the_truth_about_as_often_as_it_says():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        noise = random.normal(size=200) + 0.1 * random.normal(size=(8, 1)) + random.normal(size=(8, 200))
        mean, variance = verdicts.mean_and_variance([noise])
        covered.append(abs(mean) < 1.96 * variance**0.5)
    assert 0.92 < np.mean(covered) < 0.98


def test_every_claim_is_about_rows_of_the_paper():
    rows = {name for table in paper.TABLES for name in paper.rows(table)}
    assert {name for claim in CLAIMS for pair in claim.pairs for name in pair} == rows


def test_the_page_has_the_verdicts_the_cost_and_the_plot(tmp_path):
    (tmp_path / records.RECORDS).mkdir()
    for each in pair("beauty", 400, 500):
        records.save(tmp_path, each)
    write_tables(tmp_path)
    page = (tmp_path / "verdicts.md").read_text("utf-8")
    assert "| TrieRec improves TIGER | +25.0% ± 5.5 | +25.0% ± 5.5 | +3.8% | holds |" in page
    assert "\n- TrieRec improves LETTER\n" in page and "- TrieRec improves TIGER" not in page
    assert "**does not hold**. On average" in page and "training time by +100%" in page
    assert (tmp_path / "against-the-paper.png").read_bytes().startswith(b"\x89PNG")


def test_costs_are_compared_only_within_one_machine():
    slow = {"machine": "slow", "slowdown": 5}
    runs = pair("beauty", 400, 500, **slow) + pair("beauty", 400, 500, seed=1, machine="fast")
    runs += [record("beauty", "tiger+trierec", 500, seed=2, **slow)]
    runs += [record("toys", "tiger", 400, machine="fast"), record("toys", "tiger+trierec", 500, **slow)]
    summary = summarise(runs)
    assert costs(summary).xs("training", axis=1, level=1).to_dict("index") == {
        ("beauty", "tiger"): {"plain": 1, "encoded": 2}
    }
    assert any("different machines" in note for note in summary.notes)
    assert costs(summarise(runs[-2:])).empty
    assert not any("different machines" in note for note in summarise(runs[:2]).notes)


def test_a_run_keeps_the_machine_that_trained_it(data, tmp_path, monkeypatch):
    for name in ("First", "Second"):
        monkeypatch.setattr("torch.cpu.get_capabilities", lambda name=name: {"cpu_name": name})
        reproduce(tmp_path / "out", [data], ["popularity"], device="cpu")
    (machine,) = pd.read_csv(tmp_path / "out" / "runs.csv")["machine"]
    assert machine.startswith("First, ")
    assert machine.endswith(", float32")


def test_a_runs_ranks_give_its_metrics(data, tmp_path):
    reproduce(tmp_path / "out", [data], ["cooccurrence"], settings=shops.TINY)
    (run,) = records.load(tmp_path / "out")
    for protocol, metrics in {"seen_kept": run.measured.metrics, "seen_dropped": run.measured.other_metrics}.items():
        ranks = pd.Series(unpack_ranks(run.measured.ranks[protocol]))
        assert (1 / ranks[ranks > 0]).sum() / len(ranks) == pytest.approx(metrics["mrr@10"])
