"""Signs that an update's files are known events or items in disguise, which would be counted twice."""

import logging
from collections import Counter
from datetime import timedelta

import numpy as np
import pandas as pd

from trierec.data.ids import spell
from trierec.data.merging import unknown_events
from trierec.errors import TrieRecError
from trierec.updates.matching import SKEW, Unmatched

logger = logging.getLogger(__name__)

FEWEST = 5
"""A pattern counts only if this many users or IDs show it."""

SHIFTED_SHARE = 0.4
"""The share of the new events in a period that the model covers which must share one shift. A log that spans a change
to summer time has two."""

RENAMED_SHARE = {"item": 0.2, "user": 0.5}
"""The share of the new events that renamed IDs must have. A range of new variants has fewer."""

RENUMBERED_SHARE = 0.8
"""The share of the new guests in a period that the model covers who must be copies of known ones."""

SAMPLE, LONGEST_AFFIX = 2000, 40

_CURE = "Correct the export, or insist with --force (in Python, the setting updates.checks=False)."


def check_times(events: Unmatched, users: np.ndarray, stop: bool) -> None:
    """Look for known events that came again with their times shifted. Those off by mere seconds are struck off.

    Args:
        events: The log's events and the model's.
        users: The user of each of the log's events.
        stop: Whether to raise.

    Raises:
        TrieRecError: Many of the new events are known ones, all off by the same time.
    """
    gaps, (new, _), (times, known) = events.gaps(), events.left, events.times
    if gaps.empty:
        return
    covered = new & (times <= known.max()) & (events.keys[0] >= 0)

    def are_many(pairs: pd.DataFrame) -> bool:
        rows = pairs["given"].unique()
        overlap = covered[rows].sum() >= max(SHIFTED_SHARE * covered.sum(), FEWEST)
        return len(np.unique(users[rows])) >= FEWEST and bool(overlap or len(rows) >= 0.9 * len(known))

    if are_many(near := gaps[gaps["gap"].abs() <= SKEW]):
        logger.info("%s", f"About {near['given'].nunique():,} events are known ones, timed by another clock.")
        events.strike_near(SKEW)
        return
    minutes = (gaps["gap"] / 60).round()
    shift = minutes.mode().iloc[0]
    if stop and shift and are_many(shifted := gaps[minutes == shift]):
        raise TrieRecError(
            f"{shifted['given'].nunique():,} of the log's {new.sum():,} new events are known ones whose time is "
            f"{timedelta(minutes=abs(shift))} {'later' if shift > 0 else 'earlier'}, as after a change of time zone. "
            f"They would count twice, so nothing was changed.\n{_CURE}"
        )


def check_names(new: pd.Series, known: pd.Series, events: pd.Series, kind: str) -> None:
    """Refuse new IDs that are known ones with a prefix or a suffix added or dropped.

    Args:
        new: The IDs that the model lacks.
        events: The ID in each new event.
        kind: `item` or `user`.
    """
    if len(new) < FEWEST:
        return
    theirs, ours = (set(map(spell, each.tolist())) for each in (new, known))
    for verb, longer, shorter in (("gained", theirs, ours), ("lost", ours, theirs)):
        if (found := _commonest_affix(longer, shorter)) is None:
            continue
        before, after = found
        pairs = {id: whole for id in sorted(shorter) if (whole := before + id + after) in longer}
        renamed = {whole: id for id, whole in pairs.items()} if verb == "gained" else pairs
        counts = events.value_counts()
        busy = counts[[spell(id) in renamed for id in counts.index.tolist()]].sum() if len(counts) else 0
        matters = busy >= max(RENAMED_SHARE[kind] * len(events), 1) or 2 * len(renamed) >= len(ours)
        if len(renamed) >= max(FEWEST, len(theirs) / 2) and matters:
            example = next(iter(renamed))
            raise TrieRecError(
                f"{len(renamed):,} new {kind} IDs are known ones that have {verb} the "
                f"{'prefix' if before else 'suffix'} {before or after!r}, such as {example!r} for "
                f"{renamed[example]!r}. Each {kind} would be there twice, so nothing was changed.\n{_CURE}"
            )


def check_guests(new: pd.DataFrame, known: pd.DataFrame) -> None:
    """Refuse new guests who had just what known guests had, at the same times, as when orders are renumbered.

    Args:
        new: `user_id`, `item_num` and `timestamp` of the events of guests whom the model lacks.
        known: The same for the model's guests whom the log lacks.
    """
    new = new[new.groupby("user_id")["timestamp"].transform("max") <= known["timestamp"].max()]
    if new.empty:
        return
    theirs, ours = (
        pd.util.hash_pandas_object(each[["item_num", "timestamp"]], index=False).groupby(each["user_id"]).sum()
        for each in (new, known)
    )
    copies = int((~unknown_events((theirs.to_numpy(),), (ours.to_numpy(),))).sum())
    if copies >= max(FEWEST, RENUMBERED_SHARE * len(theirs)):
        raise TrieRecError(
            f"{copies:,} new guests have the same items and times as known ones, as when orders get other numbers or "
            f"data.order_column changes. They would count twice, so nothing was changed.\n{_CURE}"
        )


def _commonest_affix(longer: set[str], shorter: set[str]) -> tuple[str, str] | None:
    """Return the prefix and the suffix, one of them empty, that most often make an ID of one set into one of the other.

    Digits alone are no affix, since that is how serial numbers grow.
    """
    found: Counter[tuple[str, str]] = Counter()
    for id in sorted(longer)[:: -(-len(longer) // SAMPLE)]:
        for size in range(1, min(len(id), LONGEST_AFFIX + 1)):
            if id[size:] in shorter and not id[:size].isdecimal():
                found[id[:size], ""] += 1
            if id[:-size] in shorter and not id[-size:].isdecimal():
                found["", id[-size:]] += 1
    return found.most_common(1)[0][0] if found else None
