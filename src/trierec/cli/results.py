"""`trierec results`."""

import json
from typing import Annotated

import typer

from trierec.cli.options import ModelFolder
from trierec.cli.output import print_table


def results(
    folder: ModelFolder,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the one that ran last.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, which has each day too.")] = False,
) -> None:
    """Show what the served shelves have earned, and who wins the experiment."""
    import pandas as pd

    from trierec.loop.results import results

    found = results(folder, experiment)
    if as_json or not found["shelves"]:
        print(json.dumps(found, indent=1) if as_json else "No list has been recorded. `trierec serve` records them.")
        return
    print("Credited to each shelf")
    print_table(pd.DataFrame(found["shelves"]).round({"revenue": 0}).astype({"revenue": int}))
    if tried := found["experiment"]:
        print(f"\nFor each user of {tried['name']!r}, with the lift in {tried['goal']} and its 95% interval")
        print_table(pd.DataFrame(tried["arms"]))
        print(f"\n{tried['verdict']}")
