"""TIGER's residual-quantised autoencoder (Rajput et al., arXiv:2305.05065)."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from trierec.config.tokenizer import TokenizerSettings
from trierec.progress import Progress
from trierec.semantic_ids.features import Features
from trierec.semantic_ids.quantizers.autoencoder import (
    Autoencoder,
    apply_perceptron,
    choose,
    squared_error,
    straight_through,
    train,
)
from trierec.semantic_ids.quantizers.base import Learned, Quantizer
from trierec.semantic_ids.quantizers.codebooks import kmeans, nearest, residual_codes, revive, scaling, standardise


class ResidualAutoencoder(Autoencoder):
    """An encoder, codebooks that each quantise what the earlier ones left, and a decoder of their sum."""

    def __init__(
        self, items: Features, sizes: list[int], settings: TokenizerSettings, random: np.random.Generator
    ) -> None:
        super().__init__(sizes, settings, random)
        self.inputs = nn.Buffer(torch.from_numpy(items.vectors))
        self.encoder, self.decoder = self.halves(items.vectors.shape[1])

    def quantise(self, latent: Tensor) -> tuple[Tensor, list[Tensor], Tensor]:
        """Return the sum of the chosen codes' vectors, each level's codes, and the levels' summed loss."""
        residual, codes, loss = latent, [], latent.new_zeros(())
        for codebook in self.codebooks:
            code, chosen, error = choose(residual, codebook, self.settings.commitment)
            residual, loss = residual - chosen.detach(), loss + error
            codes.append(code)
        return straight_through(latent, latent - residual), codes, loss

    def reconstruction(self, inputs: Tensor, outputs: Tensor) -> Tensor:
        """Return the loss between the inputs and what the decoder made of them."""
        return squared_error(outputs, inputs)

    def loss(self, rows: Tensor, quantise: bool) -> Tensor:
        inputs = self.inputs[rows]
        latent = self.encoder(inputs)
        latent, _, error = self.quantise(latent) if quantise else (latent, [], latent.new_zeros(()))
        return self.reconstruction(inputs, self.decoder(latent)) + error

    def count_paths(self) -> int:
        codebooks = (each.numpy(force=True) for each in self.codebooks)
        return len(np.unique(residual_codes(self.latents(self.encoder, self.inputs), codebooks), axis=0))

    def place_codes(self, fresh: bool) -> None:
        points = self.latents(self.encoder, self.inputs)
        for codebook in self.codebooks:
            old = codebook.numpy(force=True)
            new = kmeans(points, len(old), self.settings.iterations, self.random) if fresh else revive(points, old)
            codebook.detach().copy_(torch.from_numpy(new))
            points = points - new[nearest(points, new)]


class RQVAE(Quantizer):
    """Learns codes from whose vectors a decoder can rebuild the item's."""

    network: ClassVar[type[ResidualAutoencoder]] = ResidualAutoencoder

    def fit(self, items: Features, sizes: list[int], progress: Progress) -> Learned:
        learned = scaling(items.vectors)
        items = replace(items, vectors=standardise(items.vectors, learned))
        network = self.network(items, sizes, self.settings, np.random.default_rng(self.seed))
        train(network, len(items), self.device, progress)
        codebooks = np.stack([codebook.numpy(force=True) for codebook in network.codebooks])
        return learned | network.encoder.export("encoder") | {"codebooks": codebooks}

    def encode(self, items: Features, learned: Learned) -> np.ndarray:
        latents = apply_perceptron(standardise(items.vectors, learned), learned, "encoder")
        return residual_codes(latents, learned["codebooks"])
