"""A folder whose `config.json` names its other files, so that one rename replaces the whole model.

A file never changes once it has its name. Writers take turns under a lock; readers take none and write nothing.
A `SharedFolder` works alike, with its config and its locks in PostgreSQL.
"""

import hashlib
import json
import logging
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from trierec.cache import cache_dir
from trierec.errors import MovedError, StorageError, TrieRecError
from trierec.files import flush, replacing
from trierec.record.journal import JOURNAL_FILES
from trierec.storage.shared import CONFIG, LOCK, Folder, SharedFolder

logger = logging.getLogger(__name__)

FORMAT = 3
DRAFTS, CHECKPOINT = ".trierec.drafts", "trierec-checkpoint"
UPKEEP, UPDATING = ".trierec.upkeep", ".trierec.updating"
"""The locks of the one server that is folding the journal into the folder, and of the one update that runs in place."""

_OURS = re.compile(
    r"(weights|bulk|items|metrics|users|held_out|ranked|segment|facts|events|pending)\.[0-9a-f]{12}\.(json|parquet|safetensors)"
)
_CUT_SHORT = re.compile(r"\.[0-9a-f]{16}\.partial")

Config = dict[str, Any]
T = TypeVar("T")


def check_target(folder: Folder) -> None:
    """Refuse a path that a model must not be saved to: anything but nothing, an empty folder or a model."""
    if (path := folder if isinstance(folder, Path) else folder.path) is not None:
        nearest = next(each for each in (path, *path.absolute().parents) if os.path.lexists(each))
        if not nearest.is_dir():
            raise TrieRecError(f"{nearest} is a file. Name a folder for the model.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise TrieRecError(f"You may not write to {nearest}. Name another folder for the model.")
    names = folder.names() if isinstance(folder, SharedFolder) else os.listdir(folder) if folder.exists() else []
    if has_model(folder):
        _parse(folder)
        if isinstance(folder, SharedFolder) and not any(map(_OURS.fullmatch, names)):
            raise TrieRecError(
                f"The database has the record of a model at {folder}, whose files are gone. Bring them back, or delete "
                f"that record for good with: DROP SCHEMA {folder.store.schema} CASCADE"
            )
    elif not all(
        name in (LOCK, UPKEEP, UPDATING, DRAFTS, CHECKPOINT, *JOURNAL_FILES) or _is_ours(name) for name in names
    ):
        raise TrieRecError(f"{folder} has other files and is not a model, so it is left alone. Name a new folder.")
    if path is None:  # Only a write tells whether a URL may be written to.
        with tempfile.TemporaryDirectory() as drafts, writing(folder, LOCK, Path(drafts)) as probe:
            probe.touch()


def has_model(folder: Folder) -> bool:
    """Tell whether a folder has a config, be it whole or not."""
    return (folder / CONFIG).exists() if isinstance(folder, Path) else folder.config() is not None


def stamp(folder: Folder) -> object:
    """Return what changes with the config, and is quicker to get."""
    if isinstance(folder, SharedFolder):
        return folder.config()
    stat = (folder / CONFIG).stat()
    return stat.st_ino, stat.st_mtime_ns, stat.st_size


def checkpoints_of(folder: Folder) -> Path:
    """Return where a training keeps its checkpoints. Those for a shared folder stay on the trainer's host."""
    return folder / CHECKPOINT if isinstance(folder, Path) else cache_dir() / CHECKPOINT / folder.store.schema


def read_config(folder: Folder) -> Config:
    """Return a model's `config.json`. Its `checksum` differs from one save to the next."""
    config = _parse(folder)
    if config != _sealed(config):
        raise TrieRecError(
            f"{_named(folder, CONFIG)} was edited or damaged after it was saved. Copy the whole folder again."
        )
    return config


def kept(config: Config) -> list[Config]:
    """Return the configs of a folder's versions: the current one, then the others, the last to be current first.

    A version's `format` is that of its weights, which stay as they are when the folder moves to a newer one.
    """
    found = [each for each in (config, config["previous"], *config.get("older", ())) if each is not None]
    return [
        {"version": {"number": len(found) - place, "saved": None, "changes": []}, "format": each["trierec_format"]}
        | {key: value for key, value in each.items() if key not in ("previous", "older", "record", "checksum")}
        for place, each in enumerate(found)
    ]


def has_histories(config: Config) -> bool:
    """Tell whether a version holds data about individual users."""
    return "users.parquet" in config["files"]


def read(folder: Folder, decode: Callable[[Config], T]) -> T:
    """Return what `decode` makes of the config and its files. If a writer gets in between, it starts again."""
    config = read_config(folder)
    while True:
        try:
            return decode(config)
        except Exception:  # Each file reader has its own way to say that a writer has just deleted its file.
            tried, config = config, read_config(folder)
            if config == tried:
                raise


def turn(folder: Folder, name: str, patience: float | None = None) -> AbstractContextManager:
    """Return one of a folder's locks, to be entered at once. It raises `filelock.Timeout` after `patience` seconds."""
    if isinstance(folder, Path):
        return FileLock(folder.resolve() / name, is_singleton=True).acquire(timeout=patience)
    return folder.changing(patience) if name == LOCK else folder.store.locked(name, patience)


@contextmanager
def locked(folder: Folder, patience: float | None = None) -> Iterator[None]:
    """Keep other writers out of a folder that exists. The thread that holds the lock can take it again.

    Raises:
        StorageError: Another writer has kept it for more than `patience` seconds.
    """
    with ExitStack() as held:
        try:
            held.enter_context(turn(folder, LOCK, 1))
        except Timeout:
            logger.info("Waiting for another program to finish with %s.", folder)
            try:
                held.enter_context(turn(folder, LOCK, patience))
            except Timeout:
                message = "Another program is changing the model's folder. Try again when it is done."
                raise StorageError(message) from None
        yield


@contextmanager
def changing(folder: Folder, patience: float | None = None) -> Iterator[None]:
    """Hold a model's lock from before it is loaded until it is saved, so that no other writer's change is lost."""
    read_config(folder)
    check_target(folder)
    with locked(folder, patience):
        yield


def write_files(folder: Folder, drafts: Path, files: Mapping[str, Callable[[Path], object]]) -> dict[str, Any]:
    """Write files under new names, within `drafting`, and return their entries for `config.json`."""
    token, listed = secrets.token_hex(6), {}
    for name, save in files.items():
        with writing(folder, own := name.replace(".", f".{token}."), drafts) as draft:
            save(draft)
            listed[name] = {"name": own, "sha256": _digest(draft)}
    return listed


@contextmanager
def writing(folder: Folder, name: str, drafts: Path) -> Iterator[Path]:
    """Yield a draft to write, which becomes a file of the folder if the block ends well."""
    if isinstance(folder, Path):
        with replacing(folder / name, drafts) as draft:
            yield draft
    else:
        yield (draft := drafts / name)
        folder.put(name, draft)
        draft.unlink()


@contextmanager
def drafting(folder: Folder) -> Iterator[Path]:
    """Lock the folder and yield an empty place for drafts. Clear up before, after a crash, and whatever happens."""
    with locked(folder):
        try:
            sweep(folder)
            if isinstance(folder, Path):
                (folder / DRAFTS).mkdir()
                yield folder / DRAFTS
            else:
                with tempfile.TemporaryDirectory(prefix="trierec-") as drafts:
                    yield Path(drafts)
        except OSError as error:
            raise StorageError(f"Cannot save to {folder}: {error}. Free some space, or name another folder.") from None
        finally:
            sweep(folder)


def publish(folder: Folder, versions: list[Config], record: Config) -> Config:
    """Replace `config.json`, within `drafting`, and return what it holds now.

    Args:
        versions: As `kept` gives them.
        record: The entry of the record, which all versions share.
    """
    current, *earlier = (each | {"trierec_format": FORMAT} for each in versions)
    record = {key: value for key, value in record.items() if key != "store"}
    if isinstance(folder, SharedFolder):
        record["store"] = folder.next_entry()
    config = _sealed(current | {"record": record, "previous": earlier[0] if earlier else None, "older": earlier[1:]})
    if isinstance(folder, SharedFolder):
        with tempfile.TemporaryDirectory(prefix="trierec-") as drafts:
            (draft := Path(drafts, CONFIG)).write_text(json.dumps(config, indent=1), "utf-8")
            folder.commit(record["store"]["saves"], draft)
    else:
        write_config(folder, config)
    return config


def write_config(folder: Path, config: Config) -> None:
    """Replace `config.json` once the other files are on the disk."""
    flush(folder)
    (folder / DRAFTS).mkdir(exist_ok=True)
    with replacing(folder / CONFIG, folder / DRAFTS) as draft:
        draft.write_text(json.dumps(config, indent=1), "utf-8")
    flush(folder)


def files_of(config: Config) -> dict[str, Config]:
    """Return the entry of each file that a config names, by its name."""
    owners = (*kept(config), config.get("record", {"files": {}}))
    return {entry["name"]: entry for owner in owners for entry in owner["files"].values()}


def sweep(folder: Folder) -> None:
    """Delete the drafts, and those of our files that `config.json` does not name."""
    if isinstance(folder, SharedFolder):
        return _sweep_shared(folder)
    shutil.rmtree(folder / DRAFTS, ignore_errors=True)
    config = _current(folder)
    if config is None and (folder / CONFIG).exists():
        return
    for name in set(filter(_OURS.fullmatch, os.listdir(folder))) - set(files_of(config) if config else ()):
        # Windows cannot delete a file that a reader has open. The next save does.
        with suppress(PermissionError):
            (folder / name).unlink()


def _sweep_shared(folder: SharedFolder) -> None:
    ours = set(filter(_is_ours, folder.names()))
    # This fails if the lock was lost, in which case the list may have another writer's new files.
    with folder.changing(None):
        for name in ours - set(files_of(read_config(folder)) if has_model(folder) else ()):
            folder.delete(name)


def _is_ours(name: str) -> bool:
    return bool(_OURS.fullmatch(name) or _CUT_SHORT.fullmatch(name))


def _current(folder: Folder) -> Config | None:
    try:
        return read_config(folder)
    except TrieRecError:
        return None


def _parse(folder: Folder) -> Config:
    if isinstance(folder, SharedFolder):
        text = folder.config()
    else:
        text = (folder / CONFIG).read_bytes() if (folder / CONFIG).is_file() else None
    if text is None:
        raise TrieRecError(f"{folder} is not a model: it has no {CONFIG}. Name a folder made by `trierec train --out`.")
    try:
        config = json.loads(text)
        version, is_moved = int(config["trierec_format"]), "store" in config.get("record", ())
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise TrieRecError(
            f"{_named(folder, CONFIG)} is damaged, or is not a model's. Copy the whole folder again, or name another."
        ) from None
    if version > FORMAT:
        raise TrieRecError(f"{folder} is in format {version}; this release reads up to {FORMAT}. Upgrade trierec.")
    if is_moved and isinstance(folder, Path):
        raise MovedError(f"The record of {folder} has moved to PostgreSQL. Open the model again, with --store.")
    return config


def _sealed(config: Config) -> Config:
    content = {key: value for key, value in config.items() if key != "checksum"}
    return content | {"checksum": hashlib.sha256(json.dumps(content).encode()).hexdigest()}


def verified(folder: Folder, config: Config) -> dict[str, Any]:
    """Return a version's files, each a `Path` or `Fetched`, having checked their contents."""
    files: dict[str, Any] = {}
    for name, entry in config["files"].items():
        own = Path(entry["name"]).name
        if isinstance(folder, Path):
            files[name] = folder / own
            digest = (folder / own).is_file() and _digest(folder / own)
        else:
            files[name] = file = folder.fetch(own)
            digest = file is not None and hashlib.sha256(file.data).hexdigest()
        if digest != entry["sha256"]:
            raise TrieRecError(
                f"{_named(folder, own)} is missing, cut off or from another model. Copy the whole folder again."
            )
    return files


def _named(folder: Folder, name: str) -> str:
    return str(folder / name) if isinstance(folder, Path) else f"{folder}/{name}"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
