"""Learning how to weigh the evidence: the weighting under which the answers of some examples are likeliest."""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from trierec.config.settings import Settings
from trierec.devices import seeded
from trierec.progress import Progress
from trierec.ranking.candidates import LIFT
from trierec.ranking.weighting import Weighting
from trierec.training.examples import Example
from trierec.training.optimizers import Muon

TASK = "Learning the weighting"
BATCH, RATE, DECAY, FEWEST_STEPS = 64, 6e-3, 0.1, 100

TRUST, BOOST = 0.5, 2.0
"""Learning starts from the backbone's probabilities to this power, and from this logarithm of a candidate's factor."""


class WeightingNetwork(nn.Module):
    """A `Weighting` while it learns."""

    columns: Tensor
    ranges: Tensor

    def __init__(self, columns: Tensor, ranges: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("ranges", ranges)
        self.hidden = nn.Sequential(nn.Linear(len(columns), width), nn.SiLU(), nn.Linear(width, width // 2), nn.SiLU())
        self.output, self.direct = nn.Linear(width // 2, 1), nn.Linear(len(columns), 1, bias=False)
        self.relative = nn.Linear(len(columns), width, bias=False)
        for parameter in (*self.output.parameters(), self.direct.weight, self.relative.weight):
            nn.init.zeros_(parameter)

    @classmethod
    def for_examples(cls, examples: list[Example], names: list[str], width: int) -> Self:
        """Return an untrained network that reads the features which vary among some examples."""
        sample = [each.features[1:] for each in examples[:: len(examples) // 3000 + 1]]
        features = torch.from_numpy(np.concatenate(sample)).float() if sum(map(len, sample)) else torch.zeros(1, 1)
        low, high = features.aminmax(dim=0)
        # The lift says what the backbone's score does, without a jump where it is not known.
        read = [bool(column) and not names[column].endswith("below the best") for column in range(len(low))]
        columns = ((high > low) & torch.tensor(read)).nonzero()[:, 0]
        ranges = torch.stack([low, high, features.mean(0), features.std(0, correction=0).maximum((high - low) / 20)])
        self, lift = cls(columns, ranges[:, columns], width), columns == names.index(LIFT)
        self.direct.weight.data[0, lift] = (TRUST - 1) * self.ranges[3, lift]
        self.output.bias.data += BOOST
        return self

    @classmethod
    def of(cls, weighting: Weighting, names: list[str]) -> Self:
        """Return a trained weighting, to learn on."""
        tensors = {name: torch.tensor(each) for name, each in weighting.arrays.items()}
        self = cls(torch.from_numpy(weighting.columns_in(names)), tensors["ranges"], len(tensors["hidden.0.bias"]))
        self.load_state_dict(tensors, strict=False)
        return self

    def trained(self, names: list[str]) -> Weighting:
        """Return it as it ranks, given the names of all features."""
        arrays = {name: each.numpy() for name, each in self.state_dict().items()}
        return Weighting([names[column] for column in self.columns.tolist()], arrays)

    def forward(self, examples: list[Example]) -> Tensor:
        """Return the logit of each place, `[examples, places]`; minus infinity in padding."""
        lengths = torch.tensor([len(each.prior) for each in examples])
        x = self._scaled(np.concatenate([each.features for each in examples]))
        shifts = self.relative(x[lengths.cumsum(0) - lengths].clamp(min=-2))
        inner = self.hidden[0](x) + shifts.repeat_interleave(lengths, 0)
        real = torch.arange(int(lengths.max())) < lengths[:, None]
        factors = torch.zeros(real.shape).masked_scatter(real, self.output(self.hidden[1:](inner)) + self.direct(x))
        factors[:, 0] = 0
        return _padded([each.prior for each in examples], -math.inf) + factors

    def _scaled(self, features: np.ndarray) -> Tensor:
        low, high, mean, deviation = self.ranges
        chosen = torch.from_numpy(features.take(self.columns.numpy(), 1)).float()
        return chosen.clamp_(low, high).sub_(mean).div_(deviation)


def fit_weighting(
    examples: list[Example],
    names: list[str],
    settings: Settings,
    seed: int,
    progress: Progress,
    start: Weighting | None = None,
    rate: float = 1.0,
) -> Weighting:
    """Train on the likelihood of the answers and, where users repeat, also on that of the new items among the new.

    Args:
        names: Those of the examples' features.
        start: The weighting to go on from, for half as many epochs and at `rate` times the learning rate.
    """
    with seeded(seed):
        width = settings.evidence.width
        network = WeightingNetwork.of(start, names) if start else WeightingNetwork.for_examples(examples, names, width)
        if examples and len(network.columns):
            steps = round(settings.evidence.epochs * len(examples) / BATCH)
            steps = max(steps // 2, 1) if start else max(steps, FEWEST_STEPS)
            _train(network, examples, steps, rate * RATE, bool(settings.ensemble.habits), progress)
    return network.requires_grad_(False).trained(names)


def _train(
    network: WeightingNetwork, examples: list[Example], steps: int, rate: float, habits: bool, progress: Progress
) -> None:
    matrices: list[Any] = [network.hidden[0].weight, network.hidden[2].weight, network.relative.weight]
    others = [each for each in network.parameters() if not any(each is matrix for matrix in matrices)]
    optimizers = [
        torch.optim.AdamW(others, rate, weight_decay=DECAY, fused=True),
        Muon(matrices, rate, DECAY, torch.float32),
    ]
    order = torch.cat([torch.randperm(len(examples)) for _ in range(math.ceil(steps * BATCH / len(examples)))])
    for step, rows in enumerate(order.split(BATCH)[:steps]):
        batch = [examples[row] for row in rows.unique().tolist()]
        logits, targets = network(batch), _padded([each.targets for each in batch], 0)
        loss = _cross_entropy(logits, targets * torch.tensor([[each.weight] for each in batch]))
        if habits:
            unseen = _padded([each.unseen for each in batch], False)
            loss = loss + _cross_entropy(logits.masked_fill(~unseen, -torch.inf), targets * unseen)
        network.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = rate * min((step + 1) / 20, 1 - step / steps)
            optimizer.step()
        progress(TASK, step + 1, steps)


def _padded(rows: list[np.ndarray], value: float) -> Tensor:
    table = np.full((len(rows), max(map(len, rows))), value, rows[0].dtype)
    for row, own in zip(table, rows, strict=True):
        row[: len(own)] = own
    return torch.from_numpy(table)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return -(logits.log_softmax(1).masked_fill(targets == 0, 0) * targets).sum() / len(logits)
