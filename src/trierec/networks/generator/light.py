"""The default generator: one token for each item, and no decoder."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from trierec.config.settings import Settings
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError
from trierec.networks.circumstances import Circumstances, reading
from trierec.networks.generator.base import TrieScorer
from trierec.networks.generator.node_vectors import NodeVectors
from trierec.networks.generator.states import Memory, Past
from trierec.networks.layers import Dropout, Linear, recency_slopes, working
from trierec.networks.sasrec import Block, SASRec
from trierec.scorers.base import Catalogue
from trierec.scorers.batch import Batch
from trierec.semantic_ids.trie import Trie, common_prefix


class LightGenerator(TrieScorer):
    """The teacher's network, with a trie in place of its flat softmax.

    An item's token is the sum of its vector, its codes' embeddings and TAE's MLP over its path. TRE is a bias by the
    depth of two items' common ancestor. A node's state is the newest token's, plus an MLP of that and of the node's
    prefix. All that the teacher lacks starts near zero, so after `inherit` there is little left to learn.

    Attributes:
        gains: For each level, the factors on the newest token's state and on the popularity prior, `[2, levels]`.
    """

    timely = True
    vectors: NodeVectors

    def __init__(self, settings: Settings, catalogue: Catalogue, sizes: list[int] | None = None) -> None:
        if catalogue.codes is None or catalogue.content is None:
            raise TrieRecError("A generator needs a trie. List it in ensemble.tries, not in ensemble.scorers.")
        model, width = settings.model, catalogue.content.shape[1]
        super().__init__(model, catalogue, catalogue.codes, sizes)
        dense, tokens = settings.dense.model_copy(update={"width": width}), 1 + sum(self.sizes)
        self.temperature, self.vectors = dense.temperature, NodeVectors(catalogue.content)
        self.set_trie(Trie(catalogue.codes))
        self.embedding, self.prefixes = nn.Embedding(tokens, width), nn.Embedding(tokens, width)
        for table in (self.embedding, self.prefixes):
            nn.init.normal_(table.weight, std=0.05)
        self.tae = self.tre = None
        if "tae" in model.encodings:
            self.tae = nn.Sequential(Linear(self.levels * width, width), nn.GELU(), _silent(width, width))
        if "tre" in model.encodings:
            self.tre = nn.Parameter(torch.zeros(self.levels + 1, dense.heads if model.tre_per_head else 1))
        self.recency = nn.Parameter(recency_slopes(dense.heads, self.history))
        self.input_norm, self.norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.input_dropout, self.dropout = Dropout(dense.input_dropout), Dropout(model.dropout)
        self.blocks = nn.ModuleList(Block(dense) for _ in range(dense.layers))
        self.circumstances = Circumstances(width)
        self.up, self.down = Linear(width, width), _silent(width, width)
        # Below the first level, the item vectors already say most of what popularity does.
        self.gains = nn.Parameter(torch.tensor([[1.0] * self.levels, [1.0] + [0.3] * (self.levels - 1)]))

    @classmethod
    def build(cls, settings: Settings, catalogue: Catalogue) -> Self:
        return cls(settings, catalogue)

    @classmethod
    def load(cls, settings: Settings, catalogue: Catalogue, tensors: dict[str, Tensor]) -> Self:
        catalogue = replace(catalogue, content=tensors["vectors.items"].numpy(), codes=tensors["codes"].numpy())
        self = cls(settings, catalogue, tensors["sizes"].tolist())
        self.load_state_dict({key: each for key, each in tensors.items() if key not in ("codes", "sizes")})
        return self

    @torch.no_grad()
    def inherit(self, teacher: SASRec) -> None:
        """Take over the layers of the dense scorer whose item vectors it was built with."""
        for name in ("input_norm", "blocks", "norm", "circumstances"):
            getattr(self, name).load_state_dict(getattr(teacher, name).state_dict())
        self.recency.copy_(teacher.recency[np.arange(self.history).clip(max=teacher.history - 1)])

    def encode(self, histories: Sequences) -> Memory:
        return self.read(reading(histories, self.history).to(self.device))

    def read(self, batch: Batch, every_slot: bool = False) -> Memory:
        codes, vectors, visible = self.trie.codes[batch.items], self.vectors.items[batch.items], batch.visible()
        path = self.embed(codes)
        x = vectors * vectors.shape[-1] ** 0.5 + path.sum(2)
        if self.tae is not None:
            x = x + self.tae(path.flatten(2))
        recency = self.recency[batch.distances().clamp(0, self.history - 1)].permute(2, 0, 1)
        bias = recency + torch.where(visible, 0.0, -torch.inf)[:, None]
        if self.tre is not None:
            depths = nn.functional.one_hot(common_prefix(codes, codes), self.levels + 1).float()
            bias = bias + (depths @ (self.settings.tre_gain * self.tre)).permute(0, 3, 1, 2)
        x, bias = self.input_dropout(working(self.input_norm(x) + self.circumstances.of_events(batch))), working(bias)
        for block in self.blocks:
            x = block(x, bias)
        x = self.circumstances.asked(self.norm(x), batch)
        states = nn.functional.normalize(x.float(), dim=-1)[:, :, None] / self.temperature
        anchors = slice(None) if every_slot else slice(-1, None)
        return Memory(batch.items, codes, states, [], visible[:, anchors], [], states[:, anchors])

    def decode(self, memory: Memory, prefixes: Tensor, past: Past | None = None) -> tuple[Tensor, Past]:
        depth = prefixes.shape[2]
        tokens = nn.functional.pad(prefixes.minimum(self.last_codes[:depth]) + self.offsets[:depth], (1, 0))
        steps = slice(0 if past is None else depth, depth + 1)
        inner = (self.up(memory.newest) + self.prefixes(tokens).cumsum(2)[:, :, steps]).relu()
        return memory.newest * self.gains[0, steps, None] + self.down(self.dropout(inner)), []

    def priors(self, children: Tensor, level: int) -> Tensor:
        return self.prior[children] * self.gains[1, level]


def _silent(inputs: int, outputs: int) -> Linear:
    layer = Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer
