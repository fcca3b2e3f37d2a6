"""The compiled form of the dense scorer."""

from copy import copy
from typing import Self

import numpy as np

from trierec.config.settings import Settings
from trierec.jit import kernel
from trierec.kernels.layers import Arrays, check_finite, gains, layer_norm
from trierec.kernels.products import prefetch
from trierec.kernels.shortlists import top_unseen
from trierec.networks.compiled.encoder import Encoder
from trierec.scorers.catalogue import Catalogue
from trierec.scorers.history import History
from trierec.semantic_ids.similarity import comparable

AHEAD = 16
"""A scan sends for the vector that lies this many items ahead."""


class CompiledDense:
    """A trained `Dense` or `WideDense`.

    Attributes:
        table: Each item's unit vector.
    """

    generates = live = needs_content = False
    scans = reads_content = True
    feature_names = ("score",)

    def __init__(self, settings: Settings, catalogue: Catalogue, arrays: Arrays) -> None:
        check_finite(arrays)
        self.temperature, self._arrays = settings.dense.temperature, arrays
        self._cover(catalogue)

    @classmethod
    def load(cls, settings: Settings, catalogue: Catalogue, arrays: Arrays) -> Self:
        """Build it from what the scorer saved."""
        return cls(settings, catalogue, arrays)

    def save(self) -> Arrays:
        """Return what the scorer would, so that a server can save its model without PyTorch."""
        rows = np.pad(self._arrays["rows"], (0, len(self.counts) - len(self._arrays["rows"])))
        return self._arrays | {"counts": self.counts, "rows": rows}

    def grown(self, catalogue: Catalogue) -> Self:
        """Return a copy for a catalogue in which items without training events were appended, or items changed."""
        other = copy(self)
        other._cover(catalogue)
        return other

    def item_table(self) -> np.ndarray:
        """Return each item's vector."""
        return self.table

    def shortlist(self, state: np.ndarray, count: int, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the best items, and the best unseen ones."""
        return top_unseen(np.arange(len(self.table)), _scan(self.table, state), -np.inf, seen, count)

    def features(self, state: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return the items' logits, `[items, 1]`."""
        return (self.table[items] @ state)[:, None]

    def read(self, history: History) -> np.ndarray:
        """Return the vector whose product with an item's is its logit."""
        return self._encoder.read(history)[0]

    def _cover(self, catalogue: Catalogue) -> None:
        arrays, content = self._arrays, catalogue.content
        rows = np.pad(arrays["rows"], (0, len(catalogue.counts) - len(arrays["rows"])))
        vectors = np.array(arrays["embedding.weight"][rows])
        if content is not None:
            vectors[rows == 0] = 0
            if content.dtype.kind == "f":
                vectors += content @ arrays["project.weight"].T
            else:
                codes = arrays["project.embedding.weight"].reshape(content.shape[1], -1, vectors.shape[1])
                for table, column in zip(codes, content.T, strict=True):
                    vectors += table[column % len(table)]
        self.counts, self.table = catalogue.counts, comparable(vectors)
        tokens, paths = layer_norm(vectors, gains(arrays, "input_norm")), np.zeros((len(vectors), 1), np.int64)
        tre = np.zeros((1, arrays["recency"].shape[1]), np.float32)
        self._encoder = Encoder(arrays, self.temperature, tokens, paths, tre)


@kernel
def _scan(table: np.ndarray, state: np.ndarray) -> np.ndarray:
    scores = np.empty(len(table), np.float32)
    for item in range(len(table)):
        total = np.float32(0)
        prefetch(table[min(item + AHEAD, len(table) - 1)])  # type: ignore[call-arg]
        for column in range(len(state)):
            total += table[item, column] * state[column]
        scores[item] = total
    return scores
