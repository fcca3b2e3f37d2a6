"""A scorer as the ranker sees it, whether it runs in compiled code or in PyTorch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from trierec.config.settings import Settings
from trierec.evidence.neighbours import Neighbours
from trierec.kernels.shortlists import top_of
from trierec.networks.compiled.dense import CompiledDense
from trierec.networks.compiled.generator import CompiledGenerator
from trierec.ranking.query import Allowed, Ranked
from trierec.scorers.catalogue import Catalogue, as_array
from trierec.scorers.history import History

COMPILED: dict[str, Any] = {
    "light-generator": CompiledGenerator,
    "dense": CompiledDense,
    "dense-wide": CompiledDense,
    "content": Neighbours,
}
"""The compiled form of each kind of scorer that has one."""

_made: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class Backend(Protocol):
    """Each method takes a batch: the `state` that `read` returned, and lists with an entry for each history."""

    @property
    def scorer(self) -> Any:
        """It has the flags of a `Scorer`, and its `feature_names`."""

    def read(self, histories: Sequence[History]) -> Any:
        """Read some histories, none of them empty."""

    def shortlist(self, state: Any, count: int, seen: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return its candidates, best first: among all items, and among the unseen ones."""

    def among(self, state: Any, count: int, items: np.ndarray) -> list[np.ndarray]:
        """Return its best of some items."""

    def features(self, state: Any, items: list[np.ndarray]) -> list[np.ndarray]:
        """Return each item's features, `[items, features]`. The backbone's first is a log-probability."""

    def search(self, state: Any, k: int, filters: list[Allowed], floors: list[float]) -> list[Ranked]:
        """Return items with their log-probabilities, among them all of the top `k` that pass and reach the floor."""


class Compiled:
    """The back end of a compiled form, which takes one history at a time."""

    def __init__(self, scorer: Any) -> None:
        self.scorer = scorer

    def read(self, histories: Sequence[History]) -> list[Any]:
        return [self.scorer.read(each) for each in histories]

    def shortlist(self, state: list[Any], count: int, seen: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self.scorer.shortlist(each, count, own) for each, own in zip(state, seen, strict=True)]

    def among(self, state: list[Any], count: int, items: np.ndarray) -> list[np.ndarray]:
        return [items[top_of(self.scorer.features(each, items)[:, 0].copy(), count)[0]] for each in state]

    def features(self, state: list[Any], items: list[np.ndarray]) -> list[np.ndarray]:
        return [self.scorer.features(each, own) for each, own in zip(state, items, strict=True)]

    def search(self, state: list[Any], k: int, filters: list[Allowed], floors: list[float]) -> list[Ranked]:
        rows = zip(state, filters, floors, strict=True)
        return [self.scorer.search(each, k, *allowed, floor) for each, allowed, floor in rows]


def is_compiled(kind: str, leads: bool, settings: Settings) -> bool:
    """Tell whether a scorer of a model with evidence runs in compiled form. Of backbones, only a generator does."""
    if kind == "content":
        return True
    return settings.search.compiled and kind in COMPILED and (COMPILED[kind].generates or not leads)


def backend_of(scorer: Any, kind: str, leads: bool, settings: Settings, catalogue: Catalogue) -> Backend:
    """Return the back end of a trained scorer in a model with evidence."""
    if isinstance(scorer, COMPILED.get(kind, ())):
        return Compiled(scorer)
    if not is_compiled(kind, leads, settings):
        from trierec.ranking.pytorch import InPyTorch

        return InPyTorch(scorer, settings.search, leads)
    if kind == "content":
        return Compiled(scorer.neighbours)
    if scorer not in _made:
        arrays = {name: as_array(each) for name, each in scorer.save().items()}
        _made[scorer] = COMPILED[kind].load(settings, replace(catalogue, counts=arrays["counts"]), arrays)
    return Compiled(_made[scorer])


def grown(scorer: Any, catalogue: Catalogue) -> Any:
    """Return a scorer for a longer catalogue. Its compiled form grows too, which is quicker than making that anew."""
    other = scorer.grown(catalogue)
    if scorer in _made:
        _made[other] = _made[scorer].grown(catalogue)
    return other
