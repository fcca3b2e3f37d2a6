"""Ranking the whole catalogue for held-out queries."""

from collections.abc import Sequence

import numpy as np

from trierec.data.sequences import Sequences
from trierec.evaluation.metrics import DEPTH
from trierec.model.meanings import Meanings
from trierec.progress import Progress, silent
from trierec.queries.mix import mixed, only_new
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.query import FUSED, allowed_for
from trierec.scorers.history import histories_in


def top_items(
    ensemble: Ensemble,
    histories: Sequences,
    exclude_seen: Sequence[bool],
    progress: Progress = silent,
    active: np.ndarray | None = None,
    shares: Sequence[float] = (),
) -> dict[bool, dict[str, np.ndarray]]:
    """Return the top items, `[users, DEPTH]`, by protocol and then by scorer. A short list ends in -1.

    Args:
        active: The items that may be recommended, if not all may.
        shares: With seen items kept, also mix the whole model's lists at these shares, each under its `share_key`.
    """
    found: dict[bool, dict[str, np.ndarray]] = {each: {} for each in exclude_seen}
    mask, done = None if active is None or active.all() else active, 0
    filters = [allowed_for(histories, ensemble.types, each, mask) for each in exclude_seen]
    if mixes := min(shares, default=1) < 1 and False in exclude_seen:
        kept, bought = exclude_seen.index(False), purchases(ensemble, histories)
        filters.append([only_new(allowed, bought[row]) for row, allowed in enumerate(filters[kept])])
    for rows, rankings in ensemble.ranker.rank_all(list(histories_in(histories)), DEPTH, filters, parts=True):
        if mixes:
            both = list(zip(rankings[kept][FUSED], rankings.pop()[FUSED], (bought[row] for row in rows), strict=True))
            rankings[kept] |= {
                share_key(share): [mixed(*each, share) for each in both] for share in shares if share < 1
            }
        for protocol, by_scorer in zip(exclude_seen, rankings, strict=True):
            for name, lists in by_scorer.items():
                if name not in found[protocol]:
                    found[protocol][name] = np.full((len(histories), DEPTH), -1)
                for row, (items, _) in zip(rows, lists, strict=True):
                    found[protocol][name][row, : len(items)] = items
        progress("Evaluating", done := done + len(rows), len(histories))
    return found


def padded(lists: Sequence[np.ndarray]) -> np.ndarray:
    """Return some lists as a table, `[lists, DEPTH]`. A short one ends in -1."""
    table = np.full((len(lists), DEPTH), -1)
    for row, items in zip(table, lists, strict=True):
        row[: len(items)] = items
    return table


def share_key(share: float) -> str:
    """Return what `top_items` calls the lists of which past purchases take at most a share."""
    return FUSED if share == 1 else f"{FUSED} at {share}"


def purchases(ensemble: Ensemble, histories: Sequences) -> Sequences:
    """Return the events that count as bought."""
    meanings = Meanings(ensemble.settings.data)
    numbers = [meanings.number(name) for name in ensemble.types.names or [None]]
    return histories.where(meanings.table["bought"][numbers][histories.event_types])
