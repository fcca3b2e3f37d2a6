"""SASRec with a softmax. With item content it is the dense scorer that teaches the default generator."""

from typing import Self

import torch
from torch import Tensor, nn

from trierec.config.settings import DenseSettings, Settings
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError
from trierec.networks.circumstances import Circumstances, reading
from trierec.networks.dense import VectorScorer
from trierec.networks.layers import Dropout, Linear, attend, recency_slopes, working
from trierec.scorers.base import Catalogue
from trierec.scorers.batch import Batch


class Block(nn.Module):
    """A pre-norm Transformer layer over `[rows, slots, width]`."""

    def __init__(self, settings: DenseSettings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        if width % self.heads:
            raise TrieRecError(f"dense.width ({width}) must be a multiple of dense.heads ({self.heads}).")
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value, self.output = Linear(width, 3 * width), Linear(width, width)
        self.up, self.down = Linear(width, 2 * width), Linear(2 * width, width)
        self.dropout = Dropout(settings.dropout)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        """Attend under `bias`, which broadcasts to `[rows, heads, slots, slots]`."""
        projected = self.query_key_value(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        x = x + self.dropout(self.output(attend(queries * keys.shape[-1] ** -0.5, keys, values, bias, self.dropout)))
        return x + self.dropout(self.down(nn.functional.gelu(self.up(self.feed_forward_norm(x)))))


class CodeSum(nn.Module):
    """The sum of an embedding for each code of a given semantic ID."""

    CODES = 1024
    """Embeddings per level; larger codes wrap around."""

    def __init__(self, levels: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(levels * self.CODES, width)
        nn.init.normal_(self.embedding.weight, std=0.02)

    def forward(self, codes: Tensor) -> Tensor:
        offsets = torch.arange(codes.shape[-1], device=codes.device) * self.CODES
        return self.embedding(codes % self.CODES + offsets).sum(-2)


class SASRec(VectorScorer):
    """A causal Transformer with a tied item table, a learned bias by distance, and cosine scores.

    Where the catalogue has content, an item's vector is its ID embedding plus its projected content.
    """

    content: Tensor

    def __init__(self, settings: DenseSettings, catalogue: Catalogue, timely: bool = False) -> None:
        super().__init__(settings, catalogue)
        self.project: nn.Module | None = None
        if catalogue.content is not None:
            self.register_buffer("content", torch.as_tensor(catalogue.content), persistent=False)
            if self.content.is_floating_point():
                self.project = nn.Linear(catalogue.content.shape[1], settings.width, bias=False)
            else:
                self.project = CodeSum(catalogue.content.shape[1], settings.width)
            self.embedding.weight.data[0] = 0
        self.recency = nn.Parameter(recency_slopes(settings.heads, self.history))
        self.input_norm, self.norm = nn.LayerNorm(settings.width), nn.LayerNorm(settings.width)
        self.dropout = Dropout(settings.input_dropout)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.layers))
        self.timely, self.circumstances = timely, Circumstances(settings.width) if timely else None

    def fit(self, events: Sequences) -> None:
        if self.circumstances is not None:
            self.circumstances.fit(events)

    def encode(self, histories: Sequences) -> Tensor:
        if not self.timely:
            return super().encode(histories)
        return self.states(reading(histories, self.history).to(self.device))[:, -1].float()

    def grow(self, catalogue: Catalogue) -> None:
        super().grow(catalogue)
        if self.project is not None:
            self.content = torch.as_tensor(catalogue.content, device=self.device)

    def embed(self, items: Tensor) -> Tensor:
        """Return the items' vectors before they are normalised."""
        rows = self.rows[items]
        if self.project is None:
            return self.embedding(rows)
        return self.embedding(rows) * (rows > 0)[..., None] + self.project(self.content[items])

    def item_vectors(self, items: Tensor) -> Tensor:
        return nn.functional.normalize(self.embed(items), dim=-1)

    def states(self, batch: Batch) -> Tensor:
        recency = self.recency[batch.distances().clamp(0, self.history - 1)].permute(2, 0, 1)
        bias = working(recency.contiguous() + torch.where(batch.visible(), 0.0, -torch.inf)[:, None])
        x, circumstances = self.input_norm(self.embed(batch.items)), self.circumstances
        x = self.dropout(working(x if circumstances is None else x + circumstances.of_events(batch)))
        for block in self.blocks:
            x = block(x, bias)
        x = self.norm(x) if circumstances is None else circumstances.asked(self.norm(x), batch)
        return nn.functional.normalize(x.float(), dim=-1) / self.settings.temperature


class Dense(SASRec):
    """The dense scorer: a SASRec that also reads the items' content and, beside a light generator, circumstances."""

    reads_content, breadth = True, 1

    @classmethod
    def build(cls, settings: Settings, catalogue: Catalogue) -> Self:
        dense = settings.dense.model_copy(update={"width": cls.breadth * settings.dense.width})
        return cls(dense, catalogue, settings.model.is_light)


class WideDense(Dense):
    """A dense scorer of twice the width. It errs differently, and fits the log in fewer epochs."""

    effort, breadth = 0.7, 2
