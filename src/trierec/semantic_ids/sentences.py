"""Sentence vectors from a sentence-transformers model, each computed once and kept on disk."""

import hashlib
import logging
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from trierec.cache import cache_dir
from trierec.config.tokenizer import TextSettings
from trierec.errors import TrieRecError
from trierec.progress import Progress, silent

logger = logging.getLogger(__name__)

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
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
    if isinstance(encoder, TextSettings):
        texts, encoder = [(encoder.prefix or "") + text for text in texts], encoder.encoder
    encoder = ENGLISH if encoder == "auto" else encoder
    with _open_cache(encoder) as cache:
        found: dict[str, bytes] = {}
        for text in set(texts):
            if row := cache.execute("SELECT vector FROM vectors WHERE text = ?", (_digest(text),)).fetchone():
                found[text] = row[0]
        # Sorting saves padding, and makes the batches independent of the catalogue's order.
        missing = sorted(set(texts) - found.keys(), key=lambda text: (-len(text), text))
        for computed in _encode(missing, encoder, device, progress):
            with cache:
                rows = [(_digest(text), vector) for text, vector in computed.items()]
                cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
            found |= computed
    return np.frombuffer(bytearray().join(found[text] for text in texts), np.float32).reshape(len(texts), -1)


def _encode(texts: list[str], encoder: str, device: str, progress: Progress) -> Iterator[dict[str, bytes]]:
    if not texts:
        return
    progress(_TASK, 0, len(texts))
    model = _load(encoder, device)
    if device == "cpu" and len(texts) >= _MANY_TEXTS:
        _speed_up(model)
        _opened.cache_clear()
    for start in range(0, len(texts), _TEXTS_PER_COMMIT):
        chunk = texts[start : start + _TEXTS_PER_COMMIT]
        vectors = model.encode(chunk, batch_size=32, normalize_embeddings=True, show_progress_bar=False)
        yield {text: vector.astype(np.float32).tobytes() for text, vector in zip(chunk, vectors, strict=True)}
        progress(_TASK, start + len(chunk), len(texts))


def _speed_up(model: Any) -> None:
    """Use bfloat16 where the processor has it, which moves a vector by a hundredth of its distance from others."""
    import torch

    from trierec.devices import uses_bfloat16
    from trierec.linear import Linear

    if uses_bfloat16("auto", model.device):
        model.bfloat16()
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.__class__ = Linear


def _load(encoder: str, device: str) -> Any:
    return _opened(encoder, _identity(encoder), device)


@lru_cache(maxsize=1)
def _opened(encoder: str, identity: str, device: str) -> Any:
    """The last model stays loaded, since opening it takes longer than encoding a few new items."""
    from sentence_transformers import SentenceTransformer

    try:
        with _quiet():
            model = SentenceTransformer(str(_folder(encoder) or encoder), device=device)
        # A model that was saved in half precision loads so, which is slow and coarse on a CPU.
        return model.float() if device == "cpu" else model
    except Exception as error:  # The hub, the file readers and the tokenizers each raise types of their own.
        cause = str(error).strip().partition("\n")[0][:200]
        raise TrieRecError(
            f"Cannot load the text encoder {encoder!r}: {cause}\nCheck the name and the connection to Hugging Face, "
            "set text.encoder to a folder that holds a sentence-transformers model, or give --embeddings."
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back the loaders' progress bars and notices."""
    from transformers.utils import logging as bars

    loggers = map(logging.getLogger, ("sentence_transformers", "transformers", "huggingface_hub"))
    levels = {each: each.level for each in loggers}
    had_bars = bars.is_progress_bar_enabled()
    bars.disable_progress_bar()
    for each in levels:
        each.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for each, level in levels.items():
            each.setLevel(level)
        if had_bars:
            bars.enable_progress_bar()


@contextmanager
def _open_cache(encoder: str) -> Iterator[sqlite3.Connection]:
    path = cache_dir() / "text" / f"{_digest(_identity(encoder)).hex()}.sqlite"
    cure = "Set TRIEREC_CACHE to a folder that can be written, or delete the file if it is damaged."
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TrieRecError(f"Cannot create the text cache {path}: {error.strerror}. {cure}") from error
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_SECONDS)) as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS vectors (text BLOB PRIMARY KEY, vector BLOB NOT NULL)")
            yield cache
    except sqlite3.Error as error:
        raise TrieRecError(f"Cannot use the text cache {path}: {error}. {cure}") from error


def _identity(encoder: str) -> str:
    """Name a model. A folder's name includes its files' sizes and times, since it may be trained again in place."""
    if (folder := _folder(encoder)) is None:
        return encoder
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    return repr([(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files])


def _folder(encoder: str) -> Path | None:
    path = Path(encoder).expanduser()
    return path.resolve() if path.is_dir() else None


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()
