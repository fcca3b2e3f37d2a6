"""Several processes that train one model, as `torchrun` starts them. Alone, a process is its own leader."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import distributed

from trierec import __version__
from trierec.config.settings import Settings
from trierec.data.dataset import Dataset
from trierec.data.frames import TEXT
from trierec.devices import uses_bfloat16
from trierec.errors import TrieRecError
from trierec.semantic_ids.content import Content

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


def require_same_start(dataset: Dataset, content: Content, settings: Settings, seed: int, device: torch.device) -> None:
    """Refuse in every process unless all have the same inputs. Otherwise they would average unrelated gradients."""
    if count() == 1:
        return
    items = pd.util.hash_pandas_object(dataset.items.astype(TEXT), index=False).to_numpy()
    events = (getattr(dataset.split.sequences, name) for name in ("times", "types", "context"))
    own = {
        "release of trierec": __version__,
        "settings": settings.model_dump_json(),
        "seed": seed,
        "training.precision": uses_bfloat16(settings.training.precision, device),
        "catalogue": _digest(items, content.vectors, content.codes),
        "events": (dataset.summary["fingerprint"], _digest(*events)),
    }
    every: list[Any] = [None] * count()
    distributed.all_gather_object(every, own)
    for number, theirs in enumerate(every):
        if differing := [name for name in own if theirs.get(name) != every[0].get(name)]:
            raise TrieRecError(
                f"Process {number} differs from the first in its {' and '.join(differing)}. "
                "Give every host the same files and command, and set training.precision if their hardware differs."
            )


def _digest(*arrays: np.ndarray | None) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()


def mean(value: torch.Tensor) -> float:
    """Return the mean of a number over the processes."""
    total = value.detach().clone()
    if count() > 1:
        distributed.all_reduce(total)
    return total.item() / count()
