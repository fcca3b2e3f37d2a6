"""Test NDCG@10 against processor minutes, for one data set."""

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

LOOKS = {
    "trierec": ("trierec", "#d55e00", "o"),
    "sasrec": ("SASRec (RecTools)", "#0072b2", "o"),
    "hstu": ("HSTU (RecTools)", "#009e73", "s"),
    "ease": ("EASE (RecTools)", "#555555", "D"),
    "als": ("ALS (implicit)", "#555555", "^"),
    "knn": ("Item-kNN (implicit)", "#555555", "v"),
}


def curves(runs):
    """Return each model's points in order of time. Each point of trierec is a run of its own."""
    found = {}
    for name, run in runs.items():
        points = [(each["processor_minutes"], each["ndcg@10"]) for each in run["points"]]
        found.setdefault(name.split()[0], []).extend(points)
    return {name: sorted(found[name]) for name in LOOKS if name in found}


def draw(data_set, runs, path):
    figure = Figure(figsize=(8, 4), dpi=130, layout="constrained")
    axes = figure.subplots()
    for name, points in curves(runs).items():
        (label, colour, marker), ours = LOOKS[name], name == "trierec"
        size, line = (7, "-") if ours else (4, "-") if len(points) > 1 else (7, "")
        axes.plot(*zip(*points, strict=True), label=label, c=colour, marker=marker, ms=size, ls=line, lw=1.5 + ours)
    axes.set(xscale="log", xlabel="Processor minutes, one thread", ylabel="Test NDCG@10")
    axes.set_ylim(0, 1.08 * axes.dataLim.y1)
    axes.set_title(f"{data_set.capitalize()}: whole catalogue, seen items dropped", loc="left")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(color="#e8e8e8")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path)
