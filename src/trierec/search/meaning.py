"""How near each item is to typed words in meaning, by the encoder that read the catalogue."""

import logging
import math
import time

import numpy as np

from trierec.config.tokenizer import TextSettings
from trierec.errors import TrieRecError
from trierec.semantic_ids.content import Features
from trierec.semantic_ids.sentences import embed_once

logger = logging.getLogger(__name__)

RETRY_SECONDS = 600.0
"""An encoder that cannot be loaded is tried again after this long."""

_failed: dict[str, float] = {}


def nearness(text: str, features: Features, settings: TextSettings) -> np.ndarray:
    """Return by how much each item's cosine with a text is above the average item's, or zeros without the encoder."""
    assert features.projection is not None
    if time.monotonic() - _failed.get(settings.encoder, -math.inf) > RETRY_SECONDS:
        try:
            vector = embed_once(text, settings)
        except TrieRecError as error:
            _failed[settings.encoder] = time.monotonic()
            logger.warning("Searching without the words' meaning. %s", error)
        else:
            # Features are centred components, each scaled by the length of its axis. This undoes the scaling.
            axes = features.projection[:-1]
            return features.values @ (vector @ axes / np.einsum("wc,wc->c", axes, axes)).astype(np.float32)
    return np.zeros(len(features.values), np.float32)
