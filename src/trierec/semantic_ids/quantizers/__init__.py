"""The ways to turn item vectors into codes, by the name that `tokenizer.method` takes."""

from trierec.errors import TrieRecError, suggest
from trierec.semantic_ids.features import Features
from trierec.semantic_ids.quantizers.base import Learned, Quantizer
from trierec.semantic_ids.quantizers.cofirec import CoFiRec
from trierec.semantic_ids.quantizers.cost import CoST
from trierec.semantic_ids.quantizers.kmeans import ResidualKMeans
from trierec.semantic_ids.quantizers.letter import Letter
from trierec.semantic_ids.quantizers.rqvae import RQVAE

__all__ = ["QUANTIZERS", "Features", "Learned", "Quantizer", "find_quantizer", "register_quantizer"]

QUANTIZERS: dict[str, type[Quantizer]] = {
    "kmeans": ResidualKMeans,
    "rqvae": RQVAE,
    "cost": CoST,
    "letter": Letter,
    "cofirec": CoFiRec,
}
_BUILT_IN = frozenset(QUANTIZERS)


def register_quantizer(name: str, cls: type[Quantizer]) -> None:
    """Make `tokenizer.method = name` use your subclass of `Quantizer`. Registering a name again replaces the class.

    Raises:
        TrieRecError: The name is a built-in method's, or the class is not a complete quantizer.
    """
    if name in _BUILT_IN:
        raise TrieRecError(f"{name!r} is a built-in tokenizer method. Choose another name.")
    if not (isinstance(cls, type) and issubclass(cls, Quantizer)) or cls.__abstractmethods__:
        raise TrieRecError(f"{cls!r} is not a quantizer. Pass a subclass of Quantizer that defines fit and encode.")
    QUANTIZERS[name] = cls


def find_quantizer(name: str) -> type[Quantizer]:
    """Return the class of a built-in or registered method, or raise `TrieRecError`."""
    if name not in QUANTIZERS:
        raise TrieRecError(
            f"Unknown tokenizer.method {name!r}. {suggest(name, QUANTIZERS)}\n"
            "A method of your own needs a call to register_quantizer first."
        )
    return QUANTIZERS[name]
