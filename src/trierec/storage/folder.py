"""A folder whose `config.json` names its other files, so that one rename replaces the whole model."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from trierec.errors import TrieRecError

FORMAT = 1
CONFIG, LOCK = "config.json", ".trierec.lock"
_OURS = re.compile(r"[a-z-]+\.[0-9a-f]{12}\.[a-z]+")


def check_target(folder: Path) -> None:
    """Refuse a path that a model must not be saved to: anything but nothing, an empty folder or a model."""
    if folder.exists() and not folder.is_dir():
        raise TrieRecError(f"{folder} is a file. Name a folder for the model.")
    if (folder / CONFIG).exists():
        read_config(folder)
    elif folder.exists() and any(each.name != LOCK and not _OURS.fullmatch(each.name) for each in folder.iterdir()):
        raise TrieRecError(f"{folder} has other files and is not a model, so it is left alone. Name a new folder.")


def read_config(folder: Path) -> dict[str, Any]:
    """Return a model's `config.json`."""
    if not (folder / CONFIG).is_file():
        raise TrieRecError(f"{folder} is not a model: it has no {CONFIG}. Name a folder made by `trierec train --out`.")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        version = int(config["trierec_format"])
    except (ValueError, KeyError, TypeError):
        raise TrieRecError(f"{folder / CONFIG} is damaged, or is not a model's. Name another folder.") from None
    if version > FORMAT:
        raise TrieRecError(f"{folder} is in format {version}; this release reads up to {FORMAT}. Upgrade trierec.")
    return config


def write(folder: Path, config: dict[str, Any], files: Mapping[str, Callable[[Path], object]]) -> None:
    """Write the files under new names, then replace `config.json`, then delete the files that it no longer names."""
    check_target(folder)
    folder.mkdir(parents=True, exist_ok=True)
    token = secrets.token_hex(6)
    with FileLock(folder / LOCK):
        listed = {}
        for name, save in files.items():
            path = folder / name.replace(".", f".{token}.")
            save(path)
            listed[name] = {"name": path.name, "sha256": _digest(path)}
        draft = folder / f"config.{token}.json"
        draft.write_text(json.dumps({"trierec_format": FORMAT} | config | {"files": listed}, indent=1), "utf-8")
        os.replace(draft, folder / CONFIG)
        for path in folder.iterdir():
            if _OURS.fullmatch(path.name) and token not in path.name:
                path.unlink()


def verified(folder: Path, config: dict[str, Any]) -> dict[str, Path]:
    """Return the path of each file that the config names, having checked that it is the one that was saved."""
    paths = {}
    for name, entry in config["files"].items():
        path = paths[name] = folder / Path(entry["name"]).name
        if not path.is_file() or _digest(path) != entry["sha256"]:
            raise TrieRecError(f"{path} is missing, cut off or from another model. Copy the whole folder again.")
    return paths


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
