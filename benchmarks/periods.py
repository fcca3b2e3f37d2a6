"""A model trained on the first nine tenths of a log, and the rest of that log, for replays of other requests."""

import argparse
import logging
import platform
from pathlib import Path

import numpy as np
import pandas as pd

from trierec import Recommender

BRIEF = {"training.epochs": 1, "evidence.replayed_events": 4000, "ensemble.validation_users": 1000}
BRIEF |= {"search.test_users": 100, "training.validation_users": 100}


def arguments(description, results):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with interactions.parquet, and perhaps items.parquet")
    parser.add_argument("--validation", action="store_true", help="drop the last tenth first")
    parser.add_argument("--brief", action="store_true", help="train for one epoch only")
    parser.add_argument("--model", type=Path, help="a folder in which the trained model is kept for the next run")
    parser.add_argument("--out", type=Path, default=Path(__file__).resolve().parent / "results" / results)
    return parser


def trained(args, context=()):
    """Return the model and the later events. Ties in time are shuffled."""
    log = pd.read_parquet(args.data / "interactions.parquet").sample(frac=1, random_state=0)
    log = log.sort_values("timestamp", kind="stable", ignore_index=True)
    log = log[: len(log) * 9 // 10] if args.validation else log
    logging.getLogger("trierec").setLevel(logging.ERROR)
    first, items = len(log) * 9 // 10, args.data / "items.parquet"
    if args.model and args.model.exists():
        return Recommender.load(args.model), log[first:]
    settings = (BRIEF if args.brief else {}) | {"data.context_columns": list(context)}
    model = Recommender(settings=settings).fit(log[:first], items if items.exists() else None)
    if args.model:
        model.save(args.model)
    return model, log[first:]


def figures(ranks):
    """Return the metrics of the targets' ranks, which count from 1 and are infinite for a target that is not listed."""
    ranks = np.array(ranks, float)
    gains = (ranks <= 10) / np.log2(ranks + 1)
    return {
        "requests": len(ranks),
        "recall@10": round(float((ranks <= 10).mean()), 4),
        "ndcg@10": round(float(gains.mean()), 4),
    }


def rank_of(target, ids):
    return ids.index(target) + 1 if target in ids else np.inf


def conditions(args):
    return {"training": "one epoch" if args.brief else "default", "processor": platform.machine()}
