"""A trained model's figures: those that are stored with it, or new ones with another beam or from a replay."""

import pandas as pd

from trierec.config.presets import override
from trierec.data.io.tables import Source
from trierec.errors import TrieRecError
from trierec.evaluation import replay as replays
from trierec.evaluation import results
from trierec.model import Model
from trierec.progress import Progress


def figures_of(
    model: Model, exclude_seen: bool | None, beam: int | None, replay: Source | None, progress: Progress
) -> pd.DataFrame:
    """Return the frame of `Recommender.evaluate`."""
    figures = model.results
    if replay is not None:
        return replays.as_frame(model.name, replays.replay_log(model, replay, exclude_seen is not False, progress))
    model.check_tested()
    if beam is not None and beam != figures["beam"] and not figures.get("exact"):
        if model.users is None or figures["refitted"]:
            raise TrieRecError("Only a model saved with its histories and not refitted can be measured again.")
        wider = model.with_settings(override(model.settings, {"search.beam": beam})).ensemble
        figures, _ = results.measure(wider, model.split, progress, model.active)
    exclude_seen = bool(model.settings.data.exclude_seen if exclude_seen is None else exclude_seen)
    frame = results.as_frame(model.name, model.settings, figures, exclude_seen)
    if model.results.get("updated"):
        frame["protocol"] = "held out by the last update, " + frame["protocol"].str.partition(", ")[2]
    return frame


def describe_model(model: Model) -> str:
    """Return a model's name, size and test figures in one line."""
    dropped = bool(model.settings.data.exclude_seen)
    users = model.users
    who = "no histories" if users is None else f"{len(users.ids):,} users, {len(users.events.items):,} events"
    size = f"{model.name}: {int(model.active.sum()):,} items, {who}"
    if not model.results["users"]:
        return f"{size}; not tested yet"
    metrics = model.results[results.PROTOCOLS[dropped]]["metrics"]
    return (
        f"{size}; test Recall@10 {metrics['recall@10']:.4f}, "
        f"NDCG@10 {metrics['ndcg@10']:.4f}, seen items {'dropped' if dropped else 'kept'}"
    )
