"""`trierec serve`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from trierec.cli.options import Device, ModelFolder
from trierec.cli.plugins import Plugins

KEY_VARIABLE, READ_KEY_VARIABLE, SECRET_VARIABLE = "TRIEREC_API_KEY", "TRIEREC_READ_KEY", "TRIEREC_TOKEN_SECRET"


def serve(
    folder: ModelFolder,
    host: Annotated[str, typer.Option(metavar="H", help="The address; 0.0.0.0 for every interface.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 picks a free one.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(metavar="KEY", help=f"Require this key. Default: ${KEY_VARIABLE}, if set.")
    ] = None,
    read_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", help=f"A key for lists that name no user. Default: ${READ_KEY_VARIABLE}."),
    ] = None,
    public_column: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Let callers without the API key use it; repeatable.")
    ] = None,
    cors: Annotated[
        list[str] | None, typer.Option(metavar="ORIGIN", help="Let this site's pages call the server; repeatable.")
    ] = None,
    unsafe_no_key: Annotated[
        bool, typer.Option("--unsafe-no-key", help="Without a key, let other machines read and change everything.")
    ] = False,
    experiment: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Run the experiment in this TOML file, and follow its changes.")
    ] = None,
    keep_shown: Annotated[
        float, typer.Option(metavar="DAYS", min=0, help="Keep what was shown for this long; 0 records nothing.")
    ] = 60,
    drain: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, max=3600, help="After SIGTERM, answer this long while not ready.")
    ] = 0,
    workers: Annotated[
        int, typer.Option(metavar="N", min=1, max=256, help="Processes, at best one for each core.")
    ] = 1,
    threads: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="For a model that needs PyTorch, its threads.")
    ] = None,
    device: Device = "auto",
    plugin: Plugins = None,
) -> None:
    """Serve recommendations over HTTP, and swap to the folder's new model whenever it changes.

    With $TRIEREC_TOKEN_SECRET, a user's browser can get that user's own lists with a token that is signed with it.
    """
    from trierec.serving.access import Access
    from trierec.serving.process import listen, run

    # Typer would take an empty variable for an unset one, and so start a server that is open by mistake.
    access: dict[str, Any] = {
        "api_key": os.environ.get(KEY_VARIABLE) if api_key is None else api_key,
        "read_key": os.environ.get(READ_KEY_VARIABLE) if read_key is None else read_key,
        "token_secret": os.environ.get(SECRET_VARIABLE) or None,
        "cors": cors or (),
        "unsafe_no_key": unsafe_no_key,
    }
    with listen(host, port, anywhere=not Access(**access).is_open or unsafe_no_key) as listener:
        options = {"public_columns": public_column or (), "experiment": experiment, "keep_shown": keep_shown}
        run(folder, listener, threads, drain, workers, device=device, plugins=plugin or (), **options | access)
