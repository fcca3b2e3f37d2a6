"""An index of texts by their words and by their character trigrams, in SQLite's FTS5 and in memory alone."""

import re
import sqlite3
import threading
import unicodedata
import weakref
from collections.abc import Sequence

import numpy as np

_DROPPED = re.compile(r"[\u0300-\u036f'\u2019`\u2122\u00ae]|(?<=\b\w)\.(?=\w\b)")
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|\d+|(?:[^\W\d_{_UNSPACED}]|[\u0900-\u0dff])+")
_ROMAN = {"ii": "2", "iii": "3", "iv": "4", "vi": "6", "vii": "7", "viii": "8", "ix": "9"}


def words_of(text: str) -> list[str]:
    """Return a text's words without case and accents. A number is one, and so is each sign of Chinese or Thai."""
    plain = text if text.isascii() else unicodedata.normalize("NFKD", _DROPPED.sub("", text))
    return [_ROMAN.get(word, word) for word in _WORD.findall(_DROPPED.sub("", plain.casefold()))]


def trigrams(text: str) -> list[str]:
    """Return a text's different runs of three characters."""
    return list(dict.fromkeys(text[start : start + 3] for start in range(len(text) - 2)))


def _squashed(words: Sequence[str]) -> str:
    return f"^{''.join(words)}$"


class TextIndex:
    """Documents of some fields each, numbered as they are added. Several threads may use it at once.

    Only the first field is indexed by trigrams. Those leave out the spaces, so `border lands` is like `borderlands`.

    Attributes:
        vocabulary: Every word of the documents.
    """

    def __init__(self, fields: int) -> None:
        self._fields, self._lock = [f"f{number}" for number in range(fields)], threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        bare = "content = '', columnsize = 0"
        self._database.executescript(
            f"""PRAGMA temp_store = MEMORY;
            CREATE VIRTUAL TABLE words USING fts5(
                {", ".join(self._fields)}, {bare}, detail = column, tokenize = 'porter ascii');
            CREATE VIRTUAL TABLE grams USING fts5(f0, {bare}, detail = none, tokenize = 'trigram case_sensitive 1');"""
        )
        self.vocabulary: list[str] = []
        self._known, self._sizes = set[str](), np.zeros(0, np.int32)

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, documents: Sequence[Sequence[str]]) -> np.ndarray:
        """Add documents, each with a text for every field, and return their numbers."""
        split = [list(map(words_of, each)) for each in documents]
        squashed = [_squashed(each[0]) for each in split]
        with self._lock, self._database:
            numbers = range(len(self), len(self) + len(split))
            self._database.executemany(
                f"INSERT INTO words (rowid, {', '.join(self._fields)}) VALUES (?{', ?' * len(self._fields)})",
                ((number, *map(" ".join, each)) for number, each in zip(numbers, split, strict=True)),
            )
            self._database.executemany(
                "INSERT INTO grams (rowid, f0) VALUES (?, ?)", zip(numbers, squashed, strict=True)
            )
            new = {word for each in split for words in each for word in words} - self._known
            self._known |= new
            self.vocabulary = self.vocabulary + sorted(new) if new else self.vocabulary
            sizes = [max(len(trigrams(each)), 1) for each in squashed]
            self._sizes = np.append(self._sizes, np.array(sizes, np.int32))
        return np.array(numbers, np.int64)

    def having(self, words: Sequence[str], fields: Sequence[int], prefix: bool = False) -> np.ndarray:
        """Return the documents that have any of some `words_of` in some fields, in any English inflection."""
        if not (words and fields):
            return np.zeros(0, np.int64)
        terms = " OR ".join(f'"{word}"{"*" * prefix}' for word in words)
        return self._matching("words", f"{{{' '.join(self._fields[each] for each in fields)}}}: ({terms})")

    def containing(self, word: str) -> np.ndarray:
        """Return the documents that have every trigram of a word, as those do of whose words it is a part."""
        return self._matching("grams", " AND ".join(f'"{each}"' for each in trigrams(word)))

    def overlap(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return for each document the share of some words' trigrams that it has, and the share of its own in them.

        In the first, a trigram counts the more the rarer it is.
        """
        sizes = self._sizes
        found = [self._matching("grams", f'"{each}"') for each in trigrams(_squashed(words))]
        lengths, rows = np.array(list(map(len, found)), np.int64), np.concatenate([np.zeros(0, np.int64), *found])
        weights = np.log(1 + len(sizes) / np.maximum(lengths, 1))
        shared = np.bincount(rows, np.repeat(weights / max(weights.sum(), 1e-9), lengths), len(sizes))[: len(sizes)]
        return shared, np.bincount(rows, minlength=len(sizes))[: len(sizes)] / sizes

    def _matching(self, table: str, expression: str) -> np.ndarray:
        # One text of all numbers comes out of SQLite far sooner than a row for each.
        with self._lock:
            sql = f"SELECT group_concat(rowid) FROM {table} WHERE {table} MATCH ?"
            (numbers,) = self._database.execute(sql, (expression,)).fetchone()
        return np.fromstring(numbers or "", np.int64, sep=",")
