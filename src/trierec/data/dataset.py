"""A log and its catalogue in internal numbers, which owe nothing to the spelling or order of IDs."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.data import DataSettings
from trierec.data.core import k_core
from trierec.data.event_types import EventTypes, find_types, is_return, role_of
from trierec.data.frames import TEXT
from trierec.data.guests import are_guests, of_customers
from trierec.data.logs import Log
from trierec.data.returns import ALL, RETURNED, cancelled_sales
from trierec.data.sequences import Sequences
from trierec.data.splits import REPEATS_FROM, Split, make_split, repeat_rate, tie_rate, usual_length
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
        origins: For a log with context or queries, the row of `Log.events` that each event of the split is.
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
    # Until the cuts are made, each event has the number of its row in place of its tokens.
    is_traced = tokens is not None or "query" in log.events
    numbered = log.events.assign(row=np.arange(len(log.events))) if is_traced else log.events
    liked, dropped = _in_histories(numbered, settings)
    events, dropped = k_core(liked, settings.k_core), dict(Counter(log.dropped) + Counter(dropped))
    if events.empty and len(log.events):
        raise TrieRecError(f"No event is left in the {settings.k_core}-core. Lower data.k_core.")
    keys = hashes(log.items["item_id"])
    items = log.items.iloc[np.lexsort((keys, keys if content_keys is None else content_keys))]
    if settings.k_core > 1:
        dropped[f"outside the {settings.k_core}-core"] = len(liked) - len(events)
        items = items[items["item_id"].isin(events["item_id"].unique())]
    users = pd.Series(events["user_id"].unique(), name="user_id")
    users = users.iloc[np.argsort(hashes(users), kind="stable")].reset_index(drop=True)
    rows = events["row"].to_numpy() if is_traced else None
    sequences = to_sequences(
        events, users, items["item_id"], seed if settings.shuffle_ties else None, EventTypes.of(settings), rows
    )
    if settings.keep_last:
        sequences = sequences.newest(settings.keep_last)
        dropped[f"before a user's last {settings.keep_last}"] = len(events) - len(sequences.items)
    origins = sequences.context
    sequences = replace(sequences, context=None if tokens is None else tokens[origins])
    customers = of_customers(sequences, users)
    split = make_split(sequences, settings, customers, by_content and content_keys is not None)
    dropped = {reason: count for reason, count in dropped.items() if count}
    summary = {"rows": log.rows, "dropped": dropped, "notes": log.notes + _outliers(customers)}
    summary |= summarise(split, items, users)
    return Dataset(items, users, split, summary, log.chosen | {"data.event_types": names}, origins)


def _in_histories(events: pd.DataFrame, settings: DataSettings) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return the events that belong in a history, and how many of the others there are for each reason."""
    if "event" not in events:
        return events, {}
    codes, names = pd.factorize(events["event"])
    roles = np.array([role_of(name, settings) for name in (*names, None)])[codes]
    returns = np.array([is_return(name, settings) for name in (*names, None)])[codes]
    users, items = (pd.factorize(events[name])[0] for name in ("user_id", "item_id"))
    taken_back = cancelled_sales(
        users, items, events["timestamp"].to_numpy(), np.where(returns, ALL, 1), roles == "purchase"
    )
    left_out = {ONLY_SHOWN: roles == "shown", NEUTRAL: roles == "neutral", RETURNED: taken_back}
    kept = events[~np.any(list(left_out.values()), axis=0)]
    if kept.empty:
        raise TrieRecError(
            f"No event of the log is a purchase or shows interest: its types are {', '.join(names[:20])}. "
            "Check data.event_column, or give the types other roles with data.event_roles."
        )
    return kept, {reason: int(marked.sum()) for reason, marked in left_out.items() if marked.any()}


def _outliers(sequences: Sequences) -> list[str]:
    if len(sequences.items) < FEW_EVENTS:
        return []
    busiest = int(sequences.lengths.argmax())
    count, share = sequences.lengths[busiest], sequences.lengths[busiest] / len(sequences.items)
    if count <= usual_length(sequences) or share < OUTLIER_SHARE:
        return []
    return [
        f"The busiest user has {count:,} events, {share:.0%} of the log, and is left out of the automatic choices. "
        "If it is a bot, drop it with data.row_rules."
    ]


def summarise(split: Split, items: pd.DataFrame, users: pd.Series) -> dict[str, Any]:
    """Return the counts and rates of a split log. The median and the rates are those of users who are not guests."""
    sequences, training = split.sequences, of_customers(split.training, users)
    times, lengths = sequences.times, of_customers(sequences, users).lengths
    repeats, guests = repeat_rate(training), int(are_guests(users).sum())
    return {
        "users": len(users),
        **({"guests": guests} if guests else {}),
        "items": len(items),
        "events": len(sequences.items),
        "period": [float(each // 86_400 * 86_400) for each in (times.min(), times.max())] if len(times) else None,
        "median_length": float(np.median(lengths)) if len(lengths) else 0.0,
        "training_events": len(split.training.items),
        "validation_users": len(split.validation),
        "test_users": len(split.test),
        "repeat_rate": repeats,
        "users_repeat": repeats >= REPEATS_FROM,
        "tie_rate": tie_rate(training),
        "baskets": bool(split.baskets),
        "fingerprint": split.fingerprint(hashes(items["item_id"]), hashes(users)),
    }


def to_sequences(
    events: pd.DataFrame,
    users: pd.Series,
    items: pd.Series,
    tie_seed: int | None = None,
    types: EventTypes | None = None,
    context: np.ndarray | None = None,
) -> Sequences:
    """Sort events by user and time. Ties keep the order of the rows, or are shuffled if a seed is given."""
    user_nums, item_nums = _numbers(events["user_id"], users), _numbers(events["item_id"], items)
    times = events["timestamp"].to_numpy(np.float64)
    ties = [] if tie_seed is None else [np.random.default_rng(tie_seed).random(len(times))]
    order = np.lexsort([*ties, times, user_nums])
    offsets = np.append(0, np.cumsum(np.bincount(user_nums, minlength=len(users))))
    numbers = None if types is None else types.numbers(events)
    numbers, context = (None if each is None else each[order] for each in (numbers, context))
    return Sequences(offsets, item_nums[order], times[order], np.arange(len(users)), numbers, context=context)


def _numbers(ids: pd.Series, known: pd.Series) -> np.ndarray:
    codes, distinct = pd.factorize(ids)
    return pd.Index(known).get_indexer(distinct)[codes].astype(np.int64)
