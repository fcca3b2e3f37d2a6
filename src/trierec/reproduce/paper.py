"""The paper's tables and protocol.

`paper_results.csv` holds Tables 2 to 4 of "Trie-Aware Transformers for Generative Recommendation" (arXiv:2602.21677).
The figures are its authors' work.
"""

from functools import cache
from importlib.resources import files

import pandas as pd

CREDIT = "Trie-Aware Transformers for Generative Recommendation (arXiv:2602.21677)"
DATA_SETS = ("beauty", "toys", "food", "ml-1m")
METRICS = {"ndcg@5": "NDCG@5", "ndcg@10": "NDCG@10", "recall@5": "Recall@5", "recall@10": "Recall@10"}
TABLES = {2: "Table 2: overall performance", 3: "Table 3: ablations", 4: "Table 4: SEATER"}
BACKBONES = ("tiger", "cost", "letter")
REFERENCE = "letter+trierec"
"""The row that Tables 3 and 4 compare with."""

GIVEN_IDS = "given-ids"
"""What stands for every backbone on a data set that has semantic IDs and nothing to make others from."""

PROTOCOL = {
    "data.split": "leave-one-out",
    "data.exclude_seen": False,
    "data.baskets": False,
    "data.keep_last": 20,
    "search.beam": 10,
}
GRID = {"learning_rate": (1e-3, 2e-3, 3e-3, 4e-3, 5e-3), "weight_decay": (0.1, 0.2, 0.3, 0.4)}


@cache
def figures() -> pd.DataFrame:
    """Return the paper's rows: `table`, `label` as printed, `model` as `--model` spells it, `dataset`, the metrics."""
    with files(__package__).joinpath("paper_results.csv").open(encoding="utf-8") as file:
        printed = pd.read_csv(file).rename(columns={"model": "label"})
    return printed.assign(model=printed["label"].str.lower().str.replace("w/o", "without").str.replace(" ", "-"))


def rows(table: int) -> list[str]:
    """Return the models of a table, in its order."""
    printed = figures()
    return list(dict.fromkeys([*printed.loc[printed["table"] == table, "model"], REFERENCE]))


def label(model: str) -> str:
    """Return a model's name as the paper prints it, if it does."""
    if model.startswith(GIVEN_IDS):
        return label(model.replace(GIVEN_IDS, "tiger")).replace("TIGER", "Given IDs")
    return dict(zip(figures()["model"], figures()["label"], strict=True)).get(model, model)


def published() -> pd.DataFrame:
    """Return the paper's metrics, indexed by data set and model."""
    return figures().drop_duplicates(["dataset", "model"]).set_index(["dataset", "model"])[list(METRICS)]


def gains(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return TrieRec's relative gain in each metric, by data set and backbone, wherever both rows have figures.

    The paper's 8.83% is the mean of all cells of `gains(published())`.
    """
    pairs = [
        (dataset, model)
        for dataset, model in metrics.index
        if model in (*BACKBONES, GIVEN_IDS) and (dataset, f"{model}+trierec") in metrics.index
    ]
    plain = metrics.loc[pairs, list(METRICS)].rename_axis(["dataset", "backbone"])
    encoded = metrics.loc[[(dataset, f"{model}+trierec") for dataset, model in pairs], list(METRICS)]
    return encoded.to_numpy() / plain.where(plain > 0) - 1
