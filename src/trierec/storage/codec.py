"""A model as JSON, safetensors and Parquet, and back. Nothing in them is ever run."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from trierec.config.presets import override
from trierec.config.settings import Settings
from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.errors import TrieRecError, look_up
from trierec.models.baselines import BASELINES, READ_CONTENT
from trierec.models.baselines.sasrec import SASRec
from trierec.models.generator import Generator
from trierec.models.scorer import Facts, Scorer
from trierec.pipeline.content import Features
from trierec.pipeline.model import Customers, Model
from trierec.pipeline.parts import Part, dense_settings
from trierec.retrieval.newcomers import Newcomers
from trierec.semantic_ids.tokenizer import ItemTokenizer
from trierec.storage import folder as folders
from trierec.training.devices import seeded

PERSONAL = ("users.parquet", "events.parquet", "ranked.parquet", "pending.parquet")
"""The files that hold data about individual users."""

T = TypeVar("T")


def save(model: Model, folder: Path, histories: bool = True, replacing: str | None = None) -> str:
    """Save a model, with or without what it holds about individual users, and return the folder's checksum.

    With `replacing`, a checksum from `load_version`, a folder that has changed since is refused.
    """
    tensors = {"active": torch.tensor(model.active), "trending": torch.tensor(model.trending)}
    for prefix, group in (("features", model.features), ("newcomers", model.newcomers)):
        arrays = {} if group is None else vars(group)
        tensors |= {f"{prefix}/{name}": torch.tensor(array) for name, array in arrays.items() if array is not None}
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
        "weights.safetensors": partial(_save_tensors, tensors),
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
        "added_items": model.added_items,
        "parts": parts,
    }
    return folders.write(folder, config, files, () if "users.parquet" in files else PERSONAL, replacing)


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
    settings = override(Settings(), config["settings"])
    # Copied, since a view of the mapped file would crash the process if someone wrote over that file.
    tensors = {name: each.clone() for name, each in load_file(paths["weights.safetensors"]).items()}
    figures = json.loads(paths["metrics.json"].read_bytes())
    features, newcomers = _group(Features, tensors, "features"), _group(Newcomers, tensors, "newcomers")
    # A part with a row for each user has rows only for those of the first training.
    users = figures["summary"].get("first_users", figures["summary"]["users"])
    parts = {}
    for name, entry in config["parts"].items():
        own = _under(tensors, name)
        scorer = _scorer(name, entry, own, settings, features, users).to(device).eval()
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
        added_items=config["added_items"],
        newcomers=newcomers,
        **figures,
    )


def _group(build: Callable[..., T], tensors: dict[str, Tensor], prefix: str) -> T | None:
    arrays = {name: each.numpy() for name, each in _under(tensors, prefix).items()}
    return build(**arrays) if arrays else None


def _under(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(f"{prefix}/"): each for key, each in tensors.items() if key.startswith(f"{prefix}/")}


def _scorer(
    name: str, entry: dict[str, Any], own: dict[str, Tensor], settings: Settings, features: Features | None, users: int
) -> Scorer:
    state = _under(own, "scorer")
    counts = state["counts"].numpy()
    scorer: Scorer
    with seeded(0):
        if entry["kind"] == "generator":
            facts = Facts(counts, content=state["vectors.items"].numpy() if settings.model.item_vectors else None)
            scorer = Generator(settings.model, facts, own["codes"].numpy(), entry["sizes"])
        elif entry["kind"] == "dense":
            facts = Facts(counts, content=features.values if features else None)
            scorer = SASRec(dense_settings(settings.dense, int(name.removeprefix("dense-")) - 1), facts)
        else:
            facts = Facts(counts, users, features.values if features and entry["kind"] in READ_CONTENT else None)
            scorer = look_up(BASELINES, entry["kind"], "baseline")(settings.dense, facts)
    try:
        scorer.load_state_dict(state)
    except RuntimeError as error:
        raise TrieRecError(
            f"The saved weights of {name} do not fit it. Register the encodings and losses that it was trained with."
        ) from error
    return scorer


def _customer_tables(customers: Customers) -> dict[str, pd.DataFrame]:
    split, pending = customers.split, customers.pending
    users = {"events": split.sequences.lengths, "validation_from": split.cuts[:, 0], "test_from": split.cuts[:, 1]}
    late = (0, len(customers.ids) - len(split.sequences))
    tables = {
        "users": customers.ids.to_frame("user_id").assign(**{name: np.pad(each, late) for name, each in users.items()}),
        "events": pd.DataFrame({"item_num": split.sequences.items, "timestamp": split.sequences.times}),
        "ranked": customers.ranked,
    }
    if pending is not None:
        tables["pending"] = pd.DataFrame(
            {"user_num": pending.rows, "item_num": pending.items, "timestamp": pending.times}
        )
    return tables


def _customers(paths: dict[str, Path], baskets: bool) -> Customers:
    users, events, ranked = (pd.read_parquet(paths[f"{name}.parquet"]) for name in ("users", "events", "ranked"))
    split_users, pending = users[users["events"] > 0], None
    cuts = split_users[["validation_from", "test_from"]].to_numpy()
    if "pending.parquet" in paths:
        table = pd.read_parquet(paths["pending.parquet"])
        pending = _sequences(np.bincount(table["user_num"], minlength=len(users)), table)
    return Customers(
        users["user_id"], Split(_sequences(split_users["events"].to_numpy(), events), cuts, baskets), ranked, pending
    )


def _sequences(lengths: np.ndarray, events: pd.DataFrame) -> Sequences:
    items, times = events["item_num"].to_numpy(), events["timestamp"].to_numpy()
    return Sequences(np.append(0, np.cumsum(lengths)), items, times, np.arange(len(lengths)))
