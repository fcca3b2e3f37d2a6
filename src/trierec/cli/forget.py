"""`trierec forget`."""

from typing import Annotated

import typer

from trierec.cli.listing import read_ids
from trierec.cli.options import ModelFolder
from trierec.errors import TrieRecError


def forget(
    folder: ModelFolder,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="User IDs.")] = None,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="A user, in place of an argument.")] = None,
    users: Annotated[str | None, typer.Option(metavar="FILE", help="A file of users.")] = None,
) -> None:
    """Erase some users' events, queries and attributes from a model's folder, and bar them from later imports."""
    if not (named := [*(ids or []), *(user or []), *(read_ids(users, users=True) or [])]):
        raise TrieRecError("No users were given. Name them after the folder, or in a file with --users.")
    from trierec.storage import maintenance

    known = maintenance.forget(folder, named)
    print(f"{folder} {'no longer holds' if known else 'held none of'} their events, and no export will bring them in.")
