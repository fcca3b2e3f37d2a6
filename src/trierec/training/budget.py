"""How long each scorer trains, and the settings that follow from the shape of the data."""

import math
from typing import Any

import numpy as np

from trierec.config.presets import override
from trierec.config.settings import Settings
from trierec.data.dataset import Dataset
from trierec.data.guests import customer_rows, of_customers
from trierec.data.splits import REPEATS_FROM, has_real_times, repeats, typical_share, usual_length

GENERATOR_EPOCHS, GENERATOR_TARGETS = 12, 1_200_000
"""A generator's epochs, and the targets after which a large log gets fewer."""

TAUGHT_EPOCHS, TAUGHT_TARGETS = 6, 1_000_000
"""The same for a generator that starts from a dense scorer's item vectors."""

DENSE_EPOCHS, DENSE_TARGETS = 20, 2_600_000
"""The same for a dense scorer or an item-ID baseline."""

LIGHT_EPOCHS, LIGHT_TARGETS = 2, 100_000
"""The same for the light generator, which goes on from its teacher's layers."""

TEACHER_EPOCHS, TEACHER_TARGETS = 12, 3_000_000
"""The same for that teacher, whose training the generator finishes."""

POWER, TAUGHT_POWER = 0.6, 0.45
"""How fast the epochs fall past those sizes. A taught generator and its teacher start from fewer."""

EXAMPLES_PER_MINUTE = 1000
"""Under a time budget, the weighting learns from at most this many requests of each kind for each minute."""


def follow_data(settings: Settings, dataset: Dataset) -> Settings:
    """Fill in the settings that were left to the data. Only training events are looked at, and not guests'."""
    settings, types = override(settings, dataset.chosen), dataset.split.types
    training = of_customers(dataset.split.sample.training, dataset.users)
    lengths, ruled_out = training.lengths, repeats(training, types.ruling_out(training, True))
    levels = math.ceil(math.log(2 * len(dataset.items), settings.tokenizer.codes))
    everyone = dataset.split.cuts[customer_rows(dataset.split.sequences, dataset.users), 0]
    events_per_item = max(np.minimum(everyone, usual_length(everyone)).sum(), 1) / len(dataset.items)
    dropout = float(np.clip(0.55 - 0.125 * math.log(events_per_item / 12), 0.1, 0.55))
    chosen = {
        "dense.input_dropout": round(dropout, 2),
        "dense.dropout": round(0.43 * dropout, 2),
        "data.baskets": dataset.summary["baskets"],
        "data.exclude_seen": typical_share(training, ruled_out, types.are_targets(training)) < REPEATS_FROM,
        "data.real_times": has_real_times(dataset.split.sequences, settings.data),
        "data.split": "time" if dataset.split.is_replayed else "leave-one-out",
        "ensemble.habits": dataset.summary["users_repeat"],
        "dense.history": int(np.clip(np.median(lengths) if len(lengths) else 0, 20, 50)),
        "tokenizer.levels": min(max(levels, 2), 16),
    }
    tree = settings.model_dump()
    chosen = {key: value for key, value in chosen.items() if _get(tree, key) is None}
    if settings.model.history is None:
        chosen["model.history"] = (
            chosen.get("dense.history", settings.dense.history) if settings.model.is_light else settings.model.slots
        )
    if minutes := settings.training.minutes:
        most = max(round(minutes * EXAMPLES_PER_MINUTE), 500)
        chosen["training.validation_users"] = min(settings.training.validation_users, most // 4)
        chosen |= {key: min(_get(tree, key), most) for key in ("ensemble.validation_users", "evidence.replayed_events")}
    return override(settings, chosen)


def epochs_for(settings: Settings, generator: bool, targets: int, effort: float = 1.0) -> float:
    """Return a scorer's epochs. Past a certain size of log, the work grows more slowly than the size."""
    if asked := (settings.model if generator else settings.dense).epochs or settings.training.epochs:
        return asked
    epochs, budget = (GENERATOR_EPOCHS, GENERATOR_TARGETS) if generator else (DENSE_EPOCHS, DENSE_TARGETS)
    if generator and settings.model.item_vectors:
        epochs, budget = TAUGHT_EPOCHS, TAUGHT_TARGETS
    if settings.model.is_light and settings.ensemble.tries:
        epochs, budget = (LIGHT_EPOCHS, LIGHT_TARGETS) if generator else (TEACHER_EPOCHS, TEACHER_TARGETS)
    power = TAUGHT_POWER if settings.model.item_vectors else POWER
    wanted = effort * min(epochs, epochs * (budget / epochs / targets) ** power)
    return round(wanted) if wanted >= 1 else wanted


def _get(tree: dict, key: str) -> Any:
    section, name = key.split(".")
    return tree[section][name]
