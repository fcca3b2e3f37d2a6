import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
import shops
import torch
from services import Network

from trierec import Recommender

# Each process draws its own dropout masks, so only a run without dropout can equal that of one process.
SETTINGS = shops.TINY | shops.FUSED | {"ensemble.tries": ["content"], "training.optimizer": "adamw"}
SETTINGS |= {"training.catch_up": False}
SETTINGS |= dict.fromkeys(("model.dropout", "dense.dropout", "dense.input_dropout"), 0)


def test_two_processes_train_the_model_that_one_does(tmp_path):
    log, vectors = tmp_path / "log.parquet", tmp_path / "vectors.parquet"
    shops.log_of([range(user % 30, user % 30 + 4 + user % 7) for user in range(90)]).to_parquet(log)
    shops.vectors().to_parquet(vectors)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    train = ["-m", "trierec", "train", log, "--embeddings", vectors, "--out", tmp_path / "two", "--device", "cpu"]
    flags = [f"--set={key}={json.dumps(value)}" for key, value in SETTINGS.items()]
    done = subprocess.run([sys.executable, "-m", *launch, *train, *flags], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Saved to") == done.stderr.count("events to train on") == 1

    two, one = Recommender.load(tmp_path / "two"), Recommender(settings=SETTINGS, device="cpu").fit(log, None, vectors)
    assert two.training_log["loss"].tolist() == pytest.approx(one.training_log["loss"].tolist(), rel=1e-4)
    weights = [model._trained.ensemble.generators["generator-vectors"].state_dict() for model in (one, two)]
    torch.testing.assert_close(*weights, rtol=0, atol=2e-3)
    assert two.recommend(k=1)["item_id"].equals(one.recommend(k=1)["item_id"])


ON_EACH_HOST = """
import json, sys
import pandas as pd
from trierec import Recommender, TrieRecError
from trierec.training import processes

def fit(log, vectors, seed=0):
    model = Recommender(seed=seed, settings=json.loads(sys.argv[1]), device="cpu")
    return model.fit(log, None, vectors, checkpoint="shop")

with processes.joined("cpu"):
    log, vectors, rank = pd.read_parquet("log.parquet"), pd.read_parquet("vectors.parquet"), processes.rank()
    later, other = log.assign(timestamp=log["timestamp"] + rank), vectors.assign(embedding=vectors["embedding"] + rank)
    for different in ((later, vectors), (log, other), (log, vectors, rank)):
        try:
            fit(*different)
        except TrieRecError as error:
            print(error)
    fit(log, vectors).save("shop")
"""


def test_two_hosts_refuse_different_inputs_and_train_the_model_that_one_does(tmp_path):
    log = shops.log_of([range(user % 30, user % 30 + 4 + user % 7) for user in range(90)])
    settings, folders = SETTINGS | shops.ALONE | {"training.epochs": 1}, [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
        log.to_parquet(folder / "log.parquet")
        shops.vectors().to_parquet(folder / "vectors.parquet")
        (folder / "train.py").write_text(ON_EACH_HOST)
    # Only the first host knows of this erasure.
    Recommender(model="popularity").fit(log).forget(["u1"]).save(folders[0] / "shop")
    with ExitStack() as running:
        try:
            network, hosts = running.enter_context(Network.made(2)), []
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("Network namespaces cannot be made here")
        for host, folder in enumerate(folders):
            launch = ["--nnodes=2", f"--node-rank={host}", f"--master-addr={network.address(0)}", "--master-port=29500"]
            command = [sys.executable, "-m", "torch.distributed.run", *launch, "train.py", json.dumps(settings)]
            options = {"cwd": folder, "env": os.environ | {"GLOO_SOCKET_IFNAME": "eth0"}, "stdout": subprocess.PIPE}
            hosts.append(running.enter_context(subprocess.Popen(network.inside(host, command), text=True, **options)))
            running.callback(hosts[-1].terminate)
        printed = [each.communicate(timeout=300)[0] for each in hosts]
    assert [each.returncode for each in hosts] == [0, 0] and printed[0] == printed[1]
    refusals = [f"Process 1 differs from the first in its {each}" for each in ("events", "catalogue", "seed")]
    assert [line.partition(".")[0] for line in printed[0].splitlines()] == refusals

    one = Recommender(settings=settings, device="cpu").fit(log[log["user_id"] != "u1"], None, shops.vectors())
    losses = Recommender.load(folders[0] / "shop").training_log["loss"].tolist()
    assert losses and losses == pytest.approx(one.training_log["loss"].tolist(), rel=1e-4)
    assert not (folders[1] / "shop").exists()
