"""What users chose after the words that they typed. It is made from the record, and never saved."""

import threading
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from rapidfuzz.distance import Indel

from trierec.record.keys import Coded
from trierec.search.index import TextIndex, words_of

NEWEST = 1000
"""The choices that are kept of one query."""

NEIGHBOURS, LEAST_OVERLAP = 30, 0.3
"""The most queries that count for a typed one, and the least overlap of their trigrams."""

_ITEM, _USER, _TIME = range(3)


class Choices(NamedTuple):
    """The logged queries that are like a typed one, and the choices after them.

    Attributes:
        likeness: `[queries, measures]`: whether it is the same, both overlaps of trigrams, the likeness by edits, and
            whether the two have different numbers.
        queries: The query of each choice. The other arrays also have one entry for each choice.
        ages: The seconds from it to the newest choice of all.
    """

    likeness: np.ndarray
    queries: np.ndarray
    items: np.ndarray
    users: np.ndarray
    ages: np.ndarray


class Clicks:
    """Each query's choices, of which a user has one for each item. One thread may change it while others read."""

    def __init__(self) -> None:
        self._choices: dict[str, np.ndarray] = {}
        self._numbers, self._into, self._newest = dict[str, int](), np.zeros(0, np.int64), -np.inf
        self._texts: list[str] = []
        self._index: TextIndex | None = None
        self._lock = threading.Lock()

    @classmethod
    def of(cls, queries: Coded, users: Coded, items: np.ndarray, times: np.ndarray) -> Self:
        """Count some events, which all have a query."""
        self, (persons, numbers) = cls(), np.unique(users.codes, return_inverse=True)
        used, places = np.unique(queries.codes, return_inverse=True)
        codes, texts = pd.factorize(np.array([" ".join(words_of(each)) for each in queries.names[used]], object))
        table = pd.DataFrame({"query": codes[places], "item": items, "user": numbers, "time": times})
        table = table.sort_values(["query", "time"]).drop_duplicates(["query", "item", "user"], keep="last")
        parts = np.split(table[["item", "user", "time"]].to_numpy(float), np.flatnonzero(np.diff(table["query"])) + 1)
        self._choices = {text: rows[-NEWEST:] for text, rows in zip(texts.tolist(), parts, strict=False) if text}
        self._numbers = dict(zip(users.names[persons].tolist(), range(len(persons)), strict=True))
        self._texts, self._into, self._newest = list(self._choices), np.arange(len(persons)), times.max(initial=-np.inf)
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_index": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def copy(self) -> Self:
        """Return clicks that change apart from these."""
        other = copy(self)
        other._choices, other._numbers, other._texts = self._choices.copy(), self._numbers.copy(), self._texts.copy()
        other._into = self._into.copy()
        return other

    def add(self, choices: Iterable[tuple[str, str, int, float]]) -> None:
        """Take in the query, the person, the item and the time of some events."""
        for query, person, item, time in choices:
            if text := " ".join(words_of(query)):
                user, rows = self._number(person), self._choices.get(text, np.zeros((0, 3)))
                again = (rows[:, _ITEM] == item) & (rows[:, _USER] == user)
                rows = np.vstack([rows[~again], [item, user, rows[again, _TIME].max(initial=time)]])
                is_new, self._newest = text not in self._choices, max(self._newest, time)
                self._choices[text] = rows[rows[:, _TIME].argsort(kind="stable")[-NEWEST:]]
                self._texts += [text] * is_new

    def merge(self, user: str, into: str) -> None:
        """Count two IDs as one person."""
        if user in self._numbers:
            target = self._number(into)
            self._into[self._into == self._numbers[user]] = target

    def without(self, until: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Return the clicks without each user's up to the time that a function gives, and without words only theirs."""
        times = until(np.array(list(self._numbers), object))
        if not (times > -np.inf).any():
            return self
        other = self.copy()
        kept = (
            (text, rows[rows[:, _TIME] > times[rows[:, _USER].astype(int)]]) for text, rows in self._choices.items()
        )
        other._choices = {text: rows for text, rows in kept if len(rows)}
        other._texts = list(other._choices)
        return other

    def after(self, words: Sequence[str]) -> Choices:
        """Return the choices after these and similar words."""
        with self._lock:
            index = self._index = TextIndex(1) if self._index is None else self._index
            if waiting := self._texts[len(index) :]:
                index.add([[text] for text in waiting])
        typed, (shared, own) = " ".join(words), index.overlap(words)
        overlap = np.sqrt(shared * own)
        near = np.flatnonzero(overlap >= LEAST_OVERLAP)
        near = near[np.argsort(-overlap[near], kind="stable")[:NEIGHBOURS]]
        texts, numbers = [self._texts[each] for each in near], {word for word in words if word.isdecimal()}
        measures = [
            (
                text == typed,
                shared[row],
                own[row],
                Indel.normalized_similarity(text.replace(" ", ""), "".join(words)),
                numbers != {word for word in text.split() if word.isdecimal()},
            )
            for text, row in zip(texts, near, strict=True)
        ]
        parts = [self._choices[text] for text in texts]
        rows, queries = (
            np.vstack([np.zeros((0, 3)), *parts]),
            np.repeat(np.arange(len(parts)), np.array(list(map(len, parts)), int)),
        )
        items, users = rows[:, _ITEM].astype(np.int64), self._into[rows[:, _USER].astype(np.int64)]
        return Choices(np.array(measures, float).reshape(-1, 5), queries, items, users, self._newest - rows[:, _TIME])

    def _number(self, person: str) -> int:
        if (number := self._numbers.setdefault(person, len(self._numbers))) == len(self._into):
            self._into = np.append(self._into, np.arange(number, 2 * number + 1))
        return number
