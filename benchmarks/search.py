"""Train on the first nine tenths of a log with a column `query`, and search before each later event, for every user.

    python benchmarks/search.py DATA/bestbuy
    python benchmarks/search.py DATA/bestbuy --validation --brief --model bestbuy-model

A query is unseen if no earlier event has the same text, in any letter case and spacing. An empty list is a miss.
"""

import time

import numpy as np
import pandas as pd
from accuracy import record
from periods import arguments, conditions, figures, rank_of, trained


def plain(query):
    return " ".join(query.lower().split())


def main():
    args = arguments(__doc__, "search.json").parse_args()
    model, later = trained(args)
    log = pd.read_parquet(args.data / "interactions.parquet")
    typed = set(map(plain, log["query"][log["timestamp"] < later["timestamp"].min()]))
    model.search("warm up")
    rows = []
    for event in later.to_dict("records"):
        started = time.process_time()
        found = model.search(event["query"][:200], event["user_id"], at=event["timestamp"])
        spent = time.process_time() - started
        rank = rank_of(event["item_id"], found["item_id"].tolist())
        rows.append((rank, plain(event["query"]) in typed, spent, found.empty))
        typed.add(plain(event["query"]))
        model.observe([event])
    ranks, seen, seconds, empty = map(np.array, zip(*rows, strict=True))
    times = {
        f"{name}_ms": round(1e3 * float(np.quantile(seconds, share)), 2)
        for name, share in (("median", 0.5), ("p99", 0.99))
    }
    result = {"all": figures(ranks), "unseen queries": figures(ranks[~seen]), "processor time": times} | conditions(
        args
    )
    result["empty lists"] = int(empty.sum())
    print(result)
    record(args.out, "validation" if args.validation else "test", args.data.name, result)


if __name__ == "__main__":
    main()
