"""Known IDs that an export spells another way: recognised where that is safe, and otherwise refused."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator

import pandas as pd

from trierec.data.frames import TEXT
from trierec.data.ids import IdIndex, id_text
from trierec.errors import TrieRecError

logger = logging.getLogger(__name__)

FEWEST = 5
"""A pattern counts only if this many users or IDs show it."""

RENAMED_SHARE = {"item": 0.2, "user": 0.5}
"""The share of the new events that renamed IDs must have. A range of new variants has fewer."""

SAMPLE, LONGEST_AFFIX = 2000, 40

CURE = "Correct the export, or insist with --force (in Python, the setting updates.checks=False)."


def respelled(ids: pd.Series, known: pd.Series) -> pd.Series:
    """Return a column of IDs with the model's spelling for those that the whole column writes another way.

    That covers leading zeros, letter case and the hyphens of UUIDs. A column that uses both spellings means two IDs.
    """
    codes, distinct = pd.factorize(ids)
    names = pd.Series(list(map(id_text, distinct.tolist())), dtype=TEXT)
    if not (unknown := IdIndex(known).find(names) < 0).any():
        return ids
    own = pd.Series(list(map(id_text, known.tolist())), dtype=TEXT)
    theirs, ours = names[unknown], own
    for step in _lost_in(names):
        theirs, ours = step(theirs), step(ours)
    single = ~ours.duplicated(keep=False)
    found = theirs[~theirs.duplicated(keep=False)].map(pd.Series(own[single].array, ours[single].array)).dropna()
    if found.empty or found.isin(names).any():
        return ids
    logger.info("%s", f"{len(found):,} values of {ids.name} are known ones in another spelling.")
    names[found.index] = found
    return pd.Series(names.array.take(codes), ids.index, name=ids.name)


def _lost_in(names: pd.Series) -> Iterator[Callable[[pd.Series], pd.Series]]:
    """Yield a function that erases each difference which a whole file's IDs could owe to their export."""
    numbers = names[names.str.fullmatch("[0-9]+")]
    padded = numbers[numbers.str.match("0.")]
    if padded.empty or padded.str.len().max() <= numbers.str.len().min():
        yield lambda text: text.str.replace("^0+([0-9]+)$", r"\1", regex=True)
    if (names.str.lower() == names).all() or (names.str.upper() == names).all():
        yield lambda text: text.str.lower()
    yield lambda text: text.mask(text.str.fullmatch("[0-9a-fA-F-]{36}", na=False), text.str.replace("-", ""))


def check_names(new: pd.Series, known: pd.Series, events: pd.Series, kind: str) -> None:
    """Refuse new IDs that are known ones with a prefix or a suffix added or dropped.

    Args:
        new: The IDs that the model lacks.
        events: The ID in each new event.
        kind: `item` or `user`.
    """
    if len(new) < FEWEST or known.empty:
        return
    theirs, ours = (set(map(id_text, each.tolist())) for each in (new, known))
    for verb, longer, shorter in (("gained", theirs, ours), ("lost", ours, theirs)):
        if (found := _commonest_affix(longer, shorter)) is None:
            continue
        before, after = found
        pairs = {id: whole for id in sorted(shorter) if (whole := before + id + after) in longer}
        renamed = {whole: id for id, whole in pairs.items()} if verb == "gained" else pairs
        counts = events.value_counts()
        busy = counts[[id_text(id) in renamed for id in counts.index.tolist()]].sum() if len(counts) else 0
        matters = busy >= max(RENAMED_SHARE[kind] * len(events), 1) or 2 * len(renamed) >= len(ours)
        if len(renamed) >= max(FEWEST, len(theirs) / 2) and matters:
            example = next(iter(renamed))
            such = f", such as {example!r} for {renamed[example]!r}" * (kind == "item")
            raise TrieRecError(
                f"{len(renamed):,} new {kind} IDs are known ones that have {verb} the "
                f"{'prefix' if before else 'suffix'} {before or after!r}{such}. "
                f"Each {kind} would be there twice, so nothing was changed.\n{CURE}"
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
