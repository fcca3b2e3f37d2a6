import numpy as np
import pandas as pd
import pytest

from trierec.data.events import as_events
from trierec.model import ledger as module
from trierec.record.keys import Coded


@pytest.mark.parametrize("seed", range(4))
def test_many_events_at_once_do_what_they_would_one_by_one(model, monkeypatch, seed):
    random, count = np.random.default_rng(seed), 600
    columns = {
        "user_id": [f"u{each}" for each in random.integers(100, 250, count)],
        "item_id": [f"i{each}" for each in random.integers(40, size=count)],
        "timestamp": 1.71e9 + np.arange(count) // 9 - 1e8 * (random.random(count) < 0.02),
        "event": random.choice(
            [None, "view", "impression", "dislike", "return"], count, p=[0.5, 0.4, 0.05, 0.03, 0.02]
        ),
    }
    table = pd.DataFrame(columns)
    events, outcomes = as_events(pd.concat([table, table[::40]]).to_dict("series")), []
    for many in (10**9, 1):
        monkeypatch.setattr(module, "MANY", many)
        histories = model._trained.histories.copy()
        rows = histories.rows(events, Coded.of(events["item_id"]), model._trained.stock.index)
        counted, new = histories.add(events["user_id"].to_pylist(), rows, np.zeros(len(rows)), 3)
        runs = [counted.items[at - depth : at + 1] for at, depth in zip(counted.places, counted.depths, strict=True)]
        own = [histories.of(user)[["time", "item", "state"]].tolist() for user in sorted(set(table["user_id"]))]
        outcomes.append((runs, counted.previous, counted.times, counted.types, new, own))
    np.testing.assert_equal(*outcomes)
