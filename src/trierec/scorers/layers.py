"""Small pieces that all networks use."""

from typing import Any

import torch
from torch import Tensor, nn

FEWEST_PRODUCTS = 2**23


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
    """A linear map, perhaps with a ReLU after it, that hands large float32 products to oneDNN.

    PyTorch's default, MKL, takes more than twice as long on AMD processors. oneDNN first compiles a kernel for each
    shape, which small inputs would not repay.
    """

    def forward(self, input: Tensor, relu: bool = False) -> Tensor:
        if not suits_onednn(input, self.out_features):
            output = super().forward(input)
        elif torch.is_grad_enabled():
            output = _OneDnnLinear.apply(input, self.weight, self.bias)
        else:
            return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "relu" if relu else "none", [], "")
        return output.relu() if relu else output


def suits_onednn(rows: Tensor, columns: int) -> bool:
    """Tell whether oneDNN should multiply some rows with a matrix of so many columns."""
    plain = rows.device.type == "cpu" and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return plain and rows.numel() * columns >= FEWEST_PRODUCTS and torch.backends.mkldnn.is_available()


def times_transposed(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right.T + bias` by the faster library, for use where no gradient is taken."""
    if suits_onednn(left, len(right)):
        return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
    return nn.functional.linear(left, right, bias)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(input, weight)
        return times_transposed(input, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (input, weight), rows = context.saved_tensors, gradient.flatten(0, -2)
        by_input = times_transposed(gradient, weight.T) if context.needs_input_grad[0] else None
        return (
            by_input,
            times_transposed(rows.T, input.flatten(0, -2).T),
            rows.sum(0) if context.needs_input_grad[2] else None,
        )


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
