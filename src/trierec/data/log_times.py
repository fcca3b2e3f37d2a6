"""The time of each row of a log, from one column or from a date and a clock."""

import numpy as np
import pandas as pd

from trierec.config.reading import ReadingSettings
from trierec.data import disk
from trierec.data.cells import tidy
from trierec.data.frames import TEXT
from trierec.data.log_table import LogTable
from trierec.data.times import to_seconds

_SAMPLED = 50_000


def read_times(table: LogTable, mapping: ReadingSettings, keep: np.ndarray) -> tuple[np.ndarray, str | None]:
    """Return the marked rows' Unix seconds, with NaN for the rest, and the format that their content showed, if any."""
    column, clock, later = table[str(mapping.time_column)], None, None
    if mapping.clock_column and np.isnan(later := table.numbers(mapping.clock_column)).all():
        clock, later = table[mapping.clock_column], None

    def cells(rows: slice) -> pd.Series:
        own = column[rows] if keep[rows].all() else column[rows][keep[rows]]
        if clock is None:
            return own
        hours = tidy(clock[rows][keep[rows]]).astype(TEXT).fillna("00:00")
        return (tidy(own).astype(TEXT) + " " + hours).rename(column.name)

    # One unit and one order of day and month hold for all rows, so each part is read beside some of all others.
    spans, step = disk.spans(len(table)), len(table) // _SAMPLED + 1
    others = [cells(slice(span.start, span.stop, step)) for span in spans if len(spans) > 1]
    seconds, found = disk.empty((len(table),), np.float64), list[str]()
    for span in spans:
        read = to_seconds(pd.concat([cells(span), *others]), mapping.time_format, found, mapping.time_zone)
        seconds[span] = np.nan
        seconds[span][keep[span]] = read[: keep[span].sum()]
        seconds[span] += 0 if later is None else np.nan_to_num(later[span]) / 1000
    return seconds, next(iter(found), None)
