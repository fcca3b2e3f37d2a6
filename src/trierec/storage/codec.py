"""A model as JSON, safetensors and Parquet, and back. Nothing in them is ever run."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from trierec.config.presets import override
from trierec.config.settings import Settings
from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.errors import look_up
from trierec.models.baselines import BASELINES
from trierec.models.baselines.sasrec import SASRec
from trierec.models.generator import Generator
from trierec.models.scorer import Facts, Scorer
from trierec.pipeline.content import Features
from trierec.pipeline.model import Customers, Model
from trierec.pipeline.parts import Part, dense_settings
from trierec.semantic_ids.tokenizer import ItemTokenizer
from trierec.storage import folder as folders
from trierec.training.devices import seeded


def save(model: Model, folder: Path, histories: bool = True) -> None:
    """Save a model, with or without what it holds about individual users."""
    tensors = {"active": torch.tensor(model.active), "trending": torch.tensor(model.trending)}
    if model.features is not None:
        arrays = vars(model.features).items()
        tensors |= {f"features/{name}": torch.tensor(array) for name, array in arrays if array is not None}
    parts = {}
    for name, part in model.parts.items():
        parts[name] = {"kind": part.kind, "source": part.source, "weight": model.weights[name]}
        tensors |= {f"{name}/scorer/{key}": each for key, each in part.scorer.state_dict().items()}
        if isinstance(part.scorer, Generator):
            parts[name]["sizes"] = part.scorer.sizes  # type: ignore[assignment]
            tensors[f"{name}/codes"] = part.scorer.trie.codes
        if part.tokenizer is not None:
            tensors |= {f"{name}/tokenizer/{key}": each for key, each in part.tokenizer.state().items()}
    figures = {"summary": model.summary, "results": model.results, "log": model.log}
    files: dict[str, Callable[[Path], object]] = {
        "weights.safetensors": lambda path: save_file({k: v.cpu().contiguous() for k, v in tensors.items()}, path),
        "items.parquet": model.items.to_parquet,
        "metrics.json": lambda path: path.write_text(json.dumps(figures, indent=1), "utf-8"),
    }
    if histories and model.customers is not None:
        files |= {f"{name}.parquet": table.to_parquet for name, table in _customer_tables(model.customers).items()}
    config = {
        "preset": model.preset,
        "model": model.method,
        "seed": model.seed,
        "settings": model.settings.model_dump(),
        "text_columns": model.text_columns,
        "parts": parts,
    }
    folders.write(folder, config, files)


def load(folder: Path, device: torch.device) -> Model:
    """Open a saved model."""
    config = folders.read_config(folder)
    paths = folders.verified(folder, config)
    settings, tensors = override(Settings(), config["settings"]), load_file(paths["weights.safetensors"])
    figures = json.loads(paths["metrics.json"].read_bytes())
    arrays = {name: each.numpy() for name, each in _under(tensors, "features").items()}
    features = Features(**arrays) if arrays else None
    parts = {}
    for name, entry in config["parts"].items():
        own = _under(tensors, name)
        scorer = _scorer(name, entry, own, settings, features, figures["summary"]["users"]).to(device).eval()
        state = _under(own, "tokenizer")
        tokenizer = ItemTokenizer.from_state(settings.tokenizer, state) if state else None
        parts[name] = Part(scorer, entry["kind"], entry["source"], tokenizer)
    return Model(
        preset=config["preset"],
        method=config["model"],
        seed=config["seed"],
        settings=settings,
        items=pd.read_parquet(paths["items.parquet"]),
        active=tensors["active"].numpy(),
        trending=tensors["trending"].numpy(),
        text_columns=config["text_columns"],
        features=features,
        parts=parts,
        weights={name: entry["weight"] for name, entry in config["parts"].items()},
        customers=_customers(paths, bool(settings.data.baskets)) if "users.parquet" in paths else None,
        **figures,
    )


def _under(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(f"{prefix}/"): each for key, each in tensors.items() if key.startswith(f"{prefix}/")}


def _scorer(
    name: str, entry: dict[str, Any], own: dict[str, Tensor], settings: Settings, features: Features | None, users: int
) -> Scorer:
    state = _under(own, "scorer")
    counts, scorer = state["counts"].numpy(), None
    with seeded(0):
        if entry["kind"] == "generator":
            scorer = Generator(settings.model, Facts(counts), own["codes"].numpy(), entry["sizes"])
        elif entry["kind"] == "dense":
            facts = Facts(counts, content=features.values if features else None)
            scorer = SASRec(dense_settings(settings.dense, int(name.removeprefix("dense-")) - 1), facts)
        else:
            scorer = look_up(BASELINES, entry["kind"], "baseline")(settings.dense, Facts(counts, users))
    scorer.load_state_dict(state)
    return scorer


def _customer_tables(customers: Customers) -> dict[str, pd.DataFrame]:
    sequences, cuts = customers.split.sequences, customers.split.cuts
    users = {"events": sequences.lengths, "validation_from": cuts[:, 0], "test_from": cuts[:, 1]}
    return {
        "users": customers.ids.to_frame("user_id").assign(**users),
        "events": pd.DataFrame({"item_num": sequences.items, "timestamp": sequences.times}),
        "ranked": customers.ranked,
    }


def _customers(paths: dict[str, Path], baskets: bool) -> Customers:
    users, events, ranked = (pd.read_parquet(paths[f"{name}.parquet"]) for name in ("users", "events", "ranked"))
    offsets = np.append(0, np.cumsum(users["events"].to_numpy()))
    sequences = Sequences(offsets, events["item_num"].to_numpy(), events["timestamp"].to_numpy(), np.arange(len(users)))
    split = Split(sequences, users[["validation_from", "test_from"]].to_numpy(), baskets)
    return Customers(users["user_id"], split, ranked)
