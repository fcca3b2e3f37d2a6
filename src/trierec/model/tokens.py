"""The tokens of a model's events and users."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from trierec.config.data import DataSettings
from trierec.data.attributes import attribute_tokens
from trierec.data.columns import key
from trierec.data.context import context_tokens, token
from trierec.record.keys import Coded
from trierec.record.people import People
from trierec.record.record import Record


class Tokens:
    """Each different context under a number, of which 0 is none, and each person's attributes.

    Every row of tokens has an entry for each of `data.token_columns`. One thread may change it while others read.
    """

    def __init__(self, record: Record, settings: DataSettings, contexts: np.ndarray | None = None) -> None:
        self.settings, self.width = settings, len(settings.token_columns)
        self._nothing = np.zeros(self.width, np.int64), np.full(self.width, -np.inf)
        self._contexts = [each.tobytes() for each in (self._nothing[:1] if contexts is None else contexts)]
        self._numbers, self._rows = {each: number for number, each in enumerate(self._contexts)}, dict[str, int]()
        self._live: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._tokens, self._times = (each[None][:0] for each in self._nothing)
        if settings.attribute_columns and len(attributes := record.known_attributes()):
            users = record.persons(Coded.of(attributes["user_id"]))
            self._rows = dict(zip(users.names.tolist(), range(len(users.names)), strict=True))
            self._tokens, self._times = attribute_tokens(attributes, users.codes, len(users.names), settings)

    def __contains__(self, person: str) -> bool:
        return person in self._rows or person in self._live

    def copy(self) -> Self:
        """Return tokens that change apart from these."""
        other = copy(self)
        other._contexts, other._numbers, other._live = self._contexts.copy(), self._numbers.copy(), self._live.copy()
        return other

    @property
    def contexts(self) -> np.ndarray:
        """The tokens that each number stands for, `[contexts, columns]`."""
        return np.frombuffer(b"".join(self._contexts), np.int64).reshape(len(self._contexts), self.width)

    def numbers(self, contexts: pa.ChunkedArray) -> np.ndarray | int:
        """Return the number of each event's context."""
        if not self.width or contexts.null_count == len(contexts):
            return 0
        coded, found = Coded.of(contexts), []
        for row in map(np.ndarray.tobytes, context_tokens(coded.names, self.settings)):
            found.append(self._numbers.setdefault(row, len(self._contexts)))
            self._contexts += [row] * (found[-1] == len(self._contexts))
        return np.array([*found, 0])[coded.codes]

    def of_events(self, numbers: np.ndarray, persons: Sequence[str], owners: np.ndarray | slice) -> np.ndarray:
        """Return each event's own tokens and, where it has none, those of its user among some `persons`."""
        if not (self.width and len(numbers)):
            return np.zeros((len(numbers), self.width), np.int64)
        codes, distinct = pd.factorize(numbers) if len(numbers) > 100 else (slice(None), numbers)
        own = np.frombuffer(bytearray().join(self._contexts[each] for each in distinct.tolist()), np.int64)
        own = own.reshape(-1, self.width)[codes]
        if not (self._rows or self._live):
            return own
        return np.where(own, own, np.array([self._of(each)[0] for each in persons])[owners])

    def of_request(self, person: str | None, context: np.ndarray | None) -> np.ndarray:
        """Return a request's own tokens and, where it has none, its user's."""
        theirs = (self._nothing if person is None else self._of(person))[0]
        return theirs if context is None else np.where(context, context, theirs)

    def describe(self, rows: Iterable[tuple[str, float, str, str | None]]) -> None:
        """Take in rows of attributes, whose users are persons."""
        columns = self.settings.token_columns
        places = {key(name): place for place, name in enumerate(columns)}
        for person, time, name, value in rows:
            if (place := places.get(key(name))) is not None and time >= self._of(person)[1][place]:
                tokens, times = (each.copy() for each in self._of(person))
                tokens[place], times[place] = token(columns[place], value, self.settings), time
                self._live[person] = tokens, times

    def merge(self, user: str, into: str) -> None:
        """Give a person those attributes of another ID that are newer than their own."""
        if user in self:
            (tokens, times), (own, since) = self._of(user), self._of(into)
            self._live |= {into: (np.where(times > since, tokens, own), np.maximum(times, since)), user: self._nothing}

    def erase(self, people: People) -> None:
        """Drop the attributes that some erasures bar."""
        names = np.array([*self._rows, *self._live], object)
        until = people.erased_until(names)
        for person, time in zip(names[until > -np.inf].tolist(), until[until > -np.inf].tolist(), strict=True):
            tokens, times = self._of(person)
            self._live[person] = tokens * (times > time), np.where(times > time, times, -np.inf)

    def _of(self, person: str) -> tuple[np.ndarray, np.ndarray]:
        if (found := self._live.get(person)) is not None:
            return found
        return self._nothing if (row := self._rows.get(person)) is None else (self._tokens[row], self._times[row])
