"""A version of format 1 or 2 as one of the present format, so that all else reads only that.

`migrated_facts` does the same for the events and the catalogue that such a version holds.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.presets import flatten, resolve
from trierec.kernels.layers import Arrays
from trierec.storage.folder import FORMAT, Config

_STATE_IN_SUMMARY = ("first_users", "trained_at", "updates", "retired", "newest_return", "columns_from_log")

_READING_IN_2: dict[str, Any] = {"withhold": [], "poor_ratings": False, "keep_equal_rows": False}
"""How both formats read files, where the defaults have changed."""

_FIXED_IN_1 = {
    "evidence": {"history": 20, "age_decay": 0.7, "reach": 10, "gap_decay": 0.8, "content_temperature": 0.2},
    "counting": {"backward": 0.5, "neighbours": 200, "pair_floor": 0.01, "habit_floor": 0.1, "forgetting": 0.8},
    "cold_start": {"neighbours": 3, "share": 0.6, "least_share": 0.002, "most_share": 0.1},
}
"""The values that format 1 did not save, since they were constants."""

_CHOSEN_IN_1 = (
    *("data.baskets", "data.exclude_seen", "ensemble.habits", "tokenizer.levels"),
    *("dense.dropout", "dense.input_dropout", "dense.history"),
)


def migrated_version(
    config: Config, tensors: Arrays, figures: dict[str, Any], items: pd.DataFrame
) -> tuple[Config, dict[str, Any]]:
    """Return a version's config and figures in the present format, and bring its tensors up to it in place."""
    if config["format"] == FORMAT:
        return config, figures
    summary = (figures := migrated_figures(figures))["summary"]
    if config["format"] == 1:
        config = _to_format_2(config, tensors, summary)
    config = _with_names(config, tensors)
    config["settings"] = config["settings"] | {"data": config["settings"]["data"] | _READING_IN_2}
    if evidence := config["settings"].get("evidence"):
        evidence |= {"distinct": False, "trending": min((evidence.get("candidates", 40) + 3) // 4, 100)}
    if config["preset"] in ("default", "generative") and not config["model"]:
        # It goes on answering with its T5, and gets the light generator when it is next trained afresh.
        history = config["settings"]["model"]["history"]
        config["automatic"] = config["automatic"] | {
            "model.light": True,
            "model.history": None if history == 20 else history,
        }
    last = tensors.get("last_event", np.full(len(items), np.nan))
    newest = config["newest"] or 0.0
    # Every item that was offered stays so.
    activity = {
        "newest": np.array(newest),
        "trending": tensors["trending"],
        "last_event": last,
        "users": tensors["active"] * 9,
    }
    tensors |= {f".activity/{name}": each for name, each in activity.items()}
    lineage = {"trained_at": summary.get("trained_at"), "users": summary.get("first_users", summary["users"])}
    lineage |= {"items": len(items) - config["added_items"], "events": summary["events"], "newest": newest}
    shown = {name: each for name, each in summary.items() if name not in _STATE_IN_SUMMARY}
    config = config | {"lineage": lineage | {"had_catalogue": False}, "complete_at": 0.0, "unread": []}
    return config, figures | {"summary": shown, "updates": summary.get("updates", [])}


def migrated_figures(figures: dict[str, Any]) -> dict[str, Any]:
    """Return a version's figures without the notes that name a user."""
    notes = [each for each in figures["summary"]["notes"] if not re.match(r"(?s)The user .+ has [\d,]+ events", each)]
    return figures | {"summary": figures["summary"] | {"notes": notes}}


def cause_of(version: Config) -> str:
    """Return why a version was saved."""
    entry = version["version"]
    if "cause" in entry:
        return str(entry["cause"])
    return "; ".join(text for _, text in entry["changes"][:4]) or ("saved again" if entry["saved"] else "not recorded")


def kinds_of(version: Config) -> list[str]:
    """Return the kinds of a version's scorers."""
    return [each["kind"] for each in version["scorers" if "scorers" in version else "parts"].values()]


def _with_names(config: dict[str, Any], tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """Formats 1 and 2 call the content scorer `likeness` too, and know the weighting's features only by place."""
    kinds = {name: {"likeness": "content"}.get(each["kind"], each["kind"]) for name, each in config["scorers"].items()}
    scorers = {name: each | {"kind": kinds[name]} for name, each in config["scorers"].items()}
    ensemble = dict(config["settings"]["ensemble"])
    further = ensemble.pop("baselines", ensemble.get("scorers", []))
    ensemble["scorers"] = [{"likeness": "content"}.get(each, each) for each in further]
    settings, columns = config["settings"] | {"ensemble": ensemble}, tensors.pop(".weighting/columns", None)
    names = None if columns is None else np.array(_features_in_2(kinds, settings))[columns].tolist()
    return config | {"scorers": scorers, "settings": settings, "weighting": names}


def _features_in_2(kinds: dict[str, str], settings: dict[str, Any]) -> list[str]:
    """Return the names of all features in the order of format 2, whatever features there are today."""
    learned: list[str] = []
    described: list[str] = []
    for scorer, kind in kinds.items():
        names, group = ["score"], learned
        if kind == "generator" and settings["model"]["item_vectors"]:
            names += ["near the last", "near the second last", "near the recent", "near all"]
        elif kind == "content":
            names += ["like the last", "like the second last", "like the nearest", "like the recent", "like all"]
            group = described
        elif kind not in ("generator", "dense", "dense-wide", "counts"):
            from trierec.ranking.registry import scorer_class

            names += [f"feature {number}" for number in range(1, scorer_class(kind).width)]
            group = described if scorer_class(kind).needs_content else learned
        group += [f"{scorer}: {name}" for name in names if kind != "counts"]
    count, evidence = len(settings["data"]["event_types"] or ()), settings["evidence"]
    types = [f"type {number}" for number in range(min(count, 8) if count > 1 else 0)]
    request = ["timed", "pause", "last gap", "length", "length of the visit"]
    groups = {"request": [*request, *(f"last event has {each}" for each in types), "events of the last item", "events"]}
    if "cooccurrence" in evidence["sources"]:
        ways, directions = (
            ["last", "second last", "by recency", "all alike", "by time", *types],
            ("next", "after", "before"),
        )
        weighed = [f"{direction}, {way}" for direction in directions for way in ways]
        groups["cooccurrence"] = [*weighed, *(f"{each}, unscaled" for each in directions), "paired events"]
    if settings["ensemble"]["habits"]:
        own = ["strength", "count", "rate", "visits since", "events since", "minutes since", "faded count"]
        groups["repeats"] = [*own, *(f"strength of {each}" for each in types), "others come back", "variety"]
    if "trends" in evidence["sources"] and settings["data"]["real_times"]:
        scales = [f"scale {number}" for number in range(len(evidence["half_lives"]))]
        groups["trends"] = ["known", "has events", "age", "idle", *scales, *types]
    counted = [f"{group}: {name}" for group, names in groups.items() for name in names]
    return [*learned, *(f"{name}, below the best" for name in learned), "known", *described, *counted]


def _to_format_2(config: Config, tensors: Arrays, summary: dict[str, Any]) -> Config:
    scorers = {}
    for name, entry in config["parts"].items():
        wide = entry["kind"] == "dense" and int(name.removeprefix("dense-")) % 2
        scorers[name] = entry | {"kind": "dense-wide" if wide else entry["kind"]}
        if entry["kind"] == "generator":
            tensors[f"{name}/scorer/codes"] = tensors.pop(f"{name}/codes")
            tensors[f"{name}/scorer/sizes"] = np.array(entry["sizes"], np.int64)
    for old, new in (("items", "items"), ("lenders", "neighbours"), ("offset", "offset")):
        if f"newcomers/{old}" in tensors:
            tensors[f"cold/{new}"] = tensors.pop(f"newcomers/{old}")
    settings = config["settings"] | _FIXED_IN_1
    if config["model"] or config["preset"] == "paper":
        settings["evidence"] = settings["evidence"] | {"sources": []}
        settings["training"] = settings["training"] | {"catch_up": False}
    weights = {name: entry["weight"] for name, entry in config["parts"].items()}
    automatic = _automatic(config, summary)
    return config | {
        "scorers": scorers,
        "settings": settings,
        "automatic": automatic,
        "weights": weights,
        "newest": None,
    }


def _automatic(config: dict[str, Any], summary: dict[str, Any]) -> dict[str, Any]:
    """Format 1 does not say which settings were left to the data. Those that could have been are taken to be."""
    stored, preset = flatten(config["settings"]), flatten(resolve(config["preset"]).model_dump())
    told = {"data.exclude_seen": summary["users_repeat"], "ensemble.habits": not summary["users_repeat"]}
    fixed = ("ensemble.habits", "tokenizer.levels") if config["model"] else ()
    unset = [key for key in _CHOSEN_IN_1 if preset[key] is None and key not in fixed and stored[key] != told.get(key)]
    return dict.fromkeys(unset) | ({"training.steps": {}} if stored["training.minutes"] else {})
