"""Arguments that several commands share, and the settings that they give."""

import inspect
import json
import tomllib
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trierec.errors import TrieRecError

if TYPE_CHECKING:
    from trierec.storage.shared import Folder
else:
    Folder = str  # It is typed as text, and `with_store` makes a folder of it.

MOST_DEPTH = 20
"""How deeply lists and tables may be nested in an argument."""

ModelFolder = Annotated[Folder, typer.Argument(metavar="DIR", help="A folder made by `trierec train`, or its URL.")]
Store = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The PostgreSQL database of a shared model. Default: $TRIEREC_STORE."),
]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
ExcludeSeen = Annotated[
    bool | None,
    typer.Option("--exclude-seen/--include-seen", help="Drop or keep a user's past items. Default: as the model says."),
]
# Tables are typed as text, since a `Path` would drop a slash from the URL of a database.
Events = Annotated[str, typer.Argument(metavar="LOG", help="The events: a file, or a database as URL#QUERY.")]
Items = Annotated[str | None, typer.Option(metavar="FILE", help="The catalogue: item_id and any columns.")]
Users = Annotated[str | None, typer.Option(metavar="FILE", help="The users: user_id and any attributes.")]
ContextColumns = Annotated[
    list[str] | None,
    typer.Option("--context", metavar="COLUMN", help="A column of the log that requests know too; repeatable."),
]
Embeddings = Annotated[str | None, typer.Option(metavar="FILE", help="Item vectors, in place of text.")]
SemanticIds = Annotated[str | None, typer.Option(metavar="FILE", help="Ready IDs for the first trie.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings, by section.")]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting; repeatable.")]


def with_store(command: Callable[..., None]) -> Callable[..., None]:
    """Return a command that has the option `--store` too, if it takes a model's `folder`."""
    if "folder" not in (parameters := inspect.signature(command).parameters):
        return command

    @wraps(command)
    def extended(*, folder: str, store: str | None, **arguments: Any) -> None:
        from trierec.storage.shared import locate

        command(folder=locate(folder, store, "DIR"), **arguments)

    option = inspect.Parameter("store", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Store)
    extended.__signature__ = inspect.Signature([*parameters.values(), option])  # type: ignore[attr-defined]
    extended.__annotations__ = command.__annotations__ | {"store": Store}
    return extended


def gather_settings(config: Path | None, assignments: list[str] | None, flags: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of the file, overridden by each `--set` and then by the flags that were given."""
    from trierec.config.presets import flatten

    settings: dict[str, Any] = {}
    if config is not None:
        try:
            settings = flatten(_shallow(tomllib.loads(config.read_text("utf-8-sig"))))
        except RecursionError:
            raise TrieRecError(f"Cannot read {config}: it is nested too deeply for settings.") from None
        except (OSError, ValueError) as error:
            raise TrieRecError(f"Cannot read {config}: {error}. Give a TOML file in UTF-8.") from None
    for assignment in assignments or []:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise TrieRecError(f"--set {assignment} has no value. Write it as KEY=VALUE, such as training.epochs=20.")
        try:
            settings[key.strip()] = _shallow(json.loads(text))
        except RecursionError:
            raise TrieRecError(f"--set {key[:60]} is nested too deeply for a setting.") from None
        except ValueError:
            settings[key.strip()] = text.strip()
    return settings | {key: value for key, value in flags.items() if value is not None}


def parse_json(text: str, flag: str, example: str) -> Any:
    """Read the JSON of an option."""
    try:
        value = _shallow(json.loads(text))
        json.dumps(value, ensure_ascii=False).encode()
    except RecursionError:
        raise TrieRecError(f"{flag} is nested too deeply. Write it like '{example}'.") from None
    except ValueError as error:
        cause = "it has a lone surrogate" if isinstance(error, UnicodeError) else error
        raise TrieRecError(f"{flag} is not JSON: {cause}. Write it like '{example}'.") from None
    return value


def _shallow(value: Any, depth: int = 0) -> Any:
    if depth > MOST_DEPTH:
        raise RecursionError
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _shallow(each, depth + 1)
    return value
