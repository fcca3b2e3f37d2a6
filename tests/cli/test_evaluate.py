import json

import pytest
import shops

from trierec.evaluation.metrics import METRICS


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    settings = shops.ALONE | {"ensemble.scorers": ["popularity"], "training.epochs": 1, "search.beam": 10}
    model, folder = shops.fit(shops.noise(60, items=40), settings=settings), tmp_path_factory.mktemp("model")
    model.save(folder)
    return model, folder


@pytest.mark.parametrize(("flags", "dropped"), [([], True), (["--exclude-seen"], True), (["--include-seen"], False)])
def test_json_holds_the_figures_of_the_model_and_its_parts_under_the_protocol(command, saved, flags, dropped):
    model, folder = saved
    whole, *parts = model.evaluate(dropped).to_dict("records")
    printed = json.loads(command("evaluate", folder, "--json", *flags).out)
    assert printed.pop("parts") == {part["model"]: {name: part[name] for name in METRICS} for part in parts}
    assert printed.pop("slices") == model.evaluate(dropped).attrs["slices"]
    assert printed == whole
    assert printed["exclude_seen"] is dropped and len(parts) == 2


def test_the_table_has_the_protocol_and_a_row_for_each_part(command, saved):
    model, folder = saved
    title, header, *rows = command("evaluate", folder).out.splitlines()
    assert "seen items dropped" in title and header.split() == ["model", *METRICS]
    expected = [[row["model"], *(f"{row[name]:.4f}" for name in METRICS)] for _, row in model.evaluate().iterrows()]
    assert [row.split() for row in rows[: len(expected)]] == expected
    assert rows[len(expected)].startswith("After a rare item")


def test_another_beam_is_measured_again_unless_the_search_is_exact(command, saved, tmp_path):
    shops.fit(shops.noise(60, items=40), settings=shops.ALONE | {"training.epochs": 1, "search.beam": 10}).save(
        tmp_path
    )
    stored, wide = (json.loads(command("evaluate", tmp_path, "--json", *more).out) for more in ([], ["--beam", 40]))
    assert "beam 10" in stored["protocol"] and "beam 40" in wide["protocol"] and wide["ndcg@10"] != stored["ndcg@10"]
    exact = command("evaluate", saved[1], "--beam", 40).out
    assert "exact search" in exact and exact == command("evaluate", saved[1]).out
