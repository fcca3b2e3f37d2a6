"""Residual k-means."""

import numpy as np

from trierec.progress import Progress
from trierec.semantic_ids.features import Features
from trierec.semantic_ids.quantizers.base import Learned, Quantizer
from trierec.semantic_ids.quantizers.codebooks import residual_codes, residual_kmeans, scaling, standardise


class ResidualKMeans(Quantizer):
    """Clusters the vectors, then what each one's centre leaves unexplained, and so on."""

    def fit(self, items: Features, sizes: list[int], progress: Progress) -> Learned:
        learned = scaling(items.vectors)
        points, random = standardise(items.vectors, learned), np.random.default_rng(self.seed)
        return learned | {"codebooks": residual_kmeans(points, sizes, self.settings.iterations, random, progress)}

    def encode(self, items: Features, learned: Learned) -> np.ndarray:
        return residual_codes(standardise(items.vectors, learned), learned["codebooks"])
