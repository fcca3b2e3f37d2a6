"""`trierec demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from trierec.cli.output import print_metrics, print_table, progress_bars

SMALL = {
    "model.width": 48,
    "model.head_width": 12,
    "model.feed_forward": 96,
    "dense.width": 32,
    "ensemble.dense": 1,
    "training.epochs": 4,
    "training.validation_users": 300,
}
"""The default preset, shrunk to suit a shop this simple."""


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the model here. Default: nothing is kept.")
    ] = None,
) -> None:
    """Train and query a model on a generated shop."""
    from trierec.storage.folder import check_target

    if out is not None:
        check_target(out)
    from trierec.data.datasets.demo import make_shop
    from trierec.recommender import Recommender

    print("This shop is generated: its items, users and figures are not real.\n")
    events, items = make_shop()
    with progress_bars() as progress:
        model = Recommender(settings=SMALL, progress=progress).fit(events, items)
    print_metrics(model.evaluate())
    with tempfile.TemporaryDirectory() as scratch:
        model.save(out or scratch)
        model = Recommender.load(out or scratch)
    history = events.loc[events["user_id"] == events["user_id"].iloc[0], "item_id"].head(2).tolist()
    print("\nA visitor has looked at")
    print_table(items.set_index("item_id").loc[history, ["title"]].reset_index())
    print("\nand is recommended")
    print_table(model.recommend(histories={"visitor": history}, titles=True)[["rank", "item_id", "score", "title"]])
    if out is not None:
        print(f"\nThe model is saved. Try: trierec recommend {out} --history {history[0]}")
