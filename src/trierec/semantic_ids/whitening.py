"""Evening out the principal components of item vectors before they are quantised."""

from dataclasses import replace

import numpy as np

from trierec.semantic_ids.features import Features

FLOOR = 0.1
"""A component with less than this share of the mean variance is mostly noise, and is not stretched any further."""


def fit_whitening(vectors: np.ndarray, strength: float) -> np.ndarray:
    """Return the map for `whiten`: a matrix, with the mean that it subtracts first as its last row."""
    mean = vectors.mean(0, dtype=np.float64)
    variances, axes = np.linalg.eigh((vectors - mean).T @ (vectors - mean))
    gains = (variances / (variances.mean() or 1)).clip(min=FLOOR) ** (-strength / 2)
    return np.vstack([(axes * gains) @ axes.T, mean]).astype(np.float32)


def whiten(items: Features, learned: np.ndarray | None) -> Features:
    """Return the items with whitened content vectors of unit length or, without a map, as they are."""
    if learned is None:
        return items
    vectors = (items.vectors - learned[-1]) @ learned[:-1]
    return replace(items, vectors=vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12))
