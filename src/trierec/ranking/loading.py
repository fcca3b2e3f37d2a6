"""An ensemble as arrays by name, and built again from them: in PyTorch, or in compiled form."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from trierec.config.settings import Settings
from trierec.data import disk
from trierec.errors import TrieRecError
from trierec.evidence.live_counts import LiveCounts
from trierec.kernels.layers import Arrays, under
from trierec.networks.compiled.generator import TABLES
from trierec.ranking.backends import COMPILED, Compiled, backend_of, is_compiled
from trierec.ranking.cold_start import ColdStart
from trierec.scorers.catalogue import COUNTS, Catalogue, as_array
from trierec.semantic_ids.content import Features

if TYPE_CHECKING:
    import torch

    from trierec.ranking.ensemble import Ensemble
    from trierec.semantic_ids.tokenizer import ItemTokenizer

Device: TypeAlias = "torch.device | None"

WEIGHTING = ".weighting"
"""The prefix of its tensors, which no scorer can have as a name."""


@dataclass(frozen=True)
class Origin:
    """What is needed to build a scorer again, and to give a generator new items.

    Attributes:
        kind: The scorer's name in the registry.
        source: What a generator's trie is made from: `ids`, `text`, `vectors` or `behaviour`.
        tokenizer: What made that trie, unless the IDs were given.
    """

    kind: str
    source: str | None = None
    tokenizer: "ItemTokenizer | None" = None


def arrays_of(ensemble: "Ensemble") -> Arrays:
    """Return the arrays from which `descriptions` and `assemble` build an ensemble's parts again."""
    groups: dict[str, dict[str, Any]] = {}
    if (features := ensemble.features) is not None:
        groups["features"] = {"values": features.values, "projection": features.projection}
    if (cold := ensemble.cold) is not None:
        groups["cold"] = {name: getattr(cold, name) for name in ("items", "neighbours", "offset", "likeness")}
    for name, origin in ensemble.origins.items():
        groups[f"{name}/scorer"] = {"counts": ensemble.scorers[name].counts} | ensemble.scorers[name].save()
        if origin.kind == "light-generator" and not disk.is_light(groups[f"{name}/scorer"]["vectors.items"].nbytes):
            backend = backend_of(ensemble.scorers[name], origin.kind, True, ensemble.settings, ensemble.catalogue)
            groups[f"{name}/scorer"] |= backend.scorer.tables() if isinstance(backend, Compiled) else {}
        if origin.tokenizer is not None:
            groups[f"{name}/tokenizer"] = origin.tokenizer.state()
    if ensemble.weighting is not None:
        groups[WEIGHTING] = ensemble.weighting.arrays
    return {
        f"{prefix}/{name}": np.require(as_array(each), requirements="C")
        for prefix, group in groups.items()
        for name, each in group.items()
        if each is not None
    }


def descriptions(arrays: Arrays) -> tuple[Features | None, ColdStart | None]:
    """Return the items' features and the cold items, as far as there are any."""
    described, cold = under(arrays, "features/"), under(arrays, "cold/")
    features = Features(**described) if described else None
    return features, ColdStart(**cold, content=features.values) if features and cold else None


def assemble(
    entries: dict[str, Any], arrays: Arrays, settings: Settings, users: int, content: np.ndarray | None, device: Device
) -> tuple[dict[str, Any], dict[str, Origin]]:
    """Return the scorers and their origins. Without a device they are compiled forms, if all of them have one."""
    kinds, scorers, origins = [each["kind"] for each in entries.values()], {}, {}
    compilable = all(is_compiled(kind, not number, settings) for number, kind in enumerate(kinds) if kind != COUNTS)
    compiled, forms = device is None and COUNTS in kinds[1:] and compilable, COMPILED | {COUNTS: LiveCounts}
    for name, entry in entries.items():
        own, state = under(arrays, f"{name}/scorer/"), under(arrays, f"{name}/tokenizer/")
        build = forms[entry["kind"]].load if compiled else partial(_scorer, name, entry["kind"], device or "cpu")
        scorers[name] = build(settings, Catalogue(own["counts"], users, content), own)
        make = partial(_tokenizer, settings, state)
        tokenizer: Any = None if not state else _Later(make, state) if compiled else make()
        origins[name] = Origin(entry["kind"], entry["source"], tokenizer)
    return scorers, origins


class _Later:
    """Stands for a tokenizer, which needs PyTorch, until a new item needs it."""

    def __init__(self, build: Callable[[], Any], state: Arrays) -> None:
        self._build, self._state = build, state

    def state(self) -> Arrays:
        return self._state

    @cached_property
    def _built(self) -> Any:
        return self._build()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._built, name)


def _tensors(arrays: Arrays) -> dict[str, Any]:
    import torch

    return {name: torch.from_numpy(each) for name, each in arrays.items() if not name.startswith(TABLES)}


def _tokenizer(settings: Settings, state: Arrays) -> Any:
    from trierec.semantic_ids.tokenizer import ItemTokenizer

    return ItemTokenizer.from_state(settings.tokenizer, _tensors(state))


def _scorer(name: str, kind: str, device: Any, settings: Settings, catalogue: Catalogue, arrays: Arrays) -> Any:
    try:
        from trierec.devices import seeded
        from trierec.ranking.registry import scorer_class
    except ImportError as error:
        raise TrieRecError(f"This model needs {error.name}, which is not installed. Install trierec whole.") from None
    try:
        with seeded(0):
            return scorer_class(kind).load(settings, catalogue, _tensors(arrays)).to(device).eval()
    except RuntimeError as error:
        raise TrieRecError(
            f"The saved weights of {name} do not fit it. Register the encodings and losses that it was trained with."
        ) from error
