"""`trierec items`."""

from pathlib import Path
from typing import Annotated

import typer

from trierec.cli.options import ModelFolder

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Work with a model's catalogue.")


@app.command()
def export(
    folder: ModelFolder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table to write; the suffix is the format.")],
) -> None:
    """Write every item's semantic ID."""
    from trierec.data.writing import check_writable, write_table

    check_writable(out)
    from trierec.recommender import Recommender

    table = Recommender.load(folder, device="cpu").semantic_ids()
    write_table(table, out)
    print(f"Wrote {len(table):,} items to {out}")
