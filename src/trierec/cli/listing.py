"""How each field of a request is typed on the command line, and read back."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import typer

from trierec.cli.options import parse_json
from trierec.errors import TrieRecError

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

ARGUMENT = "argument"
"""The flag of a field that is typed without one."""


@dataclass(frozen=True)
class Form:
    """An option's type, the word for its value, what turns it into the field's value, and any unusual flag."""

    kind: Any
    metavar: str | None = None
    read: Callable[[Any], Any] = lambda value: value
    flag: str | None = None

    def parameter(self, name: str, help: str | None, default: Any = None) -> inspect.Parameter:
        """Return the option as a parameter of a command."""
        flag = self.flag or f"--{name.replace('_', '-')}"
        if self.kind is bool and default is not False and not self.flag:
            flag = f"{flag}/--no-{flag[2:]}"
        if self.flag == ARGUMENT:
            argument = Annotated[self.kind, typer.Argument(metavar=self.metavar, help=help)]  # type: ignore[name-defined]
            return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=argument)
        help = f"{help} Repeatable." if get_origin(self.kind) is list else help
        annotation = Annotated[self.kind | None, typer.Option(flag, metavar=self.metavar, help=help)]  # type: ignore[name-defined]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def read_ids(path: str | Path | None, users: bool = False) -> list:
    """Read a file of item IDs or of user IDs, if one is named."""
    from trierec.data.id_lists import read_id_list

    return [] if path is None else read_id_list(path, users)


def _boosts(texts: list[str]) -> list[Any]:
    return [parse_json(each, "--boost", '{"where": {"brand": "OPI"}, "factor": 2}') for each in texts]


def _pins(texts: list[str]) -> dict[str, int]:
    pins = [_assignment(text) for text in texts]
    free = (rank for rank in range(1, 2 * len(pins) + 1) if rank not in dict(pins).values())
    return {id: next(free) if rank is None else rank for id, rank in pins}


def _caps(texts: list[str]) -> dict[str, int | None]:
    if None in (caps := dict(map(_assignment, texts))).values():
        raise TrieRecError("--max-per needs a column and a number. Write it like brand=2.")
    return caps


def _context(texts: list[str]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise TrieRecError("--context needs a column and a value. Write it like device=phone.")
    return dict(text.split("=", 1) for text in texts)


def _assignment(text: str) -> tuple[str, int | None]:
    name, equals, number = text.rpartition("=")
    return (name, int(number)) if equals and number.strip().isdecimal() and len(number) < 10 else (text, None)


_FORMS = {
    "query": Form(list[str], "WORDS...", " ".join, ARGUMENT),
    "user": Form(str, "ID"),
    "history": Form(list[str], "ID"),
    "context": Form(list[str], "COLUMN=VALUE", _context),
    "k": Form(int, "N", flag="-k"),
    "exclude_seen": Form(bool, flag="--exclude-seen/--include-seen"),
    "where": Form(str, "JSON", partial(parse_json, flag="--where", example='{"brand": "OPI"}')),
    "boost": Form(list[str], "JSON", _boosts),
    "pin": Form(list[str], "ID[=RANK]", _pins),
    "max_per": Form(list[str], "COLUMN=N", _caps),
    "columns": Form(list[str], "NAME", flag="--column"),
    "at": Form(str, "TIME"),
}
_PLAIN = {str: Form(str, "TEXT"), int: Form(int, "N"), float: Form(float, "NUMBER"), bool: Form(bool)}


def form_of(name: str, field: "FieldInfo", lists_users: bool) -> Form:
    """Return a field's form: its own, or else that of its type. A list or a mapping is typed as JSON."""
    if name in ("allow", "deny"):
        return Form(str, "FILE", partial(read_ids, users=lists_users))
    kind: Any = (
        (get_args(field.annotation) or [field.annotation])[0]
        if get_origin(field.annotation) not in (list, dict)
        else None
    )
    as_json = Form(str, "JSON", partial(parse_json, flag=f"--{name.replace('_', '-')}", example='["a", "b"]'))
    return _FORMS.get(name) or _PLAIN.get(kind, as_json)
