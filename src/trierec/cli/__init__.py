"""The command line. Results go to stdout; progress and messages go to stderr. Heavy imports wait until needed."""

import logging
import sys
from typing import Annotated

import typer

from trierec import __version__
from trierec.cli import (
    compare,
    demo,
    evaluate,
    folders,
    forget,
    inspect,
    items,
    report,
    reproduce,
    results,
    serve,
    shelves,
    train,
)
from trierec.cli.options import with_store
from trierec.cli.output import tolerate_any_text
from trierec.cli.plugins import with_plugins
from trierec.errors import TrieRecError
from trierec.memory import keep_freed_memory

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo.demo)
app.command()(inspect.inspect)
app.command()(train.train)
app.command()(evaluate.evaluate)
shelves.add_queries(app)
app.command()(forget.forget)
app.command()(compare.compare)
app.command()(report.report)
app.command()(serve.serve)
app.command()(results.results)
for upkeep in (folders.versions, folders.restore, folders.backup, folders.move, folders.merge, folders.set_users):
    app.command()(upkeep)
app.command()(reproduce.reproduce)
app.add_typer(items.app, name="items")
app.add_typer(folders.imports, name="imports")
for command in (*app.registered_commands, *items.app.registered_commands, *folders.imports.registered_commands):
    # Each of a server's workers loads the plugins for itself.
    if command.callback and command.callback not in (demo.demo, inspect.inspect, serve.serve):
        command.callback = with_plugins(command.callback)
    command.callback = command.callback and with_store(command.callback)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"trierec {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Train and run a trie-aware generative recommender."""


class _Stderr(logging.Handler):
    """Writes to whatever stderr is at the time, so that a message lands above the progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's mistake exits with 2 and a message in place of a traceback."""
    keep_freed_memory()
    tolerate_any_text()
    logger, handler = logging.getLogger("trierec"), _Stderr()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        app(arguments, prog_name="trierec")
    except (TrieRecError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        logger.removeHandler(handler)
