"""The training loop that every model shares."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from trierec.config.settings import TrainingSettings
from trierec.errors import TrieRecError
from trierec.progress import Progress, silent
from trierec.training.batching import Batcher
from trierec.training.devices import seeded, uses_bfloat16
from trierec.training.optimizers import make_optimizers

logger = logging.getLogger(__name__)

MOST_ROUNDS = 20


@dataclass(frozen=True)
class Plan:
    """One part's training: its name, its number of steps, and the settings with its own rates filled in."""

    name: str
    steps: int
    settings: TrainingSettings
    seed: int = 0

    def rate(self, step: int) -> float:
        """Return the learning rate of a step: a linear rise, then a linear fall."""
        rise = max(round(self.settings.warmup * self.steps), 1)
        return self.settings.learning_rate * min((step + 1) / rise, (self.steps - step) / max(self.steps - rise, 1))


class Stepper:
    """Takes optimizer steps on a module whose `forward` gives the loss of a batch."""

    def __init__(self, model: nn.Module, settings: TrainingSettings) -> None:
        self.model, self.settings = model, settings
        self.device = next(model.parameters()).device
        self.bfloat16 = uses_bfloat16(settings.precision, self.device)
        dtype = torch.bfloat16 if self.bfloat16 else torch.float32
        self.optimizers = make_optimizers(
            model, settings.optimizer, settings.learning_rate, settings.weight_decay, dtype
        )

    def __call__(self, batch: Any, rate: float) -> float:
        """Take one step and return its loss. Weights are left alone if the loss or its gradient is not finite."""
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            loss = self.model(batch.to(self.device))
        self.model.zero_grad()
        loss.backward()
        if not nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip, foreach=True).isfinite():
            return math.nan
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
        return loss.item()


def seconds_per_step(model: nn.Module, batcher: Batcher, settings: TrainingSettings) -> float:
    """Time steps for about a second, and leave the weights and the random state as they were."""
    step, seconds = Stepper(model.train(), settings), []
    with seeded(0, device=step.device):
        while len(seconds) < 3 or (len(seconds) < 30 and sum(seconds[1:]) < 1):
            started = time.perf_counter()
            step(batcher.batch(len(seconds) % batcher.steps_per_epoch), rate=0.0)
            seconds.append(time.perf_counter() - started)
    return float(np.mean(seconds[1:]))


def train(
    model: nn.Module,
    batcher: Batcher,
    plan: Plan,
    validate: Callable[[], np.ndarray] | None = None,
    progress: Progress = silent,
    stop_at: int | None = None,
) -> list[dict[str, Any]]:
    """Train a model and leave it, in evaluation mode, with the weights of its best round.

    A round is an epoch, or several in a long run. Validation is on a sample of users, so a later round takes the
    place of the best unless it is worse by more than the standard error of their difference.

    Args:
        model: Its `forward` gives the loss of a batch.
        validate: Returns each validation user's NDCG@10. Without it, the last round is kept.
        stop_at: End after this step of the plan, to repeat a run whose best round is known.

    Returns:
        One record per round; `best` marks the one that was kept.

    Raises:
        TrieRecError: The loss stopped being finite.
    """
    step, steps = Stepper(model, plan.settings), stop_at or plan.steps
    length = batcher.steps_per_epoch * math.ceil(plan.steps / batcher.steps_per_epoch / MOST_ROUNDS)
    records: list[dict[str, Any]] = []
    best, leader, weights = 0, None, {}
    for first in range(0, steps, length):
        last, losses, started = min(first + length, steps), [], time.perf_counter()
        model.train()
        with seeded(plan.seed, first, device=step.device):
            for number in range(first, last):
                losses.append(step(batcher.batch(number), plan.rate(number)))
                if not math.isfinite(losses[-1]):
                    raise TrieRecError(
                        f"The loss of {plan.name} is not finite at step {number + 1}. Lower the learning rate."
                    )
                progress(f"Training {plan.name}", number + 1, steps)
        record = {"part": plan.name, "step": last, "epoch": last / batcher.steps_per_epoch, "loss": np.mean(losses)}
        record["seconds"] = time.perf_counter() - started
        model.eval()
        scores = validate() if validate else np.zeros(1)
        record["validation_ndcg@10"] = float(scores.mean()) if validate else None
        logger.debug("%s", record)
        if leader is None or not _worse(scores, leader):
            best, weights = len(records), {name: each.clone() for name, each in model.state_dict().items()}
        if leader is None or scores.mean() > leader.mean():
            leader = scores
        records.append(record)
    model.load_state_dict(weights)
    model.eval()
    return [record | {"best": number == best} for number, record in enumerate(records)]


def _worse(scores: np.ndarray, leader: np.ndarray) -> bool:
    difference = scores - leader
    return bool(difference.mean() < -difference.std() / math.sqrt(len(difference)))
