"""A researcher's own encoding, from training to serving."""

import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import shops
import torch

from trierec import Recommender
from trierec.config.methods import METHODS
from trierec.networks.generator.encodings import ENCODINGS
from trierec.plugins import load_plugin

EXAMPLE = Path(__file__).parents[1] / "examples" / "nodes_and_times.py"


def forget():
    METHODS.pop("tiger+nodes", None)
    ENCODINGS.pop("nodes", None)


@pytest.fixture(autouse=True)
def forgotten():
    yield
    forget()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    load_plugin(EXAMPLE)
    shops.fit(model="tiger+nodes").save(folder := tmp_path_factory.mktemp("own"))
    forget()
    return folder


def test_train_takes_a_plugin(command, tmp_path):
    shops.planted(users=40).to_parquet(tmp_path / "log.parquet")
    flags = [f"--set={key}={value}" for key, value in shops.TINY.items()]
    words = ["train", tmp_path / "log.parquet", "--out", tmp_path / "model", "--model", "tiger+nodes", *flags]
    assert "There is no file" in command(*words, "--plugin", tmp_path / "missing.py").err
    assert command(*words, "--plugin", EXAMPLE).code == 0


@pytest.mark.parametrize("words", [["recommend", "--user", "u1"], ["evaluate"]], ids=lambda words: words[0])
def test_a_command_opens_the_model_with_its_plugin_and_asks_for_it_without(command, saved, words):
    refused = command(*words, saved)
    assert refused.code == 2 and "--plugin" in refused.err
    assert command(*words, saved, "--plugin", EXAMPLE).code == 0


def test_a_servers_workers_load_the_plugin(saved):
    words = [sys.executable, "-m", "trierec", "serve", saved, "--port", "0", "--workers", "2", "--plugin", EXAMPLE]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            reply = httpx.post(f"{url}/recommend", json={"user_id": "u1"}, trust_env=False, timeout=60)
        finally:
            server.terminate()
    assert len(reply.json()["items"]) == 10


def test_an_encoding_learns_from_nodes_and_times_and_its_nodes_outlast_new_items(saved, tmp_path):
    load_plugin(EXAMPLE)
    model = Recommender.load(saved)
    (before,) = model._trained.ensemble.generators.values()
    assert before.encodings[0].vectors.any() and before.encodings[0].fading.any()
    nodes, lists = before.nodes.clone(), model.recommend(["u1"], k=40, exact=True).set_index("item_id")["score"]
    model.add_items(shops.catalogue(50)[40:], shops.vectors(50)[40:]).save(tmp_path / "grown")
    model = Recommender.load(tmp_path / "grown")
    (after,) = model._trained.ensemble.generators.values()
    assert after.nodes[:40].equal(nodes) and not after.trie.paths[:40].equal(before.trie.paths)
    same_prefix = (after.trie.codes[:, None] == after.trie.codes).cummin(-1).values
    assert torch.equal(after.nodes[:, None] == after.nodes, same_prefix)
    now = model.recommend(["u1"], k=50, exact=True).set_index("item_id")["score"]
    assert now[lists.index].tolist() == pytest.approx(lists.tolist(), abs=1e-4)


def test_the_docs_show_the_example_as_it_is():
    assert EXAMPLE.read_text("utf-8").partition("\n\n")[2] in (EXAMPLE.parents[1] / "docs/extending.md").read_text(
        "utf-8"
    )
