"""Downloads an archive so that only a whole one ever has the final name."""

import gzip
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import urlopen

from trierec.errors import TrieRecError
from trierec.files import replacing
from trierec.progress import Progress, silent

_BLOCK = 1 << 20
_TIMEOUT_SECONDS = 60
_CURE = "Try again, or fetch the file yourself and name the folder that holds it."


def download(url: str, target: Path, progress: Progress = silent) -> Path:
    """Return `target`, a `.gz` or `.zip` file, after fetching it from `url` if it does not exist yet.

    Raises:
        TrieRecError: The transfer failed, or what arrived is not a whole archive. Nothing is left behind.
    """
    if target.is_file():
        return target
    try:
        with replacing(target) as draft:
            _transfer(url, draft, f"Downloading {target.name}", progress)
            if not _is_whole(draft, target.suffix):
                raise TrieRecError(f"{url} sent something that is not a whole {target.suffix} file. {_CURE}")
    except HTTPError as error:
        error.close()
        cure = "Check the spelling of the data set's name, letter case included." if error.code == 404 else _CURE
        raise TrieRecError(f"{url} answered {error.code} {error.reason}. {cure}") from None
    except (OSError, HTTPException) as error:
        reason = error.reason if isinstance(error, URLError) else error
        raise TrieRecError(f"Cannot download {url} to {target.parent} ({reason}). {_CURE}") from None
    return target


def _transfer(url: str, path: Path, task: str, progress: Progress) -> None:
    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
        length = response.headers.get("Content-Length", "")
        total = int(length) if length.isdecimal() else 0
        while block := response.read(_BLOCK):
            file.write(block)
            progress(task, file.tell(), max(total, file.tell()))
        if file.tell() < total:
            raise TrieRecError(f"The download of {url} stopped at {file.tell():,} of {total:,} bytes. {_CURE}")


def _is_whole(path: Path, suffix: str) -> bool:
    """Check an archive against its own checksums, since the hosts publish none in a common form."""
    try:
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
        with gzip.open(path) as file:
            while file.read(_BLOCK):
                pass
            return file.tell() > 0
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile):
        return False
