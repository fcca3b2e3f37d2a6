"""Losses beside that of generation, by the name that `model.losses` gives them."""

from trierec.models.losses.base import Loss

LOSSES: dict[str, type[Loss]] = {}


def register_loss(name: str, loss: type[Loss]) -> None:
    """Make a loss of your own available to `model.losses`."""
    LOSSES[name] = loss
