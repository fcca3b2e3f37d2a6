"""Named presets, and the order in which a preset, a method and the user's own settings apply."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from trierec.config.methods import METHODS
from trierec.config.settings import Settings
from trierec.errors import TrieRecError, suggest

_TAUGHT = {
    "model.light": True,
    "model.history": None,
    "model.item_vectors": True,
    "model.distillation": 0.5,
    "dense.negatives": 1024,
    "training.embedding_rate": 8.0,
}
"""A generator that learns from a dense scorer as well as from the log."""

PRESETS: dict[str, dict[str, Any]] = {
    "default": _TAUGHT,
    "generative": _TAUGHT | {"ensemble.dense": 0, "search.beam": 20},
    "tables": {
        **METHODS["tiger+trierec"],
        "data.split": "leave-one-out",
        "data.withhold": [],
        "text.encoder": "sentence-transformers/all-MiniLM-L6-v2",
        "model.width": 256,
        "model.heads": 4,
        "model.feed_forward": 640,
        "tokenizer.whitening": 0.75,
        "tokenizer.epochs": 120,
        "tokenizer.learning_rate": 2e-3,
        "tokenizer.collaborative_weight": 0.02,
        "training.learning_rate": 0.02,
        "training.embedding_rate": 4.0,
        "training.weight_decay": 0.4,
        "training.batch_targets": 1280,
        "training.validation_users": 1000,
    },
    "paper": {
        **METHODS["tiger+trierec"],
        "data.split": "leave-one-out",
        "data.k_core": 5,
        "data.keep_last": 20,
        "data.exclude_seen": False,
        "data.baskets": False,
        "data.withhold": [],
        "text.encoder": "sentence-transformers/sentence-t5-base",
        "model.width": 128,
        "model.heads": 6,
        "model.head_width": 64,
        "model.feed_forward": 1024,
        "model.encoder_layers": 4,
        "model.decoder_layers": 4,
        "model.dropout": 0.1,
        "model.inner_dropout": 0.1,
        "model.history_attention": "bidirectional",
        "model.level_softmax": False,
        "tokenizer.epochs": 20_000,
        "tokenizer.fewest_collisions": True,
        "dense.history": 20,
        "training.epochs": 22,
        "training.learning_rate": 0.02,
        "training.embedding_rate": 4.0,
        "training.weight_decay": 0.3,
        "training.batch_targets": 1280,
        "search.beam": 10,
    },
}


def resolve(preset: str = "default", model: str | None = None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Return the settings of a preset, changed by those that define a method and then by `overrides`.

    Raises:
        TrieRecError: A name or a key is unknown, or a value is out of range.
    """
    if preset not in PRESETS:
        raise TrieRecError(f"There is no preset {preset!r}. {suggest(preset, PRESETS)}")
    if model is not None and model not in METHODS:
        raise TrieRecError(f"There is no model {model!r}. {suggest(model, METHODS)}")
    # A method is not taught by a dense scorer, so under the default preset it keeps the plain rates.
    size = {} if model and preset == "default" else PRESETS[preset]
    return override(Settings(), size | (METHODS[model] if model else {}) | flatten(overrides or {}))


def override(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """Return `settings` with some changed. Keys are written `section.name`, or nested by section."""
    tree = settings.model_dump()
    known = flatten(tree)
    for key, value in flatten(changes).items():
        if key not in known:
            same_name = [each for each in known if each.endswith(f".{key.rpartition('.')[2]}")]
            hint = f"Did you mean {' or '.join(map(repr, same_name))}?" if same_name else suggest(key, known)
            raise TrieRecError(f"There is no setting {key!r}. {hint}")
        section, name = key.split(".")
        tree[section][name] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:2]))
        raise TrieRecError(f"The setting {key} cannot be {first['input']!r}: {first['msg']}.") from None


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{"training": {"epochs": 3}}` into `{"training.epochs": 3}`. Keys that are already flat stay."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if key in Settings.model_fields and isinstance(value, Mapping):
            flat |= {f"{key}.{name}": each for name, each in value.items()}
        else:
            flat[str(key)] = value
    return flat
