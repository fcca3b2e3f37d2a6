"""From sequences to training batches: several users' windows packed into each row, or one prefix per row."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from trierec.data.sequences import Sequences, ranges
from trierec.scorers.batch import Batch

FEWEST_STEPS = 60
"""A small log gets smaller batches, so that an epoch has about this many steps."""

SMALLEST_BATCH = 64


def pack(lengths: np.ndarray, slots: int) -> tuple[np.ndarray, np.ndarray]:
    """Place windows in rows of `slots`, longest first, each in the fullest row that it fits. Rows fill from the right.

    Returns:
        Each window's row and first slot.
    """
    rows, starts = np.zeros_like(lengths), np.zeros_like(lengths)
    with_room: list[list[int]] = [[] for _ in range(slots + 1)]
    count = 0
    order = np.argsort(-lengths, kind="stable")
    for window, length in zip(order.tolist(), lengths[order].tolist(), strict=True):
        room = next((room for room in range(length, slots) if with_room[room]), slots)
        row = with_room[room].pop() if room < slots else count
        count += room == slots
        with_room[room - length].append(row)
        rows[window], starts[window] = row, room - length
    return rows, starts


class Batches:
    """Gives the batch of any step of a log of any length. An epoch goes through its parts in turn.

    Args:
        batcher: Makes the `Batcher` of a part, given its number. Only one is kept at a time.
    """

    def __init__(self, events: Sequences, batcher: Callable[[Sequences, int], "Batcher"]) -> None:
        parts = list(events.parts())
        # A copy, so that what the batcher works out about a part goes with it.
        self._batcher = lru_cache(1)(lambda number: batcher(replace(parts[number]), number))
        sizes = [(each.targets, each.steps_per_epoch) for each in map(self._batcher, range(len(parts)))]
        self._starts = np.cumsum([0, *(steps * (targets > 0) for targets, steps in sizes)])
        self.targets, self.steps_per_epoch = sum(targets for targets, _ in sizes), int(self._starts[-1])

    def batch(self, step: int) -> Batch:
        """Return the rows of a step."""
        epoch, within = divmod(step, self.steps_per_epoch)
        batcher = self._batcher(number := int(self._starts.searchsorted(within, "right")) - 1)
        return batcher.batch(epoch * batcher.steps_per_epoch + within - int(self._starts[number]))


class Batcher:
    """Gives the batch of any step, as a function of the seed and the step alone.

    Args:
        sequences: The training events.
        slots: The longest window.
        targets: The targets in a batch, at most.
        packed: Put a target in every slot; otherwise make one example per prefix, with its target in the last slot.
        baskets: A slot's target is drawn from the next basket, in place of being the next event.
        timely: Whether the network is told the time of each request.
        half_life: If set, an event is drawn half as often for each such share of the log that comes after it.
    """

    def __init__(
        self,
        sequences: Sequences,
        slots: int,
        targets: int,
        packed: bool = True,
        baskets: bool = False,
        seed: int = 0,
        timely: bool = False,
        half_life: float | None = None,
    ) -> None:
        self.baskets, self.timely, self.half_life = baskets, timely, half_life
        self.sequences, self.slots, self.packed, self.seed = sequences, slots, packed, seed
        events = np.arange(len(sequences.items))
        opens = ~sequences.tied if baskets else np.ones(len(events), dtype=bool)
        openings = np.append(np.flatnonzero(opens), [len(events)] * 2)
        basket = np.cumsum(opens)
        self._next, self._next_size = openings[basket], openings[basket + 1] - openings[basket]
        self._inputs = np.flatnonzero(self._next - events <= sequences.ages)
        self.targets = len(self._inputs)
        self.batch_targets = min(targets, max(self.targets // FEWEST_STEPS, SMALLEST_BATCH))
        self.steps_per_epoch = max(round(self.targets / max(self.batch_targets, slots if packed else 1)), 1)
        self._epoch = -1

    def batch(self, step: int) -> Batch:
        """Return the rows of a step."""
        epoch, part = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._lay_out(epoch)
        count = len(self._events)
        rows = np.arange(part * count // self.steps_per_epoch, (part + 1) * count // self.steps_per_epoch)
        events = self._events[rows]
        if self.packed:
            targets = np.where(events >= 0, self._targets[events], -1)
            return Batch.gather(self.sequences, events, self._positions[rows], targets)
        lengths = events + 1 - self.sequences.offsets[self.sequences.rows[events]]
        return Batch.ending_at(self.sequences, events + 1, np.minimum(lengths, self.slots), self._targets[events])

    def _lay_out(self, epoch: int) -> None:
        self._epoch, sequences, inputs = epoch, self.sequences, self._inputs
        random = np.random.default_rng([self.seed, epoch])
        chosen = self._next[inputs] + random.integers(self._next_size[inputs])
        self._targets = np.full(len(sequences.items), -1)
        if self.timely and self.baskets:
            # A network that knows the request's time can learn what else goes into the present basket as well.
            rest = self._next[inputs] - inputs - 1
            within = (rest > 0) & (random.random(len(inputs)) < 0.5)
            chosen = np.where(within, inputs + 1 + random.integers(rest.clip(1)), chosen)
        self._targets[inputs] = chosen
        if not self.packed:
            self._events = random.permutation(inputs)
            return
        # A sequence that does not fit in one window gets new boundaries every epoch.
        users = sequences.rows[inputs]
        long = np.bincount(users, minlength=len(sequences)) > self.slots
        places = inputs - sequences.offsets[users]
        shifts = random.integers(self.slots, size=len(sequences)) * long
        firsts = np.flatnonzero((places == 0) | ((places + shifts[users]) % self.slots == 0))
        order = random.permutation(len(firsts))
        if self.half_life:
            order = self._by_recency(inputs[firsts], np.diff(firsts, append=len(inputs)), random)
        firsts, lengths = inputs[firsts[order]], np.diff(firsts, append=len(inputs))[order]
        rows, starts = pack(lengths, self.slots)
        rows = random.permutation(rows.max() + 1)[rows]
        cells = ranges(rows * self.slots + starts, lengths)
        self._events = np.full((rows.max() + 1, self.slots), -1)
        self._positions = np.zeros_like(self._events)
        self._events.flat[cells] = ranges(firsts, lengths)
        self._positions.flat[cells] = ranges(np.zeros_like(lengths), lengths)

    def _by_recency(self, starts: np.ndarray, lengths: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw windows, some of them several times, until they have about as many targets as all windows do."""
        assert self.half_life is not None
        times = self.sequences.times
        later = 1 - np.sort(times).searchsorted(times[starts + lengths - 1], "right") / len(times)
        weights = 0.5 ** (later / self.half_life)
        copies = np.floor(weights * lengths.sum() / (weights @ lengths) + random.random(len(weights)))
        drawn = np.repeat(np.arange(len(weights)), copies.astype(np.int64))
        # In a tiny log, a poor draw could leave a step without a row.
        return random.permutation(drawn if lengths[drawn].sum() >= self.steps_per_epoch * self.slots else len(weights))
