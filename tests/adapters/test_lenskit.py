import pytest
import shops

pytest.importorskip("lenskit", reason="LensKit needs pandas 2; `make lowest` runs this")

from lenskit import recommend, topn_pipeline
from lenskit.data import ItemList, RecQuery, from_interactions_df

from trierec.adapters.lenskit import TrieRecScorer


def test_it_learns_the_planted_rule_in_a_pipeline():
    log = shops.planted()
    log["item_id"] = log["item_id"].str[1:].astype(int)
    scorer = TrieRecScorer(model="cooccurrence")
    pipeline = topn_pipeline(scorer)
    pipeline.train(from_interactions_df(log))
    own = log.query("user_id == 'u1'")["item_id"].tolist()
    listed = recommend(pipeline, "u1", 40).ids().tolist()
    assert listed[0] == (own[-1] + 1) % 40 and sorted(listed + own) == list(range(40))
    assert recommend(pipeline, RecQuery(history_items=ItemList([2, 3])), 1).ids().tolist() == [4]
    assert len(recommend(pipeline, "unknown", 3)) == 3
    assert scorer("u1", ItemList([5, 999])).scores("pandas", index="ids").isna().tolist() == [False, True]
