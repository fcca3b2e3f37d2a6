"""New events for a trained model, from Python, HTTP, a frame or a file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.reading import ReadingSettings
from trierec.data.catalogues import titled, typed_column
from trierec.data.columns import ROLES
from trierec.data.events import Events
from trierec.data.ids import read_id
from trierec.data.io.tables import Source
from trierec.data.mappings import Mappings, are_own, plain
from trierec.data.rows import Rows
from trierec.data.sieve import STEP, Labels
from trierec.errors import TrieRecError

Cells = dict[str, dict[str, Any]]

FEW_ROWS = 100
"""A frame of up to so many rows with nothing but events' own columns is read as mappings, which is far quicker."""


@dataclass(frozen=True)
class Admitted:
    """What a source brought.

    Attributes:
        events: In the order given. Returns are rows with a negative quantity; nothing is cancelled, and equal events
            all stay.
        dropped: The rows left out, counted by the first reason that applied.
    """

    events: Events
    dropped: dict[str, int]
    _cells: Callable[[set[str] | None], Cells]

    def cells(self, ids: Iterable[str] | None = None) -> Cells:
        """Return what the events say about some items, or about all: plain JSON values by item ID and field.

        Mappings give every field that is neither an event's own nor read by a row rule nor an order's status.
        A frame or a file gives the
        columns that describe items. The first value of each field counts, and an item without any is absent.
        """
        return self._cells(None if ids is None else set(ids))


def admit(source: Source | Sequence[Mapping[str, Any]], settings: ReadingSettings, now: float) -> Admitted:
    """Read events, make their guests, and apply the row rules that they have the fields for.

    Args:
        source: A log, or a list of mappings with `user_id`, `item_id` and perhaps `timestamp`, `event`, `quantity`,
            `rating` and `order_id`. The log's own names for these work too. Either may have `request_id`, `value`,
            `query`, and the model's context columns and attributes.
        settings: Those of the model.
        now: The time of events that give none, which follow each other by a microsecond, and of those that give a
            later one.

    Raises:
        TrieRecError: A field or column is missing or unreadable.
    """
    is_small = isinstance(source, pd.DataFrame) and 0 < len(source) <= FEW_ROWS and source.index.names == [None]
    if is_small and are_own(names := tuple(source.columns.tolist()), settings):  # type: ignore[union-attr]
        # What is wrong with a column is better said of the column.
        with suppress(TrieRecError):
            cells_by_row = source.to_numpy(object).tolist()  # type: ignore[union-attr]
            return admit([dict(zip(names, row, strict=True)) for row in cells_by_row], settings, now)
    cells: Callable[[set[str] | None], Cells]
    if isinstance(source, list | tuple):
        mappings = Mappings(source, settings)
        sieve, offsets, cells = mappings.sieve, mappings.offsets, partial(_among, mappings.cells())
    else:
        rows = Rows(source, settings, "live")  # type: ignore[arg-type]
        sieve, offsets, cells = rows.sieve, None, partial(_described, rows)
        free = set(rows.table.names) - {getattr(rows.mapping, str(role.setting)) for role in ROLES.values()}
        if "request_id" in free:
            sieve.requests = Labels.of(read_id(each, "request_id") for each in rows.table["request_id"].tolist())
        if "value" in free:
            sieve.set_values(rows.table.numbers("value"))
    sieve.seconds = np.minimum(sieve.stated, now)
    if count := np.count_nonzero(untimed := np.isnan(sieve.stated) & sieve.keep):
        sieve.seconds[untimed] = now + STEP * np.arange(count)
    return Admitted(sieve.events(offsets), sieve.dropped, cells)


def _among(cells: Cells, ids: set[str] | None) -> Cells:
    return cells if ids is None else {id: fields for id, fields in cells.items() if id in ids}


def _described(rows: Rows, ids: set[str] | None) -> Cells:
    items, cells = rows.sieve.items, Cells()
    wanted = rows.sieve.keep & np.isin(items.codes, [n for n, id in enumerate(items.names) if ids is None or id in ids])
    table = titled(rows.table.frame[rows.describing], rows.mapping)
    for name in table if wanted.any() else ():
        column = typed_column(table, name, rows.mapping)[wanted]
        for code, cell in column.groupby(items.codes[wanted]).first().dropna().items():
            cells.setdefault(items.names[code], {})[name] = plain(cell, f"Column {name!r} of {rows.where}")
    return cells
