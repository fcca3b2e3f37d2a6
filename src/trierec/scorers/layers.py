"""Small pieces that all networks use."""

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """Dropout whose rate is rounded to 1/256, so that one random 64-bit word serves eight elements.

    PyTorch's own CPU dropout draws a number per element, which nearly halves the speed of training.
    """

    def __init__(self, rate: float | None) -> None:
        super().__init__()
        self.threshold = round((rate or 0) * 256)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.threshold:
            return x
        if x.device.type != "cpu":
            return nn.functional.dropout(x, self.threshold / 256)
        words = torch.empty((x.numel() + 7) // 8, dtype=torch.int64).random_(-(2**63), None)
        kept = words.view(torch.uint8)[: x.numel()].view(x.shape).ge_(self.threshold)
        return x * kept.to(x.dtype).mul_(256 / (256 - self.threshold))


class Linear(nn.Linear):
    """A linear map, perhaps with a ReLU after it, that hands large float32 searches to oneDNN.

    PyTorch's default, MKL, takes more than twice as long on AMD processors. oneDNN first compiles a kernel for each
    shape, which small inputs would not repay.
    """

    FEWEST_PRODUCTS = 2**23

    def forward(self, input: Tensor, relu: bool = False) -> Tensor:
        plain = input.device.type == "cpu" and input.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        large = input.numel() * self.out_features >= self.FEWEST_PRODUCTS
        if torch.is_inference_mode_enabled() and plain and large and torch.backends.mkldnn.is_available():
            return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "relu" if relu else "none", [], "")
        output = super().forward(input)
        return output.relu() if relu else output


def working(x: Tensor) -> Tensor:
    """Return `x` in the precision of matrix products. On a CPU, an operation on mixed precisions is slow."""
    kind = x.device.type
    return x.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else x


def attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, dropout: Dropout) -> Tensor:
    """Attend with a learned bias and no scaling of scores.

    Args:
        queries: `[batch, heads, queries, head width]`.
        keys: `[batch, heads, keys, head width]`, like `values`.
        bias: Broadcasts to `[batch, heads, queries, keys]`; minus infinity hides a key.

    Returns:
        `[batch, queries, heads * head width]`.
    """
    scores = queries @ keys.transpose(-1, -2)
    weights = (scores + bias.to(scores.dtype)).softmax(-1)
    return (dropout(weights) @ values).transpose(1, 2).flatten(2)


def recency_slopes(heads: int, distances: int) -> Tensor:
    """Return a first attention bias, `[distances, heads]`, that falls by 0.02 to 1 an item, depending on the head."""
    return -torch.arange(distances)[:, None] * torch.logspace(-1.7, 0, heads)
