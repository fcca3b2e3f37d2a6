"""Downloads an archive so that only a whole one ever has the final name."""

import gzip
import zipfile
import zlib
from pathlib import Path
from types import SimpleNamespace

from trierec.errors import TrieRecError
from trierec.files import replacing
from trierec.progress import Progress, silent

_CURE = "Try again, or fetch the file yourself and name the folder that holds it."


def download(url: str, target: Path, progress: Progress = silent) -> Path:
    """Return `target`, a `.gz` or `.zip` file, after fetching it from `url` if it does not exist yet.

    Raises:
        TrieRecError: The transfer failed, or what arrived is not a whole archive. Nothing is left behind.
    """
    if target.is_file():
        return target
    import pooch

    def update(count: int) -> None:
        if not bar.total or bar.done < bar.total:
            bar.done = min(bar.done + count, bar.total) if bar.total else bar.done + count
            progress(f"Downloading {target.name}", bar.done, max(bar.total, bar.done))

    bar = SimpleNamespace(total=0, done=0, update=update, reset=lambda: None, close=lambda: None)
    try:
        with replacing(target) as draft:
            options = {"chunk_size": 1 << 20, "timeout": 60, "headers": {"Accept-Encoding": "identity"}}
            pooch.HTTPDownloader(bar, **options)(url, draft, None)
            # The hosts publish no checksums in a common form, so the archive is checked against its own.
            with zipfile.ZipFile(draft) if target.suffix == ".zip" else gzip.open(draft) as archive:
                if archive.testzip() if isinstance(archive, zipfile.ZipFile) else not archive.seek(0, 2):
                    raise EOFError
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile):
        raise TrieRecError(f"{url} sent something that is not a whole {target.suffix} file. {_CURE}") from None
    except OSError as error:
        cure = "Check the data set's name, letter case included." if str(error).startswith("404") else _CURE
        raise TrieRecError(f"Cannot download {url}: it stopped at {bar.done:,} bytes ({error}). {cure}") from None
    return target
