"""The replay's table, and a chart of how quickly a frozen model goes stale."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trierec.data.io.tables import Source
from trierec.evaluation.replay import FROZEN, LIVE, as_frame, replay_log
from trierec.evaluation.rivals import EXPLANATIONS
from trierec.model import Model
from trierec.progress import Progress
from trierec.report.charts import staleness_chart
from trierec.report.scoreboard import Board, Row

DAY = 86_400


@dataclass(frozen=True)
class Period:
    """The NDCG@10 of the live and of the frozen model, in a stretch of the replay that ends at `until`."""

    until: str
    live: float
    frozen: float


@dataclass(frozen=True)
class Replay:
    """What the page shows of a replay.

    Attributes:
        stored: Whether it is the replay of the test period that training made, and not that of a given log.
        chart: The periods as a picture, in a data URL.
        verdict: How the model did against the strongest rival.
    """

    stored: bool
    board: Board
    periods: list[Period]
    chart: str
    verdict: str


def replay_of(model: Model, log: Source | None, progress: Progress) -> Replay | None:
    """Replay a later log or, without one, return the replay that is stored with the model, if there is one.

    Raises:
        TrieRecError: The log is unreadable, or has no times or no event to ask about.
    """
    if log is not None:
        figures = replay_log(model, log, True, progress)
    elif "replay" in model.results:
        figures = model.results["replay"]
    else:
        return None
    frame = as_frame(model.name, figures)
    rows = [
        Row(shown, {LIVE: "model", FROZEN: "frozen"}.get(name, "baseline"), _explanation(name), metrics)
        for shown, (name, metrics) in zip(frame["model"], figures["metrics"].items(), strict=True)
    ]
    periods = _periods(figures["periods"], bool(model.settings.data.real_times))
    chart = staleness_chart(*([getattr(each, name) for each in periods] for name in ("until", "live", "frozen")))
    return Replay(
        log is None,
        Board(figures["exclude_seen"], False, frame["protocol"][0], rows),
        periods,
        chart,
        frame.attrs["verdict"],
    )


def _explanation(name: str) -> str:
    if name == LIVE:
        return "This model, told of each event as it happens."
    if name == FROZEN:
        return "The same model with each user's latest history, but no other news."
    if half_life := name.partition("half-life ")[2]:
        return f"Trending items. An event counts half after {float(half_life):,g} later ones."
    return EXPLANATIONS[name]


def _periods(periods: list[dict[str, Any]], real_times: bool) -> list[Period]:
    """Name each period by its end: a date, with the time of day if periods are short, or the log's own number."""
    ends = np.array([each["until"] for each in periods])
    if real_times:
        dates = np.datetime_as_string(
            ends.astype(np.int64).astype("datetime64[s]"), "m" if (np.diff(ends) < DAY).any() else "D"
        )
        names = [str(each).replace("T", " ") for each in dates]
    else:
        names = [f"{each:,.12g}" for each in ends]
    return [Period(name, each[LIVE], each[FROZEN]) for name, each in zip(names, periods, strict=True)]
