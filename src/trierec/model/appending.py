"""Many live events at once, for the users whose events simply follow what they had: no late one, repeat or return."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trierec.data.sequences import Sequences
from trierec.model.meanings import ROW, State
from trierec.scorers.timeline import Counted

BYTES = np.dtype((np.void, ROW.itemsize))
"""A `ROW` as plain bytes, which NumPy copies many times faster than fields."""


class Appended(NamedTuple):
    """What `Ledger.add` would make of some of the events, one by one.

    Attributes:
        taken: Marks those events.
        histories: All events of each of their users, by the user's number.
        counted: The positive ones, without their types and tokens.
        numbers: The place of each of `counted` among all the events.
    """

    taken: np.ndarray
    histories: dict[int, np.ndarray]
    counted: Counted
    numbers: np.ndarray


def appended(
    earlier: Sequence[np.ndarray], users: np.ndarray, rows: np.ndarray, skew: float, returning: np.ndarray, reach: int
) -> Appended:
    """Append events to their users' `earlier` ones.

    Args:
        skew: The most seconds by which two accounts of one event may differ.
        returning: Marks the names of types that are returns.
    """
    owners = np.append(np.repeat(np.arange(len(earlier)), list(map(len, earlier))), users)
    order = np.argsort(owners, kind="stable")
    both = np.frombuffer(b"".join(each.view(BYTES).data for each in (*earlier, rows)), BYTES)[order].view(ROW)
    owners, numbers = owners[order], order - (len(order) - len(rows))
    pairs = owners << 32 | both["item"]
    by_pair = np.lexsort((both["stated"], pairs))
    again = (np.diff(pairs[by_pair]) == 0) & (np.diff(both["stated"][by_pair]) < skew)
    again &= np.maximum(numbers[by_pair][1:], numbers[by_pair][:-1]) >= 0
    late = (np.diff(owners) == 0) & (np.diff(both["time"]) < 0)
    plain = np.ones(len(earlier), dtype=bool)
    plain[owners[(both["quantity"] < 0) | returning[both["name"]]]] = False
    plain[owners[by_pair][1:][again]] = plain[owners[1:][late]] = False

    offsets, block = np.searchsorted(owners, np.arange(len(earlier) + 1)), both.view(BYTES)
    bounds = zip(np.flatnonzero(plain).tolist(), offsets[:-1][plain].tolist(), offsets[1:][plain].tolist(), strict=True)
    histories = {user: block[start:end].copy().view(ROW) for user, start, end in bounds}
    everything = Sequences(offsets, both["item"].astype(np.int64), both["time"], np.arange(len(earlier)))
    liked = plain[owners] & (both["state"] == State.LIKED)
    counted = Counted.of(everything.where(liked), reach)
    counted = counted[numbers[liked][counted.places] >= 0]
    return Appended(plain[users], histories, counted, numbers[liked][counted.places])
