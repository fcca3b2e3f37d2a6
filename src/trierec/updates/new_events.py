"""What a newer log brings to a trained model: the events, users and items that it does not have yet."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from trierec.config.settings import DataSettings
from trierec.data.catalogues import read_catalogue
from trierec.data.columns import is_id, key
from trierec.data.dataset import to_sequences
from trierec.data.event_types import EventTypes
from trierec.data.ids import IdIndex
from trierec.data.io.tables import Source
from trierec.data.logs import passing_items, read_log
from trierec.data.merging import extend_ids, merge_items, named_like, unknown_events
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError
from trierec.model import Model, Users
from trierec.updates.catalogue import merged_catalogue

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewEvents:
    """A log as it extends a model.

    Attributes:
        table: The catalogue rows that came with it.
        items: The model's catalogue with those merged in.
        active: Which of `items` meet the item rules and were not removed by name.
        users: The model's user IDs, then the new ones.
        events: The events that the model lacks, one sequence for each of `users`.
    """

    table: pd.DataFrame
    items: pd.DataFrame
    active: np.ndarray
    users: pd.Series
    events: Sequences


def read_new_events(
    model: Model, known_users: Users, interactions: Source, items: Source | None, settings: DataSettings
) -> NewEvents:
    """Read a log that has only newer events, or all of them again, and perhaps a catalogue."""
    described: dict[str, list] = {} if items is None else {"item_columns": []}
    log = read_log(interactions, settings.model_copy(update={"item_rules": {}} | described))
    events = log.events[_are_new(model, known_users, log.events, settings)]
    unknown = log.items[log.items["item_id"].isin(events["item_id"].unique())]
    unknown = unknown[IdIndex(model.items["item_id"]).find(unknown["item_id"]) < 0]
    if items is None:
        table = named_like(unknown, model.items).filter(model.items.columns)
    else:
        table = merge_items(named_like(read_catalogue(items, settings), model.items), unknown)
    ruled = {key(name) for name in settings.item_rules if not is_id(name)} - set(map(key, table))
    if len(unknown) and (unchecked := [name for name in model.items if key(name) in ruled]):
        raise TrieRecError(
            f"The item rules read the column {unchecked[0]!r}, which new items such as {unknown['item_id'].iloc[0]} "
            "lack. Give a catalogue that has it, as --items."
        )
    catalogue, passing = merged_catalogue(model, table)
    numbers = IdIndex(catalogue["item_id"]).find(events["item_id"])
    kept = (numbers >= 0) & passing[numbers]
    if dropped := log.dropped | ({} if kept.all() else {"item rules": int((~kept).sum())}):
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        logger.info("%s", f"Dropped {sum(dropped.values()):,} of {log.rows:,} rows ({reasons}).")
    users, tie_seed = (
        extend_ids(known_users.ids, events["user_id"][kept]),
        model.seed if settings.shuffle_ties else None,
    )
    removed = np.pad(~model.active & passing_items(model.items, settings), (0, len(catalogue) - len(model.items)))
    return NewEvents(
        table,
        catalogue,
        passing & ~removed,
        users,
        _sequences(events[kept], users, catalogue["item_id"], tie_seed, model.fusion.types),
    )


def _are_new(model: Model, known_users: Users, events: pd.DataFrame, settings: DataSettings) -> np.ndarray:
    """Mark the rows of a log that the model has not got, and did not cut off."""
    users, items = (
        IdIndex(known_users.ids).find(events["user_id"]),
        IdIndex(model.items["item_id"]).find(events["item_id"]),
    )
    known, times = known_users.events, events["timestamp"].to_numpy()
    types = model.fusion.types.numbers(events)
    given, stored = (users, items, times, types), (known.rows, known.items, known.times, known.event_types)
    new = unknown_events(*(each[: 3 if types is None else 4] for each in (given, stored)))
    if settings.time_format == "order" and (~new).sum() < len(known.items):
        raise TrieRecError(
            "This model takes the order of the rows for time, so it cannot tell which events are new. "
            "Give the whole log again, with the new rows at its end."
        )
    if settings.keep_last:
        oldest = np.where(known.lengths >= settings.keep_last, np.append(known.times, 0)[known.offsets[:-1]], -np.inf)
        new &= (users < 0) | (times > oldest[users])
    return new


def _sequences(
    events: pd.DataFrame, users: pd.Series, items: pd.Series, tie_seed: int | None, types: EventTypes
) -> Sequences:
    numbers = {"user_id": IdIndex(users).find(events["user_id"]), "item_id": IdIndex(items).find(events["item_id"])}
    return to_sequences(
        events.assign(**numbers), pd.Series(range(len(users))), pd.Series(range(len(items))), tie_seed, types
    )
