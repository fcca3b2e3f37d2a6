"""A model's test figures, and the protocol that goes with every one of them."""

from typing import Any

import numpy as np
import pandas as pd

from trierec.config.settings import Settings
from trierec.data.splits import Queries, Split
from trierec.evaluation.baselines import measure_baselines
from trierec.evaluation.diversity import measure_diversity
from trierec.evaluation.metrics import means
from trierec.evaluation.ranking import share_key, top_items
from trierec.evaluation.value import measure_value
from trierec.progress import Progress
from trierec.queries.mix import share_of
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.query import FUSED

PROTOCOLS = {True: "seen_dropped", False: "seen_kept"}
"""The name of the protocol, by `exclude_seen`."""


def measure(
    ensemble: Ensemble,
    split: Split,
    progress: Progress,
    active: np.ndarray | None = None,
    items: pd.DataFrame | None = None,
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Evaluate the lists that are served on the test queries, under both protocols.

    Args:
        active: The items that are on offer, if not all are.
        items: The catalogue, if what its prices do as a request's `value` is to be measured too.

    Returns:
        The results, and what each user was recommended. The results have `users`, `beam` and, for each protocol,
        `metrics`, each scorer's own under `parts`, and those of `tied` and `untied` targets under `groups`.
        `slices` has them for new items and repeats, and by the popularity of the last item. `baselines` is from
        `measure_baselines`. Where past purchases are limited, `mix` has their `share`, and the `metrics` and `slices`
        without that limit. The scorers and the baselines are never limited.
    """
    search, share = ensemble.settings.search, share_of(ensemble.settings)
    queries = split.test.sample(search.test_users)
    found = top_items(ensemble.testing(split), queries.histories, list(PROTOCOLS), progress, active, [share])
    results: dict[str, Any] = {"users": len(queries), "beam": search.beam, "refitted": False}
    results |= {"exact": ensemble.ranker.is_exact, "replayed": split.is_replayed}
    ranked = pd.DataFrame({"user_num": queries.histories.users})
    groups = {"tied": queries.tied.nonzero()[0], "untied": (~queries.tied).nonzero()[0]}
    free = {exclude_seen: lists.pop(FUSED) for exclude_seen, lists in found.items()}
    baselines = measure_baselines(ensemble, split, queries, free, active, progress)
    for exclude_seen, protocol in PROTOCOLS.items():
        whole = found[exclude_seen].pop(share_key(share), free[exclude_seen])
        parts = found[exclude_seen] if len(ensemble.scorers) > 1 else {}
        results[protocol] = {
            "metrics": means(whole, queries.targets),
            "parts": {name: means(own, queries.targets) for name, own in parts.items()},
            "groups": {
                name: {"users": len(rows)} | means(whole[rows], queries.targets.take(rows))
                for name, rows in groups.items()
                if 0 < len(rows) < len(queries)
            },
            "baselines": baselines[exclude_seen],
        }
        results[protocol]["slices"] = _slices(whole, queries, split, len(ensemble.counts), exclude_seen)
        if whole is not free[exclude_seen]:
            slices = _slices(free[exclude_seen], queries, split, len(ensemble.counts), exclude_seen)
            metrics = means(free[exclude_seen], queries.targets)
            results[protocol]["mix"] = {"share": share, "metrics": metrics, "slices": slices}
        ranked[protocol] = list(whole)
    if items is not None and active is not None:
        results |= measure_value(ensemble, split, queries, items, active)
    return results | measure_diversity(ensemble, split, queries, PROTOCOLS), ranked


def _slices(ranked: np.ndarray, queries: Queries, split: Split, items: int, exclude_seen: bool) -> dict[str, Any]:
    """Return the figures on new targets and on repeats, and by the popularity of the history's last item."""
    histories, targets, asked = queries.histories, queries.targets, {}
    had = np.isin(targets.rows * items + targets.items, histories.rows * items + histories.items)
    if had.any():
        asked = {"new items": targets.where(~had)} | ({} if exclude_seen else {"repeats": targets.where(had)})
    counts = np.bincount(split.training.items, minlength=items)
    last = counts[histories.items[histories.offsets[1:] - 1]]
    thirds = np.searchsorted(np.quantile(last, [1 / 3, 2 / 3]), last)
    for number, name in enumerate(("after a rare item", "after a middling item", "after a popular item")):
        asked[name] = targets.where((thirds == number)[targets.rows])
    found = {name: (np.flatnonzero(each.lengths), each) for name, each in asked.items() if len(each.items)}
    return {name: {"users": len(rows)} | means(ranked[rows], each.take(rows)) for name, (rows, each) in found.items()}


def describe_search(results: dict[str, Any]) -> str:
    """Return how the trie was searched."""
    return "exact search" if results.get("exact") else f"beam {max(results['beam'], 10)}"


def describe_protocol(settings: Settings, results: dict[str, Any], exclude_seen: bool) -> str:
    """Return the sentence that says how figures were measured."""
    data, share = settings.data, 1 if exclude_seen else share_of(settings)
    clauses = [
        "leave-one-out" if data.split == "leave-one-out" else f"split by time (last {100 * data.time_share:.2g}%)",
        "replayed up to each user's first event in it" if results.get("replayed") else "",
        "next basket" if data.baskets else "next item",
        f"seen items {'dropped' if exclude_seen else 'kept'}",
        f"past purchases in at most {share:.0%} of the places" if share < 1 else "",
        "full ranking",
        describe_search(results) if settings.ensemble.tries else "",
        f"last {data.keep_last} events per user" if data.keep_last else "",
        f"{results['users']:,} test users",
        "measured before the refit on all data" if results["refitted"] else "",
    ]
    return ", ".join(filter(None, clauses))


def as_frame(name: str, settings: Settings, results: dict[str, Any], exclude_seen: bool) -> pd.DataFrame:
    """Return one row for the whole model, then one for each of its scorers, if it has several.

    The whole model's figures on `tied` and on `untied` targets, if there are both, are in `attrs["groups"]`. Those on
    new items, on repeats and by the popularity of the last item are in `attrs["slices"]`. Where past purchases are
    limited, `attrs["mix"]` has their `share`, and the `metrics` and `slices` without the limit.
    """
    figures = results[PROTOCOLS[exclude_seen]]
    rows = [{"model": each} | metrics for each, metrics in [(name, figures["metrics"]), *figures["parts"].items()]]
    protocol = describe_protocol(settings, results, exclude_seen)
    frame = pd.DataFrame(rows).assign(users=results["users"], exclude_seen=exclude_seen, protocol=protocol)
    frame.attrs["groups"], frame.attrs["slices"] = figures["groups"], figures.get("slices", {})
    frame.attrs["mix"] = figures.get("mix", {})
    return frame
