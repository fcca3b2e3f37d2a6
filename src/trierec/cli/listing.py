"""The options that every command for a list of items has, and what becomes of its table."""

import inspect
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trierec.cli.options import Device, ExcludeSeen
from trierec.cli.output import print_table
from trierec.errors import TrieRecError

if TYPE_CHECKING:
    import pandas as pd

Out = Annotated[str | None, typer.Option(metavar="FILE", help="Write to a file, or to URL#TABLE.")]
Offset = Annotated[int, typer.Option(metavar="N", min=0, help="Skip this many places, for a later page.")]


@dataclass(frozen=True)
class Listing:
    """Filters, rules and output, as they were typed."""

    offset: Offset = 0
    exclude_seen: ExcludeSeen = None
    where: Annotated[str | None, typer.Option(metavar="JSON", help='Such as {"price": {"lte": 20}}.')] = None
    allow: Annotated[str | None, typer.Option(metavar="FILE", help="The only item IDs to recommend.")] = None
    deny: Annotated[str | None, typer.Option(metavar="FILE", help="Item IDs never to recommend.")] = None
    boost: Annotated[
        list[str] | None,
        typer.Option(metavar="JSON", help='Such as {"where": {"brand": "OPI"}, "factor": 2}; repeatable.'),
    ] = None
    pin: Annotated[list[str] | None, typer.Option(metavar="ID[=RANK]", help="Fix an item's place; repeatable.")] = None
    max_per: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=N", help="At most N items with one value; repeatable.")
    ] = None
    max_repeats: Annotated[int | None, typer.Option(metavar="N", help="At most N items bought before.")] = None
    diversity: Annotated[float, typer.Option(metavar="0..1", help="Spread the list over the trie's branches.")] = 0.0
    column: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Add a catalogue column; repeatable.")] = None
    explain: Annotated[bool, typer.Option("--explain", help="Say why each item is recommended.")] = False
    exact: Annotated[bool, typer.Option("--exact", help="The true top k, where a beam could miss it.")] = False
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="The time to recommend for, if not the newest event's.")
    ] = None
    out: Out = None
    device: Device = "auto"

    def options(self) -> dict[str, Any]:
        """Return the arguments of the query. A mistake shows here, before the model is loaded."""
        check_out(self.out)
        pins = [_assignment(text) for text in self.pin or []]
        caps = [_assignment(text) for text in self.max_per or []]
        if any(number is None for _, number in caps):
            raise TrieRecError("--max-per needs a column and a number. Write it like brand=2.")
        free = (rank for rank in range(1, 2 * len(pins) + 1) if rank not in dict(pins).values())
        plain = ("offset", "exclude_seen", "max_repeats", "diversity", "explain", "exact", "at")
        return {name: getattr(self, name) for name in plain} | {
            "where": None if self.where is None else _parse(self.where, "--where", '{"brand": "OPI"}'),
            "allow": read_ids(self.allow),
            "deny": read_ids(self.deny),
            "boost": [_parse(each, "--boost", '{"where": {"brand": "OPI"}, "factor": 2}') for each in self.boost or []],
            "pin": {id: next(free) if rank is None else rank for id, rank in pins},
            "max_per": dict(caps),
            "columns": self.column or None,
            "titles": True,
        }


def listed(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the fields of `Listing` as options, and hand them to it as its argument `listing`."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        command(listing=Listing(**{each.name: arguments.pop(each.name) for each in fields(Listing)}), **arguments)

    own = [each for each in inspect.signature(command).parameters.values() if each.name != "listing"]
    parameters = [*own, *inspect.signature(Listing).parameters.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def check_out(out: str | None) -> None:
    """Refuse a place that could not be written to."""
    if out is not None:
        from trierec.data.io.writing import check_writable

        check_writable(out)


def read_ids(path: str | Path | None, users: bool = False) -> list | None:
    """Read a file of item IDs or of user IDs, if one is named."""
    if path is None:
        return None
    from trierec.data.id_lists import read_id_list

    return read_id_list(path, users)


def deliver(table: "pd.DataFrame", out: str | None) -> None:
    """Print a table, or write it."""
    from trierec.data.io.tables import describe
    from trierec.data.io.writing import write_table

    if table.attrs.get("fallback"):
        print("Nothing is known of the user, so the order is by recent popularity.", file=sys.stderr)
    if out is not None:
        write_table(table, out)
        print(f"Wrote {len(table):,} rows to {describe(out, 'the table')}")
    elif "because" in table:
        print_table(table.assign(because=table["because"].map(lambda ids: ", ".join(map(str, ids)), "ignore")))
    else:
        print_table(table)


def _assignment(text: str) -> tuple[str, int | None]:
    name, equals, number = text.rpartition("=")
    return (name, int(number)) if equals and number.strip().isdecimal() and len(number) < 10 else (text, None)


def _parse(text: str, flag: str, example: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise TrieRecError(f"{flag} is not JSON: {error}. Write it like '{example}'.") from None
