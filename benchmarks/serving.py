"""Measure `trierec serve` from outside: latency, throughput, filters, swaps and memory.

    python benchmarks/serving.py beauty-generative beauty-default

Each model is copied, so its folder is left alone, and served by a process of its own on loopback. The clients are
keep-alive connections in this process, which shares the machine with the server. Half of the requests name a user, and
half send a user's newest 20 items as a history. Peak memory is read from /proc, so this runs on Linux.
"""

import argparse
import asyncio
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np
import torch

from trierec.storage import codec

RESULTS = Path(__file__).parent / "results" / "serving.json"
REQUESTS, SWAP_SECONDS = 2000, 2


def wire(body):
    content = json.dumps(body).encode()
    head = "POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content


def bodies_for(model, random):
    users, events, ids = model.users.ids.tolist(), model.users.events, model.items["item_id"].to_numpy()
    return [
        {"user_id": users[user]} if number % 2 else {"history": ids[events[user][-20:]].tolist()}
        for number, user in enumerate(random.integers(len(users), size=REQUESTS))
    ]


def filters_for(items, random):
    """Return what to add to a request: nothing, lists of IDs, and a broad and a narrow condition if columns allow."""
    ids = random.permutation(items["item_id"].to_numpy())[: min(1000, len(items) // 2)].tolist()
    filters = {"none": {}, f"allow {len(ids)}": {"allow": ids}, "allow 20": {"allow": ids[:20]}}
    filters[f"deny {len(ids)}"] = {"deny": ids}
    columns = items.drop(columns="item_id").dropna(axis=1, how="all")
    for name in columns.select_dtypes("number").columns[:1]:
        filters[f"where {name} <= median"] = {"where": {name: {"lte": float(columns[name].median())}}}
    for name in columns.select_dtypes("str").nunique().nsmallest(1).index:
        filters[f"where {name} = commonest"] = {"where": {name: [columns[name].mode()[0]]}}
    return filters


async def exchange(connection, request):
    """Return a reply's status and body, and the seconds that it took."""
    (reader, writer), started = connection, time.perf_counter()
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
    return int(head[9:12]), body, time.perf_counter() - started


async def load(port, requests, clients, seconds):
    """Keep `clients` requests in flight. Return the latencies in milliseconds, by the label of the request."""
    stream, latencies, failed = cycle(requests), {}, 0
    connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(clients)]
    started = time.perf_counter()

    async def client(connection):
        nonlocal failed
        while time.perf_counter() - started < seconds:
            label, request = next(stream)
            status, _, taken = await exchange(connection, request)
            failed += status != 200
            latencies.setdefault(label, []).append(1000 * taken)
        connection[1].close()

    await asyncio.gather(*map(client, connections))
    every = np.concatenate(list(latencies.values()))
    return latencies, {
        "requests": len(every),
        "failed": failed,
        "per_second": round(len(every) / (time.perf_counter() - started), 1),
        "median_ms": round(float(np.median(every)), 2),
        "p99_ms": round(float(np.quantile(every, 0.99)), 2),
        "longest_ms": round(float(every.max()), 2),
    }


async def swaps_so_far(port):
    connection = await asyncio.open_connection("127.0.0.1", port)
    _, body, _ = await exchange(connection, b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
    connection[1].close()
    return int(float(re.search(rb"^trierec_model_swaps_total (\S+)", body, re.MULTILINE)[1]))


async def keep_swapping(folder, configs):
    while True:
        (folder / "next.json").write_bytes(next(configs))
        (folder / "next.json").replace(folder / "config.json")
        await asyncio.sleep(SWAP_SECONDS)


async def measure(port, folder, configs, bodies, filters, seconds):
    plain, results = [("", wire(body)) for body in bodies], {}
    # The filters take turns on the same requests, so that a drift of the machine meets them all alike.
    filtered = [(label, wire(body | extra)) for body in bodies[:500] for label, extra in filters.items()]
    await load(port, filtered, 8, 1)
    for clients in (1, 32):
        _, results[f"{clients} clients"] = await load(port, plain, clients, seconds)
    latencies, whole = await load(port, filtered, 1, seconds)
    medians = {label: float(np.median(each)) for label, each in latencies.items()}
    results["filters"] = {"failed": whole["failed"]} | {
        label: {"median_ms": round(median, 2), "ratio": round(median / medians["none"], 2)}
        for label, median in medians.items()
    }
    for clients in (1, 32):
        before, swapper = await swaps_so_far(port), asyncio.create_task(keep_swapping(folder, configs))
        _, figures = await load(port, plain, clients, seconds)
        swapper.cancel()
        results[f"{clients} clients, swapping"] = figures | {"swaps": await swaps_so_far(port) - before}
    return results


def on_model(source, scratch, seconds, options):
    folder, random = shutil.copytree(source, scratch / "model"), np.random.default_rng(0)
    model = codec.load(folder, torch.device("cpu"))
    if model.users is None:
        sys.exit(f"{source} was saved without histories, which the requests are made from.")
    # A folder keeps the files of its previous version, so one rename swaps between these two.
    first = (folder / "config.json").read_bytes()
    codec.save(model, folder)
    configs = cycle([first, (folder / "config.json").read_bytes()])
    bodies, filters = bodies_for(model, random), filters_for(model.items, random)
    command = [sys.executable, "-m", "trierec", "serve", folder, "--port", "0", "--device", "cpu", *options]
    environment = {name: value for name, value in os.environ.items() if name != "TRIEREC_API_KEY"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            port = int(re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1])
            results = asyncio.run(measure(port, folder, configs, bodies, filters, seconds))
            peak = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])
        finally:
            server.terminate()
    return {"model": model.name, "items": len(model.items)} | results | {"peak_megabytes": peak // 1024}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+", metavar="MODEL")
    parser.add_argument("--seconds", type=float, default=10, help="the length of each of the five phases")
    parser.add_argument("--threads", help="passed on to the server")
    parser.add_argument("--out", type=Path, default=RESULTS, help="a JSON file, whose other entries are kept")
    args = parser.parse_args()

    machine = {"processor": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}", "cores": os.cpu_count()}
    for folder in args.folders:
        with tempfile.TemporaryDirectory() as scratch:
            result = on_model(folder, Path(scratch), args.seconds, ["--threads", args.threads] if args.threads else [])
        for name, figures in result.items():
            print(f"{name}: {json.dumps(figures)}", flush=True)
        results = json.loads(args.out.read_text()) if args.out.exists() else {}
        results[folder.resolve().name] = result | {"threads": args.threads or "default", "machine": machine}
        args.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
