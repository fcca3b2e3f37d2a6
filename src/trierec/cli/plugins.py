"""The option `--plugin`, which every command that makes or opens a model has."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from trierec.plugins import load_plugin

Plugins = Annotated[
    list[Path] | None, typer.Option(metavar="FILE.py", help="Run this file first, to register your own parts.")
]


def with_plugins(command: Callable[..., None]) -> Callable[..., None]:
    """Return a command that has the option, and runs its files first."""

    @wraps(command)
    def extended(*, plugin: list[Path] | None, **arguments: Any) -> None:
        for file in plugin or ():
            load_plugin(file)
        command(**arguments)

    option = inspect.Parameter("plugin", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Plugins)
    extended.__signature__ = inspect.Signature([*inspect.signature(command).parameters.values(), option])  # type: ignore[attr-defined]
    extended.__annotations__ = command.__annotations__ | {"plugin": Plugins}
    return extended
