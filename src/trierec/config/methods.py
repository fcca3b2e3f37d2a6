"""The table of methods that `--model` names: each is a tokenizer, a set of encodings and a set of losses."""

from collections.abc import Sequence
from typing import Any

from trierec.errors import TrieRecError

METHODS: dict[str, dict[str, Any]] = {}
"""The settings that define each method, by its name."""


def register_method(
    name: str,
    tokenizer: str = "rqvae",
    encodings: Sequence[str] = (),
    losses: Sequence[str] = (),
    settings: dict[str, Any] | None = None,
) -> None:
    """Name a generator as the paper would define it: one trie, none of our extensions, and no fusion.

    Args:
        name: What `model=` and `--model` will call it.
        tokenizer: The quantizer's name.
        encodings: The position encodings' names.
        losses: The names of losses beside that of generation.
        settings: Any further settings that belong to the method.
    """
    if name != name.lower():
        raise TrieRecError(f"A method's name is in lower case. Use {name.lower()!r}.")
    METHODS[name] = {
        "ensemble.tries": ["content"],
        "ensemble.dense": 0,
        "ensemble.baselines": [],
        "tokenizer.method": tokenizer,
        "tokenizer.levels": 3,
        "model.encodings": list(encodings),
        "model.losses": list(losses),
        "model.tre_cross_attention": False,
        "model.child_softmax": False,
        "model.popularity_prior": 0.0,
        "model.distillation": 0.0,
        **(settings or {}),
    }


def _baseline(name: str, settings: dict[str, Any] | None = None) -> None:
    METHODS[name] = {"ensemble.tries": [], "ensemble.dense": 0, "ensemble.baselines": [name], **(settings or {})}


for _name, _tokenizer in {"tiger": "rqvae", "cost": "cost", "letter": "letter"}.items():
    register_method(_name, _tokenizer)
    register_method(f"{_name}+trierec", _tokenizer, ["tae", "tre"])

for _name in ("popularity", "cooccurrence", "repeat", "sasrec"):
    _baseline(_name)
