"""`trierec report`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from trierec.cli.options import Device, ModelFolder
from trierec.cli.output import progress_bars


def report(
    folder: ModelFolder,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="The page to write. Unset, DIR-report.html beside DIR.")
    ] = None,
    against: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="Another model of the same split; repeatable.")
    ] = None,
    replay: Annotated[
        str | None, typer.Option(metavar="LOG", help="Also measure the model live and frozen on a later log.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Write one self-contained HTML page about a model: its data, metrics, replay, tries and sample recommendations."""
    from trierec.devices import pick_device
    from trierec.report import write_report
    from trierec.storage.home import open_shop
    from trierec.storage.shared import locate

    model = open_shop(folder, pick_device(device))[0].model
    others = {each: open_shop(locate(each, fallback=folder), pick_device("cpu"))[0].model for each in against or []}
    out = out or Path(f"{os.path.abspath(folder) if isinstance(folder, Path) else Path(folder.place).name}-report.html")
    with progress_bars() as progress:
        write_report(model, out, against=others, replay=replay, progress=progress, folder=folder)
    print(f"Wrote {out}")
