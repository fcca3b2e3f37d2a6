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
    """Remove all events of some users from a model, its older versions and its journal."""
    if not (named := [*(ids or []), *(user or []), *(read_ids(users, users=True) or [])]):
        raise TrieRecError("No users were given. Name them after the folder, or in a file with --users.")
    from trierec.storage import forgetting

    if forgetting.forget(folder.expanduser(), named)[1]:
        print(
            f"{folder} no longer holds their events. Remove them from your exports too, or an update brings them back."
        )
    else:
        print(f"{folder} holds no events of {'that user' if len(named) == 1 else 'those users'}, so it is unchanged.")
