import numpy as np
import pandas as pd

from trierec import Recommender
from trierec.cli import demo
from trierec.data.datasets import demo as shop
from trierec.semantic_ids import content


def bag_of_words(texts, *_):
    return pd.Series(texts).str.replace(".", "").str.get_dummies(" ").to_numpy(np.float32)


def test_the_demo_trains_saves_and_recommends_on_a_shop_labelled_as_generated(command, tmp_path, monkeypatch):
    smaller = shop.make_shop(users=300)
    monkeypatch.setattr(shop, "make_shop", lambda: smaller)
    monkeypatch.setattr(content, "embed_texts", bag_of_words)
    monkeypatch.setitem(demo.SMALL, "training.epochs", 2)
    monkeypatch.setitem(demo.SMALL, "search.replay_requests", 30)
    monkeypatch.setitem(demo.SMALL, "evidence.replayed_events", 400)
    result = command("demo", "--out", tmp_path / "shop")
    assert result.code == 0 and "generated" in result.out.splitlines()[0]
    assert "replay, next new item" in result.out and "default, frozen" in result.out
    # Chance is 10 in 480.
    assert Recommender.load(tmp_path / "shop").evaluate().loc[0, "recall@10"] > 0.1
    rows = result.out.partition("is recommended\n")[2].splitlines()[1:11]
    titles = smaller[1].set_index("item_id")["title"]
    for rank, row in enumerate(rows, 1):
        assert row.split()[0] == str(rank) and row.endswith(titles[row.split()[1]])
    assert len(rows) == 10
    assert command(*result.out.partition("Try: trierec")[2].split()).code == 0
