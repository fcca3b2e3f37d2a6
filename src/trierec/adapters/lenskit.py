"""trierec as a LensKit scorer."""

from typing import Any

import numpy as np
from lenskit.data import Dataset, ItemList, QueryInput, RecQuery
from lenskit.pipeline import Component
from lenskit.training import Trainable, TrainingOptions
from pydantic import BaseModel

from trierec.queries.request import MOST_K
from trierec.recommender import Recommender


class TrieRecConfig(BaseModel, extra="forbid"):
    """The arguments of `Recommender`, and the path of a catalogue as `items`."""

    preset: str = "default"
    model: str | None = None
    seed: int = 0
    settings: dict[str, Any] = {}
    items: str | None = None


class TrieRecScorer(Component[ItemList], Trainable):
    """Scores the best 1,000 of a query's candidates, and leaves the others without a score.

    Attributes:
        recommender: The model, once it is trained.
    """

    config: TrieRecConfig

    def train(self, data: Dataset, options: TrainingOptions | None = None) -> None:
        """Train on a data set's users, items and timestamps. A rating counts as an event, whatever its value."""
        options = options or TrainingOptions()
        if hasattr(self, "recommender") and not options.retrain:
            return
        log = data.interaction_table(format="pandas", original_ids=True).filter(["user_id", "item_id", "timestamp"])
        model = Recommender(**self.config.model_dump(exclude={"items"}), device=options.configured_device())
        self.recommender = model.fit(log, self.config.items, all_data=True)
        self._had = log.groupby("user_id")["item_id"].agg(set).to_dict()

    def __call__(self, query: QueryInput, items: ItemList) -> ItemList:
        """Score items for a user, a history or both. What the user did not have in training is added to their past."""
        query = RecQuery.create(query)
        had, named = self._had.get(query.user_id, set()), query.all_items
        history = [] if named is None else [id for id in named.ids().tolist() if id not in had]
        offered = self.recommender.items["item_id"]
        deny, user = offered[~offered.isin(items.ids())].tolist(), query.user_id if had else None
        found = self.recommender.recommend(user=user, history=history, k=MOST_K, exclude_seen=False, deny=deny)
        scores = found.set_index("item_id")["score"].reindex(items.ids())
        return ItemList(items, scores=scores.to_numpy(np.float32))
