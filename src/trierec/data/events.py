"""The one type that events have, whether they came from a file, a frame, Python or HTTP: an Arrow table."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from trierec.data import disk
from trierec.data.frames import TEXT
from trierec.data.sequences import Sequences

Events: TypeAlias = pa.Table
"""Events in the order in which they came, with the columns of `SCHEMA`.

`user_id` and `item_id` are an ID's canonical text. `timestamp` is in Unix seconds, and is never later than the moment
at which the event was taken in. The other columns are null where the event did not say:

- `event` is the name of its type.
- `quantity` is negative for a return.
- `stated_time` is the time that the event gave. It differs from `timestamp` only if that lay in the future.
- `utc_offset` is the seconds by which the zone of that time is ahead of UTC. Only live events keep it.
- `request_id` names the list that led to the event, and `value` is the money for all of its quantity.
- `context` has the values of the context columns, in the form that `data.context` describes.
- `query` has the words that led to the event.
"""

SCHEMA = pa.schema(
    {
        "user_id": pa.string(),
        "item_id": pa.string(),
        "timestamp": pa.float64(),
        "event": pa.string(),
        "quantity": pa.float64(),
        "stated_time": pa.float64(),
        "utc_offset": pa.float64(),
        "request_id": pa.string(),
        "value": pa.float64(),
        "context": pa.string(),
        "query": pa.string(),
    }
)

NO_EVENTS: Events = SCHEMA.empty_table()


def as_events(columns: Mapping[str, Any]) -> Events:
    """Return events from some of their columns, which may be lists, arrays or series. NaN and None are null."""
    rows = len(columns["user_id"])
    arrays = [
        pa.array(columns[each.name], each.type, from_pandas=True) if each.name in columns else pa.nulls(rows, each.type)
        for each in SCHEMA
    ]
    return pa.Table.from_arrays(arrays, schema=SCHEMA)


def events_of(sequences: Sequences, users: pd.Series, items: pd.Series, types: Sequence[str]) -> Events:
    """Return numbered sequences as events, given the IDs and the names that their numbers stand for."""
    ids = {"user_id": users, "item_id": items} | ({"event": pd.Series(types)} if types else {})
    names = {name: pa.array(each.astype(TEXT), pa.string()) for name, each in ids.items()}
    return disk.gathered(_spelled(part, names) for part in sequences.parts())


def _spelled(sequences: Sequences, names: Mapping[str, pa.Array]) -> Events:
    numbers = (sequences.users[sequences.rows], sequences.items, sequences.event_types)
    columns = {name: known.take(own) for (name, known), own in zip(names.items(), numbers, strict=False)}
    if sequences.tokens.size:
        distinct, rows = np.unique(sequences.tokens, axis=0, return_inverse=True)
        columns["context"] = pa.array(map(str, distinct.tolist()), pa.string()).take(rows.ravel())
    return as_events(columns | {"timestamp": sequences.times, "stated_time": sequences.times})
