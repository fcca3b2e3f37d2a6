"""What identifies the way in which a row is trained: its settings, a version, and any code from outside the package."""

import inspect
import marshal
import os
from pathlib import Path
from typing import Any

from torch import nn

import trierec
from trierec.config.presets import flatten, resolve
from trierec.config.settings import Settings
from trierec.errors import look_up
from trierec.networks.generator.encodings import ENCODINGS
from trierec.networks.generator.losses import LOSSES
from trierec.ranking.registry import scorer_class
from trierec.reproduce.paper import PROTOCOL
from trierec.reproduce.records import digest
from trierec.semantic_ids.quantizers import find_quantizer

VERSION = 1
"""Raise it when the same settings come to give a row other figures. `tests/reproduce/test_recipe.py` says when."""

_READ = {
    "data": "k_core keep_last split baskets shuffle_ties exclude_seen",
    "text": "encoder revision prefix columns",
    "tokenizer": """method levels codes sample whitening iterations epochs fewest_collisions batch_size learning_rate
        hidden code_width commitment contrastive_weight contrastive_temperature collaborative_weight diversity_weight
        diversity_groups""",
    "model": """width heads head_width feed_forward encoder_layers decoder_layers dropout inner_dropout history
        history_attention encodings losses tre_per_head tre_gain tre_cross_attention child_softmax level_softmax
        user_tokens popularity_prior epochs""",
    "dense": """width layers heads dropout input_dropout history temperature negatives epochs learning_rate weight_decay
        batch_targets""",
    "training": """epochs catch_up optimizer learning_rate embedding_rate weight_decay batch_targets warmup clip
        validation_users precision""",
    "ensemble": "tries dense scorers",
    "search": "beam exact precision test_users",
}
READ = frozenset(f"{section}.{name}" for section, names in _READ.items() for name in names.split())
"""The settings that the paper's rows read. Any other counts only if it is changed, so a new one repeats no run."""


def recipe(preset: str, settings: Settings) -> dict[str, Any]:
    """Return all that decides how a row is trained and tested, besides the data and the seed."""
    usual = flatten(resolve(preset, "tiger", PROTOCOL).model_dump())
    own = {key: value for key, value in flatten(settings.model_dump()).items() if key in READ or value != usual[key]}
    # The version vouches for lone networks only.
    version = VERSION if is_lone(settings) else trierec.__version__
    return own | {"version": version, "outside": outside_version(settings)}


def name_of(preset: str) -> str:
    """Return the version and a hash of a preset's settings, which may change while its name stays."""
    return f"{VERSION}+{digest(recipe(preset, resolve(preset, 'tiger', PROTOCOL)))[:8]}"


def is_lone(settings: Settings) -> bool:
    """Tell whether a model is one scorer, with no teacher and no evidence."""
    ensemble, model = settings.ensemble, settings.model
    taught = ensemble.tries and (model.distillation or model.item_vectors)
    others = ensemble.dense or ensemble.habits or settings.evidence.sources or taught
    return len(ensemble.tries) + len(ensemble.scorers) == 1 and not others


def outside_version(settings: Settings) -> str:
    """Return a hash of the source of the classes from outside the package that some settings use.

    Raises:
        TrieRecError: The settings name an encoding, a loss, a tokenizer or a scorer that is not registered.
    """
    used: list[type] = [find_quantizer(settings.tokenizer.method)]
    used += [look_up(ENCODINGS, name, "encoding") for name in settings.model.encodings]
    used += [look_up(LOSSES, name, "loss") for name in settings.model.losses]
    used += [scorer_class(kind) for kind in settings.ensemble.scorers]
    classes = [base for each in used for base in each.__mro__ if base not in nn.Module.__mro__]
    return digest(*(_source(each) for each in classes if each.__module__.partition(".")[0] not in ("trierec", "abc")))


def _source(cls: type) -> bytes:
    if (file := getattr(inspect.getmodule(cls), "__file__", None)) and os.path.isfile(file):
        return Path(file).read_bytes()
    # A notebook's class has no file.
    return marshal.dumps([each.__code__ for each in vars(cls).values() if inspect.isfunction(each)], 2)
