"""From the user's files to a data set and the descriptions of its items."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.data import DataSettings
from trierec.config.presets import override
from trierec.config.settings import Settings
from trierec.data import disk
from trierec.data.attributes import attribute_tokens, find_buckets, names_in
from trierec.data.catalogues import DEFAULTS
from trierec.data.cells import to_json
from trierec.data.columns import key, printable
from trierec.data.context import context_tokens
from trierec.data.dataset import Dataset, make_dataset
from trierec.data.fees import find_fees
from trierec.data.frames import TEXT
from trierec.data.ids import IdIndex
from trierec.data.io.tables import Source
from trierec.data.logs import Log, no_log, read_log
from trierec.data.offers import withheld
from trierec.data.platforms import platform_of
from trierec.errors import TrieRecError, suggest
from trierec.semantic_ids.content import GIVEN, Content, read_content
from trierec.semantic_ids.text import title_column
from trierec.training.importing import attributes_from

NEARLY_ALL = 0.95
"""A sign that so many items show, such as a stock of 0 in a shop that counts none, tells nothing."""

_EXAMPLES = 5


def split_log(
    log: Log, embeddings: Source | None, semantic_ids: Source | None, settings: Settings, seed: int
) -> tuple[Dataset, Content]:
    """Split a log and describe its items. Text is not encoded yet, so that a mistake shows before the slow steps.

    Raises:
        TrieRecError: A file is unreadable, or a table of vectors or IDs lacks an item.
    """
    content, lacking = read_content(log.items, settings, embeddings, semantic_ids)
    data = override(settings, log.chosen).data
    keys = content.keys(log.items)
    if log.events.empty and (keys is None or not settings.reads_content):
        raise TrieRecError(
            "Without a log, only the default model can be trained, and it needs text, vectors or semantic IDs."
        )
    dataset = make_dataset(log, data, keys, seed, _tokens(log, data), settings.reads_content)
    rows = dataset.items.index.to_numpy()
    if (missing := dataset.items["item_id"].to_numpy()[lacking[rows]]).size:
        raise TrieRecError(
            f"The given vectors or semantic IDs lack {len(missing):,} of the {len(rows):,} items, such as "
            f"{np.sort(missing)[0]}. Give a row for every item, or leave those items out with data.item_rules."
        )
    catalogue = dataset.items.drop(columns=list(GIVEN), errors="ignore").reset_index(drop=True)
    summary = dataset.summary | ({"catalogue_dropped": log.catalogue_dropped} if log.catalogue_dropped else {})
    return replace(dataset, items=catalogue, summary=summary), content.take(rows)


def _tokens(log: Log, data: DataSettings) -> np.ndarray | None:
    """Return the tokens of each event: those of its context, and its user's attributes."""
    if not data.token_columns:
        return None
    codes, users = disk.numbered(log.events["user_id"])
    owners = IdIndex(users).find(log.attributes["user_id"].to_pandas())
    tokens = attribute_tokens(log.attributes, owners, len(users), data)[0]
    if "context" not in log.events:
        return disk.take(tokens, codes)
    contexts = log.events["context"].cat
    said = context_tokens([*contexts.categories, None], data)
    return disk.by_parts(lambda user, context: tokens[user] | said[context], codes, contexts.codes.to_numpy())


def read_first_log(
    interactions: Source | None, items: Source | None, settings: Settings, users: Source | None = None
) -> Log:
    """Read the log that a model is to be trained on, with its platform's roles and the items that are withheld."""
    data = settings.data
    if interactions is not None:
        log = read_log(interactions, data, catalogue=items)
    elif items is not None:
        log = no_log(items, data)
    else:
        raise TrieRecError("There is nothing to train on. Give a log, a catalogue or both.")
    check_title(log.items, settings)
    told = {name.casefold() for name in (*data.event_roles, *(data.target_events or ()), *(data.negative_events or ()))}
    roles = platform_of(log.mapping.get("data.platform")).log.event_roles
    if roles := {name: role for name, role in roles.items() if name.casefold() not in told}:
        log.chosen["data.event_roles"] = data.event_roles | roles
    _find_withheld(log, data)
    _settle_tokens(log, users, settings)
    return log


def _settle_tokens(log: Log, users: Source | None, settings: Settings) -> None:
    """Read the table of users, and choose the attributes and the buckets."""
    if users is not None:
        known = pd.Series(log.events["user_id"].unique()).astype(TEXT)
        log.attributes, notes = attributes_from(users, override(settings, log.mapping), known, first=True)
        log.notes += notes
        if settings.data.attribute_columns is None:
            log.chosen["data.attribute_columns"] = names_in(log.attributes)
    data = override(settings, log.chosen).data
    if (repeated := pd.Index(map(key, data.token_columns)).duplicated()).any():
        raise TrieRecError(
            f"{data.token_columns[repeated.argmax()]!r} is named twice in data.context_columns and "
            "data.attribute_columns. Name it once."
        )
    for name in (data.buckets or {}).keys() - data.token_columns:
        raise TrieRecError(
            f"data.buckets has {name!r}, which the model does not read. {suggest(name, data.token_columns)}"
        )
    if data.buckets is None and (buckets := find_buckets(log.events.get("context", pd.Series()), log.attributes, data)):
        log.chosen["data.buckets"] = buckets


def _find_withheld(log: Log, data: DataSettings) -> None:
    titles = title_column(log.items)
    if "fee" in data.withhold and data.fee_items is None and (fees := sorted(find_fees(log.items, titles))):
        log.chosen["data.fee_items"] = fees
        data = data.model_copy(update={"fee_items": fees})
    reasons = withheld(log.items, data)
    for reason, count in reasons.value_counts().items():
        others = [each for each in log.chosen.get("data.withhold", data.withhold) if each != reason]
        if count > NEARLY_ALL * len(reasons) and data.withhold == DEFAULTS.withhold:
            log.chosen["data.withhold"] = others
            log.notes.append(f"Nearly all items read as '{reason}', so that is taken to mean nothing in this shop.")
            continue
        ids = log.items["item_id"][reasons == reason]
        examples = ", ".join(map(printable, ids.head(_EXAMPLES))) + ", ..." * (count > _EXAMPLES)
        log.notes.append(
            f"{count:,} of the items are withheld from all lists as '{reason}' ({examples}); "
            f"--set 'data.withhold={to_json(others)}' offers them."
        )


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
    if not summary["test_users"]:
        lines[1] = (
            "That is too few events to test on. The model starts from the items' content, and grows with updates."
        )
    if dropped := summary["dropped"]:
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        lines.append(f"Dropped {sum(dropped.values()):,} of {summary['rows']:,} rows ({reasons}).")
    if dropped := summary.get("catalogue_dropped"):
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        lines.append(f"Dropped {sum(dropped.values()):,} rows of the catalogue ({reasons}).")
    return "\n".join(lines + summary["notes"])
