"""Replay the first five events of new users, with their attributes and without, beside popularity.

    python benchmarks/attributes.py DATA/ml-1m

The model is trained on the first nine tenths of the log, with `users.parquet`. Two copies of it observe the rest, and
only one is told the attributes of the users who are new there.
"""

from collections import Counter, defaultdict
from copy import deepcopy

import pandas as pd
from accuracy import record
from periods import arguments, conditions, figures, periods, rank_of, trained

FIRST = 5


def main():
    args = arguments(__doc__, "attributes.json").parse_args()
    users, earlier = pd.read_parquet(args.data / "users.parquet"), periods(args.data, args.validation)[0]
    is_known = users["user_id"].isin(earlier["user_id"])
    model, later = trained(args, users=users[is_known])
    models = {"without attributes": model, "default": deepcopy(model).set_users(users[~is_known])}
    counts, pasts, ranks, waiting = Counter(earlier["item_id"]), defaultdict(list), defaultdict(list), []
    newcomers = set(users["user_id"][~is_known])
    for event in later.to_dict("records"):
        user, item = event["user_id"], event["item_id"]
        if user in newcomers and len(past := pasts[user]) < FIRST:
            for name, each in models.items():
                each.observe(waiting)
                found = each.recommend([user], exclude_seen=True, at=event["timestamp"])
                ranks[name].append(rank_of(item, found["item_id"].tolist()))
            ranks["popularity"].append(rank_of(item, [id for id, _ in counts.most_common(20) if id not in past]))
            past.append(item)
            waiting = []
        waiting.append(event)
        counts[item] += 1
    print(result := {name: figures(each) for name, each in ranks.items()} | conditions(args))
    record(args.out, "validation" if args.validation else "test", args.data.name, result)


if __name__ == "__main__":
    main()
