"""Arguments that several commands share, and the settings that they give."""

import json
import tomllib
from pathlib import Path
from typing import Annotated, Any

import typer

from trierec.errors import TrieRecError

ModelFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder made by `trierec train`.")]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
ExcludeSeen = Annotated[
    bool | None,
    typer.Option("--exclude-seen/--include-seen", help="Drop or keep a user's past items. Default: as the model says."),
]
# Tables are typed as text, since a `Path` would drop a slash from the URL of a database.
Events = Annotated[str, typer.Argument(metavar="LOG", help="The events: a file, or a database as URL#QUERY.")]
Items = Annotated[str | None, typer.Option(metavar="FILE", help="The catalogue: item_id and any columns.")]
Embeddings = Annotated[str | None, typer.Option(metavar="FILE", help="Item vectors, in place of text.")]
SemanticIds = Annotated[str | None, typer.Option(metavar="FILE", help="Ready IDs for the first trie.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Settings, by section.")]
Assignments = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting; repeatable.")]


def gather_settings(config: Path | None, assignments: list[str] | None, flags: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of the file, overridden by each `--set` and then by the flags that were given."""
    from trierec.config.presets import flatten

    settings: dict[str, Any] = {}
    if config is not None:
        try:
            settings = flatten(tomllib.loads(config.read_text("utf-8-sig")))
        except (OSError, ValueError) as error:
            raise TrieRecError(f"Cannot read {config}: {error}. Give a TOML file in UTF-8.") from None
    for assignment in assignments or []:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise TrieRecError(f"--set {assignment} has no value. Write it as KEY=VALUE, such as training.epochs=20.")
        try:
            settings[key.strip()] = json.loads(text)
        except ValueError:
            settings[key.strip()] = text.strip()
    return settings | {key: value for key, value in flags.items() if value is not None}
