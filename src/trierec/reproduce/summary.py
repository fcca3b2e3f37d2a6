"""From records to cells: means and spreads beside the paper's figures, and what a reader must know about them."""

import json
from dataclasses import dataclass
from string import ascii_uppercase

import pandas as pd

from trierec.reproduce import paper
from trierec.reproduce.records import Record

OTHER = "other"
"""The table of rows that the paper lacks."""

_TIMES = ["seconds", "cpu_seconds", "training_seconds", "tokenizer_seconds", "latency_ms"]


@dataclass(frozen=True)
class Summary:
    """All that the output files show.

    Attributes:
        runs: One row per record; `shown` marks those that the cells are made of.
        cells: Indexed by data set and model: each metric's mean and `_std`, `seeds`, mean times, and `setup`.
        gains: TrieRec's, indexed by data set and backbone: each metric, their `mean`, and the `paper`'s mean.
        notes: Sentences on how the cells were made.
        mixed: Whether the runs are of more than one set-up.
        shown: The records that the cells are made of.
    """

    runs: pd.DataFrame
    cells: pd.DataFrame
    gains: pd.DataFrame
    notes: list[str]
    mixed: bool
    shown: list[Record]


def summarise(records: list[Record]) -> Summary:
    """Make each cell from the seeds of the set-up that was last asked for. Set-ups are never averaged together."""
    runs = pd.DataFrame(map(_flat, records))
    runs["setup"] = [_letter(number) for number in pd.factorize(runs["description"])[0]]
    results, cell = runs[runs["role"] == "result"], ["dataset", "model"]
    variant = ["setup", "data", "own"]
    newest = (results[variant] == results.groupby(cell)[variant].transform("last")).all(axis=1)
    shown = results[newest].drop_duplicates([*cell, "seed"], keep="last")
    runs["shown"] = runs.index.isin(shown.index)
    groups = shown.groupby(cell, sort=False)
    cells = groups[[*paper.METRICS, *_TIMES]].mean().join(groups[list(paper.METRICS)].std().add_suffix("_std"))
    cells = cells.assign(seeds=groups.size()).join(groups[["setup", "data", "device"]].last())
    gains, unlike = _gains(cells, shown)
    notes = _setup_notes(results, shown, results[~newest]) + _source_notes(shown) + unlike
    mixed, kept = results["setup"].nunique() > 1, [records[number] for number in shown.index]
    return Summary(runs.drop(columns=["description", "own", "tokenizer"]), cells, gains, notes, mixed, kept)


def layout(summary: Summary) -> pd.DataFrame:
    """Return a row for each line of each table in which something was run, with the paper's figures as `_paper`."""
    lines = []
    printed = {name for table in paper.TABLES for name in paper.rows(table)}
    for dataset in dict.fromkeys([*paper.DATA_SETS, *summary.cells.index.get_level_values("dataset")]):
        run = [model for name, model in summary.cells.index if name == dataset]
        given = [name.replace("tiger", paper.GIVEN_IDS) for name in paper.rows(2) if name.startswith("tiger")]
        given = [name for name in given if name in run]
        references = [name for name in given if name == f"{paper.GIVEN_IDS}+trierec"]
        tables: dict[int | str, list[str]] = {2: paper.rows(2) + given}
        tables |= {table: paper.rows(table) + references for table in (3, 4)}
        tables[OTHER] = [name for name in run if name not in printed and name not in given]
        for table, models in tables.items():
            if set(run) & set(models) - (set() if table == 2 else {paper.REFERENCE, *references}):
                # A line with neither our figure nor the paper's would say nothing.
                lines += [(str(table), dataset, name) for name in models if name in run or dataset in paper.DATA_SETS]
    frame = pd.DataFrame(sorted(lines, key=lambda line: line[0]), columns=["table", "dataset", "model"])
    for figures in (summary.cells, paper.published().add_suffix("_paper")):
        frame = frame.join(figures, on=["dataset", "model"])
    columns = [f"{metric}{kind}" for metric in paper.METRICS for kind in ("", "_std", "_paper")]
    return frame[["table", "dataset", "model", *columns, "seeds", *_TIMES, "setup"]].astype({"seeds": "Int64"})


def _flat(record: Record) -> dict:
    measured, setup = record.measured, record.setup
    other = "seen_kept" if measured.exclude_seen else "seen_dropped"
    words = [f"recipe {setup.code}", f"preset {setup.preset}"]
    words += [f"{key}={json.dumps(value, default=str)}" for key, value in setup.changes.items()]
    words += ["rates chosen on validation"] * setup.grid
    return (
        record.model_dump(include={"dataset", "model", "seed", "role", "source", "data", "key", "own", "tokenizer"})
        | measured.metrics
        | {f"{name}_{other}": value for name, value in measured.other_metrics.items()}
        | {"validation_ndcg@10": measured.validation}
        | {name: float("nan") if (value := getattr(measured, name)) is None else value for name in _TIMES}
        | measured.model_dump(include={"protocol", "device", "machine", "semantic_ids", "saved"})
        | {
            "code": setup.code,
            "preset": setup.preset,
            "settings": json.dumps(setup.changes | record.rates, default=str),
        }
        | {"description": ", ".join(words)}
    )


def _letter(number: int) -> str:
    return ascii_uppercase[number % 26] * (1 + number // 26)


def _gains(cells: pd.DataFrame, shown: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    # Only seeds that both rows have count, so that a seed's luck is not taken for a gain.
    pairs = shown.groupby(["dataset", shown["model"].str.removesuffix("+trierec"), "seed", "setup", "data"])
    paired = shown[pairs["key"].transform("size") == 2]
    gains = paper.gains(paired.groupby(["dataset", "model"], sort=False)[list(paper.METRICS)].mean())
    notes = [
        f"No gain is given for {backbone} on {dataset}: its two rows differ in set-up or data, or share no seed."
        for dataset, backbone in paper.gains(cells).index
        if (dataset, backbone) not in gains.index
    ]
    published = paper.gains(paper.published()).mean(axis=1)
    for dataset in paper.DATA_SETS:
        published.loc[(dataset, paper.GIVEN_IDS)] = published.xs(dataset).mean()
    return gains.assign(mean=gains.mean(axis=1), paper=published.reindex(gains.index).to_numpy()), notes


def _setup_notes(results: pd.DataFrame, shown: pd.DataFrame, hidden: pd.DataFrame) -> list[str]:
    setups = results.drop_duplicates("setup")
    notes = [f"Set-up {setup}: {words}." for setup, words in zip(setups["setup"], setups["description"], strict=True)]
    if shown["setup"].nunique() > 1:
        notes.insert(0, "These rows come from different recipes or settings. Compare only those of one set-up.")
    for column, what in {"data": "different versions of the data", "device": "different kinds of device"}.items():
        for dataset, versions in shown.groupby("dataset", sort=False)[column].unique().items():
            if len(versions) > 1:
                notes.append(f"The rows on {dataset} come from {what}: see the column {column} of runs.csv.")
    if shown["machine"].nunique() > 1:
        notes.append(
            "The runs come from different machines, so their seconds cannot be compared: see the column machine of "
            "runs.csv. Figure 3 compares only runs of one machine."
        )
    for (dataset, setup), models in hidden.groupby(["dataset", "setup"], sort=False)["model"].unique().items():
        notes.append(
            f"Earlier runs of {', '.join(models)} on {dataset} (set-up {setup}) had other code, settings or data than "
            "those shown. They are in runs.csv only."
        )
    return notes


def _source_notes(shown: pd.DataFrame) -> list[str]:
    notes = []
    for dataset, runs in shown.groupby("dataset", sort=False):
        # Baselines have no beam, so the longest sentence covers theirs too.
        protocols = runs.groupby("setup")["protocol"].agg(lambda each: max(each, key=len))
        for protocol, setups in protocols.groupby(protocols).groups.items():
            which = f" (set-up {', '.join(setups)})" if protocols.nunique() > 1 else ""
            notes.append(f"Protocol on {dataset}{which}: {protocol}.")
        for _, sharing in runs[runs["tokenizer"] != ""].groupby("tokenizer", sort=False):
            if sharing["semantic_ids"].nunique() > 1:
                notes.append(
                    f"With seed {sharing['seed'].iloc[0]} on {dataset}, {', '.join(sharing['model'])} do not all read "
                    "one fit of their tokenizer. Ask for them again, and those with an earlier fit are repeated."
                )
        if (runs["source"] == "ids").any():
            notes.append(
                f"{dataset} has given semantic IDs and nothing to make others from, so no tokenizer was fitted. Every "
                "generator there, in any table, uses those IDs; the rows named Given IDs stand for all tokenizers."
            )
        if (runs["source"] == "behaviour").any():
            notes.append(f"{dataset} has no item text, so its tokenizers read item vectors learned from the log.")
    return notes
