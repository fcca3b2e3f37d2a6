"""What a `Recommender` does with a model's folder without opening the model."""

import os
from dataclasses import asdict

import pandas as pd

from trierec.arguments import as_folder
from trierec.storage import copying, maintenance
from trierec.storage.shared import Folder, locate

Place = str | os.PathLike[str] | Folder
"""The path or the URL of a model's folder."""


class FolderMethods:
    """Each method takes the `store` of `Recommender.save`."""

    @staticmethod
    def versions(path: Place, *, store: str | None = None) -> pd.DataFrame:
        """Return `number`, `saved`, `cause` and `current` for each version that a folder keeps, the newest first."""
        table = pd.DataFrame(map(asdict, maintenance.versions(locate(path, store))))
        return table.assign(saved=pd.to_datetime(table["saved"], utc=True))

    @staticmethod
    def imports(path: Place, *, store: str | None = None) -> pd.DataFrame:
        """Return `name`, `imported`, `source`, `events` and `set_aside` of each import of a folder, newest first."""
        return maintenance.imports(locate(path, store))

    @staticmethod
    def set_aside(path: Place, name: str, *, store: str | None = None) -> None:
        """Leave the events and the catalogue of one of a folder's `imports` out of everything."""
        maintenance.set_aside(locate(path, store), name, True)

    @staticmethod
    def bring_back(path: Place, name: str, *, store: str | None = None) -> None:
        """Undo `set_aside`."""
        maintenance.set_aside(locate(path, store), name, False)

    @staticmethod
    def backup(path: Place, out: str | os.PathLike[str], *, store: str | None = None) -> None:
        """Copy a folder to a new one, even while it is served or updated."""
        copying.backup(locate(path, store), as_folder(out, "out"))

    @staticmethod
    def move(path: Place, to: str | os.PathLike[str] | None = None, *, store: str | None = None) -> None:
        """Move a folder's record to a PostgreSQL database, and its files `to` a URL, so that hosts can share it."""
        copying.move(path, to, store)
