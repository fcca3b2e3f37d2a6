"""Training on from a model's weights, on the events that it has not learned from."""

from dataclasses import replace
from typing import Any

import numpy as np

from trierec.config.presets import override
from trierec.config.settings import Settings
from trierec.data.event_types import EventTypes
from trierec.data.sequences import Sequences
from trierec.model import Model
from trierec.progress import Progress
from trierec.ranking.loading import Origin
from trierec.scorers.base import Scorer
from trierec.training.checkpoints import Checkpoints
from trierec.training.clock import Clock
from trierec.training.networks import NetworkTrainer
from trierec.training.scorers import ScorerTrainer

RATE = 0.3
"""The learning rates, as a share of the first ones."""

RENEWING_EPOCHS, RENEWING_RATE = 0.35, 0.7
"""The shares of a teacher's first epochs and rates with which it goes on to the held-out period."""

CATCH_UP_EVENTS, MOST_EPOCHS = 260_000, 4


def gentler(settings: Settings, epochs: float, rate: float = RATE) -> Settings:
    """Return the settings with a short budget and lower rates."""
    changes: dict[str, Any] = dict.fromkeys(("model.epochs", "dense.epochs", "training.minutes"))
    changes |= {"training.epochs": epochs, "training.steps": {}}
    changes |= {f"{name}.learning_rate": rate * getattr(settings, name).learning_rate for name in ("training", "dense")}
    return override(settings, changes)


def catching_up(settings: Settings, events: int) -> Settings:
    """Return the settings for learning the held-out events. A small log, of which they are much, affords more."""
    epochs = float(
        np.clip(CATCH_UP_EVENTS / max(events, 1), 1, min(MOST_EPOCHS, max(settings.training.epochs or MOST_EPOCHS, 1)))
    )
    return gentler(settings, round(epochs), RATE * round(epochs) ** 0.5)


def continued(
    model: Model,
    events: Sequences,
    unlearned: np.ndarray,
    settings: Settings,
    seed: int,
    progress: Progress,
    others: int = 0,
    checkpoints: Checkpoints | None = None,
) -> Model:
    """Return a copy that has counted `events`, and trained on the newer ones with their context.

    Args:
        unlearned: Each user's first position that the model has not learned from.
        others: The newest events of this many users without news are trained on too, so that they are not forgotten.
    """
    context = max(scorer.history for scorer in model.ensemble.scorers.values())
    news, starts = unlearned < events.lengths, np.maximum(np.minimum(unlearned, events.lengths) - context, 0)
    rows = np.union1d(np.flatnonzero(news), np.random.default_rng(seed).permutation(np.flatnonzero(~news))[:others])
    types, minutes = EventTypes.of(settings.data), settings.training.minutes
    clock = Clock(60 * minutes) if minutes else None
    if clock is not None:
        clock.claims = {name: 1.0 for name, scorer in model.ensemble.scorers.items() if scorer.learns}
    lesson, events = types.positive(events.take(rows, starts[rows])), types.positive(events)
    trainer = NetworkTrainer(settings, lesson, None, seed, progress, clock, checkpoints)
    catalogue = replace(
        model.ensemble.catalogue,
        counts=np.maximum(model.ensemble.counts, np.bincount(events.items, minlength=len(model.items))),
    )
    scorers = {name: scorer.grown(catalogue) for name, scorer in model.ensemble.scorers.items()}
    for name, scorer in scorers.items():
        scorer.update(events)
        trainer.train(name, scorer)
    return replace(model, ensemble=replace(model.ensemble, scorers=scorers))


def renewed(
    earlier: ScorerTrainer, events: Sequences, minutes: float | None, checkpoints: Checkpoints | None
) -> tuple[dict[str, Scorer], dict[str, Origin]]:
    """Return scorers for the whole of a log that was split by time.

    The held-out period brings items that the trie knows nothing of. So the teacher trains on, mostly on the newest
    events, and the trie and the generator are made again from it.
    """
    first, clock = earlier.networks, Clock(60 * minutes) if minutes else None
    settings, teacher_epochs = first.settings, max(each["epoch"] for each in first.log or [{"epoch": 1}])
    if clock is not None:
        clock.claims = dict.fromkeys((each["part"] for each in first.log), 1.0)
    short = gentler(settings, RENEWING_EPOCHS * teacher_epochs, RENEWING_RATE)
    short = override(short, {"training.half_life": settings.training.half_life and settings.training.half_life / 2})
    again, going_on = (
        NetworkTrainer(each, events, None, first.seed, first.progress, clock, checkpoints)
        for each in (override(settings, {"training.steps": {}}) if clock else settings, short)
    )
    return replace(earlier, networks=again, earlier=earlier, going_on=going_on).train_all()


def recounted(model: Model, events: Sequences) -> Model:
    """Return the model with its live counts made from these events alone. Its weights stay."""
    return replace(model, ensemble=model.ensemble.recounted(events))
