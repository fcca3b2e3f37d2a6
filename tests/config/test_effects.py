"""Changing any one setting changes what a user gets. A new setting fails here until it has a case."""

import functools
import json

import numpy as np
import pandas as pd
import pytest
import shops

from trierec import Recommender, TrieRecError
from trierec.config.presets import flatten
from trierec.config.settings import Settings
from trierec.networks.generator.losses import LOSSES, Loss

SECTIONS = ("data", "model", "dense", "training", "ensemble", "search", "evidence", "counting", "cold_start")
"""Those of `text` and `tokenizer` are tested with the tokenizer, and the others with what they govern."""

SHARED = shops.TINY | {"training.epochs": 1, "tokenizer.levels": 2, "search.beam": 10, "search.candidates": 10}
SHARED |= {"evidence.sources": [], "training.catch_up": False}
COUNTER = SHARED | {"ensemble.tries": [], "ensemble.dense": 0, "ensemble.scorers": ["cooccurrence"]}
DENSE = COUNTER | {"ensemble.dense": 1, "ensemble.scorers": [], "dense.negatives": 1000}
GENERATOR = DENSE | {
    "ensemble.tries": ["content"],
    "ensemble.dense": 0,
    "model.history_attention": "causal",
    "model.encodings": ["tae", "tre"],
    "model.tre_per_head": True,
    "model.tre_cross_attention": True,
    "model.child_softmax": True,
    "model.distillation": 0.0,
    "model.item_vectors": False,
    "training.optimizer": "muon",
}
EVIDENCE = COUNTER | {"ensemble.scorers": [], "evidence.sources": ["cooccurrence", "content", "trends"]}
LEARNED = EVIDENCE | {"evidence.sources": ["cooccurrence", "trends"]}
"""Without content, there is no fixed weighting that could win on so few events."""

FUSED = GENERATOR | {"ensemble.scorers": ["cooccurrence"]}

CHANGES = [
    (
        COUNTER,
        {
            "data.k_core": 6,
            "data.keep_last": 5,
            "data.split": "time",
            "data.baskets": True,
            "data.shuffle_ties": True,
            "data.exclude_seen": False,
            "data.user_column": "household",
            "data.item_column": "substitute",
            "data.time_column": "delivered",
            "data.row_rules": {"quantity": {"gt": 0}},
            "data.item_rules": {"price": {"gt": 5}},
            "ensemble.scorers": ["popularity"],
            "ensemble.dense": 1,
            "ensemble.habits": True,
            "evidence.sources": ["trends"],
            "evidence.history": 2,
            "evidence.age_decay": 0.3,
            "evidence.reach": 2,
            "evidence.gap_decay": 0.3,
            "counting.backward": 0.1,
            "counting.neighbours": 2,
            "counting.pair_floor": 0.3,
            "training.catch_up": True,
            "ensemble.tries": ["content"],
            "search.test_users": 7,
        },
    ),
    (COUNTER | {"data.split": "time"}, {"data.time_share": 0.23}),
    (
        GENERATOR,
        {
            "model.width": 12,
            "model.heads": 3,
            "model.head_width": 5,
            "model.feed_forward": 20,
            "model.encoder_layers": 2,
            "model.decoder_layers": 2,
            "model.dropout": 0.45,
            "model.inner_dropout": 0.45,
            "model.history": 3,
            "model.history_attention": "bidirectional",
            "model.encodings": ["tre"],
            "model.losses": ["small-states"],
            "model.tre_per_head": False,
            "model.tre_gain": 40.0,
            "model.user_tokens": 7,
            "model.tre_cross_attention": False,
            "model.child_softmax": False,
            "model.popularity_prior": 0.37,
            "model.item_vectors": True,
            "model.epochs": 2,
            "training.epochs": 2,
            "training.steps": {"generator-vectors": 2},
            "training.optimizer": "adamw",
            "training.learning_rate": 0.003,
            "training.weight_decay": 0.77,
            "training.embedding_rate": 0.3,
            "training.batch_targets": 32,
            "training.warmup": 0.9,
            "training.clip": 1e-6,
            "training.validation_users": 7,
            "training.precision": "bfloat16",
            "search.beam": 40,
            "search.exact": True,
            "search.precision": "bfloat16",
        },
    ),
    (COUNTER | {"data.exclude_seen": False, "ensemble.scorers": ["repeat"]}, {"search.repeat_share": 0.3}),
    (GENERATOR | {"model.item_vectors": True}, {"model.light": False}),
    (GENERATOR | {"training.epochs": None}, {"training.minutes": 1e-4}),
    (GENERATOR | {"model.child_softmax": False}, {"model.level_softmax": False}),
    (GENERATOR | {"model.distillation": 0.2}, {"model.distillation": 0.8}),
    (
        DENSE,
        {
            "dense.width": 12,
            "dense.layers": 2,
            "dense.heads": 8,
            "dense.dropout": 0.45,
            "dense.input_dropout": 0.45,
            "dense.history": 3,
            "dense.temperature": 0.5,
            "dense.negatives": 10,
            "dense.epochs": 2,
            "dense.learning_rate": 0.003,
            "dense.weight_decay": 0.77,
            "dense.batch_targets": 32,
        },
    ),
    (FUSED, {"ensemble.validation_users": 7, "search.candidates": 40, "search.scan_limit": 5}),
    (GENERATOR | {"evidence.sources": ["cooccurrence"]}, {"model.evidence_prior": False}),
    (
        COUNTER | {"ensemble.scorers": ["habit"], "data.exclude_seen": False},
        {"counting.habit_floor": 0.7, "counting.forgetting": 0.1},
    ),
    (
        EVIDENCE,
        {
            "data.real_times": False,
            "evidence.candidates": 3,
            "evidence.content_neighbours": 2,
            "evidence.content_temperature": 0.6,
            "evidence.half_lives": [3],
            "evidence.rest_factor": 1,
        },
    ),
    (LEARNED, {"evidence.width": 6, "evidence.epochs": 100, "evidence.replayed_events": 10}),
    (LEARNED | {"evidence.candidates": 2}, {"evidence.trending": 1}),
    (LEARNED | {"data.item_column": "substitute"}, {"evidence.distinct": False}),
    (GENERATOR | {"model.item_vectors": True, "data.split": "time"}, {"training.half_life": 0.05}),
    (EVIDENCE | {"data.split": "time", "search.replay_requests": 9}, {"search.replay_requests": 5}),
    (
        COUNTER | {"ensemble.scorers": ["content"], "data.row_rules": {"item_id": {"not_in": ["i1", "i2", "i3"]}}},
        {
            "cold_start.neighbours": 1,
            "cold_start.share": 0.1,
            "cold_start.least_share": 0.09,
            "cold_start.most_share": 0.01,
        },
    ),
    (
        COUNTER | {"data.event_column": "kind"},
        {
            "data.event_roles": {"look": "shown"},
            "data.target_events": ["buy"],
            "data.seen_events": ["buy"],
            "data.negative_events": ["look"],
        },
    ),
    (LEARNED | {"data.event_column": "kind"}, {"data.event_types": ["other", "look", "buy"]}),
]
CASES = {key: (base, value) for base, changes in CHANGES for key, value in changes.items()}

READING = {
    "data.time_format": ("day-first", "month-first"),
    "data.item_columns": (["colour"], ["weight"]),
    "data.event_column": ("seen", "mixed"),
    "data.catalogue_id_column": ("item_id", "other"),
    "data.title_column": ("colour", "shape"),
    "data.placeholder_ids": ([], ["nobody"]),
    "data.order_column": ("visit", "bag"),
    "data.guests": (True, False),
    "data.quantity_column": ("sold", "net"),
    "data.cancel_returns": (True, False),
    "data.platform": ("usual", "magento"),
    "data.cancelled_orders": ({}, {"state": ["closed"]}),
    "data.clock_column": ("early", "late"),
    "data.time_zone": ("UTC", "Asia/Tokyo"),
    "data.rating_column": ("rating", "mark"),
    "data.poor_ratings": (True, False),
    "data.rating_scale": ([1, 5], [1, 10]),
    "data.keep_equal_rows": (True, False),
    "data.withhold": ([], ["draft"]),
    "data.fee_items": ([], ["i1", "i2"]),
    "data.decimal": (".", ","),
    "data.column_names": (["user_id", "item_id", "timestamp"], ["item_id", "user_id", "timestamp"]),
    "data.sheet": ("first", "second"),
    "data.item_sheet": ("first", "second"),
}
"""Two values of each setting that needs a file of its own."""


@pytest.fixture(autouse=True)
def a_loss(monkeypatch):
    class SmallStates(Loss):
        def forward(self, generator, forced):
            return forced.hidden.abs().mean()

    monkeypatch.setitem(LOSSES, "small-states", SmallStates)


def events():
    log, random = shops.noise(users=40, items=40), np.random.default_rng(0)
    return log.assign(
        timestamp=log["timestamp"] - 1000 * (log.index % 8 == 7),
        household=random.permutation(log["user_id"].to_numpy()),
        substitute=random.permutation(log["item_id"].to_numpy()),
        delivered=random.permutation(log["timestamp"].to_numpy()),
        quantity=random.integers(6, size=len(log)),
        kind=random.choice(["look", "buy"], len(log)),
    )


def outcome(model):
    """What was learned, recommended and measured, without anything that merely echoes a setting."""
    tables = [
        model.items,
        model.recommend(),
        model.evaluate().select_dtypes("number"),
        model.training_log.filter(["validation_ndcg@10"]),
        model.replayed,
    ]
    return [table.to_csv() for table in tables if table is not None]


@functools.cache
def outcome_of(settings):
    return outcome(shops.fit(events(), settings=json.loads(settings)))


def test_every_setting_has_a_case():
    """`search.compiled` must change no list, which the tests of the compiled forms check.

    The settings of context, attributes and queries are tested with those.
    """
    keys = {key for key in flatten(Settings().model_dump()) if key.startswith(SECTIONS)}
    keys -= {f"data.{name}" for name in ("context_columns", "check_context", "attribute_columns", "buckets")}
    assert keys - {"search.compiled", "data.query_column"} == CASES.keys() | READING.keys()


@pytest.mark.parametrize("base", [COUNTER, DENSE, GENERATOR, FUSED], ids=["counter", "dense", "generator", "fused"])
def test_with_no_change_the_outcome_is_the_same(base):
    assert outcome_of(json.dumps(base)) == outcome(shops.fit(events(), settings=base))


@pytest.mark.parametrize("key", CASES)
def test_the_setting_has_an_effect(key):
    base, value = CASES[key]
    assert outcome_of(json.dumps(base | {key: value})) != outcome_of(json.dumps(base))


def files_for(key, folder):
    log, path, book = shops.noise(users=12, items=12), folder / "log.csv", folder / "book.xlsx"
    if key.endswith("sheet"):
        tables = [log, log[8:]] if key == "data.sheet" else [shops.catalogue(12), shops.catalogue(13)]
        with pd.ExcelWriter(book) as writer:
            for name, table in zip(READING[key], tables, strict=True):
                table.to_excel(writer, sheet_name=name, index=False)
        return [book] if key == "data.sheet" else [log, book]
    if key == "data.time_format":
        log["timestamp"] = [f"{1 + row % 8:02}/{9 - row % 8:02}/2024" for row in log.index]
    if key == "data.item_columns":
        log = log.assign(colour="dark red", weight=2)
    if key == "data.event_column":
        log = log.assign(seen="view", mixed=["return" if row % 3 == 0 else "view" for row in log.index])
    if key == "data.catalogue_id_column":
        items = shops.catalogue(12)
        return [log, items.assign(other=items["item_id"].to_numpy()[::-1])]
    if key == "data.title_column":
        log = log.assign(colour="dark red", shape="round")
    if key == "data.placeholder_ids":
        log["user_id"] = log["user_id"].astype("str").mask(log.index < 8, "nobody")
    if key in ("data.order_column", "data.guests"):
        log = log.assign(user_id=log["user_id"].mask(log.index < 24), order_id=log.index // 4)
        log = log.assign(visit=log.index // 8, bag=log.index // 2)
    if key in ("data.quantity_column", "data.cancel_returns"):
        signs = np.where(log.index % 5, 1, -1)
        log = log.assign(quantity=signs, net=signs, sold=1)
    if key in ("data.platform", "data.cancelled_orders"):
        log = log.assign(state=np.where(log.index % 5, "complete", "closed"))
    if key == "data.clock_column":
        log = log.assign(timestamp="2024-01-31", early=log.index, late=len(log) - log.index)
    if key == "data.time_zone":
        log["timestamp"] = [f"2024-01-31 10:{row % 8:02}{'Z' * (row % 2)}" for row in log.index]
    if key in ("data.rating_column", "data.poor_ratings", "data.rating_scale"):
        log = log.assign(rating=1 + log.index % 5, mark=5)
    if key == "data.keep_equal_rows":
        log = pd.concat([log, log[::3]])
    if key in ("data.withhold", "data.fee_items"):
        return [log, shops.catalogue(12).assign(status=["active", "active", "draft"] * 4)]
    if key == "data.decimal":
        shops.catalogue(12).assign(price="1,234").to_csv(folder / "items.tsv", sep="\t", index=False)
        return [log, folder / "items.tsv"]
    log.to_csv(path, index=False, header=key != "data.column_names")
    return [path]


@pytest.mark.parametrize("key", READING)
def test_the_reading_setting_has_an_effect(key, tmp_path):
    files = files_for(key, tmp_path)
    first, second = (Recommender(settings=COUNTER | {key: value}, device="cpu").fit(*files) for value in READING[key])
    assert outcome(first) != outcome(second)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (GENERATOR | {"model.encodings": ["trre"]}, "no encoding 'trre'. Did you mean 'tre'"),
        (GENERATOR | {"model.losses": ["nothing"]}, "no loss 'nothing'"),
        (GENERATOR | {"training.steps": {"generator-vector": 2}}, "Did you mean 'generator-vectors'"),
        (COUNTER | {"ensemble.scorers": ["popular"]}, "Did you mean 'popularity'"),
        (COUNTER | {"ensemble.scorers": []}, "no scorers"),
        (DENSE | {"dense.heads": 5}, "multiple of dense.heads"),
    ],
)
def test_a_value_that_could_have_no_effect_is_refused(settings, message):
    with pytest.raises(TrieRecError, match=message):
        shops.fit(events(), settings=settings)
