"""What the default networks read besides the items: each event's type and pause, and the request's time and context."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trierec.data.sequences import Sequences
from trierec.networks.layers import Linear
from trierec.scorers.batch import Batch
from trierec.scorers.pace import PAUSES, TYPES, window_start, without_runs

HIDDEN_GAPS, HIDDEN_WAITS, HIDDEN_TOKENS = 0.1, 0.3, 0.15
"""In training, these shares of the histories' times, of the requests' times and of the context are hidden, since some
requests lack them."""

MOST_TOKENS, FEWEST_EVENTS = 4096, 5
"""The context values that get an embedding. Any other counts as missing."""


class Circumstances(nn.Module):
    """All of it starts at zero, so what the log never shows has no effect.

    The request is read after the attention layers. So one pass over a history serves every request in it.

    Attributes:
        tokens: Those that have a row in `context`, ascending.
    """

    tokens: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.types, self.gaps, self.waits = (_zeros(rows, width) for rows in (TYPES, PAUSES, PAUSES))
        self.up, self.down = Linear(width, width), Linear(width, width, bias=False)
        nn.init.zeros_(self.down.weight)
        self._know(torch.zeros(0, dtype=torch.int64))

    def fit(self, events: Sequences) -> None:
        """Give the commonest context values an embedding, unless some have one."""
        tokens, counts = np.unique(events.tokens[events.tokens != 0], return_counts=True)
        common = np.argsort(-counts, kind="stable")[: min(MOST_TOKENS, (counts >= FEWEST_EVENTS).sum())]
        if not len(self.tokens):
            self._know(torch.from_numpy(np.sort(tokens[common])))

    def of_events(self, batch: Batch) -> Tensor:
        """Return what is added to each item's token, `[rows, slots, width]`."""
        gaps = self._hidden(batch.gaps, HIDDEN_GAPS, batch.gaps[:, :1].shape)
        return self.types(batch.types.clamp(max=TYPES - 1)) + self.gaps(gaps)

    def asked(self, states: Tensor, batch: Batch) -> Tensor:
        """Return the states after each slot, given the request that follows it."""
        request = self.waits(self._hidden(batch.waits, HIDDEN_WAITS))
        if len(self.tokens) and batch.context.shape[-1]:
            places = torch.searchsorted(self.tokens, batch.context).clamp(max=len(self.tokens) - 1)
            rows = self._hidden((places + 1) * (self.tokens[places] == batch.context), HIDDEN_TOKENS)
            request = request + self.context(rows).sum(-2)
        return states + self.down(self.up(states + request).relu())

    def _hidden(self, values: Tensor, share: float, shape: torch.Size | None = None) -> Tensor:
        return values * (torch.rand(shape or values.shape, device=values.device) >= share) if self.training else values

    def _know(self, tokens: Tensor) -> None:
        device = self.up.weight.device
        self.register_buffer("tokens", tokens.to(device))
        self.context = _zeros(len(tokens) + 1, self.up.weight.shape[0]).to(device)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        if (tokens := state.get(f"{prefix}tokens")) is not None and len(tokens) != len(self.tokens):
            self._know(tokens.clone())
        super()._load_from_state_dict(state, prefix, *others)


def reading(histories: Sequences, slots: int) -> Batch:
    """Return what a network with circumstances reads of some histories."""
    events = without_runs(histories)
    return Batch.of(events, events.lengths - window_start(events.lengths, slots))


def _zeros(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding.from_pretrained(torch.zeros(rows, width), freeze=False, padding_idx=0)
