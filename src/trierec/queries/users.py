"""The users and histories that a query is asked about, and which of a shop's users a mailing can reach."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from trierec.data import disk
from trierec.data.frames import TEXT
from trierec.data.guests import are_guests
from trierec.data.ids import id_text
from trierec.data.io.tables import Source
from trierec.data.logs import read_events
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError
from trierec.queries.predictor import Predictor
from trierec.queries.request import VISITOR, read_ids

_ANONYMOUS = (
    r"(?i:(anon(ymous)?|visitor|guest|sess(ion)?)([\W_\d].*)?)",
    r"(?i:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})",
    r"(GA\d\.\d\.)?\d{5,10}\.\d{10}",
)
"""The shapes of the IDs that a site gives to a browser: a telling prefix, a UUID, and Google Analytics' client ID."""


@dataclass(frozen=True)
class Person:
    """A user or any other label, and the events given for it. A log gives their `times` and `types` too."""

    user: Any
    history: list
    times: np.ndarray | None = None
    types: np.ndarray | None = None


def people(
    predictor: Predictor,
    user: Any,
    users: Iterable | None,
    history: Iterable | None,
    histories: Mapping | Source | None,
) -> list[Person]:
    """Return some users, then the owners of some histories, each once. With no argument, return every customer."""
    model = predictor.model
    if (user is not None and users is not None) or (history is not None and histories is not None):
        raise TrieRecError("Give user or users, and history or histories, but not both forms of one.")
    users = users if user is None else user if isinstance(user, list | tuple) else [user]
    named = None if users is None else read_ids(users, "users")
    if history is not None:
        histories = dict.fromkeys([VISITOR] if named is None else named, read_ids(history, "history"))
    if histories is None and model.users is None and (named is None or not model.histories.changes):
        raise TrieRecError("This model was saved without histories, so it knows no users. Give a history.")
    if named is None and histories is None:
        ids, events = everyone(predictor)
        named = ids[customers(predictor, ids, events)].tolist()
    found = {id_text(each): Person(each, []) for each in named or ()}
    if isinstance(histories, list | tuple):
        raise TrieRecError('histories is a mapping or a log. Give each a label: {"visitor": ["a", "b"]}.')
    if isinstance(histories, Mapping):
        for label, own in histories.items():
            found[id_text(label)] = Person(label, [] if own is None else read_ids(own, "A history"))
    elif histories is not None:
        log = read_events(histories, model.settings.data)
        items, types = log["item_id"].to_numpy(), model.types.numbers(log)
        times = log["timestamp"].to_numpy() if "timestamp" in log else None
        groups = log.groupby("user_id", sort=False).indices
        for label in log["user_id"].drop_duplicates().tolist():
            rest = (None if each is None else each[groups[label]] for each in (times, types))
            found[id_text(label)] = Person(label, items[groups[label]].tolist(), *rest)
    return list(found.values())


def everyone(predictor: Predictor) -> tuple[pd.Series, Sequences]:
    """Return the ID and the events of every user, live ones included.

    Raises:
        TrieRecError: The model has no histories.
    """
    if (users := predictor.model.users) is None:
        raise TrieRecError("This model was saved without histories, so it knows no users. Use a copy that has them.")
    return users.table()[:2]


def customers(predictor: Predictor, ids: pd.Series, events: Sequences) -> np.ndarray:
    """Mark the users of `everyone` who have events and are neither guests nor anonymous visitors.

    An ID is a visitor's if it has the shape of a browser's, unless such IDs make most of the purchases that the model
    has learned from. Then they are what this shop calls its customers.
    """
    return ~are_guests(ids) & ~_have_shape(ids, predictor.lasting(_visitors_shapes)) & (events.lengths > 0)


def _visitors_shapes(predictor: Predictor) -> list[str]:
    ids, events, bought = predictor.model.histories.stored()
    purchases = np.diff(disk.marked_before(bought, events.offsets)) * ~are_guests(ids)
    return [each for each in _ANONYMOUS if 2 * purchases[_have_shape(ids, [each])].sum() <= purchases.sum()]


def _have_shape(ids: pd.Series, shapes: list[str]) -> np.ndarray:
    found = np.zeros(len(ids), dtype=bool)
    for shape in () if ids.dtype.kind == "i" else shapes:
        found |= ids.astype(TEXT).str.fullmatch(f"(?:{shape})").to_numpy(dtype=bool, na_value=False)
    return found
