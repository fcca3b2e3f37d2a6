"""The small network that turns the evidence about an item into a factor on its probability."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from trierec.errors import TrieRecError
from trierec.kernels.layers import Arrays, check_finite, matrix, weigh


@dataclass(frozen=True)
class Weighting:
    """Reads each candidate's features, beside the request's best, and returns the logarithm of its factor.

    Attributes:
        names: The features that it reads, which are those that varied among its examples.
        arrays: Its layers and, as `ranges`, each feature's lowest and highest value, mean and deviation. A feature is
            held within its range, so a request unlike any example still gets a sensible answer.
    """

    names: list[str]
    arrays: Arrays

    def columns_in(self, names: list[str]) -> np.ndarray:
        """Return the place of each of its features among those that a model has."""
        if lacking := [name for name in self.names if name not in names]:
            raise TrieRecError(
                f"The model's weighting reads {lacking[0]!r}, which its scorers no longer give. Register the scorers "
                "that it was trained with, or train it again."
            )
        return np.array([names.index(name) for name in self.names], np.int64)

    def __call__(self, features: np.ndarray, columns: np.ndarray, unseen: np.ndarray) -> np.ndarray:
        return weigh(features, columns, *self._weights, unseen)

    @cached_property
    def _weights(self) -> tuple[np.ndarray, ...]:
        check_finite(self.arrays)
        arrays = {"relative.weight": np.zeros_like(self.arrays["hidden.0.weight"])} | self.arrays
        layers = (matrix(arrays, name) for name in ("hidden.0", "hidden.2", "output", "direct", "relative"))
        return np.array(self.arrays["ranges"], order="C"), *layers
