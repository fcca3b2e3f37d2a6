"""How long each part trains, and the settings that follow from the shape of the data."""

import numpy as np

from trierec.config.presets import override
from trierec.config.settings import Settings
from trierec.data.dataset import Dataset

GENERATOR_EPOCHS, GENERATOR_TARGETS = 10, 1_400_000
"""A generator's epochs, and the targets after which a large log gets fewer."""

DENSE_EPOCHS, DENSE_TARGETS = 20, 2_600_000
"""The same for a dense scorer or an item-ID baseline."""


def follow_data(settings: Settings, dataset: Dataset) -> Settings:
    """Fill in the settings that were left to the data. Only the training events are looked at."""
    lengths = dataset.split.training.lengths
    chosen = {
        "data.baskets": dataset.summary["baskets"],
        "data.exclude_seen": not dataset.summary["users_repeat"],
        "dense.history": int(np.clip(np.median(lengths), 20, 50)),
    }
    tree = settings.model_dump()
    return override(settings, {key: value for key, value in chosen.items() if _get(tree, key) is None})


def epochs_for(settings: Settings, generator: bool, targets: int, effort: float = 1.0) -> float:
    """Return a part's epochs. Past a certain size of log, the work grows with the root of the size."""
    if asked := (settings.training.epochs if generator else settings.dense.epochs or settings.training.epochs):
        return asked
    epochs, budget = (GENERATOR_EPOCHS, GENERATOR_TARGETS) if generator else (DENSE_EPOCHS, DENSE_TARGETS)
    wanted = effort * min(epochs, epochs * (budget / epochs / targets) ** 0.6)
    return round(wanted) if wanted >= 1 else wanted


def _get(tree: dict, key: str) -> object:
    section, name = key.split(".")
    return tree[section][name]
