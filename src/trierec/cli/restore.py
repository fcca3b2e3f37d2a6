"""`trierec versions` and `trierec restore`."""

from typing import Annotated

import typer

from trierec.cli.options import ModelFolder


def versions(folder: ModelFolder) -> None:
    """List the versions that a model's folder keeps, with the date and the cause of each."""
    from trierec.storage.versions import versions as kept

    found = kept(folder)
    print(f"version  {'saved':20}  cause")
    for each in found:
        print(f"{each.number:7}  {each.saved or '':20}  {each.cause}{' (current)' * each.current}")


def restore(
    folder: ModelFolder,
    to: Annotated[int | None, typer.Option(metavar="N", help="A version that `trierec versions` lists.")] = None,
) -> None:
    """Undo a model's last change, or go back to a chosen version. Run it again to undo that.

    Live events are kept, and items that were removed since the update or the chosen version stay removed.
    """
    from trierec.storage.versions import restore as go_back

    print(go_back(folder, to))
