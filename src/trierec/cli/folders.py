"""`trierec versions`, `restore`, `backup`, `move`, `merge`, `set-users` and `imports`."""

from typing import Annotated

import typer

from trierec.cli.options import ModelFolder, Store
from trierec.cli.output import print_table
from trierec.errors import TrieRecError

imports = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Work with what trainings and updates have read."
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="An import that `trierec imports list` names.")]


def versions(folder: ModelFolder) -> None:
    """List the versions of the weights that a model's folder keeps, with the date and the cause of each."""
    from trierec.storage import maintenance

    found = maintenance.versions(folder)
    print(f"version  {'saved':20}  cause")
    for each in found:
        print(f"{each.number:7}  {each.saved or '':20}  {each.cause}{' (current)' * each.current}")


def restore(
    folder: ModelFolder,
    to: Annotated[int | None, typer.Option(metavar="N", help="A version that `trierec versions` lists.")] = None,
) -> None:
    """Go back to the previous weights, or to a chosen version's. Run it again to undo that. No fact changes."""
    from trierec.storage import maintenance

    print(maintenance.restore(folder, to))


def backup(folder: ModelFolder, out: Annotated[str, typer.Argument(metavar="OUT", help="A new folder.")]) -> None:
    """Copy a model's folder, even while it is served or updated. The copy needs no database."""
    from trierec.arguments import as_folder
    from trierec.storage import copying

    copying.backup(folder, as_folder(out, "OUT"))
    print(f"Copied {folder} to {out}")


def move(
    source: Annotated[str, typer.Argument(metavar="DIR", help="A folder made by `trierec train`.")],
    to: Annotated[str | None, typer.Argument(metavar="URL", help="Where its files go. Unset, they stay.")] = None,
    store: Store = None,
) -> None:
    """Move a folder's record to PostgreSQL, and its files to a URL, so that several hosts can serve it."""
    from trierec.storage import copying

    target = copying.move(source, to, store)
    print(f"The model is at {target}, and its record in the schema {target.store.schema}. Serve it with --store.")


def merge(
    folder: ModelFolder,
    user: Annotated[str, typer.Argument(metavar="FROM", help="The ID whose events are to be the other's.")],
    into: Annotated[str, typer.Argument(metavar="INTO", help="The ID that stays.")],
) -> None:
    """Make one user's events, past and future, those of another."""
    from trierec.recommender import Recommender

    _require_histories(folder)
    Recommender.load(folder, device="cpu").merge_users({user: into}).save(folder)
    print("The two IDs are one user now.")


def set_users(
    folder: ModelFolder, file: Annotated[str, typer.Argument(metavar="FILE", help="user_id and any attributes.")]
) -> None:
    """Set users' attributes, without training."""
    from trierec.recommender import Recommender

    _require_histories(folder)
    Recommender.load(folder, device="cpu").set_users(file).save(folder)
    print("The attributes are set.")


def _require_histories(folder: ModelFolder) -> None:
    from trierec.storage.folder import has_histories, read_config

    if not has_histories(read_config(folder)):
        raise TrieRecError("This model was saved without histories, so it knows no users. Use a copy that has them.")


@imports.command("list")
def list_imports(folder: ModelFolder) -> None:
    """List the imports, the newest first, with the events that each was the first to bring."""
    from trierec.storage import maintenance

    print_table(maintenance.imports(folder))


@imports.command()
def set_aside(folder: ModelFolder, name: Name) -> None:
    """Leave an import's events and catalogue out of everything. Nothing is deleted."""
    from trierec.storage import maintenance

    maintenance.set_aside(folder, name, True)
    print(f"{name} is set aside. If weights were trained on it, `trierec restore` goes back to earlier ones.")


@imports.command()
def bring_back(folder: ModelFolder, name: Name) -> None:
    """Have an import that was set aside count again."""
    from trierec.storage import maintenance

    maintenance.set_aside(folder, name, False)
    print(f"{name} counts again.")
