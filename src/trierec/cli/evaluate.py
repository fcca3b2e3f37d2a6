"""`trierec evaluate`."""

import json
from typing import Annotated

import typer

from trierec.cli.options import Device, ExcludeSeen, ModelFolder
from trierec.cli.output import print_metrics, progress_bars


def evaluate(
    folder: ModelFolder,
    exclude_seen: ExcludeSeen = None,
    beam: Annotated[int | None, typer.Option(metavar="N", min=10, help="Measure again with this beam.")] = None,
    replay: Annotated[
        str | None, typer.Option(metavar="LOG", help="Measure on a later log, observing its events.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    device: Device = "auto",
) -> None:
    """Show a model's test metrics, and those of its scorers. With --replay, measure it live beside plain counting."""
    from trierec.evaluation.metrics import METRICS
    from trierec.recommender import Recommender

    with progress_bars() as progress:
        recommender = Recommender.load(folder, device=device, progress=progress)
        metrics = recommender.evaluate(exclude_seen, beam=beam, replay=replay)
    if as_json:
        whole, *parts = metrics.to_dict("records")
        by_name = {part["model"]: {name: part[name] for name in METRICS} for part in parts}
        print(
            json.dumps(
                whole | {"parts": by_name} | {key: each for key, each in metrics.attrs.items() if each}, indent=1
            )
        )
        return
    if replay is None and exclude_seen is not False and (replayed := recommender.replayed) is not None:
        print_metrics(replayed)
        print()
    print_metrics(metrics)
