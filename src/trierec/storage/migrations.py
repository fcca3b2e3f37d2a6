"""What an older format lacks, so that the codec reads only the present one."""

from typing import Any

import numpy as np

from trierec.config.presets import flatten, resolve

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


def migrate(config: dict[str, Any], tensors: dict[str, np.ndarray], summary: dict[str, Any]) -> dict[str, Any]:
    """Return the config in the present format, and bring the tensors up to it in place."""
    if config["trierec_format"] > 1:
        return config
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
