"""`trierec train`."""

import logging
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trierec.cli.options import (
    Assignments,
    Config,
    ContextColumns,
    Device,
    Embeddings,
    Items,
    SemanticIds,
    Store,
    Users,
    gather_settings,
)
from trierec.cli.output import print_metrics, print_table, progress_bars
from trierec.errors import TrieRecError
from trierec.progress import Progress, silent

if TYPE_CHECKING:
    from trierec.storage.shared import Folder


def train(
    context: typer.Context,
    log: Annotated[
        str | None,
        typer.Argument(metavar="[LOG]", help="The events: a file, or a database as URL#QUERY. It may be left out."),
    ] = None,
    to: Annotated[
        str | None, typer.Option("--out", metavar="DIR", help="A new folder or a model's, or a URL. Default: --from.")
    ] = None,
    items: Items = None,
    users: Users = None,
    context_columns: ContextColumns = None,
    embeddings: Embeddings = None,
    semantic_ids: SemanticIds = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="default, generative, tables or paper.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A method, such as tiger or sasrec.")] = None,
    epochs: Annotated[float | None, typer.Option(metavar="N", help="Passes over the log, for every network.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="N", help="A time budget for training.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="The random seed; 0 unless given.")] = None,
    keep_last: Annotated[int | None, typer.Option(metavar="N", help="Keep each user's newest N events.")] = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="time, or leave-one-out.")] = None,
    config: Config = None,
    assignments: Assignments = None,
    all_data: Annotated[
        bool, typer.Option("--all-data", help="Learn from the held-out events too, as the default preset does anyway.")
    ] = False,
    origin: Annotated[str | None, typer.Option("--from", metavar="DIR", help="Update this model.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what an update would do; save nothing.")] = False,
    complete: Annotated[bool, typer.Option("--complete", help="Retire the items that --items lacks.")] = False,
    exported_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="When --items was exported, if not at its file's time.")
    ] = None,
    fresh: Annotated[
        bool | None, typer.Option("--fresh/--no-fresh", help="With --from, train afresh. Default: when it is due.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Update even if the log or --items looks faulty.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the checkpoints in --out.")] = False,
    no_histories: Annotated[bool, typer.Option("--no-histories", help="Save no customer's data.")] = False,
    erase_histories: Annotated[
        bool, typer.Option("--erase-histories", help="Agree that --no-histories erases those that --out has.")
    ] = False,
    device: Device = "auto",
    store: Store = None,
) -> None:
    """Train a model on a log, test it and save it. With --from, update a model on newer and live events."""
    from trierec.config.presets import resolve
    from trierec.storage.folder import check_target
    from trierec.storage.shared import locate

    flags = {"training.epochs": epochs, "training.minutes": minutes, "data.keep_last": keep_last, "data.split": split}
    switches = {"updates.checks": False if force else None, "updates.complete_catalogue": complete or None}
    named = {"updates.exported_at": exported_at, "data.context_columns": context_columns or None}
    settings = gather_settings(config, assignments, flags | switches | named)
    source = None if origin is None else locate(origin, store, "--from")
    out = source if to is None else locate(to, store, "--out", source)
    if source is None and (dry_run or force or complete or fresh):
        context.fail("--dry-run, --complete, --fresh and --force belong to an update. Name the model with --from.")
    if out is None:
        context.fail("Missing option '--out'.")
    saving: dict[str, Any] = {"histories": not no_histories, "erase_histories": erase_histories}
    if out is not None and no_histories and not (erase_histories or dry_run):
        from trierec.storage.home import check_erasable

        check_erasable(out)
    if source is not None:
        fixed = {"preset": preset, "model": model, "seed": seed}
        inputs = (log, items, embeddings, semantic_ids)
        _update(source, None if dry_run else out, inputs, users, settings, fixed, all_data, fresh, saving, device)
        return
    if log is None and items is None:
        context.fail("Missing argument 'LOG'. A shop that has no events yet starts from --items alone.")
    preset = "default" if preset is None else preset
    resolve(preset, model, settings)
    check_target(out)
    from trierec.recommender import Recommender
    from trierec.training import processes

    with processes.joined(device), _quiet() if processes.rank() else progress_bars() as progress:
        recommender = Recommender(preset, model, seed or 0, settings, device=device, progress=progress)
        recommender.fit(log, items, embeddings, semantic_ids, all_data, users=users, checkpoint=out, resume=resume)
        if processes.rank():
            return
    recommender.save(out, **saving)
    if not (health := recommender.health()).empty:
        print("Semantic IDs")
        print_table(health)
        print()
    if (replayed := recommender.replayed) is not None:
        print_metrics(replayed)
        print()
    if recommender.summary["test_users"]:
        print_metrics(recommender.evaluate())
    print(f"\nSaved to {out}")


def _quiet() -> AbstractContextManager[Progress]:
    """Leave the talking to the first of several processes."""
    logging.getLogger("trierec").setLevel(logging.ERROR)
    return nullcontext(silent)


def _update(
    source: "Folder",
    out: "Folder | None",
    inputs: tuple[str | None, str | None, str | None, str | None],
    users: str | None,
    settings: dict[str, Any],
    fixed: dict[str, Any],
    all_data: bool,
    fresh: bool | None,
    saving: dict[str, Any],
    device: str,
) -> None:
    """Update a model and save it to `out`. Without `out`, it is a dry run."""
    from trierec.storage.folder import UPDATING, check_target, read_config, turn

    stored = read_config(source)
    for name, value in fixed.items():
        if value not in (None, stored[name]):
            raise TrieRecError(f"An update keeps the model's --{name}. Leave it out, or train on a log without --from.")
    if out is not None:
        check_target(out)
    from trierec.recommender import Recommender
    from trierec.training import processes

    in_place = out is not None and out.resolve() == source.resolve()
    with processes.joined(device), turn(source, UPDATING) if in_place else nullcontext(), progress_bars() as progress:
        recommender = Recommender.load(source, device=device, progress=progress)
        outcome = recommender.update(*inputs, all_data, users=users, settings=settings, fresh=fresh)
        if out is None:
            print(f"{outcome}\nThis was a dry run, so nothing was saved.")
            return
        recommender.save(out, **saving)
    print(f"{outcome}\nSaved to {out}")
