"""Comparing trained models, in memory or on disk."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from trierec.errors import TrieRecError
from trierec.evaluation.comparison import Comparison, compare_models
from trierec.recommender import Recommender

Compared = Recommender | str | os.PathLike[str]


def compare(models: Sequence[Compared] | Mapping[str, Compared], *, exclude_seen: bool | None = None) -> Comparison:
    """Compare models that were trained on the same split, each against the first. Nothing is ranked again.

    Args:
        models: Trained recommenders or their folders; in a mapping, by the names to show.
        exclude_seen: Drop each user's past items from every ranking. Unset, the choice stored with the first model.

    Raises:
        TrieRecError: There are fewer than two models, one was saved without histories, or their splits differ.
    """
    if isinstance(models, Recommender | str | os.PathLike):
        raise TrieRecError("compare takes the models in a list, such as compare([first, second]).")
    if not isinstance(models, Mapping):
        models = _named(models)
    opened = {
        name: each if isinstance(each, Recommender) else Recommender.load(each, device="cpu")
        for name, each in models.items()
    }
    return compare_models({name: each._trained for name, each in opened.items()}, exclude_seen)


def _named(models: Sequence[Compared]) -> dict[str, Compared]:
    named: dict[str, Compared] = {}
    for place, each in enumerate(models, 1):
        name = each._trained.name if isinstance(each, Recommender) else str(Path(each))
        named[f"{name} ({place})" if name in named else name] = each
    return named
