"""Measure memory and time on a generated shop. It needs Linux.

    python benchmarks/scale.py train WORK --items 1000000 --events 50000000
    python benchmarks/scale.py serve WORK --items 1000000 --events 50000000
    python benchmarks/scale.py read WORK --items 1000000 --events 50000000

The shop has aisles of shelves of 50 items. An item's vector is its aisle's plus its shelf's plus noise. A user's next
item is on the same shelf, on that shelf's partner in the aisle, elsewhere in the aisle or anywhere; within each, the
popular are likelier. IDs are dealt at random. `train` makes the default model on the given vectors, with the networks
cut short. `serve` asks a server that has it, and `read` only inspects the log as a CSV file with text in every column.

Private memory is what the system cannot take back. Resident memory also counts the pages of mapped files.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from accuracy import record
from serving import figures, serving, wrk

from trierec import Recommender

RESULTS = Path(__file__).parent / "results" / "scale.json"
SHELF, SHELVES_PER_AISLE, WIDTH, EVENTS_PER_USER = 50, 100, 64, 20
MOVES = {"shelf": 0.45, "partner": 0.25, "aisle": 0.2, "anywhere": 0.1}
TRIEREC, REQUESTS = [sys.executable, "-m", "trierec"], 10_000


def write_shop(folder, items, events):
    random, aisle = np.random.default_rng(0), SHELF * SHELVES_PER_AISLE
    shelf_of, ids = np.arange(items) // SHELF, random.permutation(items)
    vectors = 0.5 * random.standard_normal((items, WIDTH), np.float32)
    for group, scale in ((shelf_of // SHELVES_PER_AISLE, 1.0), (shelf_of, 0.8)):
        vectors += scale * random.standard_normal((group[-1] + 1, WIDTH), np.float32)[group]
    embedding = pa.FixedSizeListArray.from_arrays(vectors.ravel(), WIDTH)
    pq.write_table(pa.table({"item_id": ids, "embedding": embedding}), folder / "vectors.parquet")
    pq.write_table(pa.table({"item_id": ids}), folder / "items.parquet")

    appeal = np.append(0, np.cumsum(random.lognormal(0, 1, items) * random.lognormal(0, 1.5, items)[shelf_of]))
    partner = np.arange(shelf_of[-1] + 1).reshape(-1, SHELVES_PER_AISLE)
    partner, users = random.permuted(partner, axis=1).ravel(), events // EVENTS_PER_USER
    walk = np.zeros((EVENTS_PER_USER, users), dtype=np.int64)
    for step in range(EVENTS_PER_USER):
        move = random.choice(4, users, p=list(MOVES.values())) if step else np.full(users, 3)
        shelf = shelf_of[walk[step - 1]]
        first = np.choose(move, [shelf * SHELF, partner[shelf] * SHELF, shelf // SHELVES_PER_AISLE * aisle, 0])
        last = first + np.choose(move, [SHELF, SHELF, aisle, items])
        drawn = np.arange(users)
        for _ in range(3):
            walk[step, drawn] = appeal.searchsorted(random.uniform(appeal[first[drawn]], appeal[last[drawn]])) - 1
            drawn = drawn[(walk[:step, drawn] == walk[step, drawn]).any(0)]
    steps, user = np.divmod(np.arange(walk.size), users)
    log = {"user_id": user, "item_id": ids[walk.ravel()], "timestamp": 1_700_000_000 + 86_400 * steps + user % 86_400}
    pd.DataFrame(log).to_parquet(folder / "interactions.parquet")


def megabytes(pid):
    found = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()))
    return {"private": int(found.get("RssAnon", 0)) // 1024, "resident": int(found.get("VmRSS", 0)) // 1024}


def watched(*arguments):
    """Run a command, and return its time and its peaks of memory and of temporary files."""
    peaks, started = {}, time.perf_counter()
    free = (start := os.statvfs(tempfile.gettempdir())).f_bfree
    with subprocess.Popen([*TRIEREC, *map(str, arguments)]) as process:
        while process.poll() is None:
            taken = (free - os.statvfs(tempfile.gettempdir()).f_bfree) * start.f_frsize >> 20
            now = megabytes(process.pid) | {"on disk": taken}
            peaks = {name: max(each, peaks.get(name, 0)) for name, each in now.items()}
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    minutes = {"minutes": (time.perf_counter() - started) / 60, "processor minutes": sum(os.times()[2:4]) / 60}
    return {name: round(each, 1) for name, each in minutes.items()} | {"peak megabytes": peaks}


def train(folder, arguments):
    epochs = arguments.targets / arguments.events
    settings = [f"--set=dense.epochs={epochs}", f"--set=model.epochs={epochs / 5}", "--set=search.test_users=2000"]
    inputs = ["--items", folder / "items.parquet", "--embeddings", folder / "vectors.parquet"]
    result = watched("train", folder / "interactions.parquet", *inputs, "--out", folder / "model", *settings)
    replayed = Recommender.load(folder / "model").replayed
    replay = replayed.set_index("model")[["recall@10", "ndcg@10"]].round(4).to_dict("index")
    size = sum(each.stat().st_size for each in (folder / "model").iterdir()) >> 20
    return result | {"settings": settings, "megabytes of the folder": size, "replay": replay}


def read(folder, arguments):
    with (path := folder / "interactions.csv").open("w") as file:
        for number, batch in enumerate(pq.ParquetFile(folder / "interactions.parquet").iter_batches(1_000_000)):
            users, items, times = batch.to_pandas().T.to_numpy()
            users, items, times = users.astype(str), items.astype(str), times.astype("datetime64[s]").astype(str)
            rows = map("customer-{0},SKU-{1},{2},Product number {1} in a gift box\n".format, users, items, times)
            file.writelines(["user_id,item_id,timestamp,title\n"] * (not number) + list(rows))
    result = watched("inspect", path) | {"megabytes of the file": path.stat().st_size >> 20}
    path.unlink()
    return result


def serve(folder, arguments):
    """Time one client's requests, and then the library's call for the same users."""
    random, result, files = np.random.default_rng(0), {}, {}
    users = random.integers(arguments.events // EVENTS_PER_USER, size=REQUESTS).tolist()
    known, new = random.integers(arguments.items, size=REQUESTS).tolist(), range(arguments.items, 2**31)
    phases = {"request": [("/recommend", {"user_id": user}) for user in users]}
    for name, items in (("event", known), ("event with a new item", new)):
        pairs = zip(users, items, strict=False)
        phases[name] = [("/events", {"events": [{"user_id": user, "item_id": item}]}) for user, item in pairs]
    with tempfile.TemporaryDirectory(dir=folder) as work:
        for name, requests in phases.items():
            files[name] = Path(work, name)
            files[name].write_text("".join(f"{route} {json.dumps(body)}\n" for route, body in requests))
        Recommender.backup(folder / "model", model := Path(work, "model"))
        with serving([*TRIEREC, "serve", model, "--port", "0"], files["request"]) as (server, url, seconds):
            result["seconds to the first answer"], started = seconds, time.perf_counter()
            # The server builds the indexes for reasons and for baskets in the background.
            while busy(server.pid):
                pass
            result["seconds of indexing"] = round(time.perf_counter() - started)
            os.sync()
            result |= {name: figures(wrk(url, file, 1, 3)) for name, file in files.items()}
            result["megabytes"] = megabytes(server.pid)
            server.kill()
    model, times = Recommender.load(folder / "model"), []
    for user in users[:1000]:
        started = time.perf_counter()
        model.recommend([user])
        times.append(1000 * (time.perf_counter() - started))
    return result | {"median ms of recommend in Python": round(statistics.median(times), 2)}


def busy(pid):
    """Tell whether a process uses more than a tenth of a core over the next second."""

    def ticks():
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))

    before = ticks()
    time.sleep(1)
    return ticks() - before > os.sysconf("SC_CLK_TCK") / 10


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["train", "serve", "read"])
    parser.add_argument("work", type=Path)
    parser.add_argument("--items", type=int, default=1_000_000, help="a multiple of 5,000")
    parser.add_argument("--events", type=int, default=50_000_000)
    parser.add_argument("--targets", type=int, default=500_000, help="the events that the teacher trains on")
    parser.add_argument("--out", type=Path, default=RESULTS, help="a JSON file to add to")
    arguments = parser.parse_args()
    if not (folder := arguments.work / f"{arguments.items}-{arguments.events}").exists():
        folder.mkdir(parents=True)
        write_shop(folder, arguments.items, arguments.events)
    result = {"train": train, "serve": serve, "read": read}[arguments.action](folder, arguments)
    print(json.dumps(result, indent=2))
    record(arguments.out, arguments.action, folder.name, result)


if __name__ == "__main__":
    main()
