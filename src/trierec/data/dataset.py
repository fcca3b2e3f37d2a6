"""A log and its catalogue in internal numbers, which owe nothing to the spelling or order of IDs."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from trierec.config.data import DataSettings
from trierec.data import disk
from trierec.data.core import in_core
from trierec.data.event_types import EventTypes, find_types, is_return, role_of
from trierec.data.frames import TEXT
from trierec.data.guests import are_guests, customer_rows, of_customers
from trierec.data.logs import Log
from trierec.data.returns import ALL, RETURNED, cancelled_sales
from trierec.data.sequences import Sequences
from trierec.data.splits import MOST_HELD_OUT, REPEATS_FROM, Split, make_split, repeat_rate, tie_rate, usual_length
from trierec.errors import TrieRecError

ONLY_SHOWN, NEUTRAL = "only shown", "neutral type"
"""The reasons under which events are left out for their role."""

OUTLIER_SHARE, FEW_EVENTS = 0.05, 20
"""A note points out a user who is far busier than the others and has this share of all events."""


@dataclass(frozen=True)
class Dataset:
    """What a model is trained and tested on.

    Attributes:
        items: The catalogue; a row's position is its `item_num`.
        users: User IDs; a position is a `user_num`.
        split: Every user's events, and which are held out.
        summary: Counts and rates to show, with every dropped row and its reason.
        chosen: The settings that were found by reading the log.
        origins: The row of `Log.events` that each event of the split is.
    """

    items: pd.DataFrame
    users: pd.Series
    split: Split
    summary: dict[str, Any]
    chosen: dict[str, Any]
    origins: np.ndarray | None = None


def hashes(values: pd.Series | list[str]) -> np.ndarray:
    """Return a uint64 hash of each value's text that is the same in every process."""
    return pd.util.hash_array(pd.Series(values).astype(TEXT).to_numpy(dtype=object), categorize=False)


def make_dataset(
    log: Log,
    settings: DataSettings,
    content_keys: np.ndarray | None = None,
    seed: int = 0,
    tokens: np.ndarray | None = None,
    by_content: bool = False,
) -> Dataset:
    """Number the items and users of a log, and split it.

    Args:
        log: The events and their catalogue.
        settings: The k-core, the cut and the split.
        content_keys: A hash of each catalogue row's content. Items are ordered by it, then by a hash of their ID.
        seed: For shuffling ties.
        tokens: Those of each of the log's events, if the model has context or attributes.
        by_content: Whether the model can recommend by content alone, so that any log will do, even an empty one.

    Returns:
        The data set. The index of its `items` gives each one's position in `log.items`.
    """
    names = find_types(log.events, settings) or None
    settings = settings.model_copy(update={"event_types": names})
    events = _Numbered.of(log.events)
    liked, dropped = _in_histories(events, settings)
    kept, dropped = in_core(events.users, events.items, liked, settings.k_core), Counter(log.dropped) + Counter(dropped)
    if not kept.any() and len(log.events):
        raise TrieRecError(f"No event is left in the {settings.k_core}-core. Lower data.k_core.")
    keys = hashes(log.items["item_id"])
    items = log.items.iloc[np.lexsort((keys, keys if content_keys is None else content_keys))]
    if settings.k_core > 1:
        dropped[f"outside the {settings.k_core}-core"] = int(liked.sum() - kept.sum())
        items = items[items["item_id"].isin(events.item_ids[np.unique(events.items[kept])])]
    users = events.user_ids[disk.counts(events.users, len(events.user_ids), kept) > 0]
    users = users.iloc[np.argsort(hashes(users), kind="stable")].reset_index(drop=True)
    sequences = events.sequences(kept, users, items["item_id"], seed if settings.shuffle_ties else None, settings)
    if settings.keep_last:
        sequences = sequences.newest(settings.keep_last)
        dropped[f"before a user's last {settings.keep_last}"] = int(kept.sum()) - len(sequences.items)
    origins, chosen = sequences.context, log.chosen | {"data.event_types": names}
    assert origins is not None
    sequences = replace(sequences, context=None if tokens is None else disk.take(tokens, origins))
    if settings.split is None and settings.time_share * len(origins) > MOST_HELD_OUT:
        settings = settings.model_copy(update={"time_share": float(f"{MOST_HELD_OUT / len(origins):.2g}")})
        chosen["data.time_share"] = settings.time_share
    split = make_split(
        sequences, settings, of_customers(sequences.sample, users), by_content and content_keys is not None
    )
    lengths = sequences.lengths[customer_rows(sequences, users)]
    summary = {"rows": log.rows, "dropped": {reason: count for reason, count in dropped.items() if count}}
    summary |= {"notes": log.notes + _outliers(lengths)} | summarise(split, items, users)
    return Dataset(items, users, split, summary, chosen, origins)


class _Numbered(NamedTuple):
    """A log's columns as places among their distinct values. An event without a type has -1 among the `kinds`."""

    users: np.ndarray
    user_ids: pd.Series
    items: np.ndarray
    item_ids: pd.Series
    times: np.ndarray
    kinds: np.ndarray | None = None
    names: Sequence[str] = ()

    @classmethod
    def of(cls, events: pd.DataFrame) -> Self:
        (users, user_ids), (items, item_ids) = disk.numbered(events["user_id"]), disk.numbered(events["item_id"])
        kinds, names = disk.numbered(events["event"]) if "event" in events else (None, ())
        return cls(users, user_ids, items, item_ids, events["timestamp"].to_numpy(np.float64), kinds, list(names))

    def by_type(self, function: Callable[[str | None], Any], dtype: type) -> np.ndarray:
        assert self.kinds is not None
        return disk.take(np.array([*map(function, self.names), function(None)], dtype), self.kinds)

    def sequences(
        self, kept: np.ndarray, users: pd.Series, items: pd.Series, tie_seed: int | None, settings: DataSettings
    ) -> Sequences:
        """Sort the kept events by user and time. Ties keep the order of the rows, or are shuffled if a seed is given.

        Each event has the number of its row in place of its tokens.
        """
        owners = disk.take(pd.Index(users).get_indexer(self.user_ids), disk.where(self.users, kept))
        ties = [] if tie_seed is None else [np.random.default_rng(tie_seed).random(len(owners))]
        rows = disk.take(disk.nonzero(kept), disk.order_by(owners, disk.where(self.times, kept), *ties))
        offsets, types = np.append(0, np.cumsum(disk.counts(owners, len(users)))), EventTypes.of(settings)
        numbers = pd.Index(items).get_indexer(self.item_ids).astype(np.int64)
        columns = (disk.by_parts(lambda some: numbers[self.items[some]], rows), disk.take(self.times, rows))
        kinds = (
            np.full(len(kept), types.number(None), np.int8)
            if self.kinds is None
            else self.by_type(types.number, np.int8)
        )
        return Sequences(
            offsets, *columns, np.arange(len(users)), disk.take(kinds, rows) if types.names else None, context=rows
        )


def _in_histories(events: _Numbered, settings: DataSettings) -> tuple[np.ndarray, dict[str, int]]:
    """Mark the events that belong in a history, and count the others for each reason."""
    if events.kinds is None:
        return np.ones(len(events.times), dtype=bool), {}
    shown, neutral, sales = (
        events.by_type(lambda name, role=role: role_of(name, settings) == role, bool)  # type: ignore[misc]
        for role in ("shown", "neutral", "purchase")
    )
    quantities = events.by_type(lambda name: ALL if is_return(name, settings) else 1, np.float32)
    taken_back = cancelled_sales(events.users, events.items, events.times, quantities, sales)
    if not (kept := ~(shown | neutral | taken_back)).any():
        raise TrieRecError(
            f"No event of the log is a purchase or shows interest: its types are {', '.join(events.names[:20])}. "
            "Check data.event_column, or give the types other roles with data.event_roles."
        )
    left_out = {ONLY_SHOWN: shown, NEUTRAL: neutral, RETURNED: taken_back}
    return kept, {reason: int(marked.sum()) for reason, marked in left_out.items() if marked.any()}


def _outliers(lengths: np.ndarray) -> list[str]:
    if lengths.sum() < FEW_EVENTS:
        return []
    count, share = lengths.max(), lengths.max() / lengths.sum()
    if count <= usual_length(lengths) or share < OUTLIER_SHARE:
        return []
    return [
        f"The busiest user has {count:,} events, {share:.0%} of the log, and is left out of the automatic choices. "
        "If it is a bot, drop it with data.row_rules."
    ]


def summarise(split: Split, items: pd.DataFrame, users: pd.Series) -> dict[str, Any]:
    """Return the counts and rates of a split log. The median and the rates are those of users who are not guests."""
    sequences, training = split.sequences, of_customers(split.sample.training, users)
    times, lengths = sequences.times, sequences.lengths[customer_rows(sequences, users)]
    repeats, guests = repeat_rate(training), int(are_guests(users).sum())
    return {
        "users": len(users),
        **({"guests": guests} if guests else {}),
        "items": len(items),
        "events": len(sequences.items),
        "period": [float(each // 86_400 * 86_400) for each in (times.min(), times.max())] if len(times) else None,
        "median_length": float(np.median(lengths)) if len(lengths) else 0.0,
        "training_events": int(split.cuts[:, 0].sum()),
        "validation_users": len(split.validation),
        "test_users": len(split.test),
        "repeat_rate": repeats,
        "users_repeat": repeats >= REPEATS_FROM,
        "tie_rate": tie_rate(training),
        "baskets": bool(split.baskets),
        "fingerprint": split.fingerprint(hashes(items["item_id"]), hashes(users)),
    }
