"""The one exception that a user's mistake raises."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib.util import find_spec
from typing import TypeVar

T = TypeVar("T")


class TrieRecError(ValueError):
    """A mistake in the input or the settings. The message names the cause and the cure."""


class StorageError(TrieRecError):
    """A model's folder cannot be read or written now. The same request may work later."""


class ReadOnlyError(StorageError):
    """A model's folder may not be written to."""


class MovedError(StorageError):
    """A folder's record was moved to PostgreSQL after a program had opened it."""


def require_extra(extra: str, module: str, what: str) -> None:
    """Refuse to go on without a module that only one of the package's extras installs."""
    if find_spec(module) is None:
        raise TrieRecError(
            f"{what} needs {module}, which comes with trierec[{extra}]. In a checkout, run: pip install '.[{extra}]'"
        )


def suggest(name: object, known: Iterable[object]) -> str:
    """Return a sentence that offers the known name nearest to `name`, or lists them if none is near."""
    names = [str(each) for each in known]
    lowered = {each.lower(): each for each in names}
    if nearest := get_close_matches(str(name).lower(), lowered, n=1):
        return f"Did you mean {lowered[nearest[0]]!r}?"
    return f"Choose from: {', '.join(names[:40])}{', ...' if len(names) > 40 else ''}."


def look_up(table: Mapping[str, T], name: str, kind: str) -> T:
    """Return the entry of a table of named things, or refuse the name with the nearest known one."""
    if name not in table:
        cure = "Register your own before using it, or name its file with --plugin."
        raise TrieRecError(f"There is no {kind} {name!r}. {suggest(name, table)} {cure}")
    return table[name]
