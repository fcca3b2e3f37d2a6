"""The one callback through which the library reports progress."""

import sys
from collections.abc import Callable
from typing import Any

Progress = Callable[[str, int, int], None]
"""Called with the name of a task, the units done and the units in all."""


def silent(task: str, done: int, total: int) -> None:
    """Ignore progress."""


_bars: dict[str, Any] = {}


def in_notebook(task: str, done: int, total: int) -> None:
    """Draw a bar for each task if this is a Jupyter notebook, and nothing anywhere else."""
    if "ipykernel" not in sys.modules:
        return
    from tqdm import tqdm

    if task not in _bars or done < _bars[task].n or total != _bars[task].total:
        _bars[task] = tqdm(desc=task, total=total, file=sys.stdout, bar_format="{l_bar}{bar:30}| {elapsed}<{remaining}")
    _bars[task].update(done - _bars[task].n)
    if done >= total:
        _bars.pop(task).close()
