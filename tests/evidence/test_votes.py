"""The votes of similar users: what they find, and that they follow the record."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import shops
from hypothesis import given
from hypothesis import strategies as st

from trierec import Recommender
from trierec.evidence.voters import Voters
from trierec.evidence.votes import VOTES, count_votes

events = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 30), st.integers(0, 9)), min_size=1, max_size=60)


def voters_of(rows):
    voters = Voters()
    for user, item, time in rows:
        voters.add(voters.slots([user]), np.array([item]), np.array([float(time)]))
    return voters


def runs_of(voters):
    """Each item's users and times, oldest first."""
    (_, runs), names = voters.runs, list(voters._slots)
    spans = {item: slice(start, start + length) for item, (start, length, _) in enumerate(runs.spans) if length}
    return {
        item: [(names[n], t) for n, t in zip(runs.numbers[own], runs.times[own], strict=True)]
        for item, own in spans.items()
    }


@given(events, st.randoms(), st.integers(0, 5))
def test_the_voters_are_each_pairs_latest_event_in_whatever_order_they_came(rows, random, gone):
    voters, latest = voters_of(rows), {}
    voters.replace(gone, np.zeros(0), np.zeros(0))
    for user, item, time in (rows := [row for row in rows if row[0] != gone]):
        latest[user, item] = max(time, latest.get((user, item), 0))
    found = runs_of(voters)
    assert {(user, item): time for item, run in found.items() for user, time in run} == latest
    assert found == runs_of(voters_of(random.sample(rows, len(rows))))


def votes_for(history, rows):
    items, _, votes, _ = count_votes(*voters_of(rows).runs, np.array(history), np.zeros(len(history)), 0.0)
    return dict(zip(items.tolist(), votes[:, VOTES.index("by all items")].tolist(), strict=True))


def test_a_user_who_shares_more_or_rarer_items_has_more_say():
    crowd = [(f"c{n}", 9, 0) for n in range(50)]
    shared = {"two": [1, 2, 20], "rare": [2, 8, 21], "common": [9, 7, 22], "stranger": [5, 6, 23]}
    votes = votes_for([1, 2, 9], crowd + [(user, item, 0) for user, items in shared.items() for item in items])
    assert votes[20] > votes[21] > votes[22] > 0 and 23 not in votes


def test_neither_the_asking_user_nor_an_items_own_users_vote_for_what_was_seen():
    votes = votes_for([1, 2], [("me", 1, 0), ("me", 2, 0), ("other", 1, 0), ("other", 3, 0)])
    assert votes[3] > 0 and votes[1] == votes[2] == 0


@pytest.fixture(scope="module")
def model():
    return Recommender(settings=shops.TINY | {"training.epochs": 0.3}).fit(shops.fashions())


def lists(model):
    return model.recommend([f"u{n}" for n in range(12)] + ["new"])


def test_a_loaded_model_has_the_votes_of_the_one_that_saw_late_events_and_a_merge(model, tmp_path):
    live, random = deepcopy(model), np.random.default_rng(0)
    times = 1_700_000_000 + 86_400 * random.integers(30, size=60)
    users = [f"u{n}" if n else "new" for n in random.integers(9, size=60)]
    live.observe(
        pd.DataFrame({"user_id": users, "item_id": [f"i{n}" for n in random.integers(40, size=60)], "timestamp": times})
    )
    live.merge_users({"u20": "u1"}).save(tmp_path)
    assert any(name.startswith("votes") for name in live._trained.ensemble.weighting.names)
    pd.testing.assert_frame_equal(lists(Recommender.load(tmp_path)), lists(live))


def test_a_forgotten_user_and_a_model_without_histories_have_no_voters(model, tmp_path):
    def voting(recommender):
        return {user for run in runs_of(recommender._trained.ensemble.live_counts.voters).values() for user, _ in run}

    assert voting(model) - voting(deepcopy(model).forget(["u3"])) == {"u3"}
    model.save(tmp_path, histories=False)
    bare = Recommender.load(tmp_path)
    assert not voting(bare) and len(bare.recommend(histories={"visitor": ["i1"]})) == 10
