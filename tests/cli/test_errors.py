import io
import subprocess
import sys

import pytest
import shops

import trierec
from trierec.cli import main

TRAIN = "train log.csv --out new --model popularity"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = shops.planted(10)
    log.to_csv("log.csv", index=False)
    log.drop(columns="item_id").to_csv("no-items.csv", index=False)
    log.head(2).to_csv("short.csv", index=False)
    (tmp_path / "broken.toml").write_text("[training")
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.jpg").write_text("A cat.")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train missing.csv --out new", "missing.csv"),
        ("train no-items.csv --out new", "data.item_column"),
        ("train short.csv --out new", "No user has three events"),
        ("train log.csv --out photos", "not a model"),
        ("train log.csv --out log.csv", "is a file"),
        ("train log.csv --out log.csv/model --model popularity", "log.csv"),
        ("train log.csv --out new --model sasrek", "Did you mean 'sasrec'"),
        (f"{TRAIN} --items missing.csv", "missing.csv"),
        (f"{TRAIN} --preset papr", "Did you mean 'paper'"),
        (f"{TRAIN} --set training.epoch=3", "Did you mean 'training.epochs'"),
        (f"{TRAIN} --set training.epochs", "KEY=VALUE"),
        (f"{TRAIN} --epochs 0", "training.epochs cannot be 0"),
        (f"{TRAIN} --config broken.toml", "broken.toml"),
        (f"{TRAIN} --config missing.toml", "missing.toml"),
        (f"{TRAIN} --device abacus", "Use auto or cpu"),
        ("evaluate photos", "not a model"),
        ("evaluate missing", "missing"),
        ("compare photos missing", "not a model"),
        ("compare photos missing --out ranks.doc", "End it with"),
        ("demo --out photos", "not a model"),
    ],
)
def test_a_mistake_exits_with_2_and_its_cause_and_changes_nothing(command, tmp_path, line, cause):
    before = sorted(tmp_path.rglob("*"))
    result = command(*line.split())
    message = result.err[result.err.index("Error: ") :]
    assert (result.code, result.out) == (2, "")
    assert cause in message and len(message.splitlines()) <= 2
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "line", ["train log.csv", "train --out new", "evaluate photos --jsn", "trian", f"{TRAIN} --seed one"]
)
def test_a_wrong_command_line_exits_with_2_and_points_to_the_help(command, line):
    result = command(*line.split())
    assert result.code == 2 and "--help" in result.err


def test_a_console_that_lacks_a_character_gets_an_escape(monkeypatch):
    trierec.Recommender(model="popularity").fit(shops.planted(10), shops.catalogue().assign(title="é茶")).save("shop")
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    with pytest.raises(SystemExit, match="0"):
        main(["recommend", "shop", "--user", "u1"])
    assert b"\xe9\\u8336" in console.buffer.getvalue()


def test_the_version_is_printed(command):
    assert command("--version").out == f"trierec {trierec.__version__}\n"


def test_help_imports_nothing_heavy():
    arguments = [sys.executable, "-X", "importtime", "-m", "trierec", "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "train" in result.stdout and "typer" in imported
    assert not imported & {"torch", "pandas", "numpy", "fastapi", "matplotlib"}


def test_every_public_name_can_be_imported():
    assert [getattr(trierec, name).__name__ for name in trierec.__all__] == trierec.__all__
