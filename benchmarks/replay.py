"""Train on the first nine tenths of a log, and replay the rest beside the live rivals.

    python benchmarks/replay.py DATA/tmall
    python benchmarks/replay.py DATA/beauty --ablation without-network --seed 1
    python benchmarks/replay.py DATA/trivago --context destination market device

With --validation, the last tenth is dropped first, so that settings can be chosen without seeing it. With --context,
users without a past are asked too. The column `noise` is made up of five random values, and changes no request.
"""

import statistics
import time
from functools import partial

import torch
from accuracy import ABLATIONS, METRICS, record
from periods import arguments, conditions, trained

from trierec.cli.options import gather_settings
from trierec.cli.output import print_metrics
from trierec.evaluation import replay
from trierec.memory import keep_freed_memory


def figures(table):
    """Return what is recorded of a replay."""
    metrics = table.set_index("model")[METRICS].round(5).to_dict("index")
    return {"protocol": table["protocol"][0], "figures": metrics} | table.attrs


def request_times(model, later, columns):
    """Return the median processor milliseconds of a list without context and with it. The two take turns."""
    times, ids = {"without context": [], "with context": []}, model.items["item_id"].tolist()
    for number, row in enumerate(later.drop_duplicates("user_id")[:600].to_dict("records")):
        context, started = {name: row[name] for name in columns} if number % 2 else None, time.process_time()
        model.recommend(user=row["user_id"], history=[ids[number % len(ids)]], context=context)
        times["with context" if context else "without context"].append(time.process_time() - started)
    return {name: round(1000 * statistics.median(each), 3) for name, each in times.items()}


def main():
    parser = arguments(__doc__, "replay.json")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ablation", choices=ABLATIONS)
    parser.add_argument("--context", nargs="*", default=[], help="the context columns")
    args = parser.parse_args()
    keep_freed_memory()
    is_kept, started = args.model and args.model.exists(), time.process_time()
    model, later = trained(args, args.context, gather_settings(None, ABLATIONS.get(args.ablation, []), {}), args.seed)
    minutes = None if is_kept else round((time.process_time() - started) / 60, 2)
    if args.context == ["noise"]:
        replay.requests_in = partial(replay.requests_in, visitors=False)
    print_metrics(table := model.evaluate(replay=later))
    result = figures(table) | {"training_processor_minutes": minutes, "threads": torch.get_num_threads()}
    if args.context:
        result["request_ms"] = request_times(model, later, args.context)
    name = f"{args.data.name}.{args.ablation or 'default'}{'+context' * bool(args.context)}.{args.seed}"
    record(args.out, "validation" if args.validation else "replays", name, result | conditions(args))


if __name__ == "__main__":
    main()
