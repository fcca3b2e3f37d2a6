"""Where downloads and computed text vectors are kept between runs."""

import os
from pathlib import Path


def cache_dir() -> Path:
    """Return `$TRIEREC_CACHE`, or else `~/.cache/trierec`. The folder may not exist yet."""
    return Path(os.environ.get("TRIEREC_CACHE") or "~/.cache/trierec").expanduser()
