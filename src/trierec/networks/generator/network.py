"""The encoder-decoder that reads a history of semantic IDs and writes the next one."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from trierec.config.settings import ModelSettings, Settings
from trierec.errors import TrieRecError, look_up
from trierec.networks.generator import t5
from trierec.networks.generator.base import TrieScorer
from trierec.networks.generator.encodings import ENCODINGS
from trierec.networks.generator.encodings.base import Slots
from trierec.networks.generator.losses import LOSSES
from trierec.networks.generator.node_vectors import TokenVectors
from trierec.networks.generator.states import Memory, Pass, Past
from trierec.networks.generator.user_token import UserToken
from trierec.networks.layers import Dropout, working
from trierec.scorers.base import Catalogue
from trierec.scorers.batch import Batch
from trierec.semantic_ids.trie import Trie, common_prefix


class Generator(TrieScorer):
    """The paper's generator: a T5 over semantic IDs, with one token for each code."""

    vectors: TokenVectors | None
    nodes: Tensor

    def __init__(
        self, settings: ModelSettings, catalogue: Catalogue, codes: np.ndarray, sizes: list[int] | None = None
    ):
        super().__init__(settings, catalogue, codes, sizes)
        self.packed, levels = settings.history_attention == "causal", self.levels
        self.vectors = None if catalogue.content is None else TokenVectors(settings, levels, catalogue.content)
        self.set_trie(Trie(codes))
        self.embedding = nn.Embedding(1 + sum(self.sizes), settings.width)
        self.dropout = Dropout(settings.dropout)
        self.encoder = nn.ModuleList(t5.EncoderLayer(settings) for _ in range(settings.encoder_layers))
        self.decoder = nn.ModuleList(t5.DecoderLayer(settings) for _ in range(settings.decoder_layers))
        self.encoder_norm, self.decoder_norm = t5.norm(settings), t5.norm(settings)
        self.encoder_bias = t5.RecencyBias(settings, levels) if self.packed else t5.BucketBias(settings, levels, True)
        self.decoder_bias = t5.BucketBias(settings, levels, bidirectional=False)
        self.cross_bias = t5.RecencyBias(settings, levels) if self.packed else None
        encodings = [look_up(ENCODINGS, name, "encoding")(settings, levels) for name in settings.encodings]
        self.encodings, self._hooks = nn.ModuleList(encodings), encodings
        self._number_nodes()
        self.losses = nn.ModuleList(look_up(LOSSES, name, "loss")(settings, self.trie) for name in settings.losses)
        self.user_token = UserToken(settings) if settings.user_tokens else None

    @classmethod
    def build(cls, settings: Settings, catalogue: Catalogue) -> Self:
        if catalogue.codes is None:
            raise TrieRecError("A generator needs a trie. List it in ensemble.tries, not in ensemble.scorers.")
        content = catalogue.content if settings.model.item_vectors else None
        return cls(settings.model, replace(catalogue, content=content), catalogue.codes)

    @classmethod
    def load(cls, settings: Settings, catalogue: Catalogue, tensors: dict[str, Tensor]) -> Self:
        vectors = tensors["vectors.items"].numpy() if settings.model.item_vectors else None
        self = cls(
            settings.model, replace(catalogue, content=vectors), tensors["codes"].numpy(), tensors["sizes"].tolist()
        )
        self.load_state_dict({key: each for key, each in tensors.items() if key not in ("codes", "sizes")})
        return self

    def grow(self, catalogue: Catalogue) -> None:
        super().grow(catalogue)
        self._number_nodes()

    def read(self, batch: Batch, every_slot: bool = False) -> Memory:
        batch = batch if self.user_token is None else self.user_token.make_room(batch)
        codes = self.trie.codes[batch.items]
        distances, visible = batch.distances(), batch.visible(causal=self.packed)
        hidden = torch.where(visible, 0.0, -torch.inf)[..., None, None, None]
        x, biases = self.embed(codes), []
        places = batch.positions if self.packed else distances[-1].expand_as(batch.positions)
        slots = Slots(codes, self.nodes[batch.items], batch.times, places, common_prefix(codes, codes))
        for encoding in self._hooks:
            x = encoding.history_input(x, slots)
            if (extra := encoding.history_bias(slots)) is not None:
                biases.append(extra)
        if self.vectors is not None:
            x = self.vectors.add_to(x, batch.items)
        if self.user_token is not None:
            x, biases, hidden = self.user_token(batch, x, biases, hidden)

        def rotate(vectors: Tensor) -> Tensor:
            for encoding in self._hooks:
                vectors = encoding.rotate(vectors, batch.positions)
            return vectors

        x = self.dropout(self._stream(x))
        bias = t5.by_token([self.encoder_bias(distances), hidden, *biases], codes.shape[1])
        for layer in self.encoder:
            x = layer(x, bias, rotate)
        states = self.dropout(self.encoder_norm(x))
        anchors = slice(None) if every_slot else slice(-1, None)
        biases, newest = (
            [hidden[:, anchors].expand(-1, -1, -1, 1, self.levels, self.levels)],
            states[:, anchors].mean(2, keepdim=True),
        )
        if self.cross_bias is None:
            newest = torch.zeros_like(newest)
        else:
            biases.insert(0, self.cross_bias(distances[anchors]))
        layers = [layer.remember(states) for layer in self.decoder]  # type: ignore[operator]
        return Memory(batch.items, codes, states, layers, visible[:, anchors], biases, newest)

    def decode(self, memory: Memory, prefixes: Tensor, past: Past | None = None) -> tuple[Tensor, Past]:
        steps = slice(past[0][0].shape[2] if past else 0, prefixes.shape[2] + 1)
        x = torch.cat([self.embedding.weight[0].expand(*prefixes.shape[:2], 1, -1), self.embed(prefixes)], 2)
        biases, shared = [each[..., steps, :] for each in memory.biases], common_prefix(prefixes, memory.codes)
        for encoding in self._hooks:
            x = encoding.decoder_input(x)
            if (extra := encoding.cross_attention_bias(shared, steps)) is not None:
                biases.append(extra)
        cross_bias = t5.by_token(biases, prefixes.shape[1])
        later = torch.full((self.levels, self.levels), -torch.inf, device=x.device).triu(1)
        bias = (self.decoder_bias(prefixes.new_zeros(())) + later)[:, steps, : steps.stop].permute(1, 2, 0)
        x, present = self.dropout(self._stream(x[:, :, steps]) + memory.newest), []
        for number, layer in enumerate(self.decoder):
            x, keys_values = layer(x, bias, memory.layers[number], cross_bias, past[number] if past else None)
            present.append(keys_values)
        return self.dropout(self.decoder_norm(x)), present

    def forward(self, batch: Batch) -> Tensor:
        if self.packed or self.losses or self.device.type != "cpu":
            return self.total_loss(self.force(batch))
        # Most histories are far shorter than the longest, so rows of like length are read together.
        return torch.stack([self.force(each).loss.sum() * share for each, share in batch.by_length()]).sum()

    def total_loss(self, forced: Pass) -> Tensor:
        return sum((loss(self, forced) for loss in self.losses), forced.loss.sum())

    def _number_nodes(self) -> None:
        """Number the nodes in the order of their first items, since the trie's own numbers move as it grows."""
        numbers, distinct = pd.factorize(self.trie.paths[:, 1:].cpu().numpy().ravel())
        self.register_buffer("nodes", torch.tensor(numbers, device=self.device).view(-1, self.levels), persistent=False)
        for encoding in self._hooks:
            encoding.grow(len(distinct))

    def _stream(self, x: Tensor) -> Tensor:
        """T5 keeps its residual stream in float32; the item-causal form does not need to."""
        return working(x) if self.packed else x
