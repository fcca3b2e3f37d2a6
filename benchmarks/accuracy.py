"""Train and test models with `trierec train` by leave-one-out, and compare them with their rivals.

    python benchmarks/accuracy.py train DATA WORK beauty default sasrec without-network --seed 0
    python benchmarks/accuracy.py compare WORK
    python benchmarks/accuracy.py table

DATA has a folder for each data set. Models are saved in WORK, where `compare` finds them. Time and memory are those of
the whole command; they include encoding the text only if it was not in the cache. A model is a preset, a name for
--model, or one of the ABLATIONS of the default.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import torch
from filelock import FileLock

import trierec

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results" / "accuracy.json"
PROTOCOLS = {"seen_dropped": True, "seen_kept": False}
METRICS = ["recall@10", "ndcg@10"]
ABLATIONS = {
    "without-network": ["ensemble.tries=[]"],
    "without-evidence": ["evidence.sources=[]", "ensemble.habits=false"],
    "without-encodings": ["model.encodings=[]"],
    "flat-softmax": ["ensemble.tries=[]", "ensemble.dense=1"],
}
RIVALS = ("sasrec", "repeat", *ABLATIONS)

DATA_SETS = {
    "beauty": "{}/beauty/interactions.parquet --items {}/beauty/items.parquet",
    "toys": "{}/toys/interactions.parquet --items {}/toys/items.parquet",
    "food": "{}/food/interactions.parquet --semantic-ids {}/food/semantic_ids.parquet",
    "ml-1m-last-20": "{}/ml-1m/interactions.parquet --items {}/ml-1m/items.parquet --keep-last 20",
    "ml-1m": "{}/ml-1m/interactions.parquet --items {}/ml-1m/items.parquet",
    "online-retail": "{}/online-retail/transactions.parquet",
}
"""Only the inputs and the protocol differ between data sets."""


def assignments(settings):
    return [word for each in settings for word in ("--set", each)]


def choice(model):
    if model in ABLATIONS:
        return assignments(ABLATIONS[model])
    return ["--preset" if model in ("default", "generative") else "--model", model]


def figures(recommender):
    tables = {name: recommender.evaluate(exclude) for name, exclude in PROTOCOLS.items()}
    return {name: table.set_index("model")[METRICS].round(5).to_dict("index") for name, table in tables.items()}


def record(out, section, name, result):
    with FileLock(f"{out}.lock"):
        results = json.loads(out.read_text()) if out.exists() else {}
        results[section] = dict(sorted((results.get(section, {}) | {name: result}).items()))
        out.write_text(json.dumps(results, indent=1) + "\n")


def train(args):
    for model in args.models:
        name = f"{args.data_set}.{model}.{args.seed}"
        folder, inputs = args.work.resolve() / name, DATA_SETS[args.data_set].split()
        words = [*inputs, *choice(model), *assignments(args.set), "--split", "leave-one-out", "--seed", str(args.seed)]
        command = [sys.executable, "-m", "trierec", "train", *(word.replace("{}", str(args.data)) for word in words)]
        started = time.perf_counter()
        with subprocess.Popen([*command, "--out", folder], cwd=HERE.parent) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"Training {name} failed.")
        seconds, recommender = time.perf_counter() - started, trierec.Recommender.load(folder)
        result = {
            "command": " ".join(["trierec train", *words]).replace("{}", "DATA"),
            "protocol": recommender.evaluate()["protocol"][0],
            **figures(recommender),
            "groups": recommender.evaluate().attrs["groups"],
            "minutes": round(seconds / 60, 2),
            "processor_minutes": round((usage.ru_utime + usage.ru_stime) / 60, 2),
            "peak_megabytes": usage.ru_maxrss // 1024,
            "threads": torch.get_num_threads(),
            "allocator": "tcmalloc" if "tcmalloc" in os.environ.get("LD_PRELOAD", "") else "system",
            "processor": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        }
        record(args.out, "runs", name, result)


def compare(args):
    """Record the difference of each `default` and `generative` from each rival of its seed, with the 95% interval."""
    for ours in sorted([*args.work.glob("*.default.*"), *args.work.glob("*.generative.*")]):
        data_set, _, seed = ours.name.split(".")
        for rival in RIVALS:
            if (theirs := args.work / f"{data_set}.{rival}.{seed}").exists():
                models, result = [trierec.Recommender.load(each) for each in (theirs, ours)], {}
                for protocol, exclude_seen in PROTOCOLS.items():
                    gaps = trierec.compare(models, exclude_seen=exclude_seen).differences.query("group == 'all'")
                    gaps = gaps.set_index("metric").loc[METRICS, ["difference", "low", "high"]]
                    result[protocol] = gaps.round(5).to_dict("index")
                record(args.out, "differences", f"{ours.name} - {rival}", result)


def table(args):
    rows = [
        {"run": name}
        | {each: "{:.4f} / {:.4f}".format(*next(iter(run[each].values())).values()) for each in PROTOCOLS}
        | {each: run.get(each) for each in ("processor_minutes", "threads", "peak_megabytes")}
        for name, run in json.loads(args.out.read_text())["runs"].items()
    ]
    print(pd.DataFrame(rows).to_string(index=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=RESULTS, help="a JSON file, whose other entries are kept")
    actions = parser.add_subparsers(required=True)
    trainer, comparer, printer = (actions.add_parser(each.__name__) for each in (train, compare, table))
    trainer.add_argument("data", type=lambda text: Path(text).resolve())
    trainer.add_argument("work", type=Path)
    trainer.add_argument("data_set", choices=DATA_SETS)
    trainer.add_argument("models", nargs="+", help="a preset, an ablation, or a name for --model")
    trainer.add_argument("--seed", type=int, default=0)
    trainer.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a further setting")
    comparer.add_argument("work", type=Path)
    for each, action in ((trainer, train), (comparer, compare), (printer, table)):
        each.set_defaults(action=action)
    args = parser.parse_args()
    args.action(args)


if __name__ == "__main__":
    main()
