"""How many different customers took two items together, or one soon after the other.

The ranking's own counts are decayed and bounded, so they cannot tell one customer from many. A reason needs to.
"""

from typing import NamedTuple

import numpy as np

from trierec.data import disk
from trierec.data.event_types import EventTypes
from trierec.data.guests import are_guests
from trierec.data.sequences import Sequences
from trierec.jit import exact_kernel
from trierec.queries.predictor import Predictor
from trierec.scorers.history import SESSION

WITH, AFTER, BEFORE = range(3)
"""An item was bought in the same basket as another, or came soon after it, or shortly before it."""

EVENTS, FEWEST_EVENTS, WINDOW = 5000, 100, 100
"""The events that one count looks around, the fewest of them for one item, and how far it looks to either side.
These bounds can only make a count too low."""


class Histories(NamedTuple):
    """The events that speak for their items, user by user, and for each item the places of those that have it.

    Attributes:
        steps: Rises with each event, or with each basket where the log has baskets. Within `reach` steps is soon.
        baskets: The number of each purchase's basket, which differs from the user's others; -1 for any other event.
        having: Item `n` has the events `having[first[n]:first[n + 1]]`.
        customers: The different users of each item.
    """

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray
    steps: np.ndarray
    baskets: np.ndarray
    first: np.ndarray
    having: np.ndarray
    customers: np.ndarray
    reach: int


def kept(events: Sequences, types: EventTypes) -> Sequences:
    """Return the events that show a liking, without any on an item that their user has returned or disliked."""

    def are_liked(part: Sequences) -> np.ndarray:
        pairs = part.rows * (part.items.max(initial=0) + 1) + part.items
        return ~np.isin(pairs, pairs[np.array(types.negative)[part.event_types]])

    return events.where(events.by_parts(are_liked)) if any(types.negative) else events


def stored_events(predictor: Predictor) -> Sequences:
    """Return what `kept` leaves of the model's events. Without histories there are none."""
    return kept(predictor.model.histories.stored().events, predictor.model.types)


def basket_starts(predictor: Predictor, purchases: Sequences) -> np.ndarray:
    """Mark the purchases that open a basket. In a log that has none as such, those of one visit are a basket."""
    data = predictor.model.settings.data
    gap = SESSION if data.real_times and not data.baskets else 0.0
    return purchases.by_parts(lambda part: (part.positions == 0) | (np.diff(part.times, prepend=0) > gap))


def histories_of(predictor: Predictor) -> Histories:
    """Index a model's events. Several guests may be one person, so they count only where they make most of the log."""
    settings, (ids, events, _) = predictor.model.settings, predictor.model.histories.stored()
    events, count = kept(events, predictor.model.types), len(predictor.model.active)
    if 0 < 2 * (guests := are_guests(ids).repeat(events.lengths)).sum() < len(guests):
        events = events.where(~guests)

    def baskets(part: Sequences) -> np.ndarray:
        bought, numbers = predictor.buying[part.event_types], np.full(len(part.items), -1, np.int32)
        numbers[bought] = np.cumsum(basket_starts(predictor, part.where(bought)))
        return numbers

    steps = events.by_parts(lambda part: np.cumsum(~(part.tied & bool(settings.data.baskets)), dtype=np.int32))
    users, items, having = (
        disk.as_type(each, np.int32) for each in (events.rows, events.items, disk.order_by(events.items))
    )
    first = np.append(0, np.cumsum(disk.counts(items, count)))
    customers = disk.counts(items, count, events.first_occurrences())
    reach = 1 if settings.data.baskets else settings.evidence.reach
    return Histories(users, items, events.times, steps, events.by_parts(baskets), first, having, customers, reach)


@exact_kernel
def count_customers(log: Histories, items: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the customers who relate each item to each source, `[3, items, sources]`, and those who were looked at."""
    users, had, times, steps, baskets, first, having, _, reach = log
    counts, looked_at = np.zeros((3, len(items), len(sources)), np.int32), np.zeros(len(sources), np.int32)
    rows = np.full(len(first) - 1, -1, np.int32)
    for row, item in enumerate(items):
        if item < len(rows):
            rows[item] = row
    for column, source in enumerate(sources):
        if source >= len(rows):
            continue
        counted, user = np.full((3, len(items)), -1, np.int32), -1
        for event in having[first[source] : first[source + 1]][: max(EVENTS // len(sources), FEWEST_EVENTS)]:
            looked_at[column] += users[event] != user
            user, basket, step = users[event], baskets[event], steps[event]
            for way, end in ((1, min(event + WINDOW + 1, len(had))), (-1, max(event - WINDOW - 1, -1))):
                for other in range(event + way, end, way):
                    is_soon = abs(steps[other] - step) <= reach
                    if users[other] != user or not (
                        is_soon or (basket >= 0 and (baskets[other] == basket or baskets[other] < 0))
                    ):
                        break
                    row = rows[had[other]]
                    if row < 0:
                        continue
                    is_apart = is_soon and times[other] != times[event]
                    holds = (basket >= 0 and baskets[other] == basket, is_apart and way > 0, is_apart and way < 0)
                    for relation in range(3):
                        if holds[relation] and counted[relation, row] != user:
                            counted[relation, row] = user
                            counts[relation, row, column] += 1
    return counts, looked_at
