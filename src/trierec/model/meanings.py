"""What each event means for its user's history, given the roles of its type and the returns that follow it."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from trierec.config.data import DataSettings
from trierec.data.event_types import POSITIVE_ROLES, EventTypes, is_return, role_of
from trierec.data.returns import ALL, cancelled_sales

ROW = np.dtype(
    [
        ("time", "f8"),
        ("stated", "f8"),
        ("item", "i4"),
        ("context", "i4"),
        ("quantity", "f4"),
        ("state", "i1"),
        ("imported", "?"),
        ("name", "u2"),
    ],
    align=True,
)
"""One event of a user. `name` is its place in `Meanings`, `context` in `Tokens`, and `stated` the time in its key."""

MOST_NAMES = 60_000
"""Past this many names of types, a new one is taken for its role."""

_MEANING = np.dtype([("type", "i1"), ("state", "i1"), ("bought", "?"), ("sale", "?"), ("returns", "?")])


class State(IntEnum):
    """What an event does. The last two are the history that a ranker reads."""

    IGNORED = 0
    BARRING = 1
    """It keeps its item out of the user's lists, and is of a type that the model was not trained on."""
    DISLIKED = 2
    LIKED = 3


class Meanings:
    """A table of the names of event types, which grows as new ones come. The first stands for an event without one.

    Attributes:
        names: One for each entry. The table is the same again if it begins with them.
    """

    def __init__(self, settings: DataSettings, names: Sequence[str | None] = ()) -> None:
        self.settings, self.types = settings, EventTypes.of(settings)
        self.table, self._numbers = np.zeros(0, _MEANING), dict[str | None, int]()
        self.names: list[str | None] = []
        for name in (None, *names):
            self.number(name)

    def number(self, name: str | None) -> int:
        """Return a name's place in the table."""
        if (found := self._numbers.get(key := name and name.strip().casefold())) is not None:
            return found
        role, types = role_of(name, self.settings), self.types
        if len(self.table) >= MOST_NAMES and (found := self._numbers.get(key := f"\0{role}")) is not None:
            return found
        own = types.number(name, role)
        state = State.LIKED if role in POSITIVE_ROLES else State.IGNORED
        if role == "negative":
            state = State.DISLIKED if key in [each.strip().casefold() for each in types.names] else State.BARRING
        # Unless some types are purchases, those that are predicted count as bought.
        bought = role == "purchase" or ("purchase" not in types.roles and state == State.LIKED and types.target[own])
        meaning = (own, state, bought, role == "purchase" or name is None, is_return(name, self.settings))
        self.table = np.append(self.table, np.array([meaning], _MEANING))
        self.names.append(name)
        self._numbers[key] = len(self.table) - 1
        return len(self.table) - 1

    def states(self, rows: np.ndarray, users: np.ndarray) -> np.ndarray:
        """Return the `State` of all events of some users.

        A return cancels the sales that it adds up to. One without a type bars its item while none of that is kept.
        """
        meanings = self.table.take(rows["name"])
        states, bare = meanings["state"].copy(), (rows["quantity"] < 0) & meanings["sale"]
        if not (returns := bare | meanings["returns"]).any():
            return states
        quantities = np.where(returns, np.nan_to_num(-abs(rows["quantity"]), nan=ALL), abs(rows["quantity"]))
        sales = meanings["sale"] & ~bare
        cancelled = cancelled_sales(users, rows["item"], rows["time"], quantities.astype(np.float64), sales)
        pairs = users.astype(np.int64) << 32 | rows["item"]
        states[cancelled] = State.IGNORED
        states[bare] = np.where(np.isin(pairs[bare], pairs[sales & ~cancelled]), State.IGNORED, State.BARRING)
        return states
