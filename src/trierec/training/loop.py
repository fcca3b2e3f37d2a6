"""The training loop that every model shares."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import nn

from trierec.config.settings import TrainingSettings
from trierec.devices import seeded
from trierec.errors import TrieRecError
from trierec.progress import Progress, silent
from trierec.scorers.base import copied
from trierec.training import processes
from trierec.training.batching import Batches
from trierec.training.checkpoints import Checkpoints, State
from trierec.training.steps import Stepper

logger = logging.getLogger(__name__)

MOST_ROUNDS = 20

CHECKPOINT_SECONDS = 60
"""A checkpoint is written after each round, and this often within one."""

Validate = Callable[[], np.ndarray]
"""Returns each validation user's NDCG@10."""


@dataclass(frozen=True)
class Plan:
    """One scorer's training: its name, its number of steps, and the settings with its own rates filled in."""

    name: str
    steps: int
    settings: TrainingSettings
    seed: int = 0

    def rate(self, step: int) -> float:
        """Return the learning rate of a step: a linear rise, then a linear fall."""
        rise = max(round(self.settings.warmup * self.steps), 1)
        return self.settings.learning_rate * min((step + 1) / rise, (self.steps - step) / max(self.steps - rise, 1))


def train(
    model: nn.Module,
    batcher: Batches,
    plan: Plan,
    validate: Validate | None = None,
    progress: Progress = silent,
    checkpoints: Checkpoints | None = None,
    state: State | None = None,
) -> list[dict[str, Any]]:
    """Train a model and leave it, in evaluation mode, with the weights of its best round.

    A round is an epoch, or several in a long run. Validation is on a sample of users, so a later round takes the
    place of the best unless it is worse by more than the standard error of their difference. A step's batch and its
    random numbers follow from its number, so a run that goes on from a checkpoint ends as an unbroken one does.

    Args:
        model: Its `forward` gives the loss of a batch.
        validate: Without it, the last round is kept.
        checkpoints: Where to keep the state.
        state: The checkpoint to go on from.

    Returns:
        One record per round; `best` marks the one that was kept.

    Raises:
        TrieRecError: The loss stopped being finite.
    """
    state = state or State(plan.steps)
    if not state.finished:
        _take_steps(Stepper(model.train(), plan.settings), batcher, plan, state, validate, progress, checkpoints)
        _finish(state, plan, checkpoints)
    model.load_state_dict(state.tensors["best"])
    model.eval()
    return [record | {"best": number == state.best} for number, record in enumerate(state.records)]


def _take_steps(
    step: Stepper,
    batcher: Batches,
    plan: Plan,
    state: State,
    validate: Validate | None,
    progress: Progress,
    checkpoints: Checkpoints | None,
) -> None:
    if state.step:
        step.restore(state.tensors)
    length = batcher.steps_per_epoch * math.ceil(plan.steps / batcher.steps_per_epoch / MOST_ROUNDS)
    steps, written = plan.steps, time.monotonic()
    while state.step < steps:
        started = time.perf_counter()
        with seeded(plan.seed, state.step, processes.rank(), device=step.device):
            loss = step(batcher.batch(state.step), plan.rate(state.step))
        if not math.isfinite(loss):
            raise _diverged(state, plan, checkpoints)
        state.losses.append(loss)
        state.step, state.seconds = state.step + 1, state.seconds + time.perf_counter() - started
        if ended := state.step % length == 0 or state.step == steps:
            _end_round(step.model, state, plan.name, state.step / batcher.steps_per_epoch, validate)
        if checkpoints and state.step < steps and (ended or time.monotonic() - written > CHECKPOINT_SECONDS):
            checkpoints.write(plan.name, replace(state, tensors=state.tensors | step.tensors()))
            written = time.monotonic()
        progress(f"Training {plan.name}", state.step, steps)


def _end_round(model: nn.Module, state: State, name: str, epoch: float, validate: Validate | None) -> None:
    scores = np.zeros(1)
    if validate:
        model.eval()
        scores = processes.from_leader(validate)
        model.train()
    if state.leader is None or not _worse(scores, np.array(state.leader)):
        state.best = len(state.records)
        state.tensors["best"] = {key: copied(each) for key, each in model.state_dict().items()}
    if state.leader is None or scores.mean() > np.mean(state.leader):
        state.leader = scores.tolist()
    record = {"part": name, "step": state.step, "epoch": epoch, "loss": np.mean(state.losses), "seconds": state.seconds}
    state.records.append(record | {"validation_ndcg@10": float(scores.mean()) if validate else None})
    state.losses, state.seconds = [], 0.0
    logger.debug("%s", state.records[-1])


def _finish(state: State, plan: Plan, checkpoints: Checkpoints | None) -> None:
    if checkpoints:
        checkpoints.write(plan.name, replace(state, finished=True, tensors={"best": state.tensors["best"]}))


def _diverged(state: State, plan: Plan, checkpoints: Checkpoints | None) -> TrieRecError:
    message = f"The loss of {plan.name} is not finite at step {state.step + 1}. Lower the learning rate."
    if checkpoints and state.records:
        _finish(state, plan, checkpoints)
        message += (
            f"\nIts best weights, of step {state.records[state.best]['step']}, are kept in {checkpoints.folder}: "
            "the same command with --resume goes on with them."
        )
    return TrieRecError(message)


def _worse(scores: np.ndarray, leader: np.ndarray) -> bool:
    difference = scores - leader
    return bool(difference.mean() < -difference.std() / math.sqrt(len(difference)))
