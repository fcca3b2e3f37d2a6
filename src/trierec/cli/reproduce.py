"""`trierec reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from trierec.cli.options import Assignments, Config, Device, gather_settings
from trierec.cli.output import print_table, progress_bars


def reproduce(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder of runs and tables. It resumes.")],
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|DIR", help="A public data set or a folder; repeatable. Default: the paper's four."),
    ] = None,
    data_dir: Annotated[Path | None, typer.Option(metavar="DIR", help="Look here before downloading.")] = None,
    model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A row; repeatable. Default: all of the paper's.")
    ] = None,
    table: Annotated[list[int] | None, typer.Option(metavar="N", help="All rows of table 2, 3 or 4.")] = None,
    seed: Annotated[list[int] | None, typer.Option(metavar="N", help="A seed; repeatable. Default: 0.")] = None,
    preset: Annotated[str, typer.Option(metavar="NAME", help="tables (for a CPU) or paper.")] = "tables",
    epochs: Annotated[float | None, typer.Option(metavar="N", help="Passes over the log, for every network.")] = None,
    config: Config = None,
    assignments: Assignments = None,
    grid: Annotated[bool, typer.Option("--grid", help="Search the paper's rates and weight decays.")] = False,
    validation: Annotated[
        bool, typer.Option("--validation", help="Measure on validation events only, into DIR/validation.")
    ] = False,
    tables_only: Annotated[bool, typer.Option("--tables-only", help="Train nothing; write what DIR has.")] = False,
    device: Device = "auto",
) -> None:
    """Run rows of the paper's tables, and write the tables."""
    settings = gather_settings(config, assignments, {"training.epochs": epochs})
    from trierec import reproduce as library
    from trierec.reproduce.output import VALIDATION
    from trierec.reproduce.paper import DATA_SETS, METRICS

    folder = out / VALIDATION if validation else out
    if tables_only:
        results = library.write_tables(folder)
    else:
        with progress_bars() as progress:
            results = library.reproduce(
                out,
                data or DATA_SETS,
                model or [],
                tables=table or [],
                seeds=seed or [0],
                preset=preset,
                settings=settings,
                grid=grid,
                validation=validation,
                data_dir=data_dir,
                device=device,
                progress=progress,
            )
    done = results.dropna(subset="seeds").drop_duplicates(["dataset", "model"])
    print_table(done[["dataset", "model", *METRICS, "seeds", "setup"]])
    print("", *results.attrs["notes"], results.attrs["headline"], *results.attrs["verdicts"], sep="\n")
    print(f"Tables are in {folder / 'results.md'}")
