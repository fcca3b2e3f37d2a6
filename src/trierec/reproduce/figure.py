"""Figure 3 of the paper: what TrieRec costs in training time and in latency."""

import numpy as np
from matplotlib.figure import Figure

from trierec.reproduce import paper
from trierec.reproduce.summary import Summary

PANELS = {"training_seconds": "Total training time (s)", "latency_ms": "Latency of one request (ms)"}


def draw(summary: Summary) -> Figure | None:
    """Draw one pair of bars for each data set: LETTER's as in the paper, or else another backbone's that was run."""
    pairs = sorted(summary.gains.index, key=lambda pair: pair[1] == "letter")
    backbones = dict(sorted(dict(pairs).items()))
    if not backbones:
        return None
    figure = Figure(figsize=(2 * max(3.5, 1.3 * len(backbones)), 3.4), layout="constrained")
    places = np.arange(len(backbones))
    names = [f"{dataset}\n{paper.label(backbone)}" for dataset, backbone in backbones.items()]
    for axes, (column, title) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        plain, encoded = (
            summary.cells.loc[[(dataset, backbone + suffix) for dataset, backbone in backbones.items()], column].array
            for suffix in ("", "+trierec")
        )
        axes.bar_label(axes.bar(places - 0.2, plain, 0.4, label="Backbone", color="#9aa5b1"), fmt="%.1f", fontsize=8)
        labels = [f"{new / old - 1:+.0%}\n{new:.1f}" for old, new in zip(plain, encoded, strict=True)]
        axes.bar_label(axes.bar(places + 0.2, encoded, 0.4, label="+TrieRec", color="#1f6fb2"), labels, fontsize=8)
        axes.set_xticks(places, names, parse_math=False)
        axes.set_title(title)
        axes.margins(x=0.15, y=0.18)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure
