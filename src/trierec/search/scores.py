"""One score from all that speaks for an item. The weights were fitted to Best Buy's validation period.

What users chose after such words is added to a guess from the text and the trend. So the guess decides for a query
that nobody has typed, and counts for less with every user who has.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from trierec.search.clicks import Choices
from trierec.search.spelling import Spelling

GUESS, WORDS, TRIGRAMS, MEANING, TREND = -1.0, 0.5, 3.0, 6.0, 0.9
"""The logarithm of the guess: a constant, and the weights of the share of words, of the trigrams, of the meaning and of
the trend's logarithm."""

ON_TOPIC = 2.1
"""The weight in the whole of the share of words, relative to the best item's. It keeps choices for a part of the query
from taking over."""

LIKENESS, CROWD = np.array([1.76, 2.35, 0.2, 0.81, -0.65]), 0.67
"""The weights of `Choices.likeness`, and the power of a query's choices that each of them is divided by."""

HALF_LIFE, LASTING = 3 * 86_400, 0.025
"""A choice fades by half in so many seconds, but for a part that lasts."""

MATCH_WORDS, MATCH_TRIGRAMS, MATCH_MEANING, MATCH_VOTES, LIKELY = 0.3, 0.5, 0.3, 1e-3, 0.01
"""An item matches if it reaches any of the first four. Beside those that match, one is listed if it is this likely."""

_SAME = np.array([0, 1, 1, 1, 0])


class Clues(NamedTuple):
    """What speaks for each item.

    Attributes:
        votes: The weighted choices of it after such words, and `voters` the different users behind them.
    """

    spelling: Spelling
    meaning: np.ndarray
    votes: np.ndarray
    voters: np.ndarray

    @property
    def matching(self) -> np.ndarray:
        """Marks the items that the words point to."""
        spelled = (self.spelling.words >= MATCH_WORDS) | (self.spelling.trigrams >= MATCH_TRIGRAMS)
        return spelled | (self.meaning >= MATCH_MEANING) | (self.votes >= MATCH_VOTES)

    def logits(self, trend: np.ndarray, offered: np.ndarray) -> np.ndarray:
        """Return the logarithm of each item's odds, given that of its trend."""
        words = self.spelling.words
        relative = (words / words[offered].max(initial=MATCH_WORDS)).clip(max=1) ** 2
        text = WORDS * words**2 + TRIGRAMS * self.spelling.trigrams + MEANING * self.meaning
        return np.log(self.votes + np.exp(GUESS + text + TREND * trend)) + ON_TOPIC * relative


def votes_of(choices: Choices, items: int, real_times: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the `votes` and the `voters` of each item. A user counts once for an item, whatever they have typed."""
    weights = LASTING + 0.5 ** (choices.ages * real_times / HALF_LIFE)
    crowds = np.bincount(choices.queries, weights, len(choices.likeness))
    weights *= (np.exp((choices.likeness - _SAME) @ LIKENESS) / (1 + crowds) ** CROWD)[choices.queries]
    places, pairs = pd.factorize(choices.users << 32 | choices.items)
    strongest, chosen = np.zeros(len(pairs)), pairs & 0xFFFFFFFF
    np.maximum.at(strongest, places, weights)
    # An item that has just been added is known only to the model that follows this one.
    return np.bincount(chosen, strongest, items)[:items], np.bincount(chosen, minlength=items)[:items]
