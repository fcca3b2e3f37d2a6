"""The facts that come one request at a time, and the batches that files bring."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic_core import to_json

from trierec.data.attributes import NO_ATTRIBUTES, Attributes, attribute_rows
from trierec.data.events import NO_EVENTS, Events, as_events
from trierec.record.people import People
from trierec.record.segments import Segment

WEAK = 1e10
"""What an event or a log says of an item counts as this many seconds older, so that any catalogue overrules it."""


@dataclass(frozen=True)
class Listing:
    """Rows of the catalogue, and the time at which they were true.

    Attributes:
        kind: `complete` lists all that is on offer, and `partial` some of it. `log` was drawn from a log's rows.
            `given` has vectors or semantic IDs, and lists nothing.
    """

    time: float
    kind: Literal["partial", "complete", "log", "given"]
    rows: Segment


@dataclass(frozen=True)
class Import:
    """What one training or update read from its files.

    Attributes:
        name: What the commands call it.
        source: The names of those files.
        events: Those that no earlier import had. A column `replaces` has the key of the event that each is a better
            account of, or 0.
        set_aside: Whether it is left out of everything, until it is brought back.
        attributes: What its table of users said that the record did not.
    """

    name: str
    time: float
    source: str
    events: Segment
    listings: tuple[Listing, ...]
    set_aside: bool = False
    attributes: Segment | None = None

    @classmethod
    def of(
        cls, source: str, events: Events, listings: Iterable[Listing], attributes: Attributes = NO_ATTRIBUTES
    ) -> Self:
        """Make an import of the present moment."""
        name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"
        users = Segment.of(attributes) if len(attributes) else None
        return cls(name, time.time(), source, Segment.of(events), tuple(listings), attributes=users)


@dataclass(frozen=True)
class ItemFacts:
    """What was said of single items. Each value comes after its time, and the newer one wins.

    Attributes:
        cells: By item and column. The column `item_id` has the last time at which the item was listed.
        removals: Whether each item was last removed or reinstated.
    """

    cells: Mapping[str, Mapping[str, tuple[float, Any]]] = field(default_factory=dict)
    removals: Mapping[str, tuple[float, bool]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.cells or self.removals)

    @classmethod
    def newest(cls, facts: Iterable["ItemFacts"]) -> Self:
        """Return the newest word on everything. Items keep the order in which they were first named."""
        cells: dict[str, dict[str, tuple[float, Any]]] = {}
        removals: dict[str, tuple[float, bool]] = {}
        for each in facts:
            for item, row in each.cells.items():
                _take_newer(cells.setdefault(item, {}), row)
            _take_newer(removals, each.removals)
        return cls(cells, removals)


def _take_newer(known: dict[str, Any], given: Mapping[str, Any]) -> None:
    known |= {name: dated for name, dated in given.items() if name not in known or dated[0] >= known[name][0]}


@dataclass(frozen=True)
class Change:
    """The facts of one request, which are kept all together or not at all.

    Attributes:
        beside: For an item that these events are the first to name, the item that its user had last.
        listings: Tables of items. Only the library makes them, so the journal has no form for them.
        token: What a mark in the journal calls it.
    """

    events: Events = field(default_factory=lambda: NO_EVENTS)
    items: ItemFacts = field(default_factory=ItemFacts)
    people: People = field(default_factory=People)
    beside: Mapping[str, str] = field(default_factory=dict)
    listings: tuple[Listing, ...] = ()
    attributes: Attributes = field(default_factory=lambda: NO_ATTRIBUTES)
    token: str = field(default_factory=lambda: secrets.token_hex(12))

    def __bool__(self) -> bool:
        return bool(len(self.events) or self.items or self.people or self.listings or len(self.attributes))

    @property
    def size(self) -> int:
        """The number of its facts."""
        return sum(map(len, (self.events, self.items.cells, self.items.removals, self.people.merges, self.attributes)))

    @property
    def is_personal(self) -> bool:
        """Whether it names a user."""
        return bool(len(self.events) or self.people.merges or len(self.attributes))

    def to_json(self) -> bytes:
        """Return all but the listings and the token."""
        columns = zip(self.events.column_names, self.events.columns, strict=True)
        events = {name: column.to_pylist() for name, column in columns if column.null_count < len(column)}
        parts = {"events": events, "beside": self.beside} | vars(self.items) | vars(self.people)
        if len(self.attributes):
            parts["attributes"] = list(zip(*self.attributes.to_pydict().values(), strict=True))
        return to_json({name: part for name, part in parts.items() if part}, inf_nan_mode="constants")

    @classmethod
    def of_parts(cls, parts: Sequence[Mapping[str, Any]], token: str = "") -> Self:
        """Return one change from what `to_json` wrote for several. Only the first may merge or erase."""
        events = [each["events"] for each in parts if "events" in each]
        columns = {
            name: [cell for each in events for cell in each.get(name) or [None] * len(each["user_id"])]
            for name in set().union(*events)
        }
        items = (ItemFacts(each.get("cells", {}), each.get("removals", {})) for each in parts)
        return cls(
            as_events(columns) if events else NO_EVENTS,
            ItemFacts.newest(filter(None, items)),
            People(parts[0].get("merges", {}), parts[0].get("erasures", {})),
            {item: other for each in reversed(parts) for item, other in each.get("beside", {}).items()},
            attributes=attribute_rows([row for each in parts for row in each.get("attributes", ())]),
            token=token,
        )
