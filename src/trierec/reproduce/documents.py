"""The tables as Markdown and as LaTeX."""

import re
from dataclasses import dataclass

import pandas as pd

from trierec.reproduce import paper
from trierec.reproduce.summary import Summary

LEGEND = (
    "Each figure is the mean over seeds, with the standard deviation if there are several. Cells that were not run are "
    "empty. Seconds are those of one run, without its tokenizer. The columns named Paper are from "
    f"{paper.CREDIT}."
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}"} | {each: f"\\{each}" for each in "&%$#_{}"}


@dataclass(frozen=True)
class Table:
    """Plain text in rows, of which the first is the header."""

    title: str
    rows: list[list[str]]


def tables(summary: Summary, lines: pd.DataFrame) -> list[Table]:
    """Return TrieRec's gains, then one table for each of the paper's on each data set."""
    found = [] if summary.gains.empty else [_gain_table(summary.gains)]
    header = ["Model", *(text for name in paper.METRICS.values() for text in (name, "Paper")), "Seeds", "Seconds"]
    titles = {str(number): title for number, title in paper.TABLES.items()}
    for (table, dataset), group in lines.groupby(["table", "dataset"], sort=False):
        rows = [[*header, "Set-up"], *map(_row, group.to_dict("records"))]
        title = f"{titles.get(table, 'Other rows')}, on {dataset}"
        found.append(Table(title, rows if summary.mixed else [row[:-1] for row in rows]))
    return found


def headline(summary: Summary) -> str:
    """Return the sentence on TrieRec's mean gain, which is that of every metric of every pair of rows."""
    published = f"The paper's, over its 12 pairs, is {paper.gains(paper.published()).stack().mean():+.2%}."
    gains = summary.gains[list(paper.METRICS)].stack().dropna()
    if gains.empty:
        return f"No backbone has figures both with and without TrieRec, so there is no mean gain. {published}"
    pairs = f"{len(summary.gains)} pair{'s' * (len(summary.gains) > 1)}"
    return f"TrieRec's mean relative gain over four metrics and {pairs} of rows is {gains.mean():+.2%}. {published}"


def markdown(summary: Summary, found: list[Table], figure: str | None) -> str:
    """Return the page of all tables."""
    blocks = ["# Results", headline(summary), LEGEND, "\n".join(f"- {_markdown(note)}" for note in summary.notes)]
    for table in found:
        blocks += markdown_table(table)
    if figure:
        blocks += ["## Figure 3: the cost of TrieRec", f"![Training time and latency]({figure})"]
    return "\n\n".join(blocks) + "\n"


def markdown_table(table: Table) -> list[str]:
    """Return a table's heading and the table."""
    lines = [f"| {' | '.join(map(_markdown, row))} |" for row in table.rows]
    lines.insert(1, "|---|" + "--:|" * (len(table.rows[0]) - 1))
    return [f"## {_markdown(table.title)}", "\n".join(lines)]


def latex(summary: Summary, found: list[Table]) -> str:
    """Return text to input into a document that uses `booktabs` and `graphicx`."""
    blocks = ["% Needs \\usepackage{booktabs,graphicx}", *map(_latex, [headline(summary), LEGEND, *summary.notes])]
    for table in found:
        header, *rows = (" & ".join(map(_latex, row)) + r" \\" for row in table.rows)
        opening = [r"\begin{table}", rf"\caption{{{_latex(table.title)}}}", r"\resizebox{\linewidth}{!}{%"]
        body = [rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}", r"\toprule", header, r"\midrule", *rows]
        blocks.append("\n".join([*opening, *body, r"\bottomrule", r"\end{tabular}}", r"\end{table}"]))
    return "\n\n".join(blocks) + "\n"


def _gain_table(gains: pd.DataFrame) -> Table:
    rows = [["Backbone", *paper.METRICS.values(), "Mean", "Paper"]]
    for (dataset, backbone), values in gains.iterrows():
        rows.append([f"{paper.label(backbone)} on {dataset}", *(_shown(value, "+.2%") for value in values)])
    return Table("TrieRec's relative gain", rows)


def _row(line: dict) -> list[str]:
    row = [paper.label(line["model"])]
    for metric in paper.METRICS:
        ours = " ± ".join(filter(None, (_shown(line[metric], ".4f"), _shown(line[f"{metric}_std"], ".4f"))))
        row += [ours, _shown(line[f"{metric}_paper"], ".4f")]
    return [*row, _shown(line["seeds"], "d"), _shown(line["seconds"], ".0f"), _shown(line["setup"], "")]


def _shown(value: object, form: str) -> str:
    return "" if pd.isna(value) else format(value, form)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*|<>\[\]&$~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(each, each) for each in " ".join(text.split()))
