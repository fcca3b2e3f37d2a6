"""How the default networks read a history: each run of repeats once, and its pauses in a few classes."""

import numpy as np

from trierec.data.sequences import Sequences

_MINUTE, _HOUR, _DAY = 60.0, 3600.0, 86_400.0

EDGES = np.array([0.5, 5, 20, _MINUTE, 5 * _MINUTE, _HOUR / 2, 6 * _HOUR, 2 * _DAY, 7 * _DAY, 30 * _DAY, 180 * _DAY])
"""The seconds at which one class of pause ends and the next begins."""

PAUSES = len(EDGES) + 2
"""The number of classes. The first is for a pause that is not known."""

TYPES = 8
"""The most frequent types of event are told apart."""


def pause_classes(seconds: np.ndarray) -> np.ndarray:
    """Return the class of each pause. A history that is given without times has one second between its events."""
    return np.where((seconds >= 0) & (seconds != 1), EDGES.searchsorted(seconds, "right") + 1, 0)


def without_runs(events: Sequences) -> Sequences:
    """Return the events that differ from the one before, in their item or their type."""
    types = events.event_types
    differs = (np.diff(events.items, prepend=-1) != 0) | (np.diff(types, prepend=0) != 0)
    return events.where(differs | (events.positions == 0))


def window_start(lengths: np.ndarray, slots: int) -> np.ndarray:
    """Return the first of so many events that a network reads, if it reads up to `slots`.

    The start moves in strides. Until it does, a new event leaves what was computed for the earlier ones as it is.
    """
    stride = max(slots // 5, 1)
    return (np.maximum(lengths - slots, 0) + stride - 1) // stride * stride
