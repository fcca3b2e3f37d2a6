"""Withhold 5% of the items from training, add them afterwards, and measure what is found and what it costs.

    python benchmarks/new_items.py DATA/beauty --model-folder /tmp/withheld

The folder holds `interactions.parquet` and `items.parquet`. The withheld items, chosen by a hash of their IDs, are in
neither the log nor the catalogue that the model is trained on. Each user's target is their last event of the whole
log. Both models get the same histories, without the withheld items, and seen items are dropped.

Content neighbours get the same number of places in all: those of the pairs of a user and a withheld item with the
highest content similarity.
"""

import argparse
import json
import os
import platform
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from trierec import Recommender
from trierec.data.dataset import hashes

RESULTS = Path(__file__).parent / "results" / "new_items.json"


def held_out(log, withheld, back):
    """Return a frame of each user's target, `back` events from the end, and the trained items before it."""
    log = log.sort_values("timestamp", kind="stable")
    ages = log.groupby("user_id").cumcount(ascending=False)
    before = log[(ages > back) & ~log["item_id"].isin(withheld)]
    columns = {"history": before.groupby("user_id")["item_id"].agg(list)}
    columns["target"] = log[ages == back].set_index("user_id")["item_id"]
    return pd.DataFrame(columns).dropna().reset_index(drop=True)


def top_ten(recommender, queries):
    """Return the lists, and whether each has its target. The labels are no user's, so no stored event is added."""
    labels = "query " + queries.index.astype("str")
    lists = recommender.recommend(histories=dict(zip(labels, queries["history"], strict=True)), exclude_seen=True)
    hits = lists["item_id"] == lists["user_id"].map(queries["target"].set_axis(labels))
    return lists, labels.isin(lists.loc[hits, "user_id"])


def by_content(recommender, queries, withheld):
    """Return each query's content similarity to each withheld item, as the model's own evidence has it."""
    index, content = recommender._trained.stock.index, recommender._trained.ensemble.scorers["content"].neighbours
    histories = [index.find(each[-content.settings.history :]) for each in queries["history"]]
    content.find(np.concatenate(histories))
    return np.array([content.features(each, index.find(withheld))[:, 0] for each in histories])


def neighbours_recall(recommender, new, others, withheld, share):
    """Return the better recall of two ways to give a share of the places: by one threshold, or equally to all users."""
    scores, usual = (by_content(recommender, each, withheld) for each in (new, others))
    own = scores[np.arange(len(new)), pd.Index(withheld).get_indexer(new["target"])]
    ranks, places = (scores > own[:, None]).sum(1), 10 * share
    least = np.sort(np.sort(usual)[:, -10:], axis=None)[-max(round(places * len(others)), 1)]
    return max(((own >= least) & (ranks < 10)).mean(), (places - ranks).clip(0, 1).mean())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model-folder", type=Path, help="the model without those items: reused, or else saved here")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--epochs", type=float)
    parser.add_argument("--validation", action="store_true", help="take each user's last event but one as the target")
    parser.add_argument("--others", type=int, help="sample this many of the users whose target was not withheld")
    parser.add_argument("--out", type=Path, default=RESULTS, help="a JSON file, whose other entries are kept")
    args = parser.parse_args()

    log, items = (pd.read_parquet(args.folder / f"{name}.parquet") for name in ("interactions", "items"))
    is_withheld = hashes(items["item_id"]) % 20 == 0
    withheld = items["item_id"][is_withheld]
    if args.model_folder and (args.model_folder / "config.json").exists():
        recommender = Recommender.load(args.model_folder)
        if recommender.items["item_id"].isin(withheld).any():
            parser.error(f"{args.model_folder} already has withheld items. Name a new folder.")
    else:
        # Catching up would train on the targets.
        settings = {"training.epochs": args.epochs, "training.catch_up": False, "search.test_users": 100}
        recommender = Recommender(args.preset, settings=settings, split="leave-one-out")
        recommender.fit(log[~log["item_id"].isin(withheld)], items[~is_withheld])
        if args.model_folder:
            recommender.save(args.model_folder)

    queries = held_out(log, withheld, back=int(args.validation))
    is_new = queries["target"].isin(withheld)
    new, others = queries[is_new], queries[~is_new]
    others = others.sample(min(args.others or len(others), len(others)), random_state=0)
    _, before = top_ten(recommender, others)
    start = time.perf_counter()
    recommender.add_items(items[is_withheld])
    seconds = time.perf_counter() - start
    lists, after = top_ten(recommender, others)
    share = lists["item_id"].isin(withheld).mean()
    result = {
        "epochs": recommender.settings.training.epochs,
        "withheld_items": len(withheld),
        "new_targets": len(new),
        "new_recall@10": round(top_ten(recommender, new)[1].mean(), 4),
        "content_neighbours_recall@10": round(neighbours_recall(recommender, new, others, withheld, share), 4),
        "other_targets": len(others),
        "other_recall@10_before": round(before.mean(), 4),
        "other_recall@10_after": round(after.mean(), 4),
        "share_lost": round(1 - after.mean() / before.mean(), 4),
        "share_of_places": round(share, 4),
        "seconds_to_add": round(seconds, 1),
        "machine": {"processor": platform.machine(), "cores": os.cpu_count(), "threads": torch.get_num_threads()},
    }
    print(json.dumps(result, indent=2))
    results = json.loads(args.out.read_text()) if args.out.exists() else {}
    name = f"{recommender.preset}, {'validation' if args.validation else 'test'}"
    results.setdefault(args.folder.resolve().name, {})[name] = result
    args.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
