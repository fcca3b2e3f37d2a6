"""The peers' own virtual environment, and the conditions under which every timed command runs."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}
"""trierec has glibc keep freed memory, so that each batch does not fault in fresh pages. The peers get that too."""


def install(folder):
    """Return the environment's Python. It is made afresh unless it has exactly the pinned requirements."""
    python, wanted, installed = folder / "bin" / "python", HERE / "requirements.txt", folder / "requirements.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", "-r", wanted], check=True)
        installed.write_text(wanted.read_text())
    return python


def run_timed(command, what, variables=None):
    """Run a command with one thread and no GPU, and return its processor minutes."""
    variables = os.environ | ONE_THREAD | {"CUDA_VISIBLE_DEVICES": ""} | (variables or {})
    with subprocess.Popen(command, env=variables) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{what} failed.")
    return round((usage.ru_utime + usage.ru_stime) / 60, 2)


def machine():
    import torch

    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return {
        "processor": f"{names[0] if names else platform.machine()}, {torch.backends.cpu.get_cpu_capability()}",
        "threads": 1,
        "allocator": "tcmalloc" if "tcmalloc" in os.environ.get("LD_PRELOAD", "") else "system",
    }
