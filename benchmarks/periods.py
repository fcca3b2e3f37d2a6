"""A model trained on the first nine tenths of a log, and the rest of that log, for replays."""

import argparse
import logging
import pickle
import platform
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from trierec import Recommender
from trierec.training import weigher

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


def periods(folder, validation=False, noise=False):
    """Return the first nine tenths of a log, and the rest. Ties in time are shuffled."""
    log = pd.read_parquet(folder / "interactions.parquet").sample(frac=1, random_state=0)
    log = log.sort_values("timestamp", kind="stable", ignore_index=True)
    log = log[: len(log) * 9 // 10] if validation else log
    if noise:
        log = log.assign(noise=np.random.default_rng(0).choice(list("abcde"), len(log)))
    return log[: len(log) * 9 // 10], log[len(log) * 9 // 10 :]


def trained(args, context=(), settings=None, seed=0, users=None):
    """Return the model and the later events. A model that is kept has the weighting's examples beside it."""
    (earlier, later), items = periods(args.data, args.validation, "noise" in context), args.data / "items.parquet"
    logging.getLogger("trierec").setLevel(logging.ERROR)
    if args.model and args.model.exists():
        return Recommender.load(args.model), later
    settings = (BRIEF if args.brief else {}) | {"data.context_columns": list(context)} | (settings or {})
    with patch.object(weigher, "fit_weighting", wraps=weigher.fit_weighting) as learned:
        model = Recommender(seed=seed, settings=settings).fit(earlier, items if items.exists() else None, users=users)
    if args.model:
        model.save(args.model)
        with open(f"{args.model}.examples", "wb") as file:
            pickle.dump(learned.call_args and learned.call_args.args[:2], file)
    return model, later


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
