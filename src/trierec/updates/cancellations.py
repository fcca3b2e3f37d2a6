"""Taking sales out of a model's events once a later log says that they were returned."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from trierec.data.ids import IdIndex
from trierec.data.merging import join, unknown_events
from trierec.data.returns import Returns
from trierec.data.sequences import Sequences
from trierec.model import Model, Users
from trierec.updates.matching import REAL_TIMES, SKEW, Unmatched

Events = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The `user_num`, the `item_num` and the time of some events."""

NO_EVENTS: Events = (np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


@dataclass(frozen=True)
class Cancellations:
    """What a log's returns say about a model's events.

    Attributes:
        sales: The model's events that the log shows to be returned in full.
        returns: New returns of sales that the log lacks, so that how much was bought is unknown.
    """

    sales: Events = NO_EVENTS
    returns: Events = NO_EVENTS

    def among(self, events: Sequences) -> np.ndarray:
        """Mark the cancelled events. A return without its sale cancels the user's only earlier purchase of the item."""
        width = 1 + max(int(each.max(initial=0)) for each in (events.items, self.sales[1], self.returns[1]))
        pairs = events.rows * width + events.items
        sold, returned = (users * width + items for users, items, _ in (self.sales, self.returns))
        gone, rows = np.zeros(len(pairs), dtype=bool), np.flatnonzero(np.isin(pairs, sold))
        if len(rows):
            gone[rows] = ~unknown_events((pairs[rows], events.times[rows]), (sold, self.sales[2]))
        rows = np.flatnonzero(np.isin(pairs, returned) & ~gone)
        held = pd.DataFrame({"pair": pairs[rows], "time": events.times[rows], "row": rows})
        earlier = pd.DataFrame({"pair": returned, "until": self.returns[2]}).reset_index().merge(held, on="pair")
        earlier = earlier[earlier["time"] <= earlier["until"]]
        gone[earlier["row"][earlier.groupby("index")["time"].transform("nunique") == 1]] = True
        return gone


def strike_cancelled(model: Model, known: Users, returns: Returns | None, left: np.ndarray) -> Events:
    """Return the model's events that a log cancels, and strike them off `left`, those that its events did not match.

    A model that was trained without `data.cancel_returns` holds the returns themselves as events. They go too.
    """
    if returns is None:
        return NO_EVENTS
    rows, own = returns.rows, known.events
    users, items = IdIndex(known.ids).find(rows["user_id"]), IdIndex(model.items["item_id"]).find(rows["item_id"])
    times = rows["timestamp"].to_numpy()
    unmatched = Unmatched.of((times, users, items), (own.times, np.where(left, own.rows, -1), own.items))
    if returns.newest >= REAL_TIMES:
        unmatched.strike_near(SKEW, among=rows["sale"].to_numpy())
    found = ~unmatched.left[1]
    left &= ~found
    return own.rows[found], own.items[found], own.times[found]


def new_returns(model: Model, returns: Returns | None, users: pd.Series, items: IdIndex) -> Events:
    """Return the returns whose sales a log lacks, but for those that an earlier log has told of."""
    if returns is None:
        return NO_EVENTS
    rows = returns.rows
    rows = rows[rows["excess"] & (rows["timestamp"] > model.summary.get("newest_return", -np.inf))]
    user_nums, item_nums = IdIndex(users).find(rows["user_id"]), items.find(rows["item_id"])
    known = (user_nums >= 0) & (item_nums >= 0)
    return user_nums[known], item_nums[known], rows["timestamp"].to_numpy()[known]


def without_cancelled(users: Users, cancellations: Cancellations) -> tuple[Users, int]:
    """Return the users without their cancelled events, and the number of those.

    Users are numbered by their place among the stored sequences, so each keeps at least one event.
    """
    if not (len(cancellations.sales[0]) or len(cancellations.returns[0])):
        return users, 0
    assert users.pending is not None
    split = users.split
    events, origin = join(split.sequences, users.pending)
    keep = ~cancellations.among(events)
    keep |= (events.where(keep).lengths == 0)[events.rows] & (events.ages == 0)
    if keep.all():
        return users, 0
    events, origin = events.where(keep), origin[keep]
    in_split, known = origin < len(split.sequences.items), np.arange(len(split.sequences))
    positions = np.append(split.sequences.positions, np.full(len(users.pending.items), -1))[origin]
    # Where nothing else is left of a user's part of the split, their first pending event takes its place.
    in_split[events.offsets[known[events.where(in_split).lengths[known] == 0]]] = True
    sequences, positions = events.where(in_split).take(known), positions[in_split]
    before = [sequences.where(positions < cut[sequences.rows]).lengths for cut in split.cuts.T]
    split = replace(split, sequences=sequences, cuts=np.stack(before, axis=1))
    return replace(users, split=split, pending=events.where(~in_split)), int((~keep).sum())
