"""Compiling the evidence's code in a second process, while the first one reads the log and trains its networks."""

import os
import subprocess
import sys
from functools import cache

import numpy as np

from trierec.config.settings import Settings
from trierec.data.sequences import Sequences
from trierec.evidence.live_counts import LiveCounts
from trierec.evidence.neighbours import Neighbours
from trierec.evidence.reading import read_counts
from trierec.jit import awaits_cache
from trierec.scorers.catalogue import Catalogue
from trierec.scorers.history import NOTHING, histories_in


@cache
def compile_ahead() -> subprocess.Popen | None:
    """Start that process if the code is not compiled yet. Nothing waits for it, since it only fills Numba's cache."""
    if (os.cpu_count() or 1) < 2 or not awaits_cache(read_counts):
        return None
    nowhere = subprocess.DEVNULL
    return subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=nowhere, stdout=nowhere, stderr=nowhere)


def ask_a_tiny_shop() -> None:
    """Call the kernels as a training will."""
    events, catalogue = Sequences.of([[0, 1]]), Catalogue(np.ones(2, np.int64), content=np.eye(2, dtype=np.float32))
    (history,), counts = histories_in(events), LiveCounts(Settings(), catalogue)
    counts.fit(events)
    counts.read(history, NOTHING, None, NOTHING)
    neighbours = Neighbours(Settings(), catalogue)
    neighbours.shortlist(neighbours.read(history), 1, NOTHING)


if __name__ == "__main__":
    ask_a_tiny_shop()
