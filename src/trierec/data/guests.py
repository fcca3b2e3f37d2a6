"""Guests: rows that have no user, but an order, a session or an anonymous ID, which becomes a user of its own.

A guest's ID is a number from a range that is set aside, so that a column of integer IDs stays one. It depends on the
order alone, so every file and every live event gives the same guest the same ID.
"""

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype

from trierec.data.frames import TEXT
from trierec.data.ids import clean_ids
from trierec.data.sequences import Sequences

FEWEST_CUSTOMERS = 10
"""With fewer users who are not guests, the guests have a say in the automatic choices too."""

_FIRST, _NUMBERED, _ROOM = -999_900_000_000_000_000, 10**13, 10**14
_SPELLED = r"-9999[0-9]{14}"


def guest_ids(orders: pd.Series) -> pd.Series:
    """Return the int64 user ID of the guest of each order or session. An order's number stays legible at its end."""
    codes, distinct = pd.factorize(clean_ids(orders))
    return pd.Series(guest_numbers([str(each) for each in distinct])[codes], orders.index, name="user_id")


def guest_numbers(orders: list[str]) -> np.ndarray:
    """Return what `guest_ids` does, from the orders' canonical text."""
    hashes = pd.util.hash_array(np.array(orders, dtype=object), categorize=False)
    numbers = _NUMBERED + (hashes % np.uint64(_ROOM - _NUMBERED)).astype(np.int64)
    for place, order in enumerate(orders):
        if order.isascii() and order.isdigit() and int(order) < _NUMBERED:
            numbers[place] = int(order)
    return _FIRST - numbers


def are_guests(users: pd.Series) -> np.ndarray:
    """Mark the guests among some user IDs, which may be integers or text."""
    if is_integer_dtype(users):
        return users.between(_FIRST - _ROOM + 1, _FIRST).to_numpy(dtype=bool, na_value=False)
    return users.astype(TEXT).str.fullmatch(_SPELLED).to_numpy(dtype=bool, na_value=False)


def customer_rows(sequences: Sequences, users: pd.Series) -> np.ndarray:
    """Return the sequences that tell how users behave. A guest's does not, since a guest cannot be seen to return."""
    rows = np.flatnonzero(~are_guests(users)[sequences.users])
    return rows if len(rows) >= FEWEST_CUSTOMERS else np.arange(len(sequences))


def of_customers(sequences: Sequences, users: pd.Series) -> Sequences:
    """Return the sequences of `customer_rows`."""
    return sequences.take(rows) if len(rows := customer_rows(sequences, users)) < len(sequences) else sequences
