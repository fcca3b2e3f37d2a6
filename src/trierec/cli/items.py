"""`trierec items`."""

from pathlib import Path
from typing import Annotated

import typer

from trierec.cli.options import Device, Embeddings, ModelFolder, SemanticIds
from trierec.cli.output import progress_bars

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Work with a model's catalogue.")


@app.command()
def add(
    folder: ModelFolder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The items: item_id and any columns.")],
    embeddings: Embeddings = None,
    semantic_ids: SemanticIds = None,
    device: Device = "auto",
) -> None:
    """Add new items, change known ones and bring removed ones back, without training."""
    from trierec.storage.folder import changing

    with changing(folder), progress_bars() as progress:
        from trierec.recommender import Recommender

        recommender = Recommender.load(folder, device=device, progress=progress)
        before = len(recommender.items)
        recommender.add_items(file, embeddings, semantic_ids).save(folder)
    print(f"{len(recommender.items):,} items can be recommended; before, {before:,} could.")


@app.command()
def remove(folder: ModelFolder, ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Item IDs.")]) -> None:
    """Stop recommending items. They still count in histories, and `items add` brings them back."""
    from trierec.storage.folder import changing

    with changing(folder):
        from trierec.recommender import Recommender

        recommender = Recommender.load(folder, device="cpu")
        before = len(recommender.items)
        recommender.remove_items(ids).save(folder)
    print(f"{len(recommender.items):,} items can be recommended; before, {before:,} could.")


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
