"""A model as JSON, safetensors and Parquet, and back. Nothing in them is ever run."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from trierec.config.presets import override
from trierec.config.settings import Settings
from trierec.data.ids import IdIndex, spell
from trierec.data.logs import passing_items
from trierec.devices import seeded
from trierec.errors import TrieRecError
from trierec.model import Model, Origin
from trierec.ranking.cold_start import ColdStart
from trierec.ranking.weighting import Weighting
from trierec.scorers.base import Catalogue, Scorer
from trierec.scorers.registry import scorer_class
from trierec.semantic_ids.content import Features
from trierec.semantic_ids.tokenizer import ItemTokenizer
from trierec.storage import folder as folders
from trierec.storage.migrations import migrate
from trierec.storage.users import PERSONAL, from_tables, to_tables
from trierec.storage.versions import removed_ids

WEIGHTING = ".weighting"
"""The prefix of its tensors, which no scorer can have as a name."""

_ARRAYS = {"features": ("values", "projection"), "cold": ("items", "neighbours", "offset")}

T = TypeVar("T")


def save(
    model: Model,
    folder: Path,
    histories: bool = True,
    replacing: str | None = None,
    changes: Sequence[tuple[str, str]] = (),
) -> str:
    """Save a model, with or without what it holds about individual users, and return the folder's checksum.

    With `replacing`, a checksum from `load_version`, a folder that has changed since is refused. `changes` gives the
    kind and the description of each, for the list of versions.
    """
    tensors = {name: torch.tensor(getattr(model, name)) for name in ("active", "trending", "last_event")}
    for prefix, group in (("features", model.features), ("cold", model.cold)):
        for name in _ARRAYS[prefix] if group else ():
            if (array := getattr(group, name)) is not None:
                tensors[f"{prefix}/{name}"] = torch.tensor(array)
    scorers = {}
    for name, origin in model.origins.items():
        scorers[name] = {
            "kind": origin.kind,
            "source": origin.source,
        }
        tensors |= {f"{name}/scorer/{key}": each for key, each in model.scorers[name].save().items()}
        if origin.tokenizer is not None:
            tensors |= {f"{name}/tokenizer/{key}": each for key, each in origin.tokenizer.state().items()}
    if model.weighting is not None:
        tensors |= {f"{WEIGHTING}/{key}": each for key, each in model.weighting.state_dict().items()}
    figures = {"summary": model.summary, "results": model.results, "log": model.log}
    files: dict[str, Callable[[Path], object]] = {
        "weights.safetensors": partial(_save_tensors, tensors),
        "items.parquet": model.items.to_parquet,
        "metrics.json": lambda path: path.write_text(json.dumps(figures, indent=1), "utf-8"),
    }
    if histories and model.users is not None:
        files |= {name: table.to_parquet for name, table in to_tables(model.users).items()}
    config = {
        "preset": model.preset,
        "model": model.method,
        "seed": model.seed,
        "settings": model.settings.model_dump(),
        "text_columns": model.text_columns,
        "added_items": model.added_items,
        "automatic": model.automatic,
        "newest": model.newest,
        "weights": model.weights,
        "scorers": scorers,
        "removed": sorted(model.removed),
        "journal_mark": model.journal_mark,
        "catalogue_mark": model.catalogue_mark,
    }
    forget = () if "users.parquet" in files else PERSONAL
    return folders.write(folder, config, files, forget, replacing, changes, model.settings.updates.versions)


def load(folder: Path, device: torch.device) -> Model:
    """Open a saved model."""
    return load_version(folder, device)[0]


def load_version(folder: Path, device: torch.device) -> tuple[Model, str]:
    """Open a saved model, and return the checksum that the folder had with it."""
    return folders.read(folder, partial(_decode, device))


def _save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    try:
        save_file({name: each.cpu().contiguous() for name, each in tensors.items()}, path)
    except SafetensorError as error:
        raise OSError(str(error)) from error


def _decode(device: torch.device, config: dict[str, Any], paths: dict[str, Path]) -> Model:
    # Copied, since a view of the mapped file would crash the process if someone wrote over that file.
    tensors = {name: each.clone() for name, each in load_file(paths["weights.safetensors"]).items()}
    figures = json.loads(paths["metrics.json"].read_bytes())
    config = migrate(config, tensors, figures["summary"])
    settings, features = override(Settings(), config["settings"]), _group(Features, tensors, "features")
    content = features.values if features else None
    # A scorer with a row for each user has rows only for those of the first training.
    first_users = figures["summary"].get("first_users", figures["summary"]["users"])
    scorers, origins = {}, {}
    for name, entry in config["scorers"].items():
        own, state = _under(tensors, f"{name}/scorer"), _under(tensors, f"{name}/tokenizer")
        catalogue = Catalogue(own["counts"].numpy(), first_users, content)
        scorers[name] = _scorer(name, entry["kind"], settings, catalogue, own).to(device).eval()
        tokenizer = ItemTokenizer.from_state(settings.tokenizer, state) if state else None
        origins[name] = Origin(entry["kind"], entry["source"], tokenizer)
    tables = {name: pd.read_parquet(paths[name]) for name in PERSONAL if name in paths}
    weighting, users = _under(tensors, WEIGHTING), from_tables(tables, settings.data) if tables else None
    model = Model(
        preset=config["preset"],
        method=config["model"],
        seed=config["seed"],
        settings=settings,
        items=pd.read_parquet(paths["items.parquet"]),
        active=tensors["active"].numpy(),
        trending=tensors["trending"].numpy(),
        text_columns=config["text_columns"],
        features=features,
        scorers=scorers,
        origins=origins,
        automatic=config["automatic"],
        weighting=Weighting.load(weighting).to(device).eval().requires_grad_(False) if weighting else None,
        weights=config["weights"],
        newest=users.events.newest_time() if config["newest"] is None and users else config["newest"] or 0.0,
        users=users,
        added_items=config["added_items"],
        cold=None if content is None else _group(partial(ColdStart, content=content), tensors, "cold"),
        journal_mark=config.get("journal_mark"),
        catalogue_mark=config.get("catalogue_mark"),
        last_events=tensors.get("last_event", torch.zeros(0)).double().numpy(),
        **figures,
    )
    return _with_removals(model, config)


def _with_removals(model: Model, config: dict[str, Any]) -> Model:
    """Take out the items whose removal has outlived a restore. Format 1 does not list its own removals."""
    removed, active, ids = removed_ids(config), model.active.copy(), model.items["item_id"]
    if "removed" not in config and not active.all():
        removed |= set(map(spell, ids[~active & passing_items(model.items, model.settings.data)].tolist()))
    if config.get("still_removed"):
        rows = IdIndex(ids).find(config["still_removed"])
        active[rows[rows >= 0]] = False
    return replace(model, active=active, removed=frozenset(removed))


def _group(build: Callable[..., T], tensors: dict[str, Tensor], prefix: str) -> T | None:
    arrays = {name: each.numpy() for name, each in _under(tensors, prefix).items()}
    return build(**arrays) if arrays else None


def _under(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(f"{prefix}/"): each for key, each in tensors.items() if key.startswith(f"{prefix}/")}


def _scorer(name: str, kind: str, settings: Settings, catalogue: Catalogue, tensors: dict[str, Tensor]) -> Scorer:
    try:
        with seeded(0):
            return scorer_class(kind).load(settings, catalogue, tensors)
    except RuntimeError as error:
        raise TrieRecError(
            f"The saved weights of {name} do not fit it. Register the encodings and losses that it was trained with."
        ) from error
