"""Which scorers have a compiled twin, and how to get it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from trierec.compiled.dense import DenseTwin
from trierec.compiled.generator import GeneratorTwin, has_twin
from trierec.compiled.layers import Arrays, check_finite, matrix, weigh
from trierec.config.settings import Settings
from trierec.scorers.catalogue import Catalogue, as_array
from trierec.scorers.evidence.neighbours import Neighbours
from trierec.scorers.evidence.tallies import Tallies

TWINS: dict[str, Any] = {
    "generator": GeneratorTwin,
    "dense": DenseTwin,
    "dense-wide": DenseTwin,
    "content": Neighbours,
    "counts": Tallies,
}

_made: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class WeightingTwin:
    """A trained `Weighting`."""

    def __init__(self, arrays: Arrays) -> None:
        check_finite(arrays)
        layers = (matrix(arrays, name) for name in ("hidden.0", "hidden.2", "output", "direct"))
        self._weights = (np.array(arrays["columns"]), np.array(arrays["ranges"], order="C"), *layers)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return weigh(features, *self._weights)


def can_compile(kinds: Iterable[str], settings: Settings) -> bool:
    """Tell whether a model with evidence and these kinds of scorer has a compiled form."""
    kinds = list(kinds)
    known = kinds[0] == "generator" and set(kinds) <= TWINS.keys() and has_twin(settings.model)
    return known and settings.search.compiled


def twin_of(scorer: Any, kind: str, settings: Settings, catalogue: Catalogue) -> Any:
    """Return a trained scorer's twin. Evidence is the same on both paths, so its twin is the scorer's own core."""
    if isinstance(scorer, TWINS[kind]):
        return scorer
    if kind in ("counts", "content"):
        return scorer.tallies if kind == "counts" else scorer.neighbours
    if scorer not in _made:
        arrays = {name: as_array(each) for name, each in scorer.save().items()}
        _made[scorer] = TWINS[kind].load(settings, replace(catalogue, counts=arrays["counts"]), arrays)
    return _made[scorer]


def weighting_twin(weighting: Any) -> WeightingTwin | None:
    """Return the twin of a weighting."""
    if weighting is None or isinstance(weighting, WeightingTwin):
        return weighting
    return WeightingTwin({name: as_array(each) for name, each in weighting.state_dict().items()})
