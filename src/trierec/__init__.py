"""A trie-aware generative recommender that trains in minutes on a CPU."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trierec.comparison import compare
    from trierec.config.methods import register_method
    from trierec.config.tokenizer import TokenizerSettings
    from trierec.errors import TrieRecError
    from trierec.models.encodings import Encoding, register_encoding
    from trierec.models.encodings.tae import TrieAbsoluteEncoding
    from trierec.models.encodings.tre import TrieRelativeEncoding
    from trierec.models.losses import Loss, register_loss
    from trierec.pipeline.compare import Comparison
    from trierec.recommender import Recommender
    from trierec.semantic_ids.quantizers import Quantizer, register_quantizer
    from trierec.semantic_ids.tokenizer import ItemTokenizer
    from trierec.semantic_ids.trie import Trie

__version__ = version("trierec")
__all__ = [
    "Comparison",
    "Encoding",
    "ItemTokenizer",
    "Loss",
    "Quantizer",
    "Recommender",
    "TokenizerSettings",
    "Trie",
    "TrieAbsoluteEncoding",
    "TrieRecError",
    "TrieRelativeEncoding",
    "compare",
    "register_encoding",
    "register_loss",
    "register_method",
    "register_quantizer",
]

# Names are imported on first use, so that the command line starts without PyTorch.
_HOMES = {
    "Comparison": "pipeline.compare",
    "Encoding": "models.encodings",
    "ItemTokenizer": "semantic_ids.tokenizer",
    "Loss": "models.losses",
    "Quantizer": "semantic_ids.quantizers",
    "Recommender": "recommender",
    "TokenizerSettings": "config.tokenizer",
    "Trie": "semantic_ids.trie",
    "TrieAbsoluteEncoding": "models.encodings.tae",
    "TrieRecError": "errors",
    "TrieRelativeEncoding": "models.encodings.tre",
    "compare": "comparison",
    "register_encoding": "models.encodings",
    "register_loss": "models.losses",
    "register_method": "config.methods",
    "register_quantizer": "semantic_ids.quantizers",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trierec' has no attribute {name!r}")
    return getattr(import_module(f"trierec.{_HOMES[name]}"), name)
