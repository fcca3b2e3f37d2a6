import pandas as pd
import pytest
import shops

pytest.importorskip("rectools", reason="RecTools needs pandas 2; `make lowest` runs this")

from rectools.dataset import Dataset
from rectools.metrics import Recall
from rectools.model_selection import LastNSplitter, cross_validate

from trierec.adapters.rectools import TrieRecModel

LOG = shops.planted().assign(datetime=lambda log: pd.to_datetime(log.pop("timestamp"), unit="s"), weight=1.0)


def test_it_learns_the_planted_rule_in_rectools_own_evaluation():
    models = {"trierec": TrieRecModel(model="cooccurrence")}
    found = cross_validate(Dataset.construct(LOG), LastNSplitter(1), {"recall": Recall(2)}, models, 2, True)
    assert found["metrics"][0]["recall"] > 0.9


def test_it_follows_the_filters_and_the_later_events_of_the_data_set_that_it_is_asked_with():
    dataset = Dataset.construct(LOG)
    model = TrieRecModel.loads(TrieRecModel(model="cooccurrence").fit(dataset).dumps())
    assert [len(model.recommend(["u1"], dataset, 40, viewed)) for viewed in (True, False)] == [32, 40]
    assert set(model.recommend(["u1"], dataset, 5, False, ["i3", "i9"])["item_id"]) == {"i3", "i9"}
    later = Dataset.construct(pd.concat([LOG, LOG[-1:].assign(user_id="new", item_id="i3")]))
    assert model.recommend(["new"], later, 1, True)["item_id"].item() == "i4"
    assert model.recommender.recommend(["new"])["fallback"].all()
