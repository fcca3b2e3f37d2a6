"""CoFiRec: one code for each field of an item, coarse to fine, and no residuals (arXiv:2511.22707)."""

import numpy as np
import torch
from torch import Tensor, nn

from trierec.config.tokenizer import TokenizerSettings
from trierec.errors import TrieRecError
from trierec.progress import Progress
from trierec.semantic_ids.features import Features, count_distinct, signature
from trierec.semantic_ids.quantizers.autoencoder import (
    Autoencoder,
    Perceptron,
    apply_perceptron,
    choose,
    squared_error,
    straight_through,
    train,
)
from trierec.semantic_ids.quantizers.base import Learned, Quantizer
from trierec.semantic_ids.quantizers.codebooks import kmeans, nearest, revive, scaling, standardise


class FieldAutoencoder(Autoencoder):
    """One autoencoder for all text fields and one for behaviour, with a codebook for each field and for behaviour."""

    def __init__(
        self, inputs: list[np.ndarray], sizes: list[int], settings: TokenizerSettings, random: np.random.Generator
    ) -> None:
        super().__init__(sizes, settings, random)
        self.fields = nn.Buffer(torch.from_numpy(np.stack(inputs[:-1])))
        self.behaviour = nn.Buffer(torch.from_numpy(inputs[-1]))
        self.text_encoder, self.text_decoder = self.halves(inputs[0].shape[1])
        self.behaviour_encoder, self.behaviour_decoder = self.halves(inputs[-1].shape[1])
        self.distinct = [np.unique(signature(each), return_index=True)[1] for each in inputs]

    def loss(self, rows: Tensor, quantise: bool) -> Tensor:
        # Each item of a batch serves one level, so an epoch costs about what the RQ-VAE's does.
        *shares, last_share = rows.tensor_split(len(self.codebooks))
        texts = torch.cat([field[share] for field, share in zip(self.fields, shares, strict=True)])
        behaviour = self.behaviour[last_share]
        latents = [*self.text_encoder(texts).split([len(share) for share in shares]), self.behaviour_encoder(behaviour)]
        loss = texts.new_zeros(())
        for level, codebook in enumerate(self.codebooks):
            if quantise and len(latents[level]):
                _, chosen, error = choose(latents[level], codebook, self.settings.commitment)
                latents[level], loss = straight_through(latents[level], chosen), loss + error
        loss = loss + len(shares) * squared_error(self.text_decoder(torch.cat(latents[:-1])), texts)
        return loss + squared_error(self.behaviour_decoder(latents[-1]), behaviour) if len(behaviour) else loss

    def levels(self) -> list[tuple[Perceptron, Tensor]]:
        """Return each level's encoder, and what it reads."""
        return [*((self.text_encoder, field) for field in self.fields), (self.behaviour_encoder, self.behaviour)]

    def count_paths(self) -> int:
        levels = zip(self.levels(), self.codebooks, strict=True)
        codes = [nearest(self.latents(*level), codebook.numpy(force=True)) for level, codebook in levels]
        return len(np.unique(np.column_stack(codes), axis=0))

    def place_codes(self, fresh: bool) -> None:
        for (encoder, inputs), rows, codebook in zip(self.levels(), self.distinct, self.codebooks, strict=True):
            points, old = self.latents(encoder, inputs[rows]), codebook.numpy(force=True)
            new = kmeans(points, len(old), self.settings.iterations, self.random) if fresh else revive(points, old)
            codebook.detach().copy_(torch.from_numpy(new))


class CoFiRec(Quantizer):
    """Codes an item's category, title, description and behaviour, each against a codebook of its own."""

    needs_behaviour = True
    needs_fields = True

    def sizes(self, items: Features) -> list[int]:
        """Return one size for each field and one for behaviour. Twenty categories get twenty codes."""
        most = super().sizes(items)[0]
        return [min(most, count_distinct(vectors)) for vectors in (*items.fields, _behaviour(items))]

    def fit(self, items: Features, sizes: list[int], progress: Progress) -> Learned:
        if len({field.shape[1] for field in items.fields}) > 1:
            raise TrieRecError("The field vectors differ in width. Make them all with one text encoder.")
        learned = scaling(np.concatenate(items.fields))
        learned |= {f"behaviour_{name}": array for name, array in scaling(_behaviour(items)).items()}
        network = FieldAutoencoder(_inputs(items, learned), sizes, self.settings, np.random.default_rng(self.seed))
        train(network, len(items), self.device, progress)
        learned |= network.text_encoder.export("text") | network.behaviour_encoder.export("behaviour")
        return learned | {f"codebook.{level}": book.numpy(force=True) for level, book in enumerate(network.codebooks)}

    def encode(self, items: Features, learned: Learned) -> np.ndarray:
        encoders = ["text"] * len(items.fields) + ["behaviour"]
        codes = [
            nearest(apply_perceptron(inputs, learned, encoder), learned[f"codebook.{level}"])
            for level, (inputs, encoder) in enumerate(zip(_inputs(items, learned), encoders, strict=True))
        ]
        return np.column_stack(codes)


def _behaviour(items: Features) -> np.ndarray:
    assert items.behaviour is not None
    return items.behaviour


def _inputs(items: Features, learned: Learned) -> list[np.ndarray]:
    """Return the standardised vectors of each level."""
    behaviour = (_behaviour(items) - learned["behaviour_mean"]) / learned["behaviour_scale"]
    return [*(standardise(field, learned) for field in items.fields), behaviour]
