"""Replay: go through a later log in order, ask for ten items just before an event, and then observe it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from trierec.data.context import context_tokens
from trierec.data.events import Events
from trierec.data.frames import TEXT
from trierec.data.ids import IdIndex
from trierec.data.io.tables import Source
from trierec.data.merging import extend_ids, join, unknown_events
from trierec.data.sequences import Sequences
from trierec.data.splits import repeats
from trierec.errors import TrieRecError
from trierec.evaluation.intervals import paired_interval
from trierec.evaluation.metrics import DEPTH, per_user
from trierec.evaluation.ranking import padded
from trierec.evaluation.rivals import VARIANT, Rivals
from trierec.model import Model
from trierec.model.intake import bringing, events_in
from trierec.model.meanings import State
from trierec.model.shop import Shop
from trierec.progress import Progress
from trierec.queries.mix import share_of
from trierec.queries.predictor import Predictor
from trierec.ranking.query import Query
from trierec.record.keys import Coded, numbers
from trierec.record.record import Record

Cells = Mapping[str, Mapping[str, Any]]

PERIODS = 5
"""The replay is cut into this many parts, to show how a frozen model falls behind."""

LIVE, FROZEN, NDCG = "live", "frozen", f"ndcg@{DEPTH}"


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
    events = change.events.sort_by("timestamp")
    if not len(found := requests_in(model, events, exclude_seen)):
        raise TrieRecError(
            "The log has no event to ask about: one that the model has not seen, by a user with an earlier event. "
            "Replay a log that is later than the one that the model was trained on."
        )
    asked = drawn(found, model.settings.search.replay_requests)
    return replay(model, events, asked, exclude_seen, progress, cells).figures()


@dataclass(frozen=True)
class Replay:
    """The requests of a replay, in order.

    Attributes:
        ranked: The lists of the `live` and the `frozen` model and of each rival, `[requests, DEPTH]`. The frozen one
            gets each user's history, but no other news.
        trained: The training events of each request's target.
    """

    exclude_seen: bool
    times: np.ndarray
    targets: Sequences
    trained: np.ndarray
    ranked: dict[str, np.ndarray]

    def figures(self, rows: np.ndarray | None = None) -> dict[str, Any]:
        """Return the figures of all requests, or of some.

        They have the number of `requests`, `exclude_seen`, and the `metrics` of each ranker. `rival` is the one with
        the best NDCG@10, `lead` the 95% interval of the model's lead over it, and `intervals` those of the model's
        own metrics. `slices` has the model's and that rival's NDCG@10 by the training events of the target.
        `periods` has, for each, the time `until`, and the NDCG@10 of the `live` and the `frozen` model.
        """
        rows = np.arange(len(self.times)) if rows is None else rows
        targets, times, trained = self.targets.take(rows), self.times[rows], self.trained[rows]
        values: dict[str, dict[str, np.ndarray]] = {}
        for variant, lists in self.ranked.items():
            own, name = per_user(lists[rows], targets), variant.partition(VARIANT)[0]
            values[name] = max(values.get(name, own), own, key=lambda each: each[NDCG].mean())
        ndcg = {name: each[NDCG] for name, each in values.items()}
        rival = max((name for name in ndcg if name not in (LIVE, FROZEN)), key=lambda name: ndcg[name].mean())
        slices = {
            "new since training": trained == 0,
            "sold before": trained > 0,
            "rare": (trained > 0) & (trained < 10),
        }
        return {
            "requests": len(rows),
            "exclude_seen": self.exclude_seen,
            "metrics": {name: {key: float(each.mean()) for key, each in own.items()} for name, own in values.items()},
            "rival": rival,
            "lead": list(paired_interval(ndcg[LIVE] - ndcg[rival])),
            "intervals": {key: list(paired_interval(values[LIVE][key])) for key in (f"recall@{DEPTH}", NDCG)},
            "slices": {
                name: {
                    "requests": int(own.sum()),
                    LIVE: float(ndcg[LIVE][own].mean()),
                    "rival": float(ndcg[rival][own].mean()),
                }
                for name, own in slices.items()
                if own.any()
            },
            "periods": [
                {"until": float(times[part[-1]])} | {name: float(ndcg[name][part].mean()) for name in (LIVE, FROZEN)}
                for part in np.array_split(np.arange(len(rows)), min(PERIODS, len(rows)))
            ],
        }


def replay(
    model: Model,
    events: Events,
    asked: np.ndarray,
    exclude_seen: bool,
    progress: Progress,
    cells: Cells | None = None,
    past: Sequences | None = None,
) -> Replay:
    """Have a copy of a model observe some events in their order, and answer just before each of the rows `asked`.

    Args:
        cells: What the log says about the items that the catalogue lacks.
        past: The events that the rivals start from, if the model's histories lack some.
    """
    shop, queries, lists = Shop(model.copy(), Record()), list[Query](), list[dict[str, np.ndarray]]()
    rivals = Rivals(
        shop.model, model.histories.events if past is None else past, len(model.items) + len(events["item_id"].unique())
    )
    data = model.settings.data
    shop.observers.append(rivals.counts.observe)
    predictor, times, stops = Predictor(shop.model), numbers(events, "timestamp"), np.unique([0, *asked, len(events)])
    for start, end, is_asked in zip(stops.tolist(), stops[1:].tolist(), np.isin(stops, asked), strict=False):
        if is_asked:
            predictor = predictor if predictor.model is shop.model else Predictor(shop.model)
            user, (context,) = (
                events["user_id"][start].as_py(),
                context_tokens([events["context"][start].as_py()], data),
            )
            queries.append(predictor.query(user, (), DEPTH, exclude_seen, at=times[start], context=context))
            (answer,) = predictor.answer(queries[-1:], share=share_of(model.settings))
            lists.append({LIVE: answer.items} | rivals.lists(shop.model, queries[-1]))
            progress("Replaying", len(queries), len(asked))
        shop.take([bringing(shop.model, events[start:end], cells or {})])
    frozen = Predictor(model)
    stale = frozen.answer([_within(query, frozen) for query in queries], share=share_of(model.settings))
    ranked = {LIVE: padded([each[LIVE] for each in lists]), FROZEN: padded([each.items for each in stale])}
    ranked |= {name: padded([each[name] for each in lists]) for name in lists[0] if name != LIVE}
    # A target that is not in the catalogue, or was not yet, is a miss.
    targets = shop.model.stock.index.find(events["item_id"].take(asked).to_pylist()) % 2**40
    trained = np.append(model.ensemble.counts, 0).take(targets, mode="clip")
    return Replay(exclude_seen, times[asked], Sequences.of(list(targets[:, None])), trained, ranked)


def verdict(figures: dict[str, Any]) -> str:
    """Return a sentence on how the model did against the strongest rival. Figures of format 2 have none."""
    if "rival" not in figures:
        return ""
    own, theirs = (figures["metrics"][name][NDCG] for name in (LIVE, figures["rival"]))
    low, high = figures["lead"]
    how = "beats" if low > 0 else "loses to" if high < 0 else "cannot be told from"
    return (
        f"The model {how} the strongest rival, {figures['rival']}: NDCG@10 {own:.4f} against {theirs:.4f} "
        f"(95% interval of the lead: {low:+.4f} to {high:+.4f})."
    )


def as_frame(name: str, figures: dict[str, Any]) -> pd.DataFrame:
    """Return one row for the live model, one for the frozen one, and one for each live rival."""
    names = {LIVE: name, FROZEN: f"{name}, frozen"}
    rows = [{"model": names.get(each, each)} | metrics for each, metrics in figures["metrics"].items()]
    asked = "next new item, seen items dropped" if figures["exclude_seen"] else "next item, seen items kept"
    protocol = f"replay, {asked}, full ranking, {figures['requests']:,} requests"
    frame = pd.DataFrame(rows).assign(
        users=figures["requests"], exclude_seen=figures["exclude_seen"], protocol=protocol
    )
    frame.attrs = {"periods": figures["periods"], "verdict": verdict(figures), "targets": figures.get("slices", {})}
    frame.attrs |= {key: figures[key] for key in ("rival", "lead", "intervals") if key in figures}
    return frame


def requests_in(model: Model, log: Events, exclude_seen: bool, visitors: bool = True) -> np.ndarray:
    """Return the rows to ask about: new to the model, of a target type, not ruled out, and with a past or context."""
    (known_users, known, _), coded = model.histories.table(), [Coded.of(log[name]) for name in ("user_id", "item_id")]
    rows = model.histories.rows(log, coded[1], model.stock.index)
    names = (list(map(model.histories.person, coded[0].names)), coded[1].names.tolist())
    users, items = (
        IdIndex(extend_ids(old.astype(TEXT), pd.Series(new, dtype=TEXT))).find(new)[each.codes]
        for old, new, each in zip((known_users, model.items["item_id"]), names, coded, strict=True)
    )
    columns = (users, items, rows["time"], kinds := model.histories.meanings.table["type"][rows["name"]])
    recent = known.where(known.times >= rows["time"].min(initial=np.inf))
    fresh = unknown_events(columns, (recent.rows, recent.items, recent.times, recent.event_types))
    fresh &= (rows["state"] >= State.DISLIKED) & ~(rows["quantity"] < 0)
    order = np.flatnonzero(fresh & ~pd.DataFrame(dict(enumerate(columns))).duplicated().to_numpy())
    order = order[np.argsort(users[order], kind="stable")]
    lengths = np.bincount(users[order], minlength=len(known))
    later = Sequences(
        np.append(0, np.cumsum(lengths)), items[order], rows["time"][order], np.arange(len(lengths)), kinds[order]
    )
    offsets, types = np.pad(known.offsets, (0, len(later) - len(known)), "edge"), model.types
    wanted = []
    for past in replace(known, offsets=offsets, users=later.users).parts():
        events, origin = join(past, later.take(past.users))
        asked = (events.positions > 0) | (visitors and bool(model.settings.data.token_columns))
        asked &= types.are_targets(events) & ~repeats(events, types.ruling_out(events, exclude_seen))
        wanted.append(asked[origin.argsort()[len(past.items) :]])
    return np.sort(order[np.concatenate(wanted)])


def drawn(rows: np.ndarray, most: int) -> np.ndarray:
    """Return up to `most` of some rows, drawn at random, in order."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:most])


def _within(query: Query, predictor: Predictor) -> Query:
    """Return a query without the items that came after a predictor's model was made."""
    keep = query.items < len(predictor.item_index)
    history = {name: getattr(query, name)[keep] for name in ("items", "times", "types")}
    history["bought"] = query.bought[query.bought < len(predictor.item_index)]
    return replace(
        query, mask=predictor.mask(), blocked=query.blocked[query.blocked < len(predictor.item_index)], **history
    )
