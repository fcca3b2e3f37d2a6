"""`trierec items`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from trierec.cli.options import Device, Embeddings, ModelFolder, SemanticIds
from trierec.cli.output import progress_bars

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Work with a model's catalogue.")

Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="Item IDs.")]


@app.command()
def add(
    folder: ModelFolder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The items: item_id and any columns.")],
    embeddings: Embeddings = None,
    semantic_ids: SemanticIds = None,
    device: Device = "auto",
) -> None:
    """Add new items and change known ones, without training."""
    with progress_bars() as progress:
        _change(folder, lambda model: model.add_items(file, embeddings, semantic_ids), device=device, progress=progress)


@app.command()
def remove(folder: ModelFolder, ids: Ids) -> None:
    """Stop recommending items, until `items reinstate` names them. They still count in histories."""
    _change(folder, lambda model: model.remove_items(ids), device="cpu")


@app.command()
def reinstate(folder: ModelFolder, ids: Ids) -> None:
    """Undo the removal of items."""
    _change(folder, lambda model: model.reinstate_items(ids), device="cpu")


def _change(folder: ModelFolder, change: Callable[[Any], Any], **loading: Any) -> None:
    from trierec.recommender import Recommender

    model = Recommender.load(folder, **loading)
    before = len(model.items)
    change(model).save(folder)
    print(f"{len(model.items):,} items can be recommended; before, {before:,} could.")


@app.command()
def export(
    folder: ModelFolder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table to write; the suffix is the format.")],
) -> None:
    """Write every item's semantic ID."""
    from trierec.data.io.writing import check_writable, write_table

    check_writable(out)
    from trierec.recommender import Recommender

    table = Recommender.load(folder, device="cpu").semantic_ids()
    write_table(table, out)
    print(f"Wrote {len(table):,} items to {out}")
