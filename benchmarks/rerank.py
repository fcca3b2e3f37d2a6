"""Train on the first nine tenths of a log, and rerank the list `shown` before each later event that has one.

    python benchmarks/rerank.py DATA/trivago --context destination market device
    python benchmarks/rerank.py DATA/trivago --validation --brief --model trivago-model

The baselines are the list as it was shown, and the same with the user's last item first.
"""

from collections import defaultdict

import pandas as pd
from accuracy import record
from periods import arguments, conditions, figures, rank_of, trained


def main():
    parser = arguments(__doc__, "rerank.json")
    parser.add_argument("--context", nargs="*", default=[], help="the context columns")
    args = parser.parse_args()
    model, later = trained(args, args.context)
    log = pd.read_parquet(args.data / "interactions.parquet").sort_values("timestamp", kind="stable")
    earlier = log[log["timestamp"] < later["timestamp"].min()]
    last, ranks, waiting = dict(zip(earlier["user_id"], earlier["item_id"], strict=True)), defaultdict(list), []
    for event in later.to_dict("records"):
        user, item = event["user_id"], event["item_id"]
        if isinstance(shown := event.pop("shown"), str):
            model.observe(waiting)
            waiting, ids, context = [], shown.split("|"), {name: event[name] for name in args.context}
            found = model.rerank(ids, user, at=event["timestamp"], context=context)
            ranks["default"].append(rank_of(item, found["item_id"].tolist()))
            ranks["as shown"].append(rank_of(item, ids))
            ranks["the last item first"].append(rank_of(item, sorted(ids, key=lambda id: id != last.get(user))))
        waiting.append({name: event[name] for name in ("user_id", "item_id", "timestamp", "event", *args.context)})
        last[user] = item
    result = {name: figures(each) for name, each in ranks.items()} | conditions(args)
    print(result)
    record(args.out, "validation" if args.validation else "test", args.data.name, result)


if __name__ == "__main__":
    main()
