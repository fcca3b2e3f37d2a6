"""Users' attributes: the table that brings them, and the rows in which the record keeps them."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from trierec.config.data import DataSettings
from trierec.config.reading import MOST_TOKENS, ReadingSettings
from trierec.data.catalogues import ends_in_totals, typed_column
from trierec.data.cells import has_lists
from trierec.data.columns import USER, Role, find_column, key, printable
from trierec.data.context import bucket_edges, column_values, token
from trierec.data.frames import TEXT
from trierec.data.ids import IdColumn
from trierec.data.io.tables import Source, describe, read_table
from trierec.data.layout import shared_with
from trierec.data.platforms import present
from trierec.data.sieve import Labels
from trierec.errors import TrieRecError

Attributes: TypeAlias = pa.Table
"""A row says that from its `timestamp` on, a user's attribute `name` has a `value`, or none. The newest row wins."""

SCHEMA = pa.schema({"user_id": pa.string(), "timestamp": pa.float64(), "name": pa.string(), "value": pa.string()})
NO_ATTRIBUTES: Attributes = SCHEMA.empty_table()

_ID = Role("user_id", None, USER.usual.replace("/ user ", "/ id / user "))
_PERSONAL = re.compile(
    r"(customer|user|billing|shipping|default|contact|first|last|middle|sur|given|family|full|display|nick)*"
    r"(name|e?mail(address)?|address\d?|street|(tele|mobile)?phone(number)?|password(hash)?|token|ip(address)?|notes?)"
)
_DATE = re.compile(r"[0-9]{1,4}([-/. ])([0-9]{1,2}|[a-z]{3,9})\1[0-9]{1,4}.*|[a-z]{3,9} [0-9]{1,2}, [0-9]{4}.*")
_FEW = 10


def as_attributes(columns: Mapping[str, Any]) -> Attributes:
    """Return attributes from all four of their columns."""
    return pa.table({each.name: pa.array(columns[each.name], each.type) for each in SCHEMA})


def attribute_rows(rows: Sequence[tuple[str, float, str, str | None]]) -> Attributes:
    """Return attributes from their rows."""
    return as_attributes(dict(zip(SCHEMA.names, zip(*rows, strict=True), strict=True))) if rows else NO_ATTRIBUTES


def newest(attributes: Attributes) -> Attributes:
    """Return the last word on each attribute of each user. At a tie, the later row has it."""
    ordered = attributes.sort_by([(name, "ascending") for name in ("user_id", "name", "timestamp")])
    return ordered.filter(~ordered.select(["user_id", "name"]).to_pandas().duplicated(keep="last").to_numpy())


def read_users(
    source: Source, settings: ReadingSettings, known: pd.Series, time: float, whole: bool = False
) -> tuple[Attributes, list[str]]:
    """Read a table with a row for each user. Return its attributes, and the columns that were left out unasked.

    Args:
        known: The users of the log, which tell the column of IDs where several could be it.
        time: When the table was true.
        whole: Whether it must have every column that the settings name. Otherwise one is enough.

    Raises:
        TrieRecError: It is unreadable, has no attribute or no user, or has two different rows for one.
    """
    where, named = describe(source, "the table of users"), settings.attribute_columns
    table = read_table(source, expected=[*filter(None, [settings.user_column]), *(named or ())])
    candidates = [*present([settings.user_column or "user_id"], table), *_ID.ranked(table)]
    id_column = max(candidates or [_ID.find(list(table), None, where)], key=lambda n: shared_with(known, table[n]))
    table = table.iloc[:-1] if ends_in_totals(table, id_column) else table
    ids = IdColumn(table[id_column], f"Column {id_column!r} of {where}", settings.placeholder_ids)
    if not (given := ids.filled).any():
        raise TrieRecError(f"There are no users in {where}. It needs a row with an ID for each.")
    others = [name for name in table if name not in candidates]
    for name in named if named and (whole or not present(named, table)) else ():
        find_column(name, list(table), where)
    wanted = {name: present([name], table) for name in named or ()} or {name: [name] for name in others}
    columns, taken = dict[str, Labels](), set(map(key, settings.context_columns))
    for name, own in ((name, found[0]) for name, found in wanted.items() if found):
        if named or not (_PERSONAL.fullmatch(key(name)) or key(name) in taken or len(columns) == MOST_TOKENS):
            cells = typed_column(table, own, settings)[given]
            if named or not has_lists(cells):
                values = column_values(cells, f"Column {own!r} of {where}")
                if named or _groups_users(name, values):
                    columns[name] = values
                    taken.add(key(name))
    if not columns:
        raise TrieRecError(
            f"No column of {where} has values that several users share, such as a country or an age. "
            "Add one, or name some with --set 'data.attribute_columns=[\"NAME\"]'."
        )
    rows = pd.DataFrame({key(name): each.codes for name, each in columns.items()}, ids.kept(given).astype(TEXT))
    first = ~rows.index.duplicated()
    for id in rows.index[~first & ~rows.reset_index(names="\0").duplicated().to_numpy()]:
        raise TrieRecError(f"User {printable(id)} has rows that differ in {where}. Keep one row for each user.")
    users, times = pa.array(rows.index[first], pa.string()), np.full(first.sum(), time)
    parts = (
        as_attributes({"user_id": users, "timestamp": times, "name": [name] * len(users), "value": each.text(first)})
        for name, each in columns.items()
    )
    return pa.concat_tables(parts), [] if named else [name for name in others if name not in columns]


def _groups_users(name: str, values: Labels) -> bool:
    """Tell whether a column says what users have in common, and not who they are or the day on which they came."""
    if all(map(_DATE.fullmatch, values.names)):
        return False
    counts = np.bincount(values.codes[values.codes >= 0], minlength=len(values.names))
    is_shared = 2 * len(counts) <= counts.sum() or counts.sum() < _FEW
    return is_shared or bool(bucket_edges(name, dict(zip(values.names, counts, strict=True))))


def names_in(attributes: Attributes) -> list[str]:
    """Return the columns that some attributes have, in the order of their first rows."""
    return list({key(name): name for name in attributes["name"].unique().to_pylist()}.values())


def find_buckets(contexts: pd.Series, attributes: Attributes, settings: DataSettings) -> dict[str, list[float]]:
    """Return `data.buckets` for the contexts of a log's events and the attributes of its users."""
    counts = {key(name): Counter[str]() for name in settings.token_columns}
    for text, count in contexts.value_counts().items():
        for name, value in json.loads(str(text)).items():
            counts.get(name, Counter())[value] += count
    for row in attributes.drop_null().group_by(["name", "value"]).aggregate([([], "count_all")]).to_pylist():
        counts.get(key(row["name"]), Counter())[row["value"]] += row["count_all"]
    return {name: edges for name in settings.token_columns if (edges := bucket_edges(name, counts[key(name)]))}


def attribute_tokens(
    attributes: Attributes, users: np.ndarray, count: int, settings: DataSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tokens of `count` users and the time of each, both `[users, token columns]`.

    Args:
        users: The number of each row's user, or -1 to leave it out.
    """
    shape, columns = (count, len(settings.token_columns)), list(map(key, settings.token_columns))
    tokens, times = np.zeros(shape, np.int64), np.full(shape, -np.inf)
    frame = attributes.drop_columns("user_id").to_pandas().assign(user=users)[users >= 0]
    frame = frame.sort_values("timestamp", kind="stable")
    places = {name: columns.index(key(name)) for name in frame["name"].unique() if key(name) in columns}
    for place, rows in frame.groupby(frame["name"].map(places).astype("Int64")):
        rows = rows.drop_duplicates("user", keep="last")
        codes, values = pd.factorize(rows["value"])
        own = np.array([*(token(settings.token_columns[place], value, settings) for value in values), 0])
        tokens[rows["user"], place], times[rows["user"], place] = own[codes], rows["timestamp"]
    return tokens, times
