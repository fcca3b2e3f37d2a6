"""trierec's split of a data set, written as plain tables that the peers' environment can read."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from trierec.cli.options import gather_settings
from trierec.config.presets import resolve
from trierec.training.inputs import read_first_log, split_log

VALIDATION_USERS = 6000


def read_dataset(words):
    """Read the data set that `trierec train` would, given these arguments."""
    parser = argparse.ArgumentParser()
    parser.add_argument("log")
    parser.add_argument("--items")
    parser.add_argument("--semantic-ids")
    parser.add_argument("--keep-last", type=int)
    parser.add_argument("--config", type=Path)
    given = parser.parse_args(words)
    flags = {"data.keep_last": given.keep_last, "data.split": "leave-one-out"}
    settings = resolve(overrides=gather_settings(given.config, None, flags))
    return split_log(read_first_log(given.log, given.items, settings), None, given.semantic_ids, settings, 0)[0]


def events(sequences):
    """Return a row for each event. Tied events are set a second apart, so that any sort by time keeps their order."""
    table = pd.DataFrame({"user_id": sequences.rows, "item_id": sequences.items})
    earliest = pd.Series(sequences.times.astype(np.int64) - sequences.positions).groupby(sequences.rows).cummax()
    return table.assign(seconds=earliest + sequences.positions)


def requests(queries, split):
    """Return the time of each query's first target, which HSTU takes as the time of the request."""
    seconds = events(split.sequences)["seconds"].to_numpy()
    targets = split.sequences.offsets[queries.histories.users] + queries.histories.lengths
    return pd.DataFrame({"user_id": np.arange(len(queries)), "seconds": seconds[targets]})


def features(items):
    """Return the values that several items share, such as brands and categories. Titles and numbers are left out."""
    columns = items.drop(columns=["item_id", "title"], errors="ignore").select_dtypes(exclude=["number", "datetime"])
    table = pd.DataFrame(
        [(item, name, str(value)) for name in columns for item, value in columns[name].explode().dropna().items()],
        columns=["id", "feature", "value"],
    ).drop_duplicates()
    return table[table.duplicated(["feature", "value"], keep=False) & (table["value"] != "")]


def export(dataset, folder):
    """Write the tables. A query's user is its row number, and the test's items are not among them."""
    split, validation = dataset.split, dataset.split.validation.sample(VALIDATION_USERS)
    tables = {
        "items": pd.DataFrame({"item_id": np.arange(len(dataset.items))}),
        "features": features(dataset.items),
        "training": events(split.training),
        "validation-histories": events(validation.histories),
        "validation-requests": requests(validation, split),
        "validation-targets": events(validation.targets)[["user_id", "item_id"]],
        "test-histories": events(split.test.histories),
        "test-requests": requests(split.test, split),
    }
    write(tables, folder)


def write(tables, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
