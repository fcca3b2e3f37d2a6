"""From sequences to training batches: several users' windows packed into each row, or one prefix per row."""

from dataclasses import replace

import numpy as np
import torch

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


class Batcher:
    """Gives the batch of any step, as a function of the seed and the step alone.

    Args:
        sequences: The training events.
        slots: The longest window.
        targets: The targets in a batch, at most.
        packed: Put a target in every slot; otherwise make one example per prefix, with its target in the last slot.
        baskets: A slot's target is drawn from the next basket, in place of being the next event.
    """

    def __init__(
        self,
        sequences: Sequences,
        slots: int,
        targets: int,
        packed: bool = True,
        baskets: bool = False,
        seed: int = 0,
    ) -> None:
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
        batch = Batch.ending_at(self.sequences, events + 1, np.minimum(lengths, self.slots))
        targets = np.full(batch.items.shape, -1)
        targets[:, -1] = self._targets[events]
        return replace(batch, targets=torch.from_numpy(targets))

    def _lay_out(self, epoch: int) -> None:
        self._epoch, sequences, inputs = epoch, self.sequences, self._inputs
        random = np.random.default_rng([self.seed, epoch])
        chosen = self._next[inputs] + random.integers(self._next_size[inputs])
        self._targets = np.full(len(sequences.items), -1)
        self._targets[inputs] = sequences.items[chosen]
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
        firsts, lengths = inputs[firsts[order]], np.diff(firsts, append=len(inputs))[order]
        rows, starts = pack(lengths, self.slots)
        rows = random.permutation(rows.max() + 1)[rows]
        cells = ranges(rows * self.slots + starts, lengths)
        self._events = np.full((rows.max() + 1, self.slots), -1)
        self._positions = np.zeros_like(self._events)
        self._events.flat[cells] = ranges(firsts, lengths)
        self._positions.flat[cells] = ranges(np.zeros_like(lengths), lengths)
