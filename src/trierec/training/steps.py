"""One optimizer step, in one process or in several."""

import inspect
import math
import time
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from trierec.config.settings import TrainingSettings
from trierec.devices import seeded, uses_bfloat16
from trierec.scorers.batch import Batch
from trierec.training import processes
from trierec.training.batching import Batches
from trierec.training.optimizers import make_optimizers


class Stepper:
    """Takes optimizer steps on a module whose `forward` gives the loss of a batch.

    Several processes divide each batch's rows among them, so that the step is the one that one process would take.
    """

    def __init__(self, model: nn.Module, settings: TrainingSettings) -> None:
        self.model, self.settings, self._loss = model, settings, model
        self.device = next(model.parameters()).device
        self.bfloat16 = uses_bfloat16(settings.precision, self.device)
        dtype = torch.bfloat16 if self.bfloat16 else torch.float32
        self.optimizers = make_optimizers(
            model, settings.optimizer, settings.learning_rate, settings.weight_decay, dtype, settings.embedding_rate
        )
        if processes.count() > 1:
            # Buffers never change in training. The option that says so has had two names.
            renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
            no_buffers: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
            self._loss = DistributedDataParallel(model, find_unused_parameters=True, **no_buffers)

    def __call__(self, batch: Batch, rate: float) -> float:
        """Take one step and return its loss. Weights are left alone if the loss or its gradient is not finite."""
        batch, weight = batch.share(processes.rank(), processes.count())
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            loss = weight * self._loss(batch.to(self.device))
        self.model.zero_grad()
        loss.backward()
        if not nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip, foreach=True).isfinite():
            return math.nan
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * group.get("gain", 1.0)
            optimizer.step()
        return processes.mean(loss)

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        """Return the weights and each optimizer's state, by group."""
        groups = {"weights": self.model.state_dict()}
        for number, optimizer in enumerate(self.optimizers):
            states = optimizer.state_dict()["state"].items()
            groups[f"optimizer-{number}"] = {f"{key}/{name}": own[name] for key, own in states for name in own}
        return groups

    def restore(self, groups: dict[str, dict[str, Tensor]]) -> None:
        """Go back to what `tensors` returned."""
        self.model.load_state_dict(groups["weights"])
        for number, optimizer in enumerate(self.optimizers):
            states: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for path, each in groups[f"optimizer-{number}"].items():
                key, _, name = path.partition("/")
                states[int(key)][name] = each
            optimizer.load_state_dict(optimizer.state_dict() | {"state": states})


def seconds_per_step(model: nn.Module, batcher: Batches, settings: TrainingSettings, span: float = 1.0) -> float:
    """Time steps for about `span` seconds, and leave the weights and the random state as they were."""
    step, seconds = Stepper(model.train(), settings), list[float]()
    with seeded(0, device=step.device):
        while processes.from_leader(lambda: len(seconds) < 3 or (len(seconds) < 30 and sum(seconds[1:]) < span)):
            started = time.perf_counter()
            step(batcher.batch(len(seconds) % batcher.steps_per_epoch), rate=0.0)
            seconds.append(time.perf_counter() - started)
    return float(np.mean(seconds[1:]))
