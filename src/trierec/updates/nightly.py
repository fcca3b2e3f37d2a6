"""The nightly update: train on from the old weights, and keep the result only if it is no worse."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.presets import flatten, override
from trierec.config.reading import ReadingSettings
from trierec.config.settings import Settings
from trierec.data.dataset import summarise
from trierec.data.io.tables import Source
from trierec.data.merging import join
from trierec.data.sequences import Sequences
from trierec.data.splits import Queries, Split
from trierec.errors import TrieRecError
from trierec.evaluation.metrics import DEPTH, means
from trierec.evaluation.results import measure
from trierec.inference.recommend import Predictor, Query
from trierec.model import Model, Users
from trierec.progress import Progress
from trierec.semantic_ids.content import Content
from trierec.training.budget import Clock
from trierec.training.scorers import ScorerTrainer
from trierec.updates.catalogue import with_catalogue
from trierec.updates.cold_start import with_cold_start
from trierec.updates.new_events import read_new_events
from trierec.updates.new_items import NewItems, read_given

EPOCHS, RATE = 2, 0.3
"""An update's passes over the events that it learns from, and its learning rates as a share of the first ones."""

ENOUGH_HELD_OUT, MOST_HELD_OUT = 500, 3000
"""With fewer users than the first in the comparison, older events that were never learned from are held out too."""

_ADJUSTABLE = (
    "training.",
    "model.epochs",
    *(f"dense.{name}" for name in ("epochs", "learning_rate", "weight_decay", "batch_targets")),
    *(f"data.{name}" for name in ReadingSettings.model_fields if name != "item_rules"),
)


@dataclass(frozen=True)
class Update:
    """What an update found and decided. As text, it is a report of two lines.

    Attributes:
        accepted: Whether the new weights replaced the old.
        new_events: The events that the model did not have, like `new_users` and `new_items`. It keeps them either way.
        held_out_users: The users whose last event or basket the two models were compared on.
        old_ndcg: The old model's NDCG@10 on those, if there were any.
        new_ndcg: The new model's.
    """

    accepted: bool
    new_events: int
    new_users: int
    new_items: int
    held_out_users: int = 0
    old_ndcg: float | None = None
    new_ndcg: float | None = None

    def __str__(self) -> str:
        found = f"New events: {self.new_events:,}; new users: {self.new_users:,}; new items: {self.new_items:,}."
        if self.old_ndcg is None:
            return f"{found}\nThe old weights are kept: there is too little that is new to train and compare on."
        verdict = "Accepted" if self.accepted else "Rejected"
        kept = "" if self.accepted else " The old weights are kept, and the new events wait for the next update."
        return (
            f"{found}\n{verdict}: NDCG@10 is {self.new_ndcg:.4f} against the old model's {self.old_ndcg:.4f}, "
            f"on the held-out events of {self.held_out_users:,} users.{kept}"
        )


def update(
    model: Model,
    interactions: Source,
    items: Source | None,
    embeddings: Source | None,
    semantic_ids: Source | None,
    changes: Mapping[str, Any],
    all_data: bool,
    progress: Progress,
) -> tuple[Model, Update]:
    """Return the model with a log's new events, users and items, and with new weights if they are no worse."""
    if (users := model.users) is None:
        raise TrieRecError(
            "This model was saved without histories, so it cannot tell which events are new. "
            "Update a copy that has them, or train afresh."
        )
    settings, night = _settings(model, changes), len(model.summary.get("updates", [])) + 1
    new_events = read_new_events(model, users, interactions, items, settings.data)
    known_users = len(users.ids)
    pending = new_events.events if users.pending is None else join(users.pending, new_events.events)[0]
    users = replace(users, ids=new_events.users, pending=pending)
    random = np.random.default_rng([model.seed, night])
    split, unlearned = _hold_out(users, model, random)

    given = read_given(new_events.items, new_events.table, embeddings, semantic_ids)
    beside = _companions(split.training, len(model.items), len(new_events.items))
    old = with_catalogue(NewItems(model, new_events.items, *given, beside, progress))
    popular = users.events.trending(len(old.items))
    old = with_cold_start(replace(old, active=new_events.active, trending=popular, users=users))
    counts = (
        len(new_events.events.items),
        len(new_events.users) - known_users,
        len(old.items) - len(model.items),
    )
    outcome, kept = Update(False, *counts), old
    if len(pending.items) and len(split.test):
        seed = int(random.integers(2**31))
        new = _continued(old, split.training, unlearned, settings, seed, progress)
        before, after = _ndcg(old, split.test), _ndcg(new, split.test)
        outcome = Update(after >= before, *counts, len(split.test), before, after)
        if outcome.accepted:
            results, ranked = measure(new.fusion, split, progress)
            if all_data:
                new = _continued(old, split.sequences, unlearned, settings, seed, progress)
            kept = _adopted(new, split, new_events.users, results | {"refitted": all_data, "updated": True}, ranked)
    updates = [*model.summary.get("updates", []), asdict(outcome)]
    return replace(kept, summary=kept.summary | {"updates": updates}), outcome


def _settings(model: Model, changes: Mapping[str, Any]) -> Settings:
    """Return the settings for this update alone: the stored ones, with a short budget and lower rates."""
    stored, changes = flatten(model.settings.model_dump()), flatten(changes)
    asked = flatten(override(model.settings, changes).model_dump())
    if fixed := [key for key in changes if asked[key] != stored[key] and not key.startswith(_ADJUSTABLE)]:
        raise TrieRecError(
            f"An update cannot change {fixed[0]} from {stored[fixed[0]]!r}. Leave it out, or train afresh."
        )
    budget: dict[str, Any] = dict.fromkeys(("model.epochs", "dense.epochs", "training.minutes"))
    budget |= {"training.epochs": EPOCHS, "training.steps": {}}
    rates = {key: RATE * stored[key] for key in ("training.learning_rate", "dense.learning_rate")}
    return override(model.settings, budget | rates | changes)


def _hold_out(users: Users, model: Model, random: np.random.Generator) -> tuple[Split, np.ndarray]:
    """Hold out the last event or basket of some users, where the model has not learned from it.

    At most half of the candidates are taken, afresh each time, so every event is learned from sooner or later.

    Returns:
        The split, which has no validation events, and each user's first position that was never learned from.
    """
    assert users.pending is not None
    before, baskets = users.split, users.split.baskets
    events, origin = join(before.sequences, users.pending)
    learned = before.sequences.lengths if model.results["refitted"] else before.cuts[:, 0]
    was_learned = before.sequences.ages >= (before.sequences.lengths - learned)[before.sequences.rows]
    was_learned = np.pad(was_learned, (0, len(users.pending.items)))[origin]
    is_pending = origin >= len(before.sequences.items)
    if keep_last := model.settings.data.keep_last:
        recent = events.ages < keep_last
        events, was_learned, is_pending = events.where(recent), was_learned[recent], is_pending[recent]
    positions = events.lengths[events.rows] - 1 - events.ages

    def last(marked: np.ndarray) -> np.ndarray:
        found = np.full(len(events), -1)
        np.maximum.at(found, events.rows[marked], positions[marked])
        return found

    starts = last(~events.tied) if baskets else events.lengths - 1
    fair, is_new = (starts > 0) & (starts > last(was_learned)), last(is_pending) >= starts
    newer, older = (random.permutation(np.flatnonzero(fair & each)) for each in (is_new, ~is_new))
    newer = newer[: min((len(newer) + 1) // 2, MOST_HELD_OUT)]
    held = np.append(newer, older[: min(len(older) // 2, max(ENOUGH_HELD_OUT - len(newer), 0))])
    cuts, unlearned = events.lengths.copy(), events.lengths.copy()
    cuts[held] = starts[held]
    np.minimum.at(unlearned, events.rows[~was_learned], positions[~was_learned])
    return Split(events, np.stack([cuts, cuts], axis=1), baskets), unlearned


def _companions(events: Sequences, old: int, items: int) -> np.ndarray:
    """Return, for each new item, the old item that most often comes right before or after it, or -1."""
    first = np.flatnonzero(events.ages > 0)
    left, right = events.items[first], events.items[first + 1]
    mixed = (left >= old) != (right >= old)
    pairs, counts = np.unique((np.maximum(left, right) * old + np.minimum(left, right))[mixed], return_counts=True)
    companions, order = np.full(items - old, -1), np.argsort(counts, kind="stable")
    companions[pairs[order] // old - old] = pairs[order] % old
    return companions


def _continued(
    model: Model, training: Sequences, unlearned: np.ndarray, settings: Settings, seed: int, progress: Progress
) -> Model:
    """Return a copy trained on the unlearned events, with their context and about as many older ones."""
    context = max(scorer.history for scorer in model.scorers.values())
    news = unlearned < training.lengths
    starts = np.maximum(np.minimum(unlearned, training.lengths) - context, 0)
    others = np.random.default_rng(seed).permutation(np.flatnonzero(~news))[: max(news.sum(), ENOUGH_HELD_OUT)]
    rows = np.union1d(np.flatnonzero(news), others)
    device, minutes = model.fusion.device, settings.training.minutes
    clock = Clock(60 * minutes) if minutes else None
    if clock is not None:
        clock.share_out({name: 1.0 for name, scorer in model.scorers.items() if scorer.learns})
    lesson = training.take(rows, starts[rows])
    trainer = ScorerTrainer(settings, model.items, Content([]), model.features, lesson, None, seed, device, progress)
    trainer.clock = clock
    counts = np.maximum(model.counts, np.bincount(training.items, minlength=len(model.items)))
    scorers = {name: scorer.grown(replace(model.catalogue, counts=counts)) for name, scorer in model.scorers.items()}
    for name, scorer in scorers.items():
        scorer.update(training)
        trainer.train(name, scorer)
    return with_cold_start(replace(model, scorers=scorers))


def _ndcg(model: Model, queries: Queries) -> float:
    """Return NDCG@10 of the lists that the model would serve."""
    histories, exclude_seen = queries.histories, bool(model.settings.data.exclude_seen)
    items, times = (np.split(each, histories.offsets[1:-1]) for each in (histories.items, histories.times))
    predictor, ranked = Predictor(model), np.full((len(queries), DEPTH), -1)
    mask = predictor.mask()
    asked = [Query(*each, [], DEPTH, exclude_seen, mask) for each in zip(histories.users, items, times, strict=True)]
    for row, answer in zip(ranked, predictor.answer(asked), strict=True):
        row[: len(answer.items)] = answer.items
    return means(ranked, queries.targets)["ndcg@10"]


def _adopted(model: Model, split: Split, users: pd.Series, results: dict[str, Any], ranked: pd.DataFrame) -> Model:
    """Return the model with the pending events made part of its data."""
    summary = {"first_users": model.summary["users"]} | model.summary | summarise(split, model.items, users)
    return replace(model, users=Users(users, split, ranked), summary=summary, results=results)
