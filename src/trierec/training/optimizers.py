"""AdamW, and Muon for the matrices of a network's layers."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

WHOLE, BAND = 512, 128
"""A matrix with more than `WHOLE` rows and columns is treated in bands of rows, since the cost is cubic."""


class Muon(torch.optim.Optimizer):
    """Momentum whose update is made nearly orthogonal (Jordan and others, 2024), scaled to share AdamW's rate.

    PyTorch's own always works in bfloat16 and one matrix at a time, which is slow on most CPUs.
    """

    def __init__(self, matrices: list[nn.Parameter], rate: float, decay: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": decay, "momentum": 0.9})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                if matrix.grad is not None:
                    momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
                    update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 1 - group["momentum"]), group["momentum"])
                    wide = (matrix, update) if matrix.shape[0] <= matrix.shape[1] else (matrix.T, update.T)
                    bands = math.ceil(len(wide[0]) / BAND) if len(wide[0]) > WHOLE else 1
                    for pair in zip(*(each.chunk(bands) for each in wide), strict=True):
                        by_shape[pair[0].shape].append(pair)
            for shape, pairs in by_shape.items():
                updates = orthogonalise(torch.stack([update for _, update in pairs]).to(self.dtype)).float()
                for (matrix, _), update in zip(pairs, updates, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.add_(update, alpha=-group["lr"] * 0.2 * shape[1] ** 0.5)


def orthogonalise(x: Tensor) -> Tensor:
    """Bring the singular values of wide matrices, `[count, rows, columns]`, near 1 by Newton-Schulz steps."""
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(4):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def make_optimizers(
    model: nn.Module, name: str, rate: float, decay: float, dtype: torch.dtype = torch.float32, gain: float = 1.0
) -> list[torch.optim.Optimizer]:
    """Return the optimizers that together cover a model. Only linear maps and embeddings decay.

    The embeddings' group is marked with the `gain` by which its rate is to be multiplied. It decays no faster for that.
    """
    linear = [module.weight for module in model.modules() if isinstance(module, nn.Linear)]
    tables = [module.weight for module in model.modules() if isinstance(module, nn.Embedding)]
    # Tied weights are stepped once.
    tables = list(dict.fromkeys(tables))
    linear = [each for each in linear if not any(each is table for table in tables)]
    matrices = {id(each) for each in linear + tables}
    rest = [each for each in model.parameters() if id(each) not in matrices]
    use_muon = name == "muon" and bool(linear)
    groups: list[dict[str, Any]] = [{"params": tables, "gain": gain, "weight_decay": decay / gain}]
    groups += [{"params": [] if use_muon else linear}, {"params": rest, "weight_decay": 0.0}]
    adamw = torch.optim.AdamW(groups, lr=rate, betas=(0.9, 0.98), weight_decay=decay, fused=True)
    return [adamw, Muon(linear, rate, decay, dtype)] if use_muon else [adamw]  # type: ignore[arg-type]
