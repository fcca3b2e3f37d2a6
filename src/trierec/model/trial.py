"""What a training and its test used of each user. The events themselves stay in the record."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from trierec.config.data import DataSettings
from trierec.data.event_types import EventTypes
from trierec.data.frames import TEXT
from trierec.data.merging import join
from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.model.histories import Histories
from trierec.record.people import People


@dataclass(frozen=True)
class Trial:
    """Three tables, in which a `user_num` is a position in the first.

    Attributes:
        users: `user_id`, the time `since` which they have events, and how many of those were `trained` on before the
            test. `learned` counts those that the weights have learned from in all, the last at `learned_until`.
        held_out: `user_num`, `item_num`, `timestamp` and `type` of the other events, and whether each `is_test`.
            Their tokens are `token_0` and so on.
        ranked: What each test user was recommended: `user_num`, and a list of `item_num` for each of the protocols
            `seen_dropped` and `seen_kept`.
    """

    users: pd.DataFrame
    held_out: pd.DataFrame
    ranked: pd.DataFrame

    @classmethod
    def of(cls, ids: pd.Series, split: Split, ranked: pd.DataFrame, learned: np.ndarray) -> Self:
        """Describe a split, of whose sequences the first `learned` events were learned from."""
        events, trained = split.sequences, split.cuts[:, 0]
        users = {"since": _times(events, events.lengths.clip(max=1)), "trained": trained, "learned": learned}
        users["learned_until"] = _times(events, learned)
        held = events.take(np.arange(len(events)), trained)
        columns = {"user_num": held.rows, "item_num": held.items, "timestamp": held.times, "type": held.event_types}
        columns["is_test"] = held.positions >= np.diff(split.cuts)[held.rows, 0]
        held_out = pd.DataFrame(columns | {f"token_{place}": each for place, each in enumerate(held.tokens.T)})
        return cls(pd.DataFrame({"user_id": ids.array, **users}), held_out, ranked)

    @property
    def ids(self) -> pd.Series:
        """The users."""
        return self.users["user_id"]

    def split(self, histories: Histories, settings: DataSettings) -> Split:
        """Return the split: each user's first events as the record has them now, and then those held out."""
        table, count = histories.table(), len(self.users)
        rows, held = histories.rows_of(self.ids), self.held_out
        lengths = np.bincount(held["user_num"], minlength=count)
        items, times = (held[name].to_numpy() for name in ("item_num", "timestamp"))
        types = held["type"].to_numpy() if settings.event_types else None
        context = held.filter(like="token_").to_numpy(np.int64) if settings.token_columns else None
        later = Sequences(np.append(0, np.cumsum(lengths)), items, times, np.arange(count), types, context=context)
        ends = np.minimum(np.append(table.events.lengths, 0)[rows], self.users["trained"].to_numpy())
        earlier = table.events.take(rows.clip(0), 0, ends) if len(table.events) else later.where(later.ages < 0)
        until = np.where(lengths > 0, np.append(later.times, 0)[later.offsets[:-1]], np.inf)
        earlier = earlier.where(earlier.times <= until[earlier.rows])
        validation = np.bincount(held["user_num"][~held["is_test"]], minlength=count)
        cuts = np.stack([earlier.lengths, earlier.lengths + validation], axis=1)
        return Split(join(earlier, later)[0], cuts, bool(settings.baskets), EventTypes.of(settings))

    def unlearned(self, histories: Histories) -> tuple[np.ndarray, np.ndarray]:
        """Return each history's first position that the weights have not learned from, and the first that is new."""
        events, rows = histories.events, histories.rows_of(self.ids)
        known, counts, until = rows >= 0, np.zeros((2, len(events)), np.int64), np.full(len(events), -np.inf)
        held = np.bincount(self.held_out["user_num"], minlength=len(rows))
        for row, each in zip(counts, (self.users["learned"], self.users["trained"] + held), strict=True):
            np.add.at(row, rows[known], each.to_numpy()[known])
        np.maximum.at(until, rows[known], self.users["learned_until"].to_numpy()[known])
        # Late events and returns shift the positions, so the count only settles a tie of times.
        before, through = (
            events.where(each(events.times, until[events.rows])).lengths for each in (np.less, np.less_equal)
        )
        return counts[0].clip(np.minimum(before + 1, through), through), counts[1]

    def without(self, people: People) -> Self:
        """Return the tables without the users who were erased, and with the others numbered anew."""
        kept = people.erased_until(self.ids.astype(TEXT).to_numpy()) < self.users["since"].to_numpy()
        if kept.all():
            return self
        numbers = np.cumsum(kept) - 1
        held_out, ranked = (
            each[kept[each["user_num"]]].reset_index(drop=True) for each in (self.held_out, self.ranked)
        )
        held_out, ranked = (each.assign(user_num=numbers[each["user_num"]]) for each in (held_out, ranked))
        return type(self)(self.users[kept].reset_index(drop=True), held_out, ranked)


def _times(events: Sequences, counts: np.ndarray) -> np.ndarray:
    """Return the time of the last of each sequence's first `counts` events, or minus infinity if those are none."""
    times = np.full(len(events), -np.inf)
    times[counts > 0] = events.times[(events.offsets[:-1] + counts - 1)[counts > 0]]
    return times
