"""Items that a user keeps seeing and passing over make room for others."""

import sys
from collections import Counter, defaultdict

import numpy as np

from trierec.data.events import as_events
from trierec.loop.attribution import DAY
from trierec.model import Model
from trierec.model.meanings import State
from trierec.record.shown import Shown

FACTOR = 0.7
"""An item's score is multiplied by this for each half hour in which the user saw it and let it be."""

VISIT, MEMORY = 1800, 7 * DAY
"""An impression counts from this many seconds on, so that pages hold still during a visit, and up to so many."""

MOST, MOST_EACH = 500_000, 300
"""The newest impressions that are read from the folder, and those that count for one user."""

_NEWER = f"""SELECT impressions.number, id, time, item FROM impressions JOIN users ON "user" = users.number
    WHERE impressions.number > ? ORDER BY 1 DESC LIMIT {MOST}"""


class Fading:
    """The folder's recent impressions by user. One thread calls `follow` while others read."""

    def __init__(self) -> None:
        self._seen: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
        self._last = 0

    def follow(self, shown: Shown, model: Model) -> None:
        """Take in the impressions that any server has written since, and the merges that the model knows."""
        for number, user, time, item in reversed(shown.select("impressions", _NEWER, self._last)):
            (own := self._seen[user]).append((time, sys.intern(item)))
            del own[:-MOST_EACH]
            self._last = number
        for user in [user for user in self._seen if user in model.histories.merged]:
            self._seen[model.histories.person(user)] += self._seen.pop(user)

    def factors(self, model: Model, user: str, now: float) -> dict[int, float]:
        """Return the factor of each item that has faded for a user. An event on an item undoes that."""
        if not (seen := [each for each in self._seen.get(user, ()) if VISIT <= now - each[0] <= MEMORY]):
            return {}
        times, ids = map(list, zip(*seen, strict=True))
        rows, items = model.histories.of(user), model.stock.index.find(ids)
        items[model.histories.are_barred(as_events({"user_id": [user] * len(seen), "timestamp": times}))] = -1
        rows = rows[(rows["state"] == State.LIKED) & np.isin(rows["item"], items)]
        wanted = dict(rows[["item", "time"]].tolist())
        ignored = {
            (item, time // VISIT)
            for item, time in zip(items.tolist(), times, strict=True)
            if item >= 0 and time > wanted.get(item, -np.inf) + VISIT
        }
        return {item: FACTOR**visits for item, visits in Counter(item for item, _ in ignored).items()}
