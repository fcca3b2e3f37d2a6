"""Sentence vectors from a text encoder, each computed once and kept on disk."""

import hashlib
import logging
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from diskcache import Cache

from trierec.cache import cache_dir
from trierec.config.tokenizer import TextSettings
from trierec.errors import TrieRecError
from trierec.progress import Progress, silent
from trierec.semantic_ids.encoders import ENGLISH, folder_of, local_revision, open_encoder

logger = logging.getLogger(__name__)

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_OTHER_LETTER = re.compile(r"[^\W\d_\x00-\u036f\u1e00-\u1eff]")
_E5 = re.compile(r"(?i)(?:.*[-_])?e5[-_](?:small|base|large)(?!.*instruct)")
_TEXTS_PER_COMMIT = 256
_MANY_TEXTS = 1000
_LOCK_SECONDS = 120
_TASK = "Embedding item text"


def choose_encoder(texts: Sequence[str], settings: TextSettings) -> dict[str, str]:
    """Return the settings, by their keys, that a new model must keep so that it embeds later items in the same way.

    An encoder or a prefix that `settings` names stays as it is.
    """
    chosen, encoder = {}, settings.encoder
    # Two letters, so that a stray symbol does not count, while a Chinese title beside a long English text does.
    foreign = sum(not text.isascii() and len(_OTHER_LETTER.findall(text)) > 1 for text in texts)
    many = 10 * foreign >= max(sum(map(bool, texts)), 1)
    if encoder == "auto":
        encoder = chosen["text.encoder"] = MULTILINGUAL if many else ENGLISH
    if many and chosen:
        logger.info("The text of %d items is not in the Latin alphabet, so the encoder is %s.", foreign, encoder)
    elif foreign and encoder == ENGLISH:
        logger.warning(
            "%s cannot read the script of %d items; --set text.encoder=%s can.", encoder, foreign, MULTILINGUAL
        )
    if settings.prefix is None and _E5.match(Path(encoder).name):
        chosen["text.prefix"] = "query: "
    return chosen


def embed_texts(
    texts: Sequence[str], encoder: str | TextSettings, device: str = "cpu", progress: Progress = silent
) -> np.ndarray:
    """Return float32 unit vectors `[texts, width]`.

    The model is loaded only if the cache lacks a text, and an interrupted run keeps what it had computed.

    Args:
        texts: Any texts. Equal texts get equal vectors.
        encoder: The model's name on the Hugging Face hub, or its folder, or settings with that and a prefix.
            Nothing is chosen here: without `choose_encoder`, `auto` is the English model and there is no prefix.
        device: Where the model runs.
        progress: Told how many of the uncached texts are done.

    Raises:
        TrieRecError: The model cannot be loaded, or the cache cannot be used.
    """
    if not len(texts):
        return np.empty((0, 0), np.float32)
    settings = encoder if isinstance(encoder, TextSettings) else TextSettings(encoder=encoder)
    name, texts = (
        ENGLISH if settings.encoder == "auto" else settings.encoder,
        [(settings.prefix or "") + each for each in texts],
    )
    revision, found = settings.revision or local_revision(name), {}
    with _open_cache() as cache:
        identity = _identity(name, revision)
        for text in set(texts):
            if (vector := cache.get(_digest(identity + text))) is not None:
                found[text] = vector
        # Sorting saves padding, and makes the batches independent of the catalogue's order.
        if missing := sorted(set(texts) - found.keys(), key=lambda text: (-len(text), text)):
            progress(_TASK, 0, len(missing))
            encode = open_encoder(name, revision, device, len(missing) >= _MANY_TEXTS, identity)
            identity = _identity(name, revision or local_revision(name))
        for start in range(0, len(missing), _TEXTS_PER_COMMIT):
            chunk = missing[start : start + _TEXTS_PER_COMMIT]
            found |= {text: each.astype(np.float32).tobytes() for text, each in zip(chunk, encode(chunk), strict=True)}
            with cache.transact():
                for text in chunk:
                    cache[_digest(identity + text)] = found[text]
            progress(_TASK, start + len(chunk), len(missing))
    return np.frombuffer(bytearray().join(found[text] for text in texts), np.float32).reshape(len(texts), -1)


def embed_once(text: str, settings: TextSettings) -> np.ndarray:
    """Return the vector of what a user has typed, on the CPU. It is personal, so nothing of it reaches the disk.

    Raises:
        TrieRecError: The model cannot be loaded.
    """
    name = ENGLISH if settings.encoder == "auto" else settings.encoder
    revision = settings.revision or local_revision(name)
    return open_encoder(name, revision, "cpu", False, _identity(name, revision))([(settings.prefix or "") + text])[0]


@contextmanager
def _open_cache() -> Iterator[Cache]:
    path = cache_dir() / "vectors"
    try:
        with Cache(path, _LOCK_SECONDS, eviction_policy="none") as cache:
            yield cache
    except (OSError, sqlite3.Error) as error:
        raise TrieRecError(
            f"Cannot use the text cache {path}: {error}. "
            "Set TRIEREC_CACHE to a folder that can be written, or delete that one if it is damaged."
        ) from error


def _identity(encoder: str, revision: str | None) -> str:
    """Name a model. A folder's name includes its files' sizes and times, since it may be trained again in place."""
    folder = folder_of(encoder)
    files = sorted(file for file in folder.rglob("*") if file.is_file()) if folder else []
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return _digest(repr(stamps if folder else (encoder, revision))).hex()


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
