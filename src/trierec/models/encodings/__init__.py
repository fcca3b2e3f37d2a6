"""Position encodings, by the name that `model.encodings` gives them."""

from trierec.models.encodings.base import Encoding
from trierec.models.encodings.tae import Tae
from trierec.models.encodings.tre import Tre

ENCODINGS: dict[str, type[Encoding]] = {
    "tae": Tae,
    "tre": Tre,
}


def register_encoding(name: str, encoding: type[Encoding]) -> None:
    """Make an encoding of your own available to `model.encodings`."""
    ENCODINGS[name] = encoding
