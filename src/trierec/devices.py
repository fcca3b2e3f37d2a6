"""Where and in what precision to compute, and seeding that leaves the caller's random state alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from trierec.errors import TrieRecError


def pick_device(name: str = "auto") -> torch.device:
    """Return the named device; `auto` is CUDA if there is one."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError, ImportError):
        raise TrieRecError(f"The device {name!r} is not available here. Use auto or cpu.") from None


def check_trainable(device: torch.device) -> None:
    """Refuse Apple's GPUs, which lack float64 and some of the operations that training needs."""
    if device.type == "mps":
        raise TrieRecError("A model cannot be trained on the device 'mps'. Use auto or cpu.")


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """Say whether to train in bfloat16. Without instructions for it, it is far slower than float32."""
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def seeded(*seeds: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed PyTorch from several numbers for the length of a block."""
    seed = int(np.random.SeedSequence(seeds).generate_state(1)[0])
    on_cuda = device is not None and device.type == "cuda"
    with torch.random.fork_rng(devices=[device] if on_cuda else []):
        torch.default_generator.manual_seed(seed)
        if on_cuda:
            # This seeds only the current GPU, which need not be the one that was named.
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield
