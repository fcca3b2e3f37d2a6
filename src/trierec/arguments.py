"""Checks on the types of the library's arguments, so that a wrong one gets a clear error."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trierec.errors import TrieRecError


def as_folder(path: object, name: str = "path") -> Path:
    """Return the path of a model's folder."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or "\0" in text:
        raise TrieRecError(f"{name} names a model's folder, as text or as a Path. It cannot be {repr(path)[:60]}.")
    if re.match(r"[A-Za-z][\w+]+://", text):
        raise TrieRecError(f"{name} must be a folder on this machine, and not a URL.")
    return Path(text).expanduser()


def as_settings(settings: object) -> Mapping[str, Any]:
    """Return changes to the settings."""
    if settings is None or isinstance(settings, Mapping):
        return settings or {}
    is_file = isinstance(settings, str | os.PathLike)
    cure = " To use a TOML file, pass what tomllib.load returns for it." if is_file else ""
    raise TrieRecError(f'settings is a mapping such as {{"training.epochs": 20}}, not {repr(settings)[:60]}.{cure}')


def require(holds: bool, name: str, value: object, expected: str) -> None:
    """Refuse an argument unless a test of it holds."""
    if not holds:
        raise TrieRecError(f"{name} must be {expected}, not {repr(value)[:60]}.")


def short_settings(epochs: object, minutes: object, keep_last: object, split: object) -> dict[str, Any]:
    """Return the settings that have an argument of their own, as far as they are given."""
    named = {"training.epochs": epochs, "training.minutes": minutes, "data.keep_last": keep_last, "data.split": split}
    return {key: value for key, value in named.items() if value is not None}
