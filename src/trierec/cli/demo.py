"""`trierec demo`."""

import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trierec.cli.output import print_metrics, print_table, progress_bars

if TYPE_CHECKING:
    from trierec.recommender import Recommender

SHOPPERS, DAYS, LIFT = 20_000, 21, 0.3

SMALL = {
    "dense.width": 32,
    "dense.epochs": 3,
    "model.epochs": 1,
    "training.validation_users": 300,
    "evidence.replayed_events": 3000,
    "search.replay_requests": 300,
    "data.exclude_seen": True,
}
"""The default preset, shrunk to suit a shop this simple."""


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Keep the model here.")] = Path("demo-shop"),
    traffic: Annotated[bool, typer.Option("--traffic", help="Add an experiment on simulated shoppers.")] = False,
) -> None:
    """Train and query a model on a generated shop."""
    from trierec.storage.folder import check_target
    from trierec.training.warming import compile_ahead

    check_target(out)
    compile_ahead()
    from trierec.data.datasets.demo import make_shop
    from trierec.recommender import Recommender

    print("This shop is generated: its items, users and figures are not real.\n")
    events, items = make_shop()
    later = events["timestamp"] > events["timestamp"].quantile(0.9)
    with progress_bars() as progress:
        model = Recommender(settings=SMALL, progress=progress).fit(events[~later], items)
        replayed = model.evaluate(replay=events[later])
    print_metrics(model.evaluate())
    print("\nThe last two weeks were left out of training. Here they come as live events, and fashions change.")
    print_metrics(replayed)
    model.observe(events[later])
    model.save(out)
    model = Recommender.load(out)
    history = events.loc[events["user_id"] == events["user_id"].iloc[0], "item_id"].drop_duplicates().head(2).tolist()
    print("\nA visitor has looked at")
    print_table(items.set_index("item_id").loc[history, ["title"]].reset_index())
    print("\nand is recommended")
    print_table(
        model.recommend(histories={"visitor": history}, titles=True, explain=True)[
            ["rank", "item_id", "reason", "title"]
        ]
    )
    program, folder = _program(), shlex.quote(str(out))
    print(f"\nThe model is saved in {out}. Ask it again, or write a report on it:")
    print(f"  {program} recommend {folder} --history {history[0]}")
    print(f"  {program} report {folder}")
    if traffic:
        _add_traffic(model, out)
        print("\nSimulated shoppers have been through an experiment, in which the model's lists have a planted lift.")
        print("The server's page /dashboard plots the results, and this prints them:")
        print(f"  {program} results {folder}")
    print("\nTo click through its shelves, start the server and open http://127.0.0.1:8000 in a browser:")
    print(f"  {program} serve {folder}")


def _add_traffic(model: "Recommender", out: Path) -> None:
    """Record the simulated lists of the last weeks, and their clicks and purchases, as a server would have."""
    import numpy as np

    from trierec.loop.attribution import DAY
    from trierec.loop.experiment import Experiment
    from trierec.loop.simulation import simulate
    from trierec.record.shown import Answer, Impression, Shown

    arms = {"popular": {"share": 1, "baseline": "popular"}, "model": {"share": 1}}
    experiment = Experiment.model_validate({"name": "simulation", "lift": 0.2, "arms": arms})
    tables = {"popular": model.trending(), "model": model.recommend(histories={n: [n] for n in model.items["item_id"]})}
    lists = {arm: np.reshape(table["item_id"].tolist(), (-1, 10)) for arm, table in tables.items()}
    prices, start = model.items.set_index("item_id")["price"], time.time() - DAYS * DAY - 600
    answers, events = simulate(experiment, lists, {"model": LIFT}, prices, SHOPPERS, DAYS)
    served = [Answer(*row) for row in answers.assign(time=answers["time"] + start).itertuples(index=False)]
    seen = [Impression(id, at, str(user), item) for id, at, user, *_, items in served for item in (items or [])[:4]]
    Shown(out).add(served, seen)
    Shown(out).note(experiment.name, experiment.model_dump_json())
    events = events.assign(timestamp=events["time"] + start, event=np.where(events["bought"], "purchase", "view"))
    events = events.rename(columns={"user": "user_id", "item": "item_id"}).drop(columns=["time", "bought"])
    model.observe(events.sort_values("timestamp"))
    model.save(out)


def _program() -> str:
    """Return what starts this program again. After `make demo`, for one, it is not on the PATH."""
    called, found = Path(sys.argv[0]), shutil.which("trierec")
    if called.name == "__main__.py":
        return f"{shlex.quote(sys.executable)} -m trierec"
    is_elsewhere = called.name == "trierec" and called.is_file() and not (found and called.samefile(found))
    return shlex.quote(sys.argv[0]) if is_elsewhere else "trierec"
