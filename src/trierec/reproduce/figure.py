"""Figure 3 of the paper, on what TrieRec costs, and a plot of our cells against the paper's."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from trierec.reproduce import paper
from trierec.reproduce.summary import Summary

_GREY, _BLUE, _ORANGE = "#9aa5b1", "#1f6fb2", "#d9822b"
_BASELINES = ("caser", "gru4rec", "sasrec", "bert4rec", "hstu")


def costs(summary: Summary) -> pd.DataFrame:
    """Return the `training` and `latency` of a `plain` and an `encoded` row for each data set.

    Only runs with the same seed and machine make a pair. The backbone is LETTER, as in the paper, or else another that
    has a pair, and the machine is that of its newest pair. Training on a CPU is counted in processor time, which other
    work on the machine hardly changes.
    """
    runs = summary.runs[summary.runs["shown"]]
    training = runs["cpu_seconds"].where(runs["device"] == "cpu", runs["training_seconds"])
    runs = runs.assign(
        training=training, latency=runs["latency_ms"], backbone=runs["model"].str.removesuffix("+trierec")
    )
    times = runs.set_index(["dataset", "backbone", "machine", "seed"])[["training", "latency"]]
    encoded = (runs["model"] != runs["backbone"]).to_numpy()
    pairs = pd.concat({"plain": times[~encoded], "encoded": times[encoded]}, axis=1, join="inner")
    means = pairs.groupby(["dataset", "backbone", "machine"], sort=False).mean()
    usable = sorted(
        (each for each in means.index if each[:2] in summary.gains.index), key=lambda each: each[1] == "letter"
    )
    return means.loc[sorted({each[0]: each for each in usable}.values())].droplevel("machine")


def draw(summary: Summary) -> Figure | None:
    """Draw Figure 3, with one pair of bars for each data set."""
    if (found := costs(summary)).empty:
        return None
    figure = Figure(figsize=(2 * max(3.5, 1.3 * len(found)), 3.4), layout="constrained")
    places = np.arange(len(found))
    names = [f"{dataset}\n{paper.label(backbone)}" for dataset, backbone in found.index]
    kind = "Processor time of a run" if (summary.cells["device"] == "cpu").all() else "Total training time"
    panels = {"training": f"{kind} (s)", "latency": "Latency of one request (ms)"}
    for axes, (column, title) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        plain, encoded = found["plain"][column].array, found["encoded"][column].array
        axes.bar_label(axes.bar(places - 0.2, plain, 0.4, label="Backbone", color=_GREY), fmt="%.1f", fontsize=8)
        labels = [f"{new / old - 1:+.0%}\n{new:.1f}" for old, new in zip(plain, encoded, strict=True)]
        axes.bar_label(axes.bar(places + 0.2, encoded, 0.4, label="+TrieRec", color=_BLUE), labels, fontsize=8)
        axes.set_xticks(places, names, parse_math=False)
        axes.set_title(title)
        axes.margins(x=0.15, y=0.18)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def draw_against_paper(summary: Summary) -> Figure | None:
    """Draw each cell's NDCG@10 against the paper's. Rows on given IDs are set against TIGER's."""
    cells = summary.cells["ndcg@10"].rename(lambda name: name.replace(paper.GIVEN_IDS, "tiger"), level="model")
    cells = cells.reset_index().join(paper.published()["ndcg@10"].rename("paper"), on=["dataset", "model"]).dropna()
    if not (datasets := [each for each in paper.DATA_SETS if each in set(cells["dataset"])]):
        return None
    kinds = {"Baselines on item IDs": (_ORANGE, "s"), "Other generators": (_GREY, "o"), "With TrieRec": (_BLUE, "^")}
    cells["kind"] = np.select([cells["model"].isin(_BASELINES), cells["model"].str.endswith("+trierec")], [0, 2], 1)
    figure, handles = Figure(figsize=(max(3.2 * len(datasets), 6), 3.7), layout="constrained"), {}
    for axes, dataset in zip(figure.subplots(1, len(datasets), squeeze=False)[0], datasets, strict=True):
        own = cells[cells["dataset"] == dataset]
        for number, (name, (colour, marker)) in enumerate(kinds.items()):
            points = own[own["kind"] == number]
            handles[name] = axes.scatter(points["paper"], points["ndcg@10"], 18, colour, marker=marker, alpha=0.8)
        top = 1.1 * own[["paper", "ndcg@10"]].to_numpy().max()
        (handles["Equal to the paper"],) = axes.plot([0, top], [0, top], color="black", linewidth=0.6, zorder=0)
        axes.set(xlim=(0, top), ylim=(0, top), aspect=1, title=dataset, xlabel="NDCG@10 in the paper", ylabel="Here")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=4, frameon=False)
    return figure
