"""Several processes that train one model, as `torchrun` starts them. Alone, a process is its own leader."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

T = TypeVar("T")

PATIENCE = timedelta(hours=2)
"""How long the others wait while the leader evaluates."""


@contextmanager
def joined(device: str) -> Iterator[None]:
    """Join the other processes for the length of a block, if `torchrun` started this one."""
    if not distributed.is_torchelastic_launched():
        yield
        return
    on_cuda = device != "cpu" and torch.cuda.is_available()
    if on_cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if on_cuda else "gloo", timeout=PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def count() -> int:
    """Return the number of processes."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    """Return this process's number. The leader has 0."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def from_leader(decide: Callable[[], T]) -> T:
    """Call a function in the leader alone and return its result in all, so that all go on alike."""
    box: list[Any] = [None if rank() else decide()]
    if count() > 1:
        distributed.broadcast_object_list(box)
    return box[0]


def mean(value: torch.Tensor) -> float:
    """Return the mean of a number over the processes."""
    total = value.detach().clone()
    if count() > 1:
        distributed.all_reduce(total)
    return total.item() / count()
