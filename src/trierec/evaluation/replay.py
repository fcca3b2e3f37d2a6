"""Replay: go through a later log in order, ask for ten items just before an event, and then observe it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.presets import override
from trierec.data.context import context_tokens
from trierec.data.events import Events
from trierec.data.frames import TEXT
from trierec.data.ids import IdIndex
from trierec.data.io.tables import Source
from trierec.data.merging import extend_ids, join, unknown_events
from trierec.data.sequences import Sequences
from trierec.data.splits import repeats
from trierec.errors import TrieRecError
from trierec.evaluation.metrics import DEPTH, means, per_user
from trierec.evidence.live_counts import LiveCounts
from trierec.model import Model
from trierec.model.intake import bringing, events_in
from trierec.model.meanings import State
from trierec.model.shop import Shop
from trierec.progress import Progress
from trierec.queries.mix import share_of
from trierec.queries.predictor import Answer, Predictor
from trierec.ranking.query import Query
from trierec.record.keys import Coded, numbers
from trierec.record.record import Record
from trierec.scorers.history import History

Cells = Mapping[str, Mapping[str, Any]]

PERIODS = 5
"""The replay is cut into this many parts, to show how a frozen model falls behind."""

LIVE, FROZEN = "live", "frozen"


def replay_log(model: Model, log: Source, exclude_seen: bool, progress: Progress) -> dict[str, Any]:
    """Read a later log and return the figures of its `replay`.

    Raises:
        TrieRecError: The log is unreadable, or has no times or no event to ask about.
    """
    change = events_in(model, log)[0]
    if change.events["stated_time"].null_count:
        raise TrieRecError("A replay needs the time of every event. Give a log with a column of times.")
    cells = {
        id: {name: cell for name, (_, cell) in row.items() if name != "item_id"}
        for id, row in change.items.cells.items()
    }
    return replay(model, change.events, exclude_seen, progress, cells)


def replay(
    model: Model, events: Events, exclude_seen: bool, progress: Progress, cells: Cells | None = None
) -> dict[str, Any]:
    """Return the figures of a replay. The model itself does not change.

    They have the number of `requests`, `exclude_seen`, the `metrics` of each ranker, and `periods`: for each, the time
    `until`, and the NDCG@10 of the `live` and the `frozen` model. The frozen one gets each user's history, but no
    other news.

    Args:
        cells: What the log says about the items that the catalogue lacks.

    Raises:
        TrieRecError: The log has no event to ask about.
    """
    events = events.sort_by("timestamp")
    asked, times = requests_in(model, events, exclude_seen), numbers(events, "timestamp")
    final, queries, answers = replayed(model, events, asked, exclude_seen, progress, cells or {})
    # A target that is not in the catalogue, or was not yet, is a miss.
    targets = Sequences.of(list(final.stock.index.find(events["item_id"].take(asked).to_pylist())[:, None] % 2**40))
    frozen = Predictor(model)
    stale = frozen.answer([_within(query, frozen) for query in queries], share=share_of(model.settings))
    ranked = {LIVE: _lists(answers), FROZEN: _lists(stale)}
    ranked |= _counting(final, queries)
    ndcg = {name: per_user(ranked[name], targets)[f"ndcg@{DEPTH}"] for name in (LIVE, FROZEN)}
    periods = [
        {"until": float(times[asked[part[-1]]])} | {name: float(each[part].mean()) for name, each in ndcg.items()}
        for part in np.array_split(np.arange(len(asked)), min(PERIODS, len(asked)))
    ]
    metrics = {name: means(each, targets) for name, each in ranked.items()}
    return {"requests": len(asked), "exclude_seen": exclude_seen, "metrics": metrics, "periods": periods}


def as_frame(name: str, figures: dict[str, Any]) -> pd.DataFrame:
    """Return one row for the live model, one for the frozen one, and one for each live counting baseline."""
    names = {LIVE: name, FROZEN: f"{name}, frozen"}
    rows = [{"model": names.get(each, each)} | metrics for each, metrics in figures["metrics"].items()]
    asked = "next new item, seen items dropped" if figures["exclude_seen"] else "next item, seen items kept"
    protocol = f"replay, {asked}, full ranking, {figures['requests']:,} requests"
    frame = pd.DataFrame(rows).assign(
        users=figures["requests"], exclude_seen=figures["exclude_seen"], protocol=protocol
    )
    frame.attrs["periods"] = figures["periods"]
    return frame


def requests_in(model: Model, log: Events, exclude_seen: bool) -> np.ndarray:
    """Draw the rows to ask about: new to the model, of a target type, by a user with a past, and not ruled out."""
    (known_users, known, _), coded = model.histories.table(), [Coded.of(log[name]) for name in ("user_id", "item_id")]
    rows = model.histories.rows(log, coded[1], model.stock.index)
    names = (list(map(model.histories.person, coded[0].names)), coded[1].names.tolist())
    users, items = (
        IdIndex(extend_ids(old.astype(TEXT), pd.Series(new, dtype=TEXT))).find(new)[each.codes]
        for old, new, each in zip((known_users, model.items["item_id"]), names, coded, strict=True)
    )
    columns = (users, items, rows["time"], kinds := model.histories.meanings.table["type"][rows["name"]])
    fresh = unknown_events(columns, (known.rows, known.items, known.times, known.event_types))
    fresh &= (rows["state"] >= State.DISLIKED) & ~(rows["quantity"] < 0)
    order = np.flatnonzero(fresh & ~pd.DataFrame(dict(enumerate(columns))).duplicated().to_numpy())
    order = order[np.argsort(users[order], kind="stable")]
    lengths = np.bincount(users[order], minlength=len(known))
    later = Sequences(
        np.append(0, np.cumsum(lengths)), items[order], rows["time"][order], np.arange(len(lengths)), kinds[order]
    )
    (events, origin), types = join(known, later), model.types
    wanted = (
        (events.positions > 0) & types.are_targets(events) & ~repeats(events, types.ruling_out(events, exclude_seen))
    )
    found = order[origin[wanted & (origin >= len(known.items))] - len(known.items)]
    if not len(found):
        raise TrieRecError(
            "The log has no event to ask about: one that the model has not seen, by a user with an earlier event. "
            "Replay a log that is later than the one that the model was trained on."
        )
    return np.sort(np.random.default_rng(0).permutation(np.sort(found))[: model.settings.search.replay_requests])


def replayed(
    model: Model, log: Events, asked: np.ndarray, exclude_seen: bool, progress: Progress, cells: Cells
) -> tuple[Model, list[Query], list[Answer]]:
    """Have a copy of a model observe a log in the order of time, and answer just before each of the rows `asked`."""
    shop, queries, answers = Shop(model.copy(), Record()), list[Query](), list[Answer]()
    data = model.settings.data
    predictor, times, stops = Predictor(shop.model), numbers(log, "timestamp"), np.unique([0, *asked, len(log)])
    for start, end, is_asked in zip(stops.tolist(), stops[1:].tolist(), np.isin(stops, asked), strict=False):
        if is_asked:
            predictor = predictor if predictor.model is shop.model else Predictor(shop.model)
            user, (context,) = log["user_id"][start].as_py(), context_tokens([log["context"][start].as_py()], data)
            queries.append(predictor.query(user, (), DEPTH, exclude_seen, at=times[start], context=context))
            answers += predictor.answer(queries[-1:], share=share_of(model.settings))
            progress("Replaying", len(queries), len(asked))
        shop.take([bringing(shop.model, log[start:end], cells)])
    return shop.model, queries, answers


def _counting(model: Model, queries: list[Query]) -> dict[str, np.ndarray]:
    """Return the lists of plain counting that is kept up to date: by co-occurrence, and by the trend at each scale."""
    settings = override(model.settings, {"evidence.sources": ["cooccurrence", "trends"]})
    counts, events = LiveCounts(settings, model.ensemble.catalogue), model.histories.events
    counts.fit(events)
    counts = counts.replaying(events, pairs=True)
    names = ["live cooccurrence", *(f"live trend, half-life {each:g}" for each in settings.evidence.half_lives)]
    ranked = np.full((len(names), len(queries), DEPTH), -1)
    for row, query in enumerate(queries):
        history = History(query.items, query.times, query.types, query.at)
        scores = np.vstack(
            [counts.scores(history) if len(query.items) else model.activity.trending, counts.trend_scores()]
        )
        scores[:, query.blocked] = -np.inf
        scores[:, ~model.active] = -np.inf
        best = np.argpartition(-scores, min(DEPTH, scores.shape[1] - 1), axis=1)[:, :DEPTH]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable"), 1)
        ranked[:, row, : best.shape[1]] = np.where(np.take_along_axis(scores, best, 1) > -np.inf, best, -1)
    return dict(zip(names, ranked, strict=True))


def _within(query: Query, predictor: Predictor) -> Query:
    """Return a query without the items that came after a predictor's model was made."""
    keep = query.items < len(predictor.item_index)
    history = {name: getattr(query, name)[keep] for name in ("items", "times", "types")}
    history["bought"] = query.bought[query.bought < len(predictor.item_index)]
    return replace(
        query, mask=predictor.mask(), blocked=query.blocked[query.blocked < len(predictor.item_index)], **history
    )


def _lists(answers: list[Answer]) -> np.ndarray:
    return np.array([np.pad(each.items, (0, DEPTH - len(each.items)), constant_values=-1) for each in answers])
