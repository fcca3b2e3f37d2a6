"""Time `observe` on a generated log, with a hardly trained default model.

python benchmarks/observe.py
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import record

from trierec import Recommender
from trierec.memory import keep_freed_memory

RESULTS = Path(__file__).resolve().parent / "results" / "replay.json"


def generated(count, start, random, users=20_000):
    items = (12_000 * random.random(count) ** 2).astype(int)
    users = random.integers(users, size=count)
    return pd.DataFrame({"user_id": [f"u{n}" for n in users], "item_id": [f"i{n}" for n in items]}).assign(
        timestamp=start + np.arange(count)
    )


def main():
    keep_freed_memory()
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
    record(RESULTS, "observe", "medians", result)


if __name__ == "__main__":
    main()
