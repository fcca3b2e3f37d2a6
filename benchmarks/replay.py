"""Train on the first nine tenths of a log, replay the rest, and time `observe`.

    python benchmarks/replay.py accuracy DATA deskdrop
    python benchmarks/replay.py observe

With --validation, the last tenth is dropped first, so that settings can be chosen without seeing it. `observe` is timed
on a generated log, with a hardly trained default model.
"""

import argparse
import platform
import time
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import METRICS, record

from trierec import Recommender
from trierec.memory import keep_freed_memory

RESULTS = Path(__file__).resolve().parent / "results" / "replay.json"


def cut(log):
    first = len(log) * 9 // 10
    return log[:first], log[first:]


def accuracy(args):
    log = pd.read_parquet(args.data / args.data_set / "interactions.parquet").sort_values("timestamp", kind="stable")
    earlier, later = cut(cut(log)[0] if args.validation else log)
    started = time.process_time()
    model = Recommender(seed=args.seed).fit(earlier)
    minutes = (time.process_time() - started) / 60
    table = model.evaluate(replay=later)
    print(table.drop(columns="protocol").to_string(index=False))
    result = {
        "protocol": table["protocol"][0],
        "figures": table.set_index("model")[METRICS].round(5).to_dict("index"),
        "periods": table.attrs["periods"],
        "training_processor_minutes": round(minutes, 2),
        "processor": platform.machine(),
    }
    record(args.out, "validation" if args.validation else "replays", f"{args.data_set}.{args.seed}", result)


def generated(count, start, random, users=20_000):
    items = (12_000 * random.random(count) ** 2).astype(int)
    users = random.integers(users, size=count)
    return pd.DataFrame({"user_id": [f"u{n}" for n in users], "item_id": [f"i{n}" for n in items]}).assign(
        timestamp=start + np.arange(count)
    )


def observe(args):
    random = np.random.default_rng(0)
    log = generated(200_000, 1.7e9, random)
    brief = {"training.epochs": 0.01, "ensemble.validation_users": 100, "evidence.replayed_events": 100}
    model = Recommender(settings=brief | {"search.test_users": 10, "training.validation_users": 10}).fit(log)
    later = generated(400_000, 1.8e9 - 2e7, random)
    later = later[later["item_id"].isin(log["item_id"])]
    model.observe(later[:100])

    def seconds(events):
        started = time.perf_counter()
        model.observe(events)
        return time.perf_counter() - started

    batches = [seconds(later[start : start + 50_000]) for start in range(100, 300_000, 50_000)]
    frames = [seconds(later[row : row + 1]) for row in range(310_000, 311_000)]
    mappings = [seconds([event]) for event in later[311_000:312_000].to_dict("records")]
    result = {
        "events_per_second": round(50_000 / np.median(batches)),
        "one_frame_ms": round(1e3 * np.median(frames), 3),
        "one_mapping_ms": round(1e3 * np.median(mappings), 3),
    }
    print(result)
    record(args.out, "observe", "medians", result)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=RESULTS, help="a JSON file, whose other entries are kept")
    actions = parser.add_subparsers(required=True)
    replayer, timer = (actions.add_parser(each.__name__) for each in (accuracy, observe))
    replayer.add_argument("data", type=Path)
    replayer.add_argument("data_set")
    replayer.add_argument("--seed", type=int, default=0)
    replayer.add_argument("--validation", action="store_true")
    replayer.set_defaults(action=accuracy)
    timer.set_defaults(action=observe)
    args = parser.parse_args()
    keep_freed_memory()
    args.action(args)


if __name__ == "__main__":
    main()
