"""`trierec recommend`."""

import json
import sys
from typing import Annotated, Any

import typer

from trierec.cli.options import Device, ExcludeSeen, ModelFolder
from trierec.cli.output import print_table
from trierec.errors import TrieRecError

VISITOR = "(visitor)"
"""The label of a history given without a user."""


def recommend(
    folder: ModelFolder,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="A user; repeatable.")] = None,
    history: Annotated[list[str] | None, typer.Option(metavar="ID", help="An item; repeatable, oldest first.")] = None,
    histories: Annotated[str | None, typer.Option(metavar="LOG", help="A log with a history per user.")] = None,
    k: Annotated[int, typer.Option("-k", metavar="N", help="Items for each user.")] = 10,
    exclude_seen: ExcludeSeen = None,
    where: Annotated[str | None, typer.Option(metavar="JSON", help='Such as {"price": {"lte": 20}}.')] = None,
    allow: Annotated[str | None, typer.Option(metavar="FILE", help="The only item IDs to recommend.")] = None,
    deny: Annotated[str | None, typer.Option(metavar="FILE", help="Item IDs never to recommend.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say why each item is recommended.")] = False,
    exact: Annotated[bool, typer.Option("--exact", help="The true top k, where a beam could miss it.")] = False,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="The time to recommend for, if not the newest event's.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Write to a file, or to URL#TABLE.")] = None,
    device: Device = "auto",
) -> None:
    """Recommend items. With --out and no user or history, recommend for every known user."""
    if not (user or history or histories or out):
        raise TrieRecError("Say whom to recommend for: --user, --history or --histories, or --out FILE for everyone.")
    if history and histories:
        raise TrieRecError("--history and --histories cannot be combined. Give one of them.")
    from trierec.data.catalogues import read_id_list
    from trierec.data.io.tables import describe
    from trierec.data.io.writing import check_writable, write_table

    if out is not None:
        check_writable(out)
    conditions = _parse(where)
    allowed, denied = (None if path is None else read_id_list(path) for path in (allow, deny))
    from trierec.recommender import Recommender

    table = Recommender.load(folder, device=device).recommend(
        user or None,
        k,
        histories=dict.fromkeys(user or [VISITOR], history) if history else histories,
        exclude_seen=exclude_seen,
        where=conditions,
        allow=allowed,
        deny=denied,
        titles=True,
        explain=explain,
        exact=exact,
        at=at,
    )
    if table.empty:
        print("No item passes the filters.", file=sys.stderr)
    if unknown := table.loc[table["fallback"], "user_id"].nunique():
        print(f"Nothing is known of {unknown:,} of the users; they get recently popular items.", file=sys.stderr)
    if out is None:
        if explain:
            table["because"] = [", ".join(map(str, ids)) for ids in table["because"]]
        print_table(table if unknown else table.drop(columns="fallback"))
    else:
        write_table(table, out)
        print(f"Wrote {len(table):,} rows to {describe(out, 'the table')}")


def _parse(where: str | None) -> Any:
    try:
        return None if where is None else json.loads(where)
    except ValueError as error:
        raise TrieRecError(f"""--where is not JSON: {error}. Write it like '{{"brand": "OPI"}}'.""") from None
