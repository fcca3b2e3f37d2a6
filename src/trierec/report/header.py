"""Which model the page is about: its folder, when it was trained, and the period of its log."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trierec.data.splits import REAL_TIMES_FROM
from trierec.errors import TrieRecError
from trierec.model import Model
from trierec.storage.folder import kept, read_config
from trierec.storage.shared import Folder


@dataclass(frozen=True)
class Header:
    """The header's facts as text. `folder` is the name without the path, and is empty for an unsaved model.

    `period` is that of the events which the summary counts. `later` is the day of any newer event.
    """

    folder: str
    trained: str
    period: str
    later: str


def header_of(model: Model, folder: Folder | None) -> Header:
    """Describe a model, which is kept in `folder` if it has been saved."""
    name = "" if folder is None else Path(os.path.abspath(str(folder))).name
    return Header(name, _trained(model, folder), *_period(model))


def _trained(model: Model, folder: Folder | None) -> str:
    if "trained_at" in model.summary:
        return f"{_date(model.summary['trained_at'])} (UTC)"
    with suppress(TrieRecError):
        if folder is not None and (version := kept(read_config(folder))[0]["version"])["saved"]:
            return f"on or before {version['saved'][:10]} (UTC)"
    return "not recorded"


def _period(model: Model) -> tuple[str, str]:
    data, newest, period = model.settings.data, model.activity.newest, model.summary.get("period")
    # Formats 1 and 2 did not record the period, nor format 1 whether its times are real.
    if period is None and model.trial is not None and len(times := model.split.sequences.times):
        period = times.min(), times.max()
    seem_real = data.time_format != "order" and max([newest, *(period or ())]) >= REAL_TIMES_FROM
    if not (seem_real if data.real_times is None else data.real_times):
        return "no dates, only the order of events", ""
    if period is None:
        return "not recorded", _date(newest)
    first, last = map(_date, period)
    return first if first == last else f"{first} to {last}", _date(newest) if _date(newest) > last else ""


def _date(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s").astype("datetime64[D]"))
