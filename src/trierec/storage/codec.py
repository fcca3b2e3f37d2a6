"""One version of a model as JSON, safetensors and Parquet, and back. Nothing in them is ever run."""

import json
from collections.abc import Callable
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from trierec.config.presets import override
from trierec.config.settings import Settings
from trierec.data import disk
from trierec.data.frames import read_frame
from trierec.kernels.layers import Arrays, under
from trierec.model.bulk import Bulk
from trierec.model.histories import Histories
from trierec.model.model import Activity, Figures, Lineage, Model, Recipe
from trierec.model.trial import Trial
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.loading import Device
from trierec.record.record import Record
from trierec.record.stock import Stock
from trierec.scorers.catalogue import as_array
from trierec.storage.folder import Config, verified
from trierec.storage.migrated_facts import migrated_trial
from trierec.storage.migrations import migrated_version
from trierec.storage.shared import Folder

Files = dict[str, Callable[[Path], object]]
"""What writes each file, by its plain name."""

PERSONAL = tuple(f"{each.name}.parquet" for each in fields(Trial))
"""A version's files that hold data about individual users."""

BULK = "bulk.safetensors"
"""A long record's events, sorted by user. It spares each load that work, and is kept only while the record is as the
version has `read` it."""

_ACTIVITY, _CHANGED = ".activity/", ".changed/"
"""Prefixes of tensors, which no scorer can have as a name."""


def encode(model: Model, record: Record, histories: bool) -> tuple[Config, Files]:
    """Return a version's entry and its files, with or without those about individual users."""
    entry, tensors = model.ensemble.saved()
    tensors |= {_ACTIVITY + name: np.asarray(each) for name, each in vars(model.activity).items()}
    tensors |= {_CHANGED + name: times for name, times in model.stock.changed.items()}
    files: Files = {
        "weights.safetensors": partial(_save_tensors, tensors),
        "items.parquet": model.items.to_parquet,
        "metrics.json": partial(write_json, vars(model.figures)),
    }
    recipe = model.recipe
    config: Config = {
        "preset": recipe.preset,
        "model": recipe.method,
        "seed": recipe.seed,
        "automatic": recipe.automatic,
    }
    config |= {"settings": model.settings.model_dump(), **entry, "lineage": asdict(model.lineage)}
    config |= {"complete_at": model.stock.complete_at, "unread": sorted(model.unread)}
    if histories and model.trial is not None:
        files |= trial_files(model.trial)
        if not disk.fits(record.rows):
            bulk = model.histories.bulk(record, model.stock.index, model.ensemble, model.trial.ids)
            files[BULK] = partial(_save_tensors, bulk.save())
    return config, files


def decode(folder: Folder, config: Config, record: Record, device: Device, read: Callable[[Path], Arrays]) -> Model:
    """Return a version's model as it was saved, with the histories of a record.

    Args:
        device: Where its scorers go. With None, they are compiled forms if it has them, or else on the CPU.
        read: Reads a safetensors file.
    """
    paths = verified(folder, config)
    tensors, figures = read(paths["weights.safetensors"]), json.loads(paths["metrics.json"].read_bytes())
    items, trial = read_frame(paths["items.parquet"]), read_trial(folder, config)
    config, figures = migrated_version(config, tensors, figures, items)
    settings, lineage = override(Settings(), config["settings"]), Lineage(**config["lineage"])
    ensemble = Ensemble.load(config, tensors, settings, lineage.users, device)
    stock = Stock(items, under(tensors, _CHANGED), config["complete_at"], record.items.removals)
    activity: dict[str, Any] = {name: np.array(each) for name, each in under(tensors, _ACTIVITY).items()}
    bulk = Bulk.load(read(paths[BULK])) if BULK in paths else None
    return Model(
        Recipe(config["preset"], config["model"], config["seed"], config["automatic"]),
        ensemble,
        Figures(**figures),
        lineage,
        stock,
        Activity(**activity | {"newest": activity["newest"].item()}),
        Histories(record, stock.index, ensemble, None if trial is None else trial.ids, bulk),
        trial,
        frozenset(config["unread"]),
    )


def read_trial(folder: Folder, config: Config) -> Trial | None:
    """Return what a version holds about individual users, if anything."""
    if "events.parquet" in config["files"]:
        return migrated_trial(folder, config)
    paths = verified(folder, {"files": {name: config["files"][name] for name in PERSONAL if name in config["files"]}})
    return Trial(*map(read_frame, paths.values())) if paths else None


def trial_files(trial: Trial) -> Files:
    """Return what writes the files of `read_trial`."""
    return {name: table.to_parquet for name, table in zip(PERSONAL, vars(trial).values(), strict=True)}


def write_json(content: object, path: Path) -> None:
    """Write a file of JSON."""
    path.write_text(json.dumps(content, indent=1), "utf-8")


def _save_tensors(tensors: dict[str, Any], path: Path) -> None:
    try:
        save_file({name: np.require(as_array(each), requirements="C") for name, each in tensors.items()}, path)
    except SafetensorError as error:
        raise OSError(str(error)) from error
