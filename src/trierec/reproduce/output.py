"""The files that are made from an output folder's records."""

import os
from functools import partial
from pathlib import Path

import pandas as pd

from trierec.data.io.writing import write_table
from trierec.errors import TrieRecError
from trierec.reproduce import documents, records, verdict_page
from trierec.reproduce.figure import draw, draw_against_paper
from trierec.reproduce.summary import layout, summarise
from trierec.reproduce.verdicts import judge

VALIDATION = "validation"
"""The subfolder of the runs that were measured on validation events."""

FIGURES = ("figure-3.png", "figure-3.pdf")
PLOT = "against-the-paper.png"
_TABLES = ("results.md", "results.tex", "results.csv", "runs.csv", "gains.csv", "verdicts.md", "verdicts.csv")
FILES = (*_TABLES, *FIGURES, PLOT)


def claim(out: str | os.PathLike[str]) -> Path:
    """Make a folder ready for records, unless that would overwrite someone's files."""
    folder = Path(out).expanduser().resolve()
    if folder.is_file():
        raise TrieRecError(f"{out} is a file. Name a folder for the results.")
    if (taken := [name for name in FILES if (folder / name).exists()]) and not (folder / records.RECORDS).is_dir():
        raise TrieRecError(f"{out} has a {taken[0]} that `reproduce` did not write. Name another folder.")
    (folder / records.RECORDS).mkdir(parents=True, exist_ok=True)
    return folder


def write_tables(out: str | os.PathLike[str]) -> pd.DataFrame:
    """Write the tables, verdicts and figures from the runs that a folder has. Nothing is trained, and no data is read.

    Returns:
        The content of `results.csv`: one row for each line of each table. Its `attrs` has TrieRec's mean gain as the
        sentence `headline`, the tables' `notes`, and the `verdicts` on rows of one's own.

    Raises:
        TrieRecError: The folder has no finished run.
    """
    folder = Path(out).expanduser().resolve()
    with records.lock(folder):
        found = records.load(folder)
        if not any(record.role == "result" for record in found):
            raise TrieRecError(f"{out} has no finished run. Name the folder that `trierec reproduce --out` filled.")
        summary = summarise(found)
        lines, figure = layout(summary), draw(summary)
        verdicts, plot = judge(summary.shown), draw_against_paper(summary)
        for name, drawn in (dict.fromkeys(FIGURES, figure) | {PLOT: plot}).items():
            if drawn is None:
                (folder / name).unlink(missing_ok=True)
            else:
                records.write_whole(folder / name, partial(drawn.savefig, format=name[-3:], dpi=150))
        tables = documents.tables(summary, lines)
        texts = {
            "results.md": documents.markdown(summary, tables, FIGURES[0] if figure else None),
            "results.tex": documents.latex(summary, tables),
            "verdicts.md": verdict_page.write(summary, verdicts, PLOT if plot else None),
        }
        for name, text in texts.items():
            records.write_whole(folder / name, partial(Path.write_text, data=text, encoding="utf-8"))
        frames = {"results": lines, "runs": summary.runs, "gains": summary.gains.reset_index(), "verdicts": verdicts}
        for name, frame in frames.items():
            write_table(frame, folder / f"{name}.csv")
    own = verdict_page.sentences(verdicts)
    lines.attrs = {"headline": documents.headline(summary), "notes": summary.notes, "verdicts": own}
    return lines
