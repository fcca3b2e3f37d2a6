"""LETTER: an RQ-VAE whose codes also follow behaviour (arXiv:2405.07314)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trierec.config.tokenizer import TokenizerSettings
from trierec.semantic_ids.features import Features
from trierec.semantic_ids.quantizers.codebooks import scaling, standardise
from trierec.semantic_ids.quantizers.rqvae import RQVAE, ResidualAutoencoder

_GROUPING_ROUNDS = 3


class LetterAutoencoder(ResidualAutoencoder):
    """Adds a collaborative loss and a diversity loss to the RQ-VAE's."""

    def __init__(
        self, items: Features, sizes: list[int], settings: TokenizerSettings, random: np.random.Generator
    ) -> None:
        super().__init__(items, sizes, settings, random)
        assert items.behaviour is not None
        self.behaviour = nn.Buffer(torch.from_numpy(_to_width(items.behaviour, settings.code_width)))
        self.groups: list[np.ndarray] = []

    def start_epoch(self) -> None:
        count = self.settings.diversity_groups
        self.groups = [balanced_groups(codebook.numpy(force=True), count, self.random) for codebook in self.codebooks]

    def loss(self, rows: Tensor, quantise: bool) -> Tensor:
        inputs = self.inputs[rows]
        latent = self.encoder(inputs)
        loss = latent.new_zeros(())
        if quantise:
            latent, codes, error = self.quantise(latent)
            diversity = sum(map(self.diversity, self.codebooks, self.groups, codes))
            loss = (error / self.settings.code_width + self.settings.diversity_weight * diversity) / len(codes)
        own = torch.arange(len(rows), device=rows.device)
        collaborative = functional.cross_entropy(latent @ self.behaviour[rows].T, own)
        reconstruction = functional.mse_loss(self.decoder(latent), inputs)
        return loss + reconstruction + self.settings.collaborative_weight * collaborative

    def diversity(self, codebook: Tensor, groups: np.ndarray, codes: Tensor) -> Tensor:
        """Return the cross-entropy with which each chosen code picks a random one of its group from all others."""
        chosen = codes.numpy(force=True)
        partners = group_partners(groups, self.random)[chosen]
        paired = partners != chosen
        if not paired.any():
            return codebook.new_zeros(())
        anchors, positives = (torch.as_tensor(each[paired], device=codes.device) for each in (chosen, partners))
        logits = functional.embedding(anchors, codebook) @ codebook.T
        return functional.cross_entropy(logits.scatter(1, anchors[:, None], -torch.inf), positives)


class Letter(RQVAE):
    """Learns codes that rebuild an item's vector and point towards its behaviour. Encoding reads content only."""

    needs_behaviour = True
    network = LetterAutoencoder


def balanced_groups(points: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Return each point's group by k-means, with sizes that are at least two and differ by at most one."""
    from scipy.optimize import linear_sum_assignment

    count = max(1, min(count, len(points) // 2))
    seats = np.arange(len(points)) % count
    centres = points[random.permutation(len(points))[:count]]
    for _ in range(_GROUPING_ROUNDS):
        distances = np.square(points[:, None] - centres).sum(axis=2)
        groups = seats[linear_sum_assignment(distances[:, seats])[1]]
        centres = np.stack([points[groups == group].mean(axis=0) for group in range(count)])
    return groups


def group_partners(groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return, for each member, another of its group at random, or itself if it is alone."""
    order = np.argsort(groups, kind="stable")
    first, size = np.searchsorted(groups[order], groups), np.bincount(groups)[groups]
    step = random.integers(1, np.maximum(size, 2))
    return order[first + (np.argsort(order) - first + step) % size]


def _to_width(vectors: np.ndarray, width: int) -> np.ndarray:
    """Standardise vectors, and cut them to their first principal axes or pad them with zeros."""
    vectors = standardise(vectors, scaling(vectors))
    if vectors.shape[1] > width:
        vectors = vectors @ np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -width:]
    return np.pad(vectors, [(0, 0), (0, width - vectors.shape[1])])
