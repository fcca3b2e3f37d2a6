"""A record's events, sorted by person, in arrays that can be saved and mapped."""

import json
import zlib
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from trierec.data import disk
from trierec.data.events import Events
from trierec.data.frames import TEXT, TEXT_TYPES
from trierec.data.ids import IdIndex
from trierec.kernels.layers import Arrays, under
from trierec.model.meanings import ROW, Meanings, State
from trierec.model.tokens import Tokens
from trierec.record.keys import LIVE, Coded, numbers, stated_times
from trierec.record.record import Known
from trierec.search.clicks import Clicks


@dataclass(frozen=True)
class Names:
    """Distinct texts, each found by its number or its number by it. It takes a fifth of a dictionary's memory.

    Attributes:
        text: In UTF-8, end to end. Number `n` lies between `ends[n]` and `ends[n + 1]`.
        places: The numbers, by the hash of their text. Those with hash `h` begin at `starts[h]`.
    """

    text: np.ndarray
    ends: np.ndarray
    places: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, names: np.ndarray) -> Self:
        """Number some texts in their order."""
        encoded, size = [each.encode() for each in names], len(names) + 1
        ends = np.append(0, np.cumsum(np.fromiter(map(len, encoded), np.int64, len(names))))
        hashes = np.fromiter(map(zlib.crc32, encoded), np.int64, len(names)) % size
        starts = np.append(0, np.cumsum(np.bincount(hashes, minlength=size)))
        return cls(np.frombuffer(b"".join(encoded), np.uint8), ends, hashes.argsort(kind="stable"), starts)

    def __len__(self) -> int:
        return len(self.places)

    def __getstate__(self) -> dict[str, Any]:
        return self.arrays

    @property
    def arrays(self) -> Arrays:
        """All that it is made of."""
        return {name: getattr(self, name) for name in ("text", "ends", "places", "starts")}

    def find(self, name: str) -> int:
        """Return a text's number, or -1."""
        (text, ends, places, starts), encoded = self._views, name.encode(errors="surrogatepass")
        cell = zlib.crc32(encoded) % len(ends)
        for number in places[starts[cell] : starts[cell + 1]]:
            if text[ends[number] : ends[number + 1]] == encoded:
                return number
        return -1

    def all(self) -> pd.Series:
        """Return the texts in their order."""
        texts = pa.LargeStringArray.from_buffers(len(self), pa.py_buffer(self.ends), pa.py_buffer(self.text))
        return texts.to_pandas(types_mapper=TEXT_TYPES.get)

    @cached_property
    def _views(self) -> tuple[memoryview, ...]:
        """Python reads these several times faster than arrays."""
        return tuple(each.data for each in self.arrays.values())


@dataclass(frozen=True)
class Bulk:
    """The events of the items that a model has.

    Attributes:
        rows: `ROW`s. Those of person `n` are `rows[offsets[n]:offsets[n + 1]]`, oldest first.
        types: The names of event types that the rows' numbers stand for, as `Meanings` has them.
        contexts: The same for contexts and `Tokens`.
        queries: The words that led to some events.
        searches: For each of those events, the number of its `query` and its `user`, its `item` and its `time`.
    """

    names: Names
    offsets: np.ndarray
    rows: np.ndarray
    types: list[str | None]
    contexts: np.ndarray
    queries: Names
    searches: Arrays

    @classmethod
    def of(cls, known: Known, items: IdIndex, first: pd.Series, meanings: Meanings, tokens: Tokens) -> Self:
        """Sort a record's events. The users `first` get the first numbers."""
        codes, names = pd.factorize(pd.concat([first.astype(TEXT), pd.Series(known.users.names, dtype=TEXT)]))
        users, found = disk.take(codes[len(first) :], known.users.codes), items.find(known.items.names.tolist())
        rows = disk.by_parts(
            partial(_imported, meanings, tokens), known.events, disk.take(found, known.items.codes), known.sources
        )
        kept, queries = rows["item"] >= 0, Coded.of(known.events["query"])
        some = kept & (queries.codes >= 0) & (rows["state"] == State.LIKED)
        searches = {"query": queries.codes, "user": users, "item": rows["item"], "time": rows["time"]}
        searches = {name: each[some] for name, each in searches.items()}
        rows, users = disk.where(rows, kept), disk.where(users, kept)
        rows = disk.take(rows, disk.order_by(users, rows["time"]))
        offsets = np.append(0, np.cumsum(disk.counts(users, len(names))))
        for span in disk.ranges_of(offsets):
            own, lengths = rows[offsets[span.start] : offsets[span.stop]], np.diff(offsets[span.start : span.stop + 1])
            own["state"] = meanings.states(own, np.repeat(np.arange(len(lengths)), lengths))
        spelled = Names.of(names.to_numpy(object))
        return cls(spelled, offsets, rows, meanings.names[:], tokens.contexts, Names.of(queries.names), searches)

    def clicks(self) -> Clicks:
        """Count what was chosen after each query."""
        if not len(self.searches["query"]):
            return Clicks()
        names = {"query": self.queries, "user": self.names}
        queries, users = (Coded(self.searches[n], each.all().to_numpy(object)) for n, each in names.items())
        return Clicks.of(queries, users, self.searches["item"], self.searches["time"])

    def save(self) -> Arrays:
        """Return all that `load` needs."""
        groups = {"names": self.names.arrays, "queries": self.queries.arrays, "searches": self.searches}
        types = np.frombuffer(json.dumps(self.types).encode(), np.uint8)
        arrays = {"offsets": self.offsets, "rows": self.rows.view(np.int64), "types": types, "contexts": self.contexts}
        return arrays | {f"{group}/{name}": each for group, own in groups.items() for name, each in own.items()}

    @classmethod
    def load(cls, arrays: Arrays) -> Self:
        """Build it again, without a copy."""
        names, queries = (Names(**under(arrays, f"{group}/")) for group in ("names", "queries"))
        rows, types = arrays["rows"].view(ROW), json.loads(arrays["types"].tobytes())
        return cls(names, arrays["offsets"], rows, types, arrays["contexts"], queries, under(arrays, "searches/"))


def as_rows(meanings: Meanings, tokens: Tokens, events: Events, items: np.ndarray) -> np.ndarray:
    """Return events as `ROW`s, in their order, given the number of each one's item."""
    rows, types = np.zeros(len(events), ROW), Coded.of(events["event"])
    rows["time"], rows["stated"] = numbers(events, "timestamp"), stated_times(events)
    rows["item"], rows["quantity"] = items, numbers(events, "quantity")
    rows["name"] = np.array([*map(meanings.number, types.names.tolist()), 0])[types.codes]
    rows["state"] = meanings.table["state"][rows["name"]]
    rows["context"] = tokens.numbers(events["context"])
    return rows


def _imported(meanings: Meanings, tokens: Tokens, events: Events, items: np.ndarray, sources: np.ndarray) -> np.ndarray:
    rows = as_rows(meanings, tokens, events, items)
    rows["imported"] = sources != LIVE
    return rows
