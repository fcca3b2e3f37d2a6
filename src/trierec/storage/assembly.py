"""A saved model's scorers and weighting, built again in PyTorch or as compiled twins."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from trierec.compiled.layers import Arrays, under
from trierec.compiled.twins import TWINS, WeightingTwin, can_compile
from trierec.config.settings import Settings
from trierec.errors import TrieRecError
from trierec.model import Origin
from trierec.scorers.catalogue import Catalogue

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "torch.device | None"

WEIGHTING = ".weighting"
"""The prefix of its tensors, which no scorer can have as a name."""


def assemble(
    entries: dict[str, Any], arrays: Arrays, settings: Settings, users: int, content: np.ndarray | None, device: Device
) -> tuple[dict[str, Any], dict[str, Origin], Any]:
    """Return the scorers, their origins, and the weighting if there is one."""
    weighting, scorers, origins = under(arrays, f"{WEIGHTING}/"), {}, {}
    twins = device is None and bool(weighting) and can_compile((each["kind"] for each in entries.values()), settings)
    for name, entry in entries.items():
        own, state = under(arrays, f"{name}/scorer/"), under(arrays, f"{name}/tokenizer/")
        build = TWINS[entry["kind"]].load if twins else partial(_scorer, name, entry["kind"], device or "cpu")
        scorers[name] = build(settings, Catalogue(own["counts"], users, content), own)
        make = partial(_tokenizer, settings, state)
        tokenizer: Any = None if not state else _Later(make) if twins else make()
        origins[name] = Origin(entry["kind"], entry["source"], tokenizer)
    if not weighting:
        return scorers, origins, None
    return scorers, origins, WeightingTwin(weighting) if twins else _weighting(weighting, device or "cpu")


class _Later:
    """Stands for a tokenizer, which needs PyTorch, until a new item needs it."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build = build

    @cached_property
    def _built(self) -> Any:
        return self._build()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._built, name)


def _tensors(arrays: Arrays) -> dict[str, Any]:
    import torch

    return {name: torch.from_numpy(each) for name, each in arrays.items()}


def _tokenizer(settings: Settings, state: Arrays) -> Any:
    from trierec.semantic_ids.tokenizer import ItemTokenizer

    return ItemTokenizer.from_state(settings.tokenizer, _tensors(state))


def _weighting(arrays: Arrays, device: Any) -> Any:
    from trierec.ranking.weighting import Weighting

    return Weighting.load(_tensors(arrays)).to(device).eval().requires_grad_(False)


def _scorer(name: str, kind: str, device: Any, settings: Settings, catalogue: Catalogue, arrays: Arrays) -> Any:
    try:
        from trierec.devices import seeded
        from trierec.scorers.registry import scorer_class
    except ImportError as error:
        raise TrieRecError(f"This model needs {error.name}, which is not installed. Install trierec whole.") from None
    try:
        with seeded(0):
            return scorer_class(kind).load(settings, catalogue, _tensors(arrays)).to(device).eval()
    except RuntimeError as error:
        raise TrieRecError(
            f"The saved weights of {name} do not fit it. Register the encodings and losses that it was trained with."
        ) from error
