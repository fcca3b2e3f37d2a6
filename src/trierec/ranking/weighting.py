"""The small network that turns the evidence about an item into a factor on its probability."""

from typing import Self

import torch
from torch import Tensor, nn


class Weighting(nn.Module):
    """Reads one candidate's features and returns the logarithm of its factor. Untrained, that is zero.

    Attributes:
        columns: The features that varied among its examples. It reads no others.
        ranges: For each of those, the lowest and highest value, the mean and the deviation, `[4, columns]`. A feature
            is held within its range, so a request unlike any example still gets a sensible answer.
    """

    columns: Tensor
    ranges: Tensor

    def __init__(self, columns: Tensor, ranges: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("columns", columns)
        self.register_buffer("ranges", ranges)
        self.hidden = nn.Sequential(nn.Linear(len(columns), width), nn.SiLU(), nn.Linear(width, width // 2), nn.SiLU())
        self.output, self.direct = nn.Linear(width // 2, 1), nn.Linear(len(columns), 1, bias=False)
        for parameter in (*self.output.parameters(), *self.direct.parameters()):
            nn.init.zeros_(parameter)

    @classmethod
    def for_features(cls, features: Tensor, width: int) -> Self:
        """Return an untrained network for features like these, `[examples, features]`."""
        low, high = features.aminmax(dim=0)
        columns = (high > low).nonzero()[:, 0]
        ranges = torch.stack([low, high, features.mean(0), features.std(0, correction=0).maximum((high - low) / 20)])
        return cls(columns, ranges[:, columns], width)

    @classmethod
    def load(cls, tensors: dict[str, Tensor]) -> Self:
        """Build the network again from its `state_dict`."""
        self = cls(tensors["columns"], tensors["ranges"], len(tensors["hidden.0.bias"]))
        self.load_state_dict(tensors)
        return self

    def forward(self, features: Tensor) -> Tensor:
        low, high, mean, deviation = self.ranges
        x = (features.index_select(-1, self.columns).float().clamp(low, high) - mean) / deviation
        return (self.output(self.hidden(x)) + self.direct(x))[..., 0]
