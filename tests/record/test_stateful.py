"""Random sequences of everything that can happen to a shop, against a plain account of the facts."""

import shutil
import tempfile
from functools import cache
from pathlib import Path

import pandas as pd
import shops
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from trierec import Recommender
from trierec.model import intake
from trierec.serving.live import LiveModel
from trierec.storage import maintenance
from trierec.storage.shared import locate

FIRST, CATALOGUE = shops.planted(users=8, items=10, length=4), shops.catalogue(10)
USERS, ITEMS = ["u0", "u1", "visitor-a", "visitor-b"], CATALOGUE["item_id"].tolist()

users, items = st.sampled_from(USERS), st.sampled_from(ITEMS[:4])
# Few times, so that events are late, tied and sent twice. None is a whole minute, which an export may be cut to.
events = st.lists(
    st.tuples(users, items, st.integers(0, 5).map(lambda step: 1_700_000_007.0 + 1000 * step)),
    min_size=1,
    max_size=4,
    unique=True,
)
through_server = st.booleans()


def as_log(rows):
    return pd.DataFrame(list(rows), columns=["user_id", "item_id", "timestamp"])


@cache
def first_model():
    return Recommender(model="cooccurrence", settings={"updates.fresh_days": None}).fit(FIRST, CATALOGUE)


class Shop(RuleBasedStateMachine):
    store = None

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp()) / "shop"
        first_model().save(self.folder, store=self.store)
        self.server = LiveModel(self.folder, "cpu")
        self.imported, self.live = set(FIRST.itertuples(index=False, name=None)), set()
        self.prices, self.removed = dict(zip(ITEMS, CATALOGUE["price"], strict=True)), set()
        self.merged, self.erased = {}, set()

    def teardown(self):
        shutil.rmtree(self.folder.parent)

    def person(self, user):
        return self.person(self.merged[user]) if user in self.merged else user

    def unbarred(self, rows):
        return {row for row in rows if row[0] not in self.erased}

    def change(self, served, make, method):
        """Make one change through the server, or through the library."""
        if served:
            self.server.change(lambda feed: feed.commit([make(feed.shop.model)]))
        else:
            method(model := Recommender.load(self.folder))
            model.save(self.folder)

    @rule(rows=events, served=through_server)
    def observe(self, rows, served):
        sent = as_log(rows).to_dict("records")
        self.change(served, lambda model: intake.events_in(model, sent)[0], lambda model: model.observe(sent))
        self.live |= self.unbarred(rows)

    @rule(item=items, price=st.integers(1, 99), served=through_server)
    def set_price(self, item, price, served):
        rows = [{"item_id": item, "price": price}]
        self.change(
            served, lambda model: intake.items_in(model, rows), lambda model: model.add_items(pd.DataFrame(rows))
        )
        self.prices[item] = price

    @rule(item=items, removed=st.booleans(), served=through_server)
    def remove_or_reinstate(self, item, removed, served):
        method = Recommender.remove_items if removed else Recommender.reinstate_items
        self.change(served, lambda model: intake.removal(model, [item], removed), lambda model: method(model, [item]))
        self.removed = self.removed | {item} if removed else self.removed - {item}

    @rule(user=users, into=users, served=through_server)
    def merge(self, user, into, served):
        if user not in self.merged and self.person(into) != user:
            self.change(
                served, lambda model: intake.merging(model, {user: into}), lambda model: model.merge_users({user: into})
            )
            self.merged[user] = into

    @rule(user=users, way=st.sampled_from(["server", "command", "library"]))
    def forget(self, user, way):
        if way == "library":
            Recommender.load(self.folder).forget([user]).save(self.folder)
        else:
            self.server.forget(user) if way == "server" else maintenance.forget(locate(self.folder), [user])
        gone = {each for each in USERS if self.person(each) == self.person(user)}
        self.erased |= gone
        self.merged = {each: into for each, into in self.merged.items() if each not in gone}
        self.imported, self.live = self.unbarred(self.imported), self.unbarred(self.live)
        assert not any(shops.mentions(self.folder, each) for each in gone if each.startswith("visitor"))

    @rule(rows=events, fresh=st.booleans())
    def update(self, rows, fresh):
        # One row for each event of a person, since equal rows of one export are real repeats.
        rows = list({(self.person(row[0]), *row[1:]): row for row in self.unbarred(rows)}.values())
        model = Recommender.load(self.folder)
        known = {(self.person(row[0]), *row[1:]) for row in self.imported}
        model.update(
            as_log(rows) if rows else None, CATALOGUE, settings={"updates.exported_at": "2020-01-01"}, fresh=fresh
        )
        model.save(self.folder)
        self.imported |= {row for row in rows if (self.person(row[0]), *row[1:]) not in known}

    @rule()
    def train_on_the_first_log_again(self):
        changes = {"updates.fresh_days": None, "updates.exported_at": "2020-01-01"}
        Recommender(model="cooccurrence", settings=changes).fit(FIRST, CATALOGUE).save(self.folder)
        self.imported = self.unbarred(FIRST.itertuples(index=False, name=None))

    @precondition(lambda self: len(Recommender.versions(self.folder)) > 1)
    @rule()
    def restore(self):
        maintenance.restore(locate(self.folder))

    @rule()
    def restart(self):
        self.server = LiveModel(self.folder, "cpu")

    @invariant()
    def everything_has_the_facts(self):
        self.server.refresh()
        assert self.server.error is None
        library, facts = (
            Recommender.load(self.folder),
            {(self.person(row[0]), *row[1:]) for row in self.imported | self.live},
        )
        assert set(shops.events_of(library)) == facts
        for user in USERS:
            assert shops.history(self.server, user) == shops.history(library, user)
        served = self.server.current.responder.model
        for table in (library.items, served.items[served.active]):
            assert dict(zip(table["item_id"], table["price"], strict=True)) == {
                item: price for item, price in self.prices.items() if item not in self.removed
            }


TestShop = Shop.TestCase
TestShop.settings = settings(max_examples=15, stateful_step_count=14)


def test_the_same_holds_on_postgresql(postgres, monkeypatch):
    monkeypatch.setenv("TRIEREC_STORE", postgres.url)
    monkeypatch.setattr(Shop, "store", postgres.url)
    run_state_machine_as_test(Shop, settings=settings(max_examples=4, stateful_step_count=14))
