"""The compiled layers that read a history. What they found for its earlier events is kept, and not computed again."""

from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from trierec.jit import exact_kernel, kernel
from trierec.kernels.layers import Arrays, Transformer, add, extend, linear, matrix, transformer, under
from trierec.kernels.shortlists import place_of
from trierec.scorers.history import History
from trierec.scorers.pace import EDGES, PAUSES, TYPES

ITEM, TYPE, GAP = range(3)

MOST_BYTES = 2**25
"""What a network keeps of the histories that it read last."""

LOOK_BACK = 4
"""A history is looked for without its newest events, up to so many."""


class Circumstances(NamedTuple):
    """The arrays of `networks.circumstances.Circumstances`. For a network without them, they add nothing."""

    types: np.ndarray
    gaps: np.ndarray
    waits: np.ndarray
    tokens: np.ndarray
    context: np.ndarray
    up: np.ndarray
    down: np.ndarray


class Encoder:
    """Any number of threads may use it.

    Args:
        tokens: Each item's token.
        paths: The node at each depth of each item, and `tre` the bias by the depth of two items' common ancestor.
    """

    def __init__(
        self, arrays: Arrays, temperature: float, tokens: np.ndarray, paths: np.ndarray, tre: np.ndarray
    ) -> None:
        self._network, self._temperature, self._items = transformer(arrays), temperature, (tokens, paths, tre)
        own, width = under(arrays, "circumstances."), tokens.shape[1]
        self._timely, self._circumstances = bool(own), _circumstances(own, width)
        self._kept: OrderedDict[bytes, tuple[np.ndarray, np.ndarray]] = OrderedDict()
        self._nothing = np.zeros((len(self._network.norms), 0, 2 * width), np.float32), np.zeros((1, width), np.float32)
        self._room = MOST_BYTES // (4 * len(self._network.norms) * len(self._network.recency) * 2 * width)

    def read(self, history: History) -> tuple[np.ndarray, np.ndarray]:
        """Return the vector that predicts after a history, and the items that were read for it."""
        events, wait = _window(*history[:4], len(self._network.recency), self._timely)
        key, size, kept = events.tobytes(), events.strides[0], self._kept
        for end in range(len(key), max(len(key) - (LOOK_BACK + 1) * size, 0), -size):
            if (found := kept.pop(key[:end], None)) is not None:
                break
        request = (self._circumstances, wait, history.context, self._temperature)
        memory, newest, state = _state(self._network, *self._items, events, *(found or self._nothing), *request)
        kept[key] = memory, newest
        if len(kept) > self._room:
            with suppress(KeyError):
                kept.popitem(last=False)
        return state, events[:, ITEM].copy()


def _circumstances(own: Arrays, width: int) -> Circumstances:
    if not own:
        rows = [np.zeros((each, width), np.float32) for each in (TYPES, PAUSES, PAUSES, 1, width + 1)]
        return Circumstances(*rows[:3], np.zeros(0, np.int64), rows[3], rows[4], rows[4])  # type: ignore[call-arg]
    tables = (
        np.array(own[name]) for name in ("types.weight", "gaps.weight", "waits.weight", "tokens", "context.weight")
    )
    return Circumstances(*tables, matrix(own, "up"), matrix(own, "down"))  # type: ignore[call-arg]


@exact_kernel
def _pause_class(seconds: float) -> int:
    if not seconds >= 0 or seconds == 1:
        return 0
    found = 1
    for edge in EDGES:
        found += edge <= seconds
    return found


@exact_kernel
def _window(
    items: np.ndarray, times: np.ndarray, types: np.ndarray, at: float, slots: int, timely: bool
) -> tuple[np.ndarray, int]:
    """Return what `circumstances.reading` does: the events that are read, and the class of the pause after them."""
    events, count, time = np.empty((len(items), 3), np.int64), 0, np.nan
    for event, item in enumerate(items):
        if not (timely and event and item == items[event - 1] and types[event] == types[event - 1]):
            events[count, ITEM], events[count, TYPE] = item, min(types[event], TYPES - 1)
            events[count, GAP], count, time = _pause_class(times[event] - time), count + 1, times[event]
    stride = max(slots // 5, 1) if timely else 1
    return events[(max(count - slots, 0) + stride - 1) // stride * stride : count], _pause_class(at - time)


@kernel
def _state(
    network: Transformer,
    tokens: np.ndarray,
    paths: np.ndarray,
    tre: np.ndarray,
    events: np.ndarray,
    known: np.ndarray,
    newest: np.ndarray,
    own: Circumstances,
    wait: int,
    context: np.ndarray,
    temperature: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the keys and values of some events, the newest one's state, and that state given the request.

    Args:
        known: The keys and values of the first events, and `newest` the state of the last of those.
    """
    done, count, width, memory = known.shape[1], len(events), tokens.shape[1], known
    if done < count:
        x, bias = np.empty((count - done, width), np.float32), np.empty((count, count, tre.shape[1]), np.float32)
        for query in range(done, count):
            item, kind, gap = events[query, ITEM], events[query, TYPE], events[query, GAP]
            for column in range(width):
                x[query - done, column] = tokens[item, column] + own.types[kind, column] + own.gaps[gap, column]
            for key in range(query + 1):
                depth = len(tre) - 1
                while paths[item, depth] != paths[events[key, ITEM], depth]:
                    depth -= 1
                for head in range(tre.shape[1]):
                    bias[query, key, head] = tre[depth, head]
        memory, newest = extend(network, x, bias, known)
    asked = newest.copy()
    add(asked, own.waits[wait : wait + 1])
    for token in context:
        row = place_of(own.tokens, token)
        if row < len(own.tokens) and own.tokens[row] == token:
            add(asked, own.context[row + 1 : row + 2])
    inner = linear(asked, own.up)
    for column in range(width):
        inner[0, column] = max(inner[0, column], np.float32(0))
    state, length = linear(inner, own.down), 0.0
    add(state, newest)
    for column in range(width):
        length += state[0, column] * state[0, column]
    for column in range(width):
        state[0, column] /= max(length**0.5, 1e-12) * temperature
    return memory, newest, state[0]
