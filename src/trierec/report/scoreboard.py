"""A model's test figures beside those of its scorers, the counting baselines and other models of the same split."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trierec.errors import TrieRecError
from trierec.evaluation.baselines import BASELINES, measure_baselines
from trierec.evaluation.results import PROTOCOLS, describe_protocol, describe_search
from trierec.model import Model
from trierec.progress import Progress
from trierec.scorers.catalogue import COUNTS

EVIDENCE = {"cooccurrence": "co-occurrence", "content": "content similarity", "repeats": "repeats", "trends": "trends"}
EVIDENCE |= {"votes": "the votes of similar users", "context": "context"}


@dataclass(frozen=True)
class Row:
    """One ranker's metrics. `role` is `model`, `unlimited`, `frozen`, `scorer`, `other` or `baseline`.

    `method` is the `--model` that trains the ranker alone, if there is one.
    """

    name: str
    role: str
    note: str
    metrics: dict[str, float]
    method: str | None = None


@dataclass(frozen=True)
class Board:
    """All rows of one protocol. `stored` marks the protocol under which the model recommends unless told.

    `slices` has the model's own figures on parts of the test, unless it was trained before those were measured.
    """

    exclude_seen: bool
    stored: bool
    protocol: str
    rows: list[Row]
    slices: dict[str, dict[str, float]] = field(default_factory=dict)

    def best(self, metric: str) -> float:
        """Return the highest value of a metric in any row."""
        return max(row.metrics[metric] for row in self.rows)


def baselines_of(model: Model, progress: Progress) -> dict[bool, dict[str, Any]]:
    """Return the baselines' figures by `exclude_seen`, as `measure_baselines` does.

    A folder of format 1 or 2 has none, so they are measured now, if it has histories.
    """
    if "baselines" in model.results[PROTOCOLS[True]]:
        return {each: model.results[key]["baselines"] for each, key in PROTOCOLS.items()}
    if model.trial is None:
        return {}
    split, ranked = model.split, model.trial.ranked.set_index("user_num")
    queries = split.test.take(np.flatnonzero(np.isin(split.test.histories.users, ranked.index)))
    if not len(queries):
        return {}
    lists = {each: np.stack(ranked.loc[queries.histories.users, key].tolist()) for each, key in PROTOCOLS.items()}
    return measure_baselines(model.ensemble, split, queries, lists, None, progress)


def boards(model: Model, against: Mapping[str, Model], baselines: dict[bool, dict[str, Any]]) -> list[Board]:
    """Return both protocols' tables, the model's own first. A baseline that already has a row gets no second.

    Raises:
        TrieRecError: A model of `against` was tested on another split.
    """
    for name, other in against.items():
        if other.summary["fingerprint"] != model.summary["fingerprint"]:
            raise TrieRecError(
                f"{name} was tested on another split, so its figures cannot be compared. "
                "Train it on the same log and catalogue, with the same data settings."
            )
    own, rivals = {model.name, *model.results[PROTOCOLS[True]]["parts"]}, []
    for name, other in against.items():
        if not _has_row(other, model):
            taken = name in own or (name in BASELINES and name != other.recipe.method)
            shown = f"{name} (other model)" if taken else name
            rivals.append((shown, other.results, _describe(name, other), other.recipe.method))
    listed = {*own, *(each.recipe.method for each in against.values())}
    stored, found = bool(model.settings.data.exclude_seen), []
    for exclude_seen in (stored, not stored):
        key = PROTOCOLS[exclude_seen]
        rows = [Row(model.name, "model", "this model", model.results[key]["metrics"], model.recipe.method)]
        if mix := model.results[key].get("mix"):
            rows.append(Row(model.name, "unlimited", "with no limit on past purchases", mix["metrics"]))
        rows += [_scorer_row(name, metrics) for name, metrics in model.results[key]["parts"].items()]
        for name, results, note, method in rivals:
            note += ", with a limit on past purchases" * ("mix" in results[key]) + _sample(results, model)
            rows.append(Row(name, "other", note, results[key]["metrics"], method))
        if counted := baselines.get(exclude_seen):
            note, names = "baseline" + _sample(counted, model), [name for name in BASELINES if name not in listed]
            rows += [Row(name, "baseline", note, counted["metrics"][name], name) for name in names]
        protocol = describe_protocol(model.settings, model.results, exclude_seen)
        if model.results.get("updated"):
            protocol = "held out by the last update, " + protocol.partition(", ")[2]
        found.append(Board(exclude_seen, exclude_seen == stored, protocol, rows, model.results[key].get("slices", {})))
    return found


def evidence_names(model: Model) -> list[str]:
    """Return the kinds of evidence that the model's weighting reads, and then its further scorers."""
    if model.ensemble.weighting is None or (counts := model.ensemble.live_counts) is None:
        return []
    others = [name for name in list(model.ensemble.scorers)[1:] if name != COUNTS]
    kinds = counts.sources - {"content", *["context"] * (not counts.has_context)} | {
        model.ensemble.origins[name].kind for name in others
    }
    found = [words for kind, words in EVIDENCE.items() if kind in kinds]
    return found + [name for name in others if model.ensemble.origins[name].kind not in EVIDENCE]


def _sample(figures: dict[str, Any], model: Model) -> str:
    return f", on {figures['users']:,} users" if figures["users"] != model.results["users"] else ""


def _scorer_row(name: str, metrics: dict[str, float]) -> Row:
    if name in BASELINES:
        return Row(name, "baseline", "baseline, and a scorer of this model", metrics, name)
    return Row(name, "scorer", "a scorer of this model, alone", metrics)


def _has_row(other: Model, model: Model) -> bool:
    """Tell whether `other` is a baseline that `model` has among its scorers, with the same figures."""
    return other.recipe.method in BASELINES and all(
        model.results[key]["parts"].get(other.recipe.method) == other.results[key]["metrics"]
        for key in PROTOCOLS.values()
    )


def _describe(name: str, model: Model) -> str:
    kind = "another model" if name == model.name else model.name
    return kind + (f", {describe_search(model.results)}" if model.ensemble.generators else "")
