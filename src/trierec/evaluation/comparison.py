"""Models side by side, from the lists that each recommended to its test users."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.presets import override
from trierec.data.cells import parse_numbers
from trierec.data.columns import ITEM, USER, Role
from trierec.data.frames import TEXT
from trierec.data.ids import IdIndex, clean_ids
from trierec.data.io.tables import Source, describe, read_table
from trierec.data.sequences import Sequences
from trierec.data.splits import Queries
from trierec.errors import TrieRecError
from trierec.evaluation.intervals import paired_interval
from trierec.evaluation.metrics import DEPTH, METRICS, per_user
from trierec.evaluation.results import PROTOCOLS, describe_protocol
from trierec.model import Model
from trierec.model.trial import Trial

logger = logging.getLogger(__name__)

POPULAR_SHARE = 0.2
"""At most this share of the catalogue, the items with the most training events, is popular. The rest is rare."""

_LISTED = (Role("user_id", None, USER.usual), Role("item_id", None, ITEM.usual), Role("rank", None, "rank / position"))


@dataclass(frozen=True)
class Comparison:
    """Several models on the same test users, under one protocol.

    Attributes:
        protocol: The sentence that says how every figure was measured.
        exclude_seen: Whether each user's past items were dropped from the ranking.
        metrics: A row per `model`: its metrics, its `coverage@10` of the catalogue, and its `beam` if it has one.
        groups: The metrics by `group` and `model`, with the number of `users`, for `rare`, `popular`, `tied` and
            `untied` targets. A pair of groups is left out if one of the two is empty.
        differences: By `group` (`all` too), `model` and `metric`, the `difference` from the first model, and the
            `low` and `high` ends of its paired bootstrap 95% interval.
        ranks: A row per `model`, `user_id` and held-out `item_id`: its `rank`, missing beyond 10, and whether it is
            `rare` and `tied`.
    """

    protocol: str
    exclude_seen: bool
    metrics: pd.DataFrame
    groups: pd.DataFrame
    differences: pd.DataFrame
    ranks: pd.DataFrame


def read_lists(source: Source) -> pd.DataFrame:
    """Return another system's lists as `user_id` and `item_id`, each user's best first.

    Raises:
        TrieRecError: The table lacks a user, an item or a rank.
    """
    table, where = read_table(source), describe(source, "the lists")
    found = {role.name: role.find(list(table), None, where) for role in _LISTED}
    ranks = parse_numbers(table[found.pop("rank")].astype(TEXT))
    lists = pd.DataFrame({name: clean_ids(table[column], where) for name, column in found.items()}).assign(rank=ranks)
    if count := lists.isna().any(axis=1).sum():
        raise TrieRecError(f"{count:,} rows of {where} lack a user, an item, or a number as their rank. Correct them.")
    return lists.sort_values("rank", kind="stable").drop_duplicates([*found])


def compare_models(compared: Mapping[str, Model | pd.DataFrame], exclude_seen: bool | None = None) -> Comparison:
    """Compare each model, or table of `read_lists`, with the first, on the test users that all of them have lists for.

    Raises:
        TrieRecError: There are fewer than two models, one has no histories, or their splits differ.
    """
    models = {name: each for name, each in compared.items() if isinstance(each, Model)}
    if len(compared) < 2 or not models:
        raise TrieRecError("A comparison needs two models or more, or one and a table of lists. See also evaluate.")
    for model in models.values():
        model.check_tested()
    held = _comparable(models)
    leader, first = next(iter(models.items()))
    if exclude_seen is None:
        exclude_seen = bool(first.settings.data.exclude_seen)
        if any(model.settings.data.exclude_seen != exclude_seen for model in models.values()):
            logger.warning("The models store different protocols. That of %s is used for all.", leader)
    split, catalogue, ids = first.split, first.summary["items"], IdIndex(held[leader].ids)
    # One model may have forgotten users whom another still has, so each is found by ID.
    lists_of = {name: each.ranked.set_axis(ids.find(each.ids)[each.ranked["user_num"]]) for name, each in held.items()}
    users = reduce(np.intersect1d, (each.index for each in lists_of.values()), split.test.histories.users)
    tables = {name: each for name, each in compared.items() if isinstance(each, pd.DataFrame)}
    tables = {name: each.assign(user=ids.find(each["user_id"])) for name, each in tables.items()}
    for name, table in tables.items():
        if not (listed := np.isin(users, table["user"])).any():
            raise TrieRecError(f"{name} has a list for none of the test users of {leader}. Check its user IDs.")
        if not listed.all():
            logger.warning(
                "%s", f"{name} has no list for {(~listed).sum():,} test users, so every row leaves them out."
            )
        users = users[listed]
    queries = split.test.take(np.flatnonzero(np.isin(split.test.histories.users, users)))
    numbers, ranked = first.stock.index, {}
    for name, model in models.items():
        lists = lists_of[name].loc[queries.histories.users, PROTOCOLS[exclude_seen]]
        own = np.stack(lists.tolist())
        ranked[name] = np.where(own >= 0, numbers.find(model.items["item_id"])[own], -1)
    ranked |= {name: _listed(name, each, first, queries, exclude_seen) for name, each in tables.items()}
    ranked = {name: ranked[name] for name in compared}
    counts = np.bincount(split.training.items, minlength=catalogue)
    rare = counts[queries.targets.items] <= np.quantile(counts, 1 - POPULAR_SHARE)
    figures, differences = _by_group(ranked, queries, rare)
    whole = figures["group"] == "all"
    metrics = figures.loc[whole, ["model", *METRICS]]
    metrics[f"coverage@{DEPTH}"] = [len(np.unique(each[each >= 0])) / catalogue for each in ranked.values()]
    searching = {name: each for name, each in models.items() if each.ensemble.generators}
    beams = {
        name: max(each.results["beam"], DEPTH) for name, each in searching.items() if not each.results.get("exact")
    }
    metrics["beam"] = pd.array([beams.get(name) for name in ranked], dtype="Int64")
    held_out = pd.DataFrame(
        {
            "user_id": held[leader].ids.array.take(queries.targets.users[queries.targets.rows]),
            "item_id": first.items["item_id"].array.take(queries.targets.items),
            "rare": rare,
            "tied": queries.tied[queries.targets.rows],
        }
    )
    ranks = [held_out.assign(model=name, rank=_ranks(each, queries.targets)) for name, each in ranked.items()]
    refitted = any(model.results["refitted"] for model in models.values())
    # Each model has a beam and a mix of its own, so the shared sentence names none.
    shared = override(first.settings, {"ensemble.tries": [], "search.repeat_share": 1})
    for name, model in models.items():
        if mix := model.results[PROTOCOLS[exclude_seen]].get("mix"):
            logger.warning(
                "%s gives past purchases at most %.0f%% of the places, as it serves them. Without that limit its "
                "Recall@10 is %.4f and its NDCG@10 %.4f.",
                *(name, 100 * mix["share"], mix["metrics"]["recall@10"], mix["metrics"]["ndcg@10"]),
            )
    return Comparison(
        protocol=describe_protocol(shared, first.results | {"users": len(users), "refitted": refitted}, exclude_seen),
        exclude_seen=exclude_seen,
        metrics=metrics,
        groups=figures[~whole].reset_index(drop=True),
        differences=differences,
        ranks=pd.concat(ranks, ignore_index=True)[["model", "user_id", "item_id", "rank", "rare", "tied"]],
    )


def _listed(name: str, table: pd.DataFrame, model: Model, queries: Queries, exclude_seen: bool) -> np.ndarray:
    """Return a table's top items, `[users, DEPTH]`, without those that the protocol drops. An unknown one is a miss."""
    histories, size = queries.histories, len(model.items) + 1
    rows, items = pd.Index(histories.users).get_indexer(table["user"]), model.stock.index.find(table["item_id"])
    if unknown := int((items < 0).sum()):
        logger.warning("%s", f"{unknown:,} rows of {name} have an item that the catalogue lacks, and count as misses.")
    dropped = histories.where(model.types.ruling_out(histories, exclude_seen))
    kept = (rows >= 0) & ~np.isin(rows * size + items, dropped.rows * size + dropped.items)
    rows, items, ranked = rows[kept], items[kept], np.full((len(queries), DEPTH), -1)
    places = pd.Series(rows).groupby(rows).cumcount().to_numpy()
    ranked[rows[places < DEPTH], places[places < DEPTH]] = items[places < DEPTH]
    return ranked


def _comparable(models: Mapping[str, Model]) -> dict[str, Trial]:
    leader, first = next(iter(models.items()))
    held = {}
    for name, model in models.items():
        if model.trial is None:
            raise TrieRecError(f"{name} was saved without histories, so it has no users' ranks. Train it with them.")
        if model.summary["fingerprint"] != first.summary["fingerprint"]:
            ours, theirs = _origin(first), _origin(model)
            unlike = [f"{key} ({value} against {theirs[key]})" for key, value in ours.items() if value != theirs[key]]
            raise TrieRecError(
                f"{leader} and {name} have different splits: they differ in "
                f"{', '.join(unlike) or 'their IDs, their events or the order of those'}. "
                "Train both on the same log and catalogue, with the same data settings."
            )
        held[name] = model.trial
    return held


def _origin(model: Model) -> dict[str, Any]:
    """Return the settings and counts that can explain why two splits differ."""
    data = model.settings.data
    origin = {f"data.{name}": value for name, value in data.model_dump(exclude={"exclude_seen"}).items()}
    origin["the seed that shuffled ties"] = model.recipe.seed if data.shuffle_ties else None
    return origin | {name: f"{model.summary[name]:,}" for name in ("users", "items", "events")}


def _by_group(ranked: dict[str, np.ndarray], queries: Queries, rare: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the metrics and the differences. A basket counts in a group with those of its items that belong there."""
    tied = queries.tied[queries.targets.rows]
    groups = {"rare": rare, "popular": ~rare, "tied": tied, "untied": ~tied}
    groups = {"all": np.ones_like(rare)} | {name: keep for name, keep in groups.items() if 0 < keep.sum() < len(keep)}
    figures, differences = [], []
    for group, keep in groups.items():
        targets = queries.targets.where(keep)
        rows = np.flatnonzero(targets.lengths)
        values = {name: per_user(items[rows], targets.take(rows)) for name, items in ranked.items()}
        leader, *others = values
        for name, own in values.items():
            figures.append({"group": group, "users": len(rows), "model": name} | {m: own[m].mean() for m in METRICS})
        for name in others:
            for metric in METRICS:
                gaps = values[name][metric] - values[leader][metric]
                differences.append((group, name, metric, gaps.mean(), *paired_interval(gaps)))
    columns = ["group", "model", "metric", "difference", "low", "high"]
    return pd.DataFrame(figures), pd.DataFrame(differences, columns=columns)


def _ranks(ranked: np.ndarray, targets: Sequences) -> pd.arrays.IntegerArray:
    hits = ranked[targets.rows] == targets.items[:, None]
    return pd.arrays.IntegerArray(hits.argmax(1) + 1, mask=~hits.any(1))
