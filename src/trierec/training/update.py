"""The nightly update: import the new files, train on from the old weights, and keep the result unless it is worse."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from trierec.config.presets import flatten, override
from trierec.config.reading import ReadingSettings
from trierec.config.settings import Settings
from trierec.data.dataset import summarise
from trierec.data.io.tables import Source
from trierec.data.merging import unknown_events
from trierec.data.sequences import Sequences
from trierec.data.splits import Queries, Split
from trierec.errors import TrieRecError
from trierec.evaluation.intervals import paired_interval
from trierec.evaluation.metrics import per_user
from trierec.evaluation.ranking import share_key, top_items
from trierec.evaluation.results import measure
from trierec.model.model import Model
from trierec.model.shop import Shop
from trierec.model.trial import Trial
from trierec.progress import Progress
from trierec.queries.mix import share_of
from trierec.record.stock import Status
from trierec.training.afresh import is_due, trained_afresh
from trierec.training.continuation import continued, gentler, recounted
from trierec.training.importing import later_import
from trierec.training.outcome import Update
from trierec.training.weigher import Weigher

EPOCHS = 2
"""An update's passes over the events that it learns from."""

ENOUGH_HELD_OUT, MOST_HELD_OUT = 1000, 6000
"""With fewer users than the first in the comparison, older events that were never learned from are held out too."""

FEWEST_DECIDING = 30
"""With fewer users to compare on, no new weights are trained."""

_KEPT = (
    "updates.versions",
    "updates.fresh_days",
    "data.event_roles",
    "data.time_zone",
    "data.withhold",
    "data.fee_items",
    "live.room",
    "live.new_items",
)
"""The settings that the model keeps when an update changes them."""

_FIXED = ("item_rules", "context_columns", "attribute_columns")

_ADJUSTABLE = (
    *(*_KEPT, "training.", "updates.", "model.epochs"),
    *(f"dense.{name}" for name in ("epochs", "learning_rate", "weight_decay", "batch_targets")),
    *(f"data.{name}" for name in ReadingSettings.model_fields if name not in _FIXED),
)

Files = tuple[Source | None, Source | None, Source | None, Source | None, Source | None]
"""A log, a catalogue, vectors, semantic IDs and a table of users."""


def update(
    shop: Shop, files: Files, changes: Mapping[str, Any], all_data: bool, fresh: bool | None, progress: Progress
) -> tuple[Shop, Update]:
    """Return a shop with what is new in some files, and with new weights unless they are worse.

    Args:
        fresh: Whether to train afresh. Unset, that is done when it is due.
    """
    before, record = shop.model, shop.record
    if before.trial is None:
        raise TrieRecError(
            "This model was saved without histories, so it cannot tell which events are new. "
            "Update a copy that has them, or train on the whole log."
        )
    changes = flatten(changes)
    settings = _settings(before, changes, bool(fresh))
    imported = later_import(shop, *files, settings)
    if imported.batch.events.rows or imported.batch.listings or imported.batch.attributes:
        record = record.with_import(imported.batch)
    kept = override(before.settings, {name: each for name, each in changes.items() if name in _KEPT})
    shop = Shop(before.with_settings(kept), shop.record).rebuilt(record, progress, given=imported.batch.listings)
    model, live_events = shop.model, sum(each.rows for each in record.live)
    outcome = Update(
        False,
        imported.new_events,
        int((before.histories.rows_of(model.histories.ids) < 0).sum()),
        len(model.items) - len(before.items),
        journal_events=max(live_events - before.lineage.live_events, 0),
        waiting_items=int((model.statuses == Status.UNLISTED).sum()),
        cancelled_events=_cancelled(before, model),
        retired_items=int(
            ((model.statuses[: len(before.items)] == Status.RETIRED) & (before.statuses != Status.RETIRED)).sum()
        ),
        refreshed_items=imported.refreshed_items,
    )
    if is_due(model) if fresh is None else fresh:
        model = trained_afresh(shop, changes if fresh else {}, progress).model
        figures = model.results.get("seen_dropped" if model.settings.data.exclude_seen else "seen_kept")
        outcome = replace(
            outcome,
            accepted=True,
            verdict="fresh",
            test_users=model.results["users"],
            test_ndcg=figures and figures["metrics"]["ndcg@10"],
        )
    else:
        model, outcome = _trained_on(model, outcome, override(gentler(kept, EPOCHS), changes), all_data, progress)
    figures = replace(model.figures, updates=[*before.figures.updates, asdict(outcome)])
    lineage = replace(model.lineage, live_events=live_events, updated_items=len(model.items))
    return Shop(replace(model, figures=figures, lineage=lineage), record), outcome


def _settings(model: Model, changes: Mapping[str, Any], fresh: bool) -> Settings:
    """Return the settings by which this update reads its files."""
    stored, settings = (
        flatten(model.settings.model_dump()),
        override(model.settings, {"updates.exported_at": None, **changes}),
    )
    asked = flatten(settings.model_dump())
    fixed = [key for key in changes if asked[key] != stored[key] and not key.startswith(_ADJUSTABLE)]
    if fixed := [key for key in fixed if not fresh or key in ("data.k_core", "data.keep_last")]:
        cure = "train on a log without --from" if fixed[0].startswith("data.k") else "add --fresh"
        raise TrieRecError(f"An update cannot change {fixed[0]} from {stored[fixed[0]]!r}. Leave it out, or {cure}.")
    return settings


def _cancelled(before: Model, after: Model) -> int:
    """Return by how many events the histories fall short of what they had, pair by pair of user and item."""
    old, new = before.histories.events, after.histories.events
    rows = after.histories.rows_of(before.histories.ids)

    def lacking(part: Sequences) -> int:
        now = new.take((own := rows[part.users])[own >= 0])
        return int(unknown_events((own[part.rows], part.items), (now.users[now.rows], now.items)).sum())

    return sum(map(lacking, old.parts()))


def _trained_on(
    old: Model, outcome: Update, settings: Settings, all_data: bool, progress: Progress
) -> tuple[Model, Update]:
    """Train on from a model's weights, and return the model to keep."""
    assert old.trial is not None
    random = np.random.default_rng([old.recipe.seed, len(old.figures.updates) + 1])
    unlearned, unread = old.trial.unlearned(old.histories)
    split = _hold_out(old, unlearned, unread, random)
    if not (unread < split.sequences.lengths).any() or len(split.validation) < FEWEST_DECIDING:
        return old, outcome
    seed, others = int(random.integers(2**31)), max(int((unlearned < split.training.lengths).sum()), ENOUGH_HELD_OUT)
    weighting = Weigher(old.ensemble, old.stock, seed, progress).refreshed(split.training, unlearned)
    start = replace(old, ensemble=replace(old.ensemble, weighting=weighting))
    new = continued(start, split.training, unlearned, settings, seed, progress, others)
    # Neither model has counted the held-out events, though the old one may have observed them live.
    rivals = [each.with_cold_start() for each in (recounted(old, split.training), new)]
    before, after = (_ndcg(each, split, split.validation) for each in rivals)
    low, high = paired_interval(after - before)
    accepted = bool(high >= 0)
    outcome = replace(
        outcome,
        accepted=accepted,
        verdict="better" if low > 0 else "no different" if accepted else "worse",
        held_out_users=len(split.validation),
        old_ndcg=float(before.mean()),
        new_ndcg=float(after.mean()),
        test_users=len(split.test),
        test_ndcg=float(_ndcg(rivals[accepted], split, split.test).mean()),
    )
    if not accepted:
        return old, outcome
    priced = None if old.recipe.is_paper else rivals[1].items
    results, ranked = measure(rivals[1].ensemble, split, progress, rivals[1].active, priced)
    if all_data:
        new = continued(start, split.sequences, unlearned, settings, seed, progress, others)
    users, summary = old.histories.ids, old.figures.summary
    figures = replace(
        old.figures,
        summary=summary | summarise(split, old.items, users),
        results=results | {"refitted": all_data, "updated": True},
    )
    trial = Trial.of(users, split, ranked, split.sequences.lengths if all_data else split.cuts[:, 0])
    return recounted(replace(new, figures=figures, trial=trial), split.sequences).with_cold_start(), outcome


def _hold_out(model: Model, unlearned: np.ndarray, unread: np.ndarray, random: np.random.Generator) -> Split:
    """Hold out the last event or basket of some users, where the model has not learned from it.

    At most half of the candidates are taken, afresh each time, so every event is learned from sooner or later. Half of
    those decide as validation, and half are the test.

    Args:
        unlearned: Each user's first position that was never learned from.
        unread: The first that came after the last training.
    """
    events, baskets = model.histories.events, bool(model.settings.data.baskets)

    def last(part: Sequences, marked: np.ndarray) -> np.ndarray:
        found = np.full(len(part), -1)
        np.maximum.at(found, part.rows[marked], part.positions[marked])
        return found

    def last_start(part: Sequences) -> np.ndarray:
        starts = last(part, model.types.are_targets(part))
        return last(part, ~part.tied & (part.positions <= starts[part.rows])) if baskets else starts

    starts = events.by_parts(last_start)
    fair, is_new = (starts > 0) & (starts >= unlearned), unread < events.lengths
    newer, older = (random.permutation(np.flatnonzero(fair & each)) for each in (is_new, ~is_new))
    newer = newer[: min((len(newer) + 1) // 2, MOST_HELD_OUT)]
    held = np.append(newer, older[: min(len(older) // 2, max(ENOUGH_HELD_OUT - len(newer), 0))])
    cuts = np.stack([events.lengths, events.lengths], axis=1)
    cuts[held, 0], cuts[held[1::2], 1] = starts[held], starts[held[1::2]]
    return Split(events, cuts, baskets, model.types)


def _ndcg(model: Model, split: Split, queries: Queries) -> np.ndarray:
    """Return each query's NDCG@10 for the list that the model would serve."""
    ensemble, exclude_seen = model.ensemble.replaying(split.training), bool(model.settings.data.exclude_seen)
    share = 1 if exclude_seen else share_of(model.settings)
    lists = top_items(ensemble, queries.histories, [exclude_seen], active=model.active, shares=[share])
    return per_user(lists[exclude_seen][share_key(share)], queries.targets)["ndcg@10"]
