"""Opening a text encoder. A local copy is used without the network, and a hub that stalls is given up on."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from trierec.cores import thread_pool
from trierec.errors import TrieRecError, require_extra

logger = logging.getLogger(__name__)

ENGLISH = "Xenova/all-MiniLM-L6-v2"
"""The 8-bit export of all-MiniLM-L6-v2, which runs in ONNX Runtime. All other encoders run in PyTorch."""

MOST_TOKENS = 256
HUB_SECONDS = 10

Encode = Callable[[list[str]], np.ndarray]


def folder_of(encoder: str) -> Path | None:
    """Return the folder that an encoder's name stands for, unless it is a name on the hub."""
    path = Path(encoder).expanduser()
    return path.resolve() if path.is_dir() else None


def local_revision(encoder: str) -> str | None:
    """Return the commit of the copy that was last downloaded from the hub, if there is one."""
    copy = None if folder_of(encoder) else _local_copy(encoder, None)
    return None if copy is None else copy.name


@lru_cache(maxsize=1)
def open_encoder(encoder: str, revision: str | None, device: str, many: bool, identity: str) -> Encode:
    """Return what turns texts into unit vectors. The last one stays open, as long as its `identity` is the same.

    Args:
        many: Whether there are enough texts to repay preparing PyTorch for them.
    """
    if encoder != ENGLISH:
        require_extra("encoders", "sentence_transformers", "This text encoder")
    load = _in_onnx if encoder == ENGLISH else partial(_in_pytorch, device=device, many=many)
    try:
        if folder := folder_of(encoder):
            return load(str(folder), None)
        if copy := _local_copy(encoder, revision):
            try:
                return load(str(copy), None)
            except ImportError:
                raise
            except Exception as error:
                logger.debug("The download of %s may have been cut short: %s", encoder, error)
        _reach_hub(encoder, revision)
        return load(encoder, revision)
    except Exception as error:  # The hub, the file readers and the tokenizers each raise types of their own.
        cause = str(error).strip().partition("\n")[0][:200]
        raise TrieRecError(
            f"Cannot load the text encoder {encoder!r}: {cause}\nCheck the name and the connection to Hugging Face, "
            "set text.encoder to a folder that holds a sentence-transformers model, or give --embeddings."
        ) from error


def _local_copy(encoder: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for name, file in product(_names(encoder), ("modules.json", "config.json")):
        with suppress(ValueError):  # No name on the hub looks like this.
            if isinstance(path := try_to_load_from_cache(name, file, revision=revision), str):
                return Path(path).parent
    return None


def _names(encoder: str) -> list[str]:
    """sentence-transformers takes a name without an owner to be one of its own."""
    return [encoder] if "/" in encoder else [f"sentence-transformers/{encoder}", encoder]


def _reach_hub(encoder: str, revision: str | None) -> None:
    """Fail if the hub does not answer in time, since some of the loaders' own requests would wait for ever."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError

    with suppress(HfHubHTTPError):  # That is an answer, and the loader explains it better.
        get_hf_file_metadata(hf_hub_url(_names(encoder)[0], "config.json", revision=revision), timeout=HUB_SECONDS)


def _in_onnx(encoder: str, revision: str | None) -> Encode:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    _, vocabulary, network = (
        str(Path(encoder, file)) if folder_of(encoder) else hf_hub_download(encoder, file, revision=revision)
        for file in ("config.json", "tokenizer.json", "onnx/model_quantized.onnx")
    )
    tokenizer, options = Tokenizer.from_file(vocabulary), onnxruntime.SessionOptions()
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(network, options, ["CPUExecutionProvider"])

    def vector(text: str) -> np.ndarray:
        # One text at a time, since the rounding to 8 bits would otherwise depend on the rest of the batch.
        ids = np.array([tokenizer.encode(text).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, inputs)[0][0].mean(0)
        return mean / np.linalg.norm(mean)

    def encode(texts: list[str]) -> np.ndarray:
        if len(texts) == 1:
            return vector(texts[0])[None]
        with thread_pool() as pool:
            return np.array(list(pool.map(vector, texts)))

    return encode


def _in_pytorch(encoder: str, revision: str | None, device: str, many: bool) -> Encode:
    from sentence_transformers import SentenceTransformer

    with _quiet():
        model = SentenceTransformer(encoder, device=device, revision=revision)
    if device == "cpu":
        # A model that was saved in half precision loads so, which is slow and coarse on a CPU.
        model.float()
        if many:
            _speed_up(model)
    return partial(model.encode, batch_size=32, normalize_embeddings=True, show_progress_bar=False)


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
