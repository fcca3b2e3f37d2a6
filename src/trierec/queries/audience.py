"""The users who are most likely to want an item next.

Asking the model about every user would take minutes. So all users get a quick score, from how near the items that they
had are to this one, and the model then ranks the best of them.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from pydantic import Field

from trierec.data.frames import TEXT
from trierec.data.ids import IdIndex
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError
from trierec.kernels.shortlists import top_of
from trierec.queries.options import read_offset, whole
from trierec.queries.predictor import Predictor
from trierec.queries.request import Id, Listed, Request, example, read_ids
from trierec.queries.similar import likeness
from trierec.queries.users import customers, everyone

MOST_USERS = 100_000

ASKED = 1000
"""The users whom the model ranks."""

TEMPERATURE, SIMILAR = 0.04, 0.3
"""Only close neighbours of the item count, and the nearest this much beside its most frequent companion."""


class Audience(Request):
    """The customers who are most likely to want an item next. Guests and anonymous visitors are left out."""

    model_config = example(item_id="a", k=1000)

    positional = ("item", "k")

    item: Id = Field(alias="item_id", description="The item.")
    k: int = Field(default=1000, ge=1, le=MOST_USERS, description="Users to list.")
    offset: int = Field(default=0, ge=0, description="Places to skip, for a later page.")
    exclude_seen: bool | None = Field(
        default=None, description="Leave out those who have had it. Default: the model's choice."
    )
    allow: Listed | None = Field(default=None, description="The only users who may be listed.")
    deny: Listed | None = Field(default=None, description="Users who may not be listed.")

    def table(self, predictor: Predictor) -> pd.DataFrame:
        """Return `user_id`, `score` and `rank`. The score is the logarithm of a user's chance.

        Raises:
            TrieRecError: The item is unknown or not on offer, or the model has no users.
        """
        model, offset, (ids, events) = predictor.model, read_offset(self.offset), everyone(predictor)
        count = min(offset + whole(self.k, "k", 1), len(ids))
        (item,) = predictor.item_index.find(read_ids([self.item], "The item"))
        if item < 0 or not model.active[item]:
            state = "is not in the catalogue" if item < 0 else "is not on offer"
            cure = "Add it with its description." if item < 0 else "Ask again once it can be recommended."
            raise TrieRecError(f"The item {self.item!r:.60} {state}, so it has no audience. {cure}")
        exclude_seen = bool(model.settings.data.exclude_seen if self.exclude_seen is None else self.exclude_seen)
        passing = customers(predictor, ids, events)
        passing[events.rows[(events.items == item) & model.types.ruling_out(events, exclude_seen)]] = False
        if barring := model.histories.barring(item):
            passing &= ~ids.astype(TEXT).isin(barring).to_numpy()
        for given, name in ((self.allow, "allow"), (self.deny, "deny")):
            if given is not None:
                passing &= np.isin(np.arange(len(ids)), IdIndex(ids).find(read_ids(given, name))) == (name == "allow")

        users, quick = top_of(_quick_scores(predictor, item, events), max(count, ASKED), passing)
        only, names = np.arange(len(model.active)) == item, ids.take(users).tolist()
        queries = [replace(predictor.query(name, k=1, exclude_seen=False), mask=only) for name in names[:ASKED]]
        scores = np.array([each.scores.max(initial=-1e4) for each in predictor.answer(queries)], np.float64)
        # The others follow, each as far below the last of those as its quick score is.
        rest = scores.min(initial=0) + np.log(quick[ASKED:] / quick[ASKED - 1 : ASKED])
        order = np.append(np.argsort(-scores, kind="stable"), np.arange(len(scores), len(users)))[offset:count]
        listed, ranks = pd.Series([names[place] for place in order]), np.arange(len(order)) + offset + 1
        return pd.DataFrame({"user_id": listed, "score": np.append(scores, rest)[order], "rank": ranks})


def _quick_scores(predictor: Predictor, item: int, events: Sequences) -> np.ndarray:
    model, items = predictor.model, np.array([item])
    nearness = model.ensemble.cooccurrence(items) / np.sqrt(model.ensemble.counts + 1)
    nearness[item] = 0
    nearness /= max(nearness.max(), 1e-30)
    if (alike := likeness(predictor, items)) is not None:
        alike[item] = 0
        nearness += SIMILAR * np.exp((alike - alike.max()) / TEMPERATURE)
    nearness[item] = 1
    # Events at one timestamp are one visit where the log has baskets.
    steps = np.cumsum(~events.tied if model.settings.data.baskets else np.ones(len(events.items), dtype=bool))
    weights = ~np.array(model.types.negative)[events.event_types] / (
        1 + steps[events.offsets[1:][events.rows] - 1] - steps
    )
    totals = np.bincount(events.rows, weights, len(events))
    return np.bincount(events.rows, weights * nearness[events.items], len(events)) / np.sqrt(totals + 1) + 1e-30
