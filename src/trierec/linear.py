"""Linear maps that hand large float32 products to oneDNN.

PyTorch's default, MKL, does not use AVX-512 on AMD processors, and takes more than twice as long there. With AVX2
alone, and on Intel's processors, MKL is the faster. oneDNN first compiles a kernel for each shape, which small inputs
would not repay.
"""

from typing import Any

import torch
from torch import Tensor, nn

FEWEST_PRODUCTS = 2**23
ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() != "AVX2"
    and "Intel" not in torch.cpu.get_capabilities().get("cpu_name", "")
)


class Linear(nn.Linear):
    """A linear map, perhaps with a ReLU after it."""

    def forward(self, input: Tensor, relu: bool = False) -> Tensor:
        return linear(input, self.weight, self.bias, relu)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """Return `input @ weight.T + bias` by the faster library."""
    if not suits_onednn(input, len(weight)):
        output = nn.functional.linear(input, weight, bias)
    elif torch.is_grad_enabled():
        output = _OneDnnLinear.apply(input, weight, bias)
    else:
        return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "relu" if relu else "none", [], "")
    return output.relu() if relu else output


def suits_onednn(rows: Tensor, columns: int) -> bool:
    """Tell whether oneDNN should multiply some rows with a matrix of so many columns."""
    plain = rows.device.type == "cpu" and rows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return ONEDNN and plain and rows.numel() * columns >= FEWEST_PRODUCTS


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
