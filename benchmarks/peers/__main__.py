"""Give RecTools and implicit the data, split and processor minutes that trierec gets, and plot the outcome.

    python benchmarks/peers run DATA WORK beauty sasrec hstu ease als knn --minutes 11
    python benchmarks/peers trierec DATA WORK beauty --minutes 2
    python benchmarks/peers trierec DATA WORK beauty
    python benchmarks/peers plot beauty
    python benchmarks/peers replay DATA WORK tmall sasrec hstu trees --minutes 4

DATA has a folder for each data set. `run` installs the peers into WORK. They learn from the training events, make their
choices on validation, and see the validation event as history at test time. trierec's own metrics score their lists.
A peer's minutes include starting up but no evaluation; trierec's are those of the whole command, test included.

`replay` asks the requests of `benchmarks/replay.py`. `trees` needs `pip install lightgbm`, and uses the default model
that is kept as WORK/NAME, which it trains if there is none.
"""

import argparse
import json
import pickle
import shlex
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
from environment import HERE, KEEP_FREED_MEMORY, install, machine, run_timed
from export import export, read_dataset
from figure import draw
from timeline import export_replay
from trees import with_trees

import trierec
from trierec.cli.options import gather_settings
from trierec.evaluation.metrics import means
from trierec.evaluation.replay import LIVE, replay_log
from trierec.progress import silent

sys.path.append(str(HERE.parent))
from accuracy import DATA_SETS, METRICS, record
from periods import periods, trained

PEERS = ("sasrec", "hstu", "ease", "als", "knn")


def inputs(args):
    """Return the arguments of `trierec train` that name the data set."""
    words = [word.replace("{}", str(args.data)) for word in DATA_SETS[args.data_set].split()]
    return [str(HERE.parents[1] / word) if word.startswith("examples/") else word for word in words]


def described(summary):
    """Return what identifies a split, so that runs on different splits are never drawn together."""
    return {key: summary[key] for key in ("fingerprint", "test_users")}


def run(args):
    dataset, folder = read_dataset(inputs(args)), args.work / args.data_set
    python, changes = install(args.work / "environment"), gather_settings(None, args.set, {})
    export(dataset, folder)
    for name in args.peers:
        job = {"name": name, "folder": str(folder), "minutes": args.minutes, "seed": args.seed, "changes": changes}
        whole = run_timed([python, HERE / "worker.py", json.dumps(job)], name, KEEP_FREED_MEMORY)
        result = json.loads((folder / f"{name}.json").read_text())
        for point, ranked in zip(result["points"], np.load(folder / f"{name}.npy"), strict=True):
            figures = means(ranked, dataset.split.test.targets)
            point |= {each: round(figures[each], 5) for each in METRICS}
        words = [args.data_set, name, "--minutes", f"{args.minutes:g}", "--seed", str(args.seed)]
        words += [word for each in args.set for word in ("--set", each)]
        about = {"command": f"python benchmarks/peers run DATA WORK {shlex.join(words)}"} | described(dataset.summary)
        record(args.out, args.data_set, name, about | machine() | {"minutes_with_evaluation": whole} | result)
        print(name, result["points"][-1])


def run_trierec(args):
    budget = ["--minutes", f"{args.minutes:g}"] if args.minutes else []
    name, words = " ".join(["trierec", *budget]), [*budget, "--split", "leave-one-out", "--seed", str(args.seed)]
    folder = args.work / f"{args.data_set}.trierec.{args.minutes or 'default'}"
    minutes = run_timed([sys.executable, "-m", "trierec", "train", *inputs(args), *words, "--out", folder], name)
    recommender = trierec.Recommender.load(folder)
    figures = recommender.evaluate(exclude_seen=True).iloc[0]
    result = {
        "command": " ".join(["trierec train", DATA_SETS[args.data_set].replace("{}", "DATA"), *words]),
        **described(recommender.summary),
        **machine(),
        "versions": {each: metadata.version(each) for each in ("trierec", "torch", "numpy")},
        "points": [{"processor_minutes": minutes} | {each: round(float(figures[each]), 5) for each in METRICS}],
    }
    record(args.out, args.data_set, name, result)


def replay(args):
    data, folder = args.data / args.data_set, args.work / f"{args.data_set}.replay"
    for name in args.peers:
        if name == "trees":
            kept = args.work / args.data_set
            model, later = trained(argparse.Namespace(data=data, validation=False, brief=False, model=kept))
            model = with_trees(model._trained, *pickle.loads(Path(f"{kept}.examples").read_bytes()))
            figures = replay_log(model, later, True, silent)["metrics"][LIVE]
            result = {"trees": model.ensemble.weighting.booster.best_iteration}
        else:
            catalogue = pd.read_parquet(data / "items.parquet") if (data / "items.parquet").exists() else None
            targets = export_replay(*periods(data), catalogue, folder)
            job = {"name": name, "folder": str(folder), "minutes": args.minutes, "seed": args.seed, "changes": {}}
            run_timed(
                [install(args.work / "environment"), HERE / "worker.py", json.dumps(job)], name, KEEP_FREED_MEMORY
            )
            result = json.loads((folder / f"{name}.json").read_text())
            figures = means(np.load(folder / f"{name}.npy")[-1], targets)
        figures = {each: round(figures[each], 5) for each in METRICS}
        record(args.out, "replay", f"{args.data_set}.{name}", figures | machine() | result)
        print(name, figures)


def plot(args):
    runs = json.loads(args.out.read_text()).get(args.data_set) if args.out.exists() else None
    if not runs:
        sys.exit(f"{args.out} has no run on {args.data_set}.")
    if len({each["fingerprint"] for each in runs.values()}) > 1:
        sys.exit(f"The runs on {args.data_set} have different splits. Run the older ones again.")
    if len(processors := {each["processor"] for each in runs.values()}) > 1:
        print(f"The minutes come from different processors: {'; '.join(sorted(processors))}.", file=sys.stderr)
    draw(args.data_set, runs, args.out.with_suffix(".png"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    results = HERE.parent / "results" / "peers.json"
    parser.add_argument("--out", type=Path, default=results, help="a JSON file; the plot is saved beside it")
    actions = parser.add_subparsers(required=True)
    theirs, ours, plotter, replayer = (actions.add_parser(each) for each in ("run", "trierec", "plot", "replay"))
    for each in (theirs, ours, replayer):
        each.add_argument("data", type=lambda text: Path(text).resolve())
        each.add_argument("work", type=lambda text: Path(text).resolve())
        each.add_argument("--seed", type=int, default=0)
    for each, action in ((theirs, run), (ours, run_trierec), (plotter, plot)):
        each.add_argument("data_set", choices=DATA_SETS)
        each.set_defaults(action=action)
    theirs.add_argument("peers", nargs="+", choices=PEERS)
    replayer.add_argument("data_set")
    replayer.add_argument("peers", nargs="+", choices=("sasrec", "hstu", "trees"))
    replayer.set_defaults(action=replay)
    for each in (theirs, replayer):
        each.add_argument("--minutes", type=float, default=11, help="the processor minutes of each peer")
    theirs.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of the peer's own")
    ours.add_argument("--minutes", type=float, help="passed to `trierec train`, whose budget is on the wall clock")
    args = parser.parse_args()
    try:
        args.action(args)
    except trierec.TrieRecError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
