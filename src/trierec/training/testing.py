"""Measuring a model that has learned from the training events alone."""

import logging
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.presets import override
from trierec.data.dataset import Dataset
from trierec.data.events import events_of
from trierec.data.splits import Split
from trierec.evaluation.context import measure_context
from trierec.evaluation.mix import choose_share
from trierec.evaluation.ranking import top_items
from trierec.evaluation.replay import drawn, replay, requests_in, verdict
from trierec.evaluation.results import measure
from trierec.evidence.voters import window_start
from trierec.model.histories import Histories
from trierec.model.model import Activity, Model
from trierec.progress import Progress
from trierec.record.changes import Import
from trierec.record.record import Record
from trierec.training import processes
from trierec.training.clock import Clock

logger = logging.getLogger(__name__)

FEWEST_TESTED = 300
"""Under a time budget, the test has at least this many users."""

JUDGES = 6
"""Every so-manyth user's validation events do not teach the weighting, so that they can judge it beside the rivals."""


def tested(
    model: Model, dataset: Dataset, clock: Clock | None, progress: Progress
) -> tuple[Model, dict[str, Any], pd.DataFrame]:
    """Return the model with the settings that were chosen on the way, its results, and each test user's lists."""
    split, settings, items = dataset.split, model.settings, len(dataset.items)
    if not len(split.test):
        return model, {"users": 0, "refitted": False}, pd.DataFrame({"user_num": np.zeros(0, np.int64)})
    early = replace(model, activity=Activity.of(split.training, split.types, items)).with_cold_start(split.training)
    active, chosen = model.active if split.is_replayed else early.active, dict[str, Any]()
    repeating = dataset.summary["users_repeat"] and not settings.data.exclude_seen
    if repeating and settings.search.repeat_share is None and not model.recipe.is_paper:
        chosen["repeat_share"] = processes.from_leader(lambda: choose_share(early.ensemble, split, active, progress))
    if clock is not None:
        clock.claims.pop("weighting", None)
        seconds = clock.take("test")
        if model.recipe.method is None and settings.search.test_users == type(settings.search)().test_users:
            chosen |= processes.from_leader(lambda: _affordable(early, split, seconds))
    automatic = {f"search.{name}": getattr(settings.search, name) for name in chosen}
    settings, recipe = override(settings, {"search": chosen}), model.recipe
    model = replace(model.with_settings(settings), recipe=replace(recipe, automatic=recipe.automatic | automatic))
    early, priced = early.with_settings(settings), None if recipe.is_paper else model.items
    results, ranked = processes.from_leader(lambda: measure(early.ensemble, split, progress, active, priced))
    if early.ensemble.weighting is not None:
        results |= processes.from_leader(lambda: measure_context(early.ensemble, split, active, progress))
        if split.is_replayed:
            results |= processes.from_leader(lambda: _replayed(early, dataset, progress))
    return model, results, ranked


def _affordable(model: Model, split: Split, seconds: float) -> dict[str, int]:
    """Return how many test users and replayed requests fit into some seconds, having timed a few of validation's."""
    sample, search = split.validation.sample(FEWEST_TESTED // 3), model.settings.search
    started = time.monotonic()
    top_items(model.ensemble, sample.histories, [True, False])
    # The measure of diversity, and the sample itself, come out of the same seconds.
    users = int(len(sample) * seconds / (time.monotonic() - started)) - 2 * FEWEST_TESTED
    # A replayed request is asked of the frozen model and the rivals too.
    users, requests = (
        max(each, FEWEST_TESTED) for each in ((users // 2, users // 8) if split.is_replayed else (users, 0))
    )
    fitting = {"test_users": search.test_users if users >= min(len(split.test), search.test_users) else users}
    return fitting | ({"replay_requests": min(requests, search.replay_requests)} if split.is_replayed else {})


def _replayed(model: Model, dataset: Dataset, progress: Progress) -> dict[str, Any]:
    """Replay the validation and the test period to a model that knows the training events alone."""
    split, names = dataset.split, (dataset.users, dataset.items["item_id"], dataset.split.types.names)
    later, training = split.sequences.take(np.arange(len(split.sequences)), split.cuts[:, 0]), split.training
    # The histories that can matter are those of the users who come again, and those of the voters.
    needed = (later.lengths > 0).repeat(training.lengths) | (
        training.times >= window_start(split.types.positive(training).times)
    )
    record = Record((Import.of("", events_of(training.where(needed), *names), ()),))
    model = replace(model, histories=Histories(record, model.stock.index, model.ensemble, dataset.users))
    order, most = later.in_order, model.settings.search.replay_requests
    events, users = events_of(later, *names).take(order), later.rows[order]
    is_test, found = later.positions[order] >= np.diff(split.cuts)[users, 0], requests_in(model, events, True)
    periods = {"validation_replay": drawn(found[~is_test[found] & (users[found] % JUDGES == 0)], most // 3)}
    periods["replay"] = drawn(found[is_test[found]], most)
    if not len(periods["replay"]):
        return {}
    asked = np.concatenate(list(periods.values()))
    run = replay(model, events, asked, True, progress, past=training)
    figures = {name: run.figures(np.flatnonzero(np.isin(asked, own))) for name, own in periods.items() if len(own)}
    if (judged := figures.get("validation_replay")) and sum(judged["lead"]) < 0:
        logger.warning("On validation, a plain method is ahead of the model. %s", verdict(judged))
    return figures
