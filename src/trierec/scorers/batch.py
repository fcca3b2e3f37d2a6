"""Histories as tensors, which is what every network reads."""

from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from trierec.data.sequences import Sequences
from trierec.scorers.pace import pause_classes

FEWEST_ROWS = 24
"""Fewer rows than this do not repay a pass of their own."""


@dataclass(frozen=True)
class Batch:
    """Rows of slots. A row holds one or more windows, each a run of one user's events; padding is on the left.

    Attributes:
        items: The `item_num` in each slot, 0 in padding, `[rows, slots]` like all the others.
        windows: A number that the slots of one window share; -1 in padding.
        positions: The slot's place in its window, from 0.
        times: Seconds since the window's first event.
        users: The `user_num`, or -1.
        targets: The item to predict from this slot and those before it in its window, or -1.
        events: The number of the slot's event in the sequences that it came from, or -1.
        types: The event's place in `data.event_types`.
        gaps: The class of the pause before the event. `waits` is that of the pause from it to the request after it.
        context: The tokens of that request, `[rows, slots, columns]`.
    """

    items: Tensor
    windows: Tensor
    positions: Tensor
    times: Tensor
    users: Tensor
    targets: Tensor
    events: Tensor
    types: Tensor
    gaps: Tensor
    waits: Tensor
    context: Tensor

    @classmethod
    def gather(
        cls, sequences: Sequences, events: np.ndarray, positions: np.ndarray, targets: np.ndarray | None = None
    ) -> "Batch":
        """Fill slots with the events numbered `events`, and give them the events `targets`. In both, -1 is none.

        Without targets, a slot's request is that of its sequence.
        """
        real, rows, times = events >= 0, sequences.rows[events], sequences.times
        first = np.where(real, events - positions, -1)
        if targets is None:
            at = np.nan if sequences.at is None else sequences.at[rows]
            context = np.zeros((*rows.shape, 0), np.int64) if sequences.asked is None else sequences.asked[rows]
        else:
            at, context = times[targets], sequences.tokens[targets]
        arrays = (
            np.where(real, sequences.items[events], 0),
            np.where(real, np.cumsum(positions == 0, axis=1), -1),
            positions,
            np.where(real, sequences.times[events] - sequences.times[first], 0).astype(np.float32),
            np.where(real, sequences.users[rows], -1),
            np.full_like(events, -1) if targets is None else np.where(targets >= 0, sequences.items[targets], -1),
            events,
            sequences.event_types[events].astype(np.int64),
            pause_classes(np.where(events > sequences.offsets[rows], times[events] - times[events - real], np.nan)),
            pause_classes(at - times[events]),
            context,
        )
        return cls(*map(torch.from_numpy, arrays))

    @classmethod
    def ending_at(
        cls, sequences: Sequences, ends: np.ndarray, lengths: np.ndarray, targets: np.ndarray | None = None
    ) -> "Batch":
        """Put one window in each row: the `lengths` events before event number `ends`, with a target at the last."""
        back = np.arange(-lengths.max(), 0)
        positions = lengths[:, None] + back
        events = np.where(positions >= 0, ends[:, None] + back, -1)
        last = None if targets is None else np.where(back == -1, targets[:, None], -1)
        return cls.gather(sequences, events, np.maximum(positions, 0), last)

    @classmethod
    def of(cls, histories: Sequences, slots: int | np.ndarray) -> "Batch":
        """Put the newest `slots` events of each history, none of them empty, in a row of its own."""
        return cls.ending_at(histories, histories.offsets[1:], np.minimum(histories.lengths, slots))

    def to(self, device: torch.device | str) -> "Batch":
        """Return the batch on a device."""
        return replace(self, **{field.name: getattr(self, field.name).to(device) for field in fields(self)})

    def share(self, rank: int, ranks: int) -> tuple["Batch", float]:
        """Return the rows of one of several processes, and a weight that makes their mean loss the whole batch's."""
        if ranks == 1:
            return self, 1.0
        # A process that is left without a row still has to take part in the step.
        idle = rank >= len(self.items)
        rows = slice(1) if idle else slice(rank, None, ranks)
        own = replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})
        return own, 0.0 if idle else ranks * int((own.targets >= 0).sum()) / int((self.targets >= 0).sum())

    def by_length(self) -> list[tuple["Batch", float]]:
        """Divide a batch of one window a row into a few with little padding, each with its share of the rows."""
        lengths, slots = (self.windows >= 0).sum(1), self.items.shape[1]
        groups, longest = [], slots
        while (lengths <= longest).any():
            shorter = longest // 2 if int((lengths <= longest // 2).sum()) >= FEWEST_ROWS else 0
            if len(rows := ((lengths > shorter) & (lengths <= longest)).nonzero()[:, 0]):
                own = {field.name: getattr(self, field.name)[rows, slots - longest :] for field in fields(self)}
                groups.append((replace(self, **own), len(rows) / len(lengths)))
            longest = shorter
        return groups

    def distances(self) -> Tensor:
        """Return how many slots each key lies before each query, `[queries, keys]`."""
        slots = torch.arange(self.items.shape[1], device=self.items.device)
        return slots[:, None] - slots

    def visible(self, causal: bool = True) -> Tensor:
        """Return which slots each slot may attend to, `[rows, queries, keys]`: its own window, up to itself."""
        together = self.windows[:, :, None] == self.windows[:, None, :]
        return together & (self.distances() >= 0) if causal else together
