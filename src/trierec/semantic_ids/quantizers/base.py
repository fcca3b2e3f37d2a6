"""What a quantizer must do."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from trierec.config.tokenizer import TokenizerSettings
from trierec.progress import Progress
from trierec.semantic_ids.features import Features, count_distinct

Learned = dict[str, np.ndarray]
"""Named arrays of numbers: all that a quantizer keeps from fitting."""

_ITEMS_PER_CODE = 8


class Quantizer(ABC):
    """A way to turn item vectors into codes.

    A quantizer keeps nothing itself: `fit` returns arrays, which are saved with the model and passed to `encode`.
    Sampling, collision codes, checks and new items are the work of `ItemTokenizer`.
    """

    needs_behaviour: ClassVar[bool] = False
    """Set this to be given `Features.behaviour`."""
    needs_fields: ClassVar[bool] = False
    """Set this to be given `Features.fields`."""

    def __init__(self, settings: TokenizerSettings, seed: int = 0, device: str = "cpu") -> None:
        self.settings = settings
        self.seed = seed
        self.device = device

    def sizes(self, items: Features) -> list[int]:
        """Return the size of each level's codebook: as set, or less if there are few different vectors."""
        distinct = count_distinct(items.vectors)
        fitting = max(2, math.isqrt(distinct), distinct // _ITEMS_PER_CODE)
        return [min(self.settings.codes, distinct, fitting)] * (self.settings.levels or 3)

    @abstractmethod
    def fit(self, items: Features, sizes: list[int], progress: Progress) -> Learned:
        """Learn one codebook of each size from a sample of different items."""

    @abstractmethod
    def encode(self, items: Features, learned: Learned) -> np.ndarray:
        """Return integer codes `[items, levels]`, each below its level's size. It may be given items in parts."""
