"""Measure a shop's other shelves and its daily chores.

    python benchmarks/shop.py lists DATA MODEL
    python benchmarks/shop.py together DATA
    python benchmarks/shop.py audience
    python benchmarks/shop.py chores DATA MODEL
    python benchmarks/shop.py budget DATA/beauty 0.3 1

`lists` takes a model of Online Retail. It records its test figures, and counts what would embarrass a shop in its
mailing and on its bestsellers' pages. Reasons are checked against the invoices themselves.

`together` holds out each Online Retail customer's last basket, or with --validation the one before. It gives one item
of the basket, or a random half, and asks for the rest. Pair counting adds up how many baskets each item has shared with
the given ones; its cosine form divides each count by the root of both items' baskets.

`audience` is timed on a generated shop. `chores` times an update with one more day, and the adding of ten items, on a
model of Online Retail. `budget` times trainings under --minutes, from the end of reading.
"""

import argparse
import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import record
from observe import generated
from scipy import sparse

from trierec import Recommender
from trierec.config.presets import resolve
from trierec.data.guests import are_guests
from trierec.data.logs import read_log
from trierec.memory import keep_freed_memory

HERE = Path(__file__).resolve().parent
FEES = ["POST", "DOT", "C2", "M", "m", "D", "S", "B", "BANK CHARGES", "AMAZONFEE", "CRUK", "23444", "23574", "23595"]
"""Online Retail's invoice lines that are not products."""

BRIEF = {"training.epochs": 0.01, "ensemble.validation_users": 100, "evidence.replayed_events": 100}
BRIEF |= {"search.test_users": 10, "training.validation_users": 10}


def seconds(work):
    started = time.perf_counter()
    work()
    return round(time.perf_counter() - started, 2)


def lists(args):
    model, log = Recommender.load(args.model), pd.read_parquet(args.data / "online-retail" / "transactions.parquet")
    sales = log[log["Quantity"] > 0].assign(time=lambda rows: pd.to_datetime(rows["InvoiceDate"]))
    mailing, free = (model.recommend(columns=[], max_repeats=most) for most in (None, 10))
    bestsellers = sales["StockCode"].value_counts().index.difference(FEES, sort=False)[:200].tolist()
    similar, last_sale = model.similar(bestsellers), sales.groupby("StockCode")["time"].max()
    is_stale = similar["item_id"].map(last_sale) < sales["time"].max() - pd.Timedelta(days=90)
    shown = model.bought_together(bestsellers, together=False, explain=True)
    claims = shown[shown["reason"].str.contains("bought with")]
    named = sales.dropna(subset="CustomerID")
    invoices = named.groupby("StockCode")[["CustomerID", "time"]].apply(lambda rows: set(map(tuple, rows.to_numpy())))
    witnesses = [
        len({customer for customer, _ in invoices[first] & invoices[second]})
        for first, second in zip(claims["query_id"], claims["item_id"], strict=True)
    ]
    return {
        "test": {key: model._trained.results[key] for key in ("users", "seen_kept", "seen_dropped")},
        "mailing lists": mailing["user_id"].nunique(),
        "guests among them": len(set(mailing["user_id"]) - set(log["CustomerID"].dropna())),
        "fees in them": int(mailing["item_id"].isin(FEES).sum()),
        "share with ten past purchases": {
            name: round(each.groupby("user_id")["bought_before"].all().mean(), 4)
            for name, each in (("served", mailing), ("no limit", free))
        },
        "bestsellers": len(bestsellers),
        "their pages with a similar item unsold for 90 days": similar.loc[is_stale, "query_id"].nunique(),
        "cards that say bought with": len(claims),
        "those with under three customers": int((np.array(witnesses) < 3).sum()),
    }


def together(args):
    log = read_log(args.data / "online-retail" / "transactions.parquet", resolve().data).events
    log = log[~log["item_id"].isin(FEES)]
    visits = log.groupby("user_id")["timestamp"]
    age = (visits.rank(method="dense", ascending=False) - 1).where(
        (visits.transform("nunique") >= 3) & ~are_guests(log["user_id"])
    )
    known, held = log[~(age <= int(args.validation))], log[age == int(args.validation)]
    # No network has a say in this shelf, so the model is hardly trained.
    model = Recommender(settings=BRIEF).fit(known)
    items = pd.Index(known["item_id"].unique())
    cells = (known.groupby(["user_id", "timestamp"]).ngroup(), items.get_indexer(known["item_id"]))
    baskets = (sparse.csr_array((np.ones(len(known)), cells)) > 0).astype(np.float32)
    pairs = (baskets.T @ baskets).toarray()
    tables = {"pair counting": pairs, "its cosine": pairs / np.sqrt(np.outer(pairs.diagonal(), pairs.diagonal()))}
    random, result = np.random.default_rng(0), {}
    shuffled = [
        random.permutation(np.sort(each)) for each in held.groupby("user_id")["item_id"].unique() if len(each) > 1
    ]
    for query, size in (("one item", lambda basket: 1), ("half a basket", lambda basket: len(basket) // 2)):
        carts = {row: basket[: size(basket)].tolist() for row, basket in enumerate(shuffled)}
        lists = {"trierec": model.bought_together(carts).groupby("query_id")["item_id"].agg(list).to_dict()}
        for name, table in tables.items():
            lists[name] = {}
            for row, cart in carts.items():
                given = items.get_indexer([each for each in cart if each in items])
                scores = table[given].sum(0) + 1e-9 * pairs.diagonal()
                scores[given] = -1
                lists[name][row] = items[np.argpartition(-scores, 10)[:10]].tolist()
        result[query] = {
            name: round(np.mean([np.isin(b[size(b) :], own.get(row, [])).mean() for row, b in enumerate(shuffled)]), 4)
            for name, own in lists.items()
        }
    return result | {"baskets": len(shuffled), "metric": "recall@10", "validation": args.validation}


def audience(args):
    log = generated(1_000_000, 1.7e9, np.random.default_rng(0), users=100_000)
    model, items = Recommender(settings=BRIEF | {"training.catch_up": False}).fit(log), log["item_id"][:6].tolist()
    times = [seconds(lambda item=item: model.audience(item)) for item in items]
    return {
        "users": log["user_id"].nunique(),
        "events": len(log),
        "first_seconds": times[0],
        "median_seconds": np.median(times[1:]),
    }


def chores(args):
    log = pd.read_parquet(args.data / "online-retail" / "transactions.parquet")
    times = pd.to_datetime(log["InvoiceDate"])
    # The last full day, as if it had happened again a week later.
    day = log[times.dt.date == sorted(set(times.dt.date))[-2]]
    day = day.assign(
        InvoiceDate=times[day.index] + pd.Timedelta(days=7), InvoiceNo=day["InvoiceNo"].astype("str") + "9"
    )
    model, outcomes = Recommender.load(args.model), []
    result = {"update_seconds": seconds(lambda: outcomes.append(model.update(day))), "update": str(outcomes[0])}
    for name in ("first_ten_items_seconds", "next_ten_items_seconds"):
        old = model.items[:10]
        new = old.assign(item_id=name + old["item_id"], Description=old["Description"] + f" {time.time()}")
        result[name] = seconds(lambda new=new: model.add_items(new))
    return result


def budget(args):
    result, marks = {}, []
    # The line that describes the data is logged when reading ends.
    handler = logging.Handler()
    handler.emit = lambda line: marks.append(time.perf_counter()) if "events to train on" in line.getMessage() else None
    logging.getLogger("trierec").addHandler(handler)
    logging.getLogger("trierec").setLevel(logging.INFO)
    for minutes in args.minutes:
        model = Recommender(minutes=minutes).fit(args.folder / "interactions.parquet", args.folder / "items.parquet")
        taken, row = time.perf_counter() - marks[-1], model.evaluate(False).iloc[0]
        result[f"{minutes:g} minutes"] = {"seconds": round(taken, 1), "test_users": int(row["users"])} | {
            f"seen kept, {name}": round(row[name], 4) for name in ("recall@10", "ndcg@10")
        }
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=HERE / "results" / "shop.json", help="a JSON file to add to")
    actions = parser.add_subparsers(required=True)
    parsers = {each: actions.add_parser(each.__name__) for each in (lists, together, audience, chores, budget)}
    for action, each in parsers.items():
        each.set_defaults(action=action)
    for each in (lists, together, chores):
        parsers[each].add_argument("data", type=Path)
    parsers[together].add_argument("--validation", action="store_true")
    for each in (lists, chores):
        parsers[each].add_argument("model", type=Path)
    parsers[budget].add_argument("folder", type=Path)
    parsers[budget].add_argument("minutes", type=float, nargs="+")
    args = parser.parse_args()
    keep_freed_memory()
    print(result := args.action(args))
    record(args.out, "results", args.action.__name__, result)


if __name__ == "__main__":
    main()
