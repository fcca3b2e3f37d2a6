"""From the user's files to a data set and the descriptions of its items."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.settings import Settings
from trierec.data.dataset import Dataset, make_dataset
from trierec.data.fees import fee_notes
from trierec.data.io.tables import Source
from trierec.data.logs import Log, read_log
from trierec.errors import TrieRecError, suggest
from trierec.semantic_ids.content import GIVEN, Content, read_content
from trierec.semantic_ids.text import title_column


def read_inputs(
    interactions: Source,
    items: Source | None,
    embeddings: Source | None,
    semantic_ids: Source | None,
    settings: Settings,
    seed: int,
) -> tuple[Dataset, Content]:
    """Read everything and split the log. Text is not encoded yet, so that a mistake shows before the slow steps.

    Raises:
        TrieRecError: A file is unreadable, or a table of vectors or IDs lacks an item.
    """
    log = read_first_log(interactions, items, settings)
    content, lacking = read_content(log.items, settings, embeddings, semantic_ids)
    dataset = make_dataset(log, settings.data, content.keys(log.items), seed)
    rows = dataset.items.index.to_numpy()
    if (missing := dataset.items["item_id"].to_numpy()[lacking[rows]]).size:
        raise TrieRecError(
            f"The given vectors or semantic IDs lack {len(missing):,} of the {len(rows):,} items, such as "
            f"{np.sort(missing)[0]}. Give a row for every item, or leave those items out with data.item_rules."
        )
    catalogue = dataset.items.drop(columns=list(GIVEN), errors="ignore").reset_index(drop=True)
    return replace(dataset, items=catalogue), content.take(rows)


def read_first_log(interactions: Source, items: Source | None, settings: Settings) -> Log:
    """Read the log that a model is to be trained on, with a note on the items that look like fees."""
    log = read_log(interactions, settings.data, catalogue=items)
    check_title(log.items, settings)
    return replace(log, notes=log.notes + fee_notes(log, title_column(log.items), settings.data.item_rules))


def check_title(items: pd.DataFrame, settings: Settings) -> None:
    """Refuse a `data.title_column` that the files lack. Only a later file, for a trained model, may do without it."""
    if (name := settings.data.title_column) and "title" not in items:
        raise TrieRecError(f"data.title_column is {name!r}, which the files lack. {suggest(name, items.columns)}")


def describe_data(summary: dict[str, Any]) -> str:
    """Return a data set's summary as a few lines to read."""
    lines = [
        "{users:,} users, {items:,} items, {events:,} events (median {median_length:g} per user); "
        "{repeat_rate:.1%} are repeats and {tie_rate:.1%} share the timestamp before.".format(**summary),
        "{training_events:,} events to train on; the next {unit} of {test_users:,} users is held out for test.".format(
            unit="basket" if summary["baskets"] else "item", **summary
        ),
    ]
    if dropped := summary["dropped"]:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        lines.append(f"Dropped {sum(dropped.values()):,} of {summary['rows']:,} rows ({reasons}).")
    return "\n".join(lines + summary["notes"])
