"""`trierec train`."""

from pathlib import Path
from typing import Annotated

import typer

from trierec.cli.options import Assignments, Config, Device, gather_settings
from trierec.cli.output import print_metrics, print_table, progress_bars


def train(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="The events: user_id, item_id, timestamp.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model's folder: new, empty, or an older model.")],
    items: Annotated[Path | None, typer.Option(metavar="FILE", help="The catalogue: item_id and any columns.")] = None,
    embeddings: Annotated[Path | None, typer.Option(metavar="FILE", help="Item vectors, in place of text.")] = None,
    semantic_ids: Annotated[Path | None, typer.Option(metavar="FILE", help="Ready IDs for the first trie.")] = None,
    preset: Annotated[str, typer.Option(metavar="NAME", help="default, generative or paper.")] = "default",
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A method, such as tiger or sasrec.")] = None,
    epochs: Annotated[float | None, typer.Option(metavar="N", help="Passes over the log, for every part.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="N", help="A time budget for training.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed.")] = 0,
    keep_last: Annotated[int | None, typer.Option(metavar="N", help="Keep each user's newest N events.")] = None,
    config: Config = None,
    assignments: Assignments = None,
    all_data: Annotated[bool, typer.Option("--all-data", help="After testing, refit on every event.")] = False,
    no_histories: Annotated[bool, typer.Option("--no-histories", help="Save no customer's data.")] = False,
    device: Device = "auto",
) -> None:
    """Train a model on a log, test it and save it."""
    from trierec.config.presets import resolve
    from trierec.storage.folder import check_target

    flags = {"training.epochs": epochs, "training.minutes": minutes, "data.keep_last": keep_last}
    settings = gather_settings(config, assignments, flags)
    resolve(preset, model, settings)
    check_target(out)
    from trierec.recommender import Recommender

    with progress_bars() as progress:
        recommender = Recommender(preset, model, seed, settings, device=device, progress=progress)
        recommender.fit(log, items, embeddings, semantic_ids, all_data)
    recommender.save(out, histories=not no_histories)
    if not (health := recommender.health()).empty:
        print("Semantic IDs")
        print_table(health)
        print()
    print_metrics(recommender.evaluate())
    print(f"\nSaved to {out}")
