"""The command of each query, made from its request type."""

import inspect
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from trierec.cli.listing import Form, form_of, read_ids
from trierec.cli.options import Device, ModelFolder, with_store
from trierec.cli.output import print_table, progress_bars
from trierec.cli.plugins import with_plugins
from trierec.errors import TrieRecError
from trierec.queries import QUERIES, request_type

if TYPE_CHECKING:
    from trierec.queries.request import Request

_PEOPLE = (
    Form(list[str], "ID").parameter("user", "A user."),
    Form(str, "FILE").parameter("users", "A file of users, such as a mailing list."),
    Form(str, "LOG").parameter("histories", "A log with a history for each user."),
)
_ITEMS = (
    inspect.Parameter(
        "ids",
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Item IDs.")],
    ),
    Form(list[str], "ID").parameter("item", "An item, in place of an argument."),
    Form(str, "FILE").parameter("items", "A file of item IDs."),
)


def add_queries(app: typer.Typer) -> None:
    """Add a command for each query. Its options are made only when it is used, since that takes heavy imports."""
    for name, (_, summary) in QUERIES.items():
        app.command(name, cls=_Deferred, help=summary)(lambda: None)


class _Deferred(TyperCommand):
    def make_context(self, info_name: str | None, args: list[str], parent: Any = None, **extra: Any) -> Any:
        return _command(str(self.name)).make_context(info_name, args, parent, **extra)


def _command(name: str) -> Any:
    from trierec.queries.request import ListRequest

    kind = request_type(name)
    fields, is_list = kind.model_fields, issubclass(kind, ListRequest)
    special = [*_PEOPLE * getattr(kind, "for_users", False), *_ITEMS * bool({"item", "items"} & fields.keys())]
    forms = {
        each: form_of(each, field, lists_users=not is_list)
        for each, field in fields.items()
        if each not in [parameter.name for parameter in special]
    }

    def command(
        folder: ModelFolder,
        out: Annotated[str | None, typer.Option(metavar="FILE", help="Write to a file, or to URL#TABLE.")] = None,
        device: Device = "auto",
        **typed: Any,
    ) -> None:
        arguments = {each: form.read(typed[each]) for each, form in forms.items() if typed[each] not in (None, [])}
        arguments |= _people(typed, out) if "users" in typed else {}
        arguments |= _items(kind, typed, out) if "ids" in typed else {}
        _answer(name, folder, device, out, arguments | {"titles": True} if is_list else arguments)

    folder, *last, _ = inspect.signature(command).parameters.values()
    options = [
        form.parameter(each, fields[each].description, ... if fields[each].is_required() else fields[each].default)
        for each, form in forms.items()
    ]
    parameters = [folder, *special, *options, *(each.replace(kind=each.KEYWORD_ONLY) for each in last)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    everything = "every customer" if getattr(kind, "for_users", False) else "every item" * ("together" in fields)
    note = f"\n\nWith --out and no ID, a list is written for {everything}." if everything else ""
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(name, help=f"{inspect.getdoc(kind)}{note}")(with_store(with_plugins(command)))
    return typer.main.get_command(app)


def _people(typed: dict[str, Any], out: str | None) -> dict[str, Any]:
    if not (out or any(typed[each] for each in ("user", "users", "history", "histories", "context"))):
        raise TrieRecError(
            "Say whom to recommend for: --user, --users, --history or --histories, or --out FILE for everyone."
        )
    if typed["history"] and typed["histories"]:
        raise TrieRecError("--history and --histories cannot be combined. Give one of them.")
    named = [*(typed["user"] or []), *read_ids(typed["users"], users=True)]
    if typed["users"] is not None and not named:
        raise TrieRecError(
            f"{typed['users']} names no user. Give one ID on each line, or a table with a column of users."
        )
    return {"users": named or None, "histories": typed["histories"]}


def _items(kind: "type[Request]", typed: dict[str, Any], out: str | None) -> dict[str, Any]:
    ids = [*(typed["ids"] or []), *(typed["item"] or []), *read_ids(typed["items"])]
    if "items" not in kind.model_fields:
        if len(ids) != 1:
            raise TrieRecError("Name one item, after the folder.")
        return {"item": ids[0]}
    if ids or typed["items"]:
        return {"items": ids}
    if out is None or "together" not in kind.model_fields:
        raise TrieRecError("No items were given. Name them after the folder, or in a file with --items.")
    return {"items": None, "together": False}


def _answer(name: str, folder: ModelFolder, device: str, out: str | None, arguments: dict[str, Any]) -> None:
    from trierec.data.io.tables import describe
    from trierec.data.io.writing import check_writable
    from trierec.recommender import Recommender

    if out is not None:
        check_writable(out)
    model = Recommender.load(folder, device=device)
    if arguments.get("items", []) is None:
        arguments["items"] = model.items["item_id"]
    with progress_bars() as model.progress:
        if out is None:
            table = model.query(name, **arguments)
            unknown = table.loc[table["fallback"], "user_id"].nunique() if "fallback" in table else 0
            rows, unknown = len(table), unknown + table.attrs.get("fallback", False)
        else:
            rows, unknown = model.query_to_file(out, name, **arguments)
    if unknown:
        whom = f"{unknown:,} of the users; they get" if "users" in arguments else "the user; the list favours"
        print(f"Nothing is known of {whom} recently popular items.", file=sys.stderr)
    if not rows and "titles" not in arguments:
        print("No user is left for this page.", file=sys.stderr)
    if out is not None:
        print(f"Wrote {rows:,} rows to {describe(out, 'the table')}")
        return
    if "because" in table:
        table["because"] = table["because"].map(lambda ids: ", ".join(map(str, ids)), "ignore")
    print_table(table if unknown else table.drop(columns="fallback", errors="ignore"))
