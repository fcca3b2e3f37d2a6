"""trierec as a RecTools model."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from rectools.dataset import Dataset
from rectools.models.base import ModelBase

from trierec.data.io.tables import Source
from trierec.recommender import Recommender


class TrieRecModel(ModelBase):
    """Recommends items to users. It reads the data set's users, items and times, and neither weights nor features.

    Args:
        items: The catalogue, as for `Recommender.fit`.
        options: For `Recommender`.

    Attributes:
        recommender: The model, which `fit` trains.
    """

    def __init__(self, items: Source | None = None, **options: Any) -> None:
        super().__init__()
        self.items, self.recommender = items, Recommender(**options)

    def _fit(self, dataset: Dataset) -> None:
        self._log = _log_of(dataset)
        self.recommender.fit(self._log, self.items, all_data=True)

    def _recommend_u2i(
        self, user_ids: np.ndarray, dataset: Dataset, k: int, filter_viewed: bool, allowed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        users, items, model = dataset.user_id_map, dataset.item_id_map, self.recommender
        events = _log_of(dataset).merge(self._log.drop_duplicates(), "left", indicator=True)
        if len(later := events[events.pop("_merge") == "left_only"]):
            model = copy(model)
            model.observe(later)
        offered = model.items["item_id"]
        wanted = items.external_ids if allowed is None else items.convert_to_external(allowed)
        deny = offered[~offered.isin(wanted)].tolist()
        found = model.recommend(users.convert_to_external(user_ids).tolist(), k, exclude_seen=filter_viewed, deny=deny)
        return users.convert_to_internal(found["user_id"]), items.convert_to_internal(found["item_id"]), found["score"]


def _log_of(dataset: Dataset) -> pd.DataFrame:
    log = dataset.get_raw_interactions(include_weight=False, include_extra_cols=False)
    return log.rename(columns={"datetime": "timestamp"})
