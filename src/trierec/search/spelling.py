"""How well each item's text matches typed words, letter by letter."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from rapidfuzz import process
from rapidfuzz.distance import OSA

from trierec.data.frames import TEXT
from trierec.search.index import TextIndex
from trierec.semantic_ids.text import item_texts

BEGUN, MISTYPED, INSIDE, ELSEWHERE = 0.8, 0.8, 0.7, 0.7
"""What a word counts for if it only begins one of the item's, is a typo of one, or is a part of the title, and the
factor for a match outside the title."""

ONE_TYPO, TWO_TYPOS = 5, 8
"""The letters that a word needs before it may have so many typos."""

MOST_WORDS, CORRECTIONS = 16, 5


class Spelling(NamedTuple):
    """Two measures from 0 to 1 for each item.

    Attributes:
        words: The share of the typed words that it has. A word counts the more the rarer it is.
        trigrams: The same for their trigrams and its title.
    """

    words: np.ndarray
    trigrams: np.ndarray


class ItemWords:
    """The index of a catalogue's text, which follows the catalogue. The first of the `columns` is the title.

    A changed item gets a new document, so a model that still has the old text goes on finding it.
    """

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns, self._index, self._lock = list(columns), TextIndex(len(columns)), threading.Lock()
        self._items, self._documents = pd.DataFrame(columns=self.columns), np.zeros(0, np.int64)

    def matches(self, items: pd.DataFrame, words: Sequence[str], visible: Sequence[str]) -> Spelling:
        """Compare some words with the `visible` columns of a catalogue."""
        documents, words = self._follow(items), words[:MOST_WORDS]
        fields = [place for place, name in enumerate(self.columns) if name in visible]
        levels = np.array([self._levels(word, fields, documents, word == words[-1]) for word in words])
        for place in range(len(words) - 1):
            joined = self._spread(self._index.having(["".join(words[place : place + 2])], fields), documents)
            levels[place : place + 2] = np.maximum(levels[place : place + 2], joined)
        if telling := [place for place, word in enumerate(words) if len(word) > 1 and not word.isdecimal()]:
            # Beside real words, a number or a single letter is no match by itself.
            levels *= levels[telling].any(0)
        counts = np.count_nonzero(levels, axis=1)
        # A word that no item has says little about which of the others is meant.
        weights = np.where(counts, np.log(1 + len(documents) / np.maximum(counts, 1)), np.log(1 + len(documents)) / 2)
        return Spelling(weights @ levels / weights.sum(), self._index.overlap(words)[0][documents] * (0 in fields))

    def _levels(self, word: str, fields: list[int], documents: np.ndarray, is_last: bool) -> np.ndarray:
        """Return what one word counts for in each item. The last may be unfinished, like one that no item has."""

        def found(words: list[str], prefix: bool = False) -> np.ndarray:
            title, others = (
                self._spread(self._index.having(words, some, prefix), documents)
                for some in ([0] * (0 in fields), [each for each in fields if each])
            )
            return np.maximum(title, ELSEWHERE * others)

        levels = found([word])
        if word.isdecimal():
            return levels
        if (is_absent := not levels.any()) and len(word) >= ONE_TYPO:
            most = 1 + (len(word) >= TWO_TYPOS)
            near = process.extract(
                word, self._index.vocabulary, scorer=OSA.distance, score_cutoff=most, limit=CORRECTIONS
            )
            levels = MISTYPED * found([each for each, typos, _ in near if typos == near[0][1]])
            if 0 in fields:
                levels = np.maximum(levels, INSIDE * self._spread(self._index.containing(word), documents))
        return (
            np.maximum(levels, BEGUN * found([word], prefix=True))
            if len(word) > 1 and (is_last or is_absent)
            else levels
        )

    def _spread(self, found: np.ndarray, documents: np.ndarray) -> np.ndarray:
        marked = np.zeros(len(self._index), np.float32)
        marked[found] = 1
        return marked[documents]

    def _follow(self, items: pd.DataFrame) -> np.ndarray:
        """Return each item's document, having indexed those whose text is new."""
        with self._lock:
            if items is not self._items:
                known = min(len(items), len(self._items))
                changed = np.arange(len(items)) >= known
                for old, new in ((self._items[name][:known], items[name][:known]) for name in self.columns):
                    if not old.equals(new):
                        changed[:known] |= old.astype(TEXT).fillna("").array != new.astype(TEXT).fillna("").array
                documents = np.pad(self._documents[:known], (0, len(items) - known))
                texts = (item_texts(items[changed], [name]) for name in self.columns)
                documents[changed] = self._index.add(list(zip(*texts, strict=True)))
                self._items, self._documents = items, documents
            return self._documents
