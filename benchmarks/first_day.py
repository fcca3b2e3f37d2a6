"""Train on a catalogue and a log's first few events, and replay what follows beside content alone and popularity alone.

    python benchmarks/first_day.py DATA/beauty 0 100 1000 10000

The replay is of the next 6,000 events, which the model and the popularity observe. Content alone is the model's own
content similarity.
"""

import argparse
import logging
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import record
from periods import figures, periods, rank_of

from trierec import Recommender

LATER, REQUESTS = 6000, 2000


def replayed(model, earlier, later):
    ids, content = model._trained.items["item_id"].to_numpy(), model._trained.ensemble.scorers["content"].neighbours
    numbers, ranks, waiting = {id: number for number, id in enumerate(ids)}, defaultdict(list), []
    counts, pasts = Counter(earlier["item_id"]), defaultdict(list, earlier.groupby("user_id")["item_id"].agg(list))
    for event in later.to_dict("records"):
        item, past = event["item_id"], pasts[event["user_id"]]
        if past and item not in past and len(ranks["default"]) < REQUESTS:
            model.observe(waiting)
            waiting, read = [], np.array([numbers[each] for each in past[-content.settings.history :]])
            found = model.recommend([event["user_id"]], exclude_seen=True, at=event["timestamp"])
            content.find(read)
            near = np.unique(content.table[read]).astype(np.int64)
            lists = {"content": ids[near[np.argsort(-content.features(read, near)[:, 0])]]}
            lists |= {"popularity": [id for id, _ in counts.most_common(10 + len(past))], "default": found["item_id"]}
            for name, own in lists.items():
                ranks[name].append(rank_of(item, [each for each in own if each not in past]))
        waiting.append(event)
        past.append(item)
        counts[item] += 1
    return {name: figures(each) for name, each in ranks.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("events", type=int, nargs="+")
    parser.add_argument("--start", type=float, default=0.5, help="the share of the log before the shop's first event")
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parent / "results" / "first_day.json")
    args = parser.parse_args()
    logging.getLogger("trierec").setLevel(logging.ERROR)
    log = pd.concat(periods(args.data))
    log = log[int(args.start * len(log)) :]
    for count in args.events:
        model = Recommender().fit(log[:count] if count else None, args.data / "items.parquet")
        print(count, result := replayed(model, log[:count], log[count : count + LATER]), flush=True)
        record(args.out, f"{args.data.name} from {args.start:g}", f"{count:06}", result)


if __name__ == "__main__":
    main()
