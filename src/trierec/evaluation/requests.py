"""Events of a log as the requests that came just before them."""

from typing import NamedTuple

import numpy as np

from trierec.config.data import DataSettings
from trierec.data.event_types import EventTypes
from trierec.data.sequences import Sequences
from trierec.data.splits import repeats
from trierec.evaluation.metrics import DEPTH
from trierec.kernels.shortlists import distinct
from trierec.scorers.history import LONG_HISTORY, History

BEFORE_BASKETS = 0.5
"""In a log of baskets, the requests before one for each request while one is being filled."""

TELLING = 1.3
"""A basket's order says something if neighbours in it recur so many times as often as items that lie further apart."""


class Request(NamedTuple):
    """A history, and the distinct items that came next.

    Attributes:
        networks: Whether the networks may be asked. They have learned their training events by heart.
        weight: How many such requests it stands for, where those for new items are drawn more often than others.
        first: The target that came first and so counts as much as the others together, or -1 if all count alike.
    """

    history: History
    targets: np.ndarray
    networks: bool = True
    weight: float = 1.0
    first: int = -1


def draw(
    log: Sequences, marked: np.ndarray, most: int, data: DataSettings, random: np.random.Generator
) -> list[Request]:
    """Ask about up to `most` of the marked events of a log's `sample`, each at its own turn.

    The next few events of the same timestamp count as answers too.
    """
    events, types, numbers = log.sample, EventTypes.of(data), np.arange(len(marked))
    is_target, is_new = types.are_targets(events), ~repeats(events, types.ruling_out(events, True))
    marked = marked & is_target & ((events.positions > 0) | events.tokens.any(1))
    marked &= is_new if data.exclude_seen else ~repeats(events, types.ruling_out(events, False))
    # A user with very many events must not supply most of the requests, nor repeats more than half.
    chances = marked / np.maximum(events.lengths / LONG_HISTORY, 1)[events.rows] ** 2
    favour = np.where(is_new, max((marked & ~is_new).sum() / max((marked & is_new).sum(), 1), 1), 1)
    opens = np.flatnonzero(~events.tied)
    ends = np.append(opens[1:], len(numbers)).repeat(np.diff(opens, append=len(numbers)))
    is_whole = ~events.tied & bool(data.baskets)
    ends = np.where(is_whole, ends, np.minimum(ends, numbers + DEPTH))
    if data.baskets:
        favour[opens] = 1
        chances[opens] *= max((chances * favour)[events.tied].sum() / max(chances[opens].sum(), 1), 1) * BEFORE_BASKETS
    found = np.flatnonzero(chances)
    found = found[np.argsort(random.exponential(size=len(found)) / (chances * favour)[found])[: max(most, 0)]]
    positive, turns = numbers[~np.array(types.negative)[events.event_types]], np.zeros_like(numbers)
    order = types.positive(log).in_order
    turns[positive[order[order < len(positive)]]] = np.flatnonzero(order < len(positive))
    rarity = 1 / favour[found] if len(found) == most else np.ones(len(found))
    leads = events.tied & (bool(data.baskets) and _order_tells(events))

    def request(event: int, weight: float) -> Request:
        row, ahead = events.rows[event], slice(event, ends[event])
        past = slice(max(events.offsets[row], event - LONG_HISTORY), event)
        asked = (float(events.times[event]), int(events.users[row]), events.tokens[event])
        history = History(events.items[past], events.times[past], events.event_types[past], *asked)
        targets, first = distinct(events.items[ahead][is_target[ahead]]), events.items[event] if leads[event] else -1
        return Request(history._replace(turn=int(turns[event])), targets, True, weight, int(first))

    return list(map(request, found.tolist(), (rarity / rarity.mean()).tolist())) if len(found) else []


def _order_tells(events: Sequences, apart: int = 4) -> bool:
    baskets, items = np.cumsum(~events.tied), events.items
    starts = np.flatnonzero(baskets[apart:] == baskets[:-apart])
    near, far = (len(starts) - len(np.unique(items[starts] << 32 | items[starts + gap])) for gap in (1, apart))
    return near > TELLING * far
