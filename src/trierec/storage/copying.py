"""Backing a folder up, and moving its record to PostgreSQL."""

import os
import shutil
import tempfile
from pathlib import Path

from trierec.errors import TrieRecError
from trierec.files import flush
from trierec.record.journal import JOURNAL_FILES, Journal
from trierec.record.shown import Shown
from trierec.storage import facts, maintenance
from trierec.storage import folder as folders
from trierec.storage.codec import write_json
from trierec.storage.folder import Config
from trierec.storage.shared import Folder, SharedFolder, locate


def backup(folder: Folder, out: Path) -> None:
    """Copy a folder, even while it is served or updated. The copy has all that was acknowledged before it began.

    That of a shared folder has its record in SQLite, and so stands alone.

    Raises:
        TrieRecError: `out` exists and is not an empty folder.
    """
    folders.read_config(folder)
    if os.path.lexists(out) and not (out.is_dir() and not os.listdir(out)):
        raise TrieRecError(f"{out} exists and is not an empty folder, so it is left alone. Name a new folder.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".trierec-", dir=out.parent) as drafts:
        (draft := Path(drafts) / "copy").mkdir()
        # The journal comes first: any row that is dropped from it later is in the files that are copied later.
        Journal(folder).copy_to(draft)
        Shown(folder).copy_to(draft)

        def copy(config: Config) -> None:
            for name, entry in folders.files_of(config).items():
                file = folders.verified(folder, {"files": {name: entry}})[name]
                shutil.copy(file, draft) if isinstance(file, Path) else (draft / file.name).write_bytes(file.data)
            if isinstance(folder, SharedFolder):
                folders.publish(draft, folders.kept(config), config["record"])
            else:
                write_json(config, draft / folders.CONFIG)

        folders.read(folder, copy)
        # Somebody may have been erased between the copies.
        copied = folders.read_config(draft)
        Shown(draft).erase(facts.people_of(draft, copied) if folders.has_histories(copied) else None)
        folders.sweep(draft)
        for path in (*draft.iterdir(), draft):
            flush(path)
        if out.exists():
            out.rmdir()
        os.replace(draft, out)


def move(path: object, to: object, store: object) -> SharedFolder:
    """Move a folder's record to a store, and its files `to` another place if one is given. Return the new folder.

    The folder's servers refuse every change from then on, so none that they have acknowledged is left behind.

    Raises:
        TrieRecError: The record is in a store already, or the target has a model.
    """
    target = SharedFolder.of(path if to is None else to, store)
    if not isinstance(folder := locate(path, fallback=target), Path):
        raise TrieRecError(f"The record of {folder} is in PostgreSQL already. To move it again, move a backup of it.")
    with folders.changing(folder), folders.locked(target):
        if folders.has_model(target):
            raise TrieRecError(
                f"The database has the record of a model at {target} already, in the schema {target.store.schema}. "
                "Name another place."
            )
        if is_elsewhere := str(folder.resolve()) != target.place:
            folders.check_target(target)
        if "record" not in folders.read_config(folder):
            maintenance.purge(folder)
        files = folders.verified(folder, {"files": folders.files_of(config := folders.read_config(folder))})
        for file in files.values() if is_elsewhere else ():
            target.put(file.name, file)
        databases = Journal(folder), Shown(folder)
        for each in databases:
            with each.writing():  # This makes the tables that are lacking.
                pass
        with databases[0].writing(), databases[1].writing():
            for each in databases:
                each.copy_to(target)
            folders.write_config(folder, folders.publish(target, folders.kept(config), config["record"]))
        for file in (*(folder / name for name in JOURNAL_FILES), *(files.values() if is_elsewhere else ())):
            file.unlink(missing_ok=True)
        folders.sweep(folder)
    return target
