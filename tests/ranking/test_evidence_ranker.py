from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import tiny_networks as networks
import torch
from hypothesis import given
from hypothesis import strategies as st

from trierec.config.presets import override, resolve
from trierec.data.event_types import EventTypes
from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.devices import seeded
from trierec.errors import TrieRecError
from trierec.evaluation.ranking import top_items
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.query import FUSED, allowed_for
from trierec.ranking.registry import SCORERS
from trierec.record.stock import Stock
from trierec.scorers.catalogue import COUNTS
from trierec.scorers.filters import blocking
from trierec.scorers.history import histories_in
from trierec.training.examples import Example
from trierec.training.weigher import Weigher
from trierec.training.weighting import WeightingNetwork

ITEMS = 70
FEW = {
    "evidence.rest_factor": 0.8,
    "search.candidates": 2,
    "evidence.candidates": 3,
    "evidence.content_neighbours": 2,
    "evidence.trending": 1,
    "data.real_times": True,
}
SETTINGS = resolve(overrides=FEW)


def unweighted(scorers, events, settings=SETTINGS):
    catalogue = replace(networks.facts(ITEMS), content=np.random.default_rng(0).random((ITEMS, 4), np.float32))
    scorers = scorers | {kind: SCORERS[kind].build(settings, catalogue) for kind in ("content", COUNTS)}
    scorers[COUNTS].fit(events)
    return Ensemble(settings, scorers)


def inputs(ensemble, histories):
    found = ensemble.ranker.candidates(list(histories_in(histories)))[0]
    return [(each.items, as_example(each)) for each in found]


def as_example(found):
    """With no prior, so that the network gives each candidate's factor."""
    features, places = found.inputs(found.known(networks.facts(ITEMS).counts), ITEMS)[1], len(found.items) + 1
    features = np.vstack([features[found.unseen].max(0), features])
    return Example(np.zeros(places, np.float32), features, np.zeros(places), np.append(True, found.unseen), 1.0)


@cache
def shaken(backbone):
    """An ensemble in which few items have evidence, and the weighting both raises and lowers them."""
    generator = {"trie": networks.generator(networks.some_codes(ITEMS), item_vectors=True)}
    scorers = (generator if backbone == "generator" else {}) | {"flat": networks.sasrec(ITEMS)}
    ensemble = unweighted(scorers, networks.histories([6] * 40, ITEMS))
    examples, names = [each for _, each in inputs(ensemble, networks.histories(items=ITEMS))], ensemble.ranker.names
    assert examples[0].features.shape[1] == len(set(names))
    with seeded(0):
        network = networks.shaken(networks.shaken(WeightingNetwork.for_examples(examples, names, 8)))
    return replace(ensemble, weighting=network.trained(ensemble.ranker.names)), network


def brute_force(ensemble, network, histories):
    """Every item's log-probability by the definition: the backbone's times a factor, normalised."""
    logits = networks.all_scores(next(iter(ensemble.scorers.values())), histories).log_softmax(1).clone()
    for row, (items, example) in enumerate(inputs(ensemble, histories)):
        assert len(items) < ITEMS / 2
        logits[row, items] += network([example])[0, 1:].detach() - np.log(SETTINGS.evidence.rest_factor)
    return logits.log_softmax(1).numpy()


@pytest.mark.parametrize("backbone", ["generator", "dense"])
@given(st.integers(1, 80), st.sets(st.integers(0, ITEMS - 1)), st.booleans(), st.booleans())
def test_the_top_k_is_exact_under_any_filter(backbone, k, chosen, deny, exclude_seen):
    (ensemble, network), histories = shaken(backbone), networks.histories(items=ITEMS)
    mask = np.isin(np.arange(ITEMS), list(chosen), invert=deny)
    filters = allowed_for(histories, EventTypes(), exclude_seen, mask)
    lists = ensemble.ranker.rank(list(histories_in(histories)), k, [filters])[0][FUSED]
    for (items, scores), expected, allowed in zip(
        lists, brute_force(ensemble, network, histories), filters, strict=True
    ):
        passing = allowed.passes(np.arange(ITEMS))
        assert scores == pytest.approx(np.sort(expected[passing])[::-1][:k], abs=2e-4)
        assert scores == pytest.approx(expected[items], abs=2e-4) and passing[items].all()


def test_a_further_feature_leaves_a_stored_weighting_as_it_was(monkeypatch):
    ensemble, histories = shaken("generator")[0], networks.histories(items=ITEMS)
    before, flat = top_items(ensemble, histories, [True])[True][FUSED], ensemble.scorers["flat"]
    monkeypatch.setattr(flat, "width", 2)
    monkeypatch.setattr(flat, "features", lambda state, items: torch.stack([flat.score(state, items), items], -1))
    wider = replace(ensemble)
    assert len(wider.ranker.names) > len(ensemble.ranker.names)
    assert (top_items(wider, histories, [True])[True][FUSED] == before).all()


def test_a_feature_that_is_gone_is_named():
    ensemble = shaken("generator")[0]
    fewer = replace(ensemble, scorers={name: each for name, each in ensemble.scorers.items() if name != "flat"})
    with pytest.raises(TrieRecError, match="flat: score"):
        top_items(fewer, networks.histories(items=ITEMS), [True])


def test_replaying_counts_hold_no_event_later_than_the_query():
    log = Sequences.of([list(range(10)), list(range(10, 20))])
    ensemble = unweighted({"flat": networks.sasrec(ITEMS)}, log)
    for at, counted in ((None, 8), (np.array([3.0]), 6), (np.array([7.5]), 16)):
        replaying, history = ensemble.replaying(log, pairs=True), replace(Sequences.of([[30, 31, 32, 33]]), at=at)
        inputs(replaying, history)
        assert replaying.live_counts.trends.clock[0] == replaying.live_counts.pairs.events.sum() == counted
    assert ensemble.live_counts.trends.clock[0] == 20


def test_the_weighting_finds_the_scorer_that_drew_the_targets():
    scorers = {name: networks.sasrec(ITEMS, seed=seed) for seed, name in enumerate(["noise", "true"])}
    histories = networks.histories([3] * 1500, ITEMS)
    truth = blocking(histories, "cpu").apply(5 * networks.all_scores(scorers["true"], histories)).log_softmax(1)
    targets = torch.multinomial(truth.exp(), 1, generator=torch.Generator().manual_seed(0)).numpy()
    events = Sequences.of(np.hstack([histories.items.reshape(-1, 3), targets]))
    split = Split(events, np.tile([3, 4], (1500, 1)), baskets=False)
    settings = override(SETTINGS, {"data.real_times": False, "search.candidates": 30, "data.exclude_seen": True})
    ensemble = unweighted(scorers, split.training, settings)
    stock = Stock(pd.DataFrame({"item_id": range(ITEMS)}), {"item_id": np.ones(ITEMS)})
    ensemble = replace(ensemble, weighting=Weigher(ensemble, stock, 0, lambda *_: None).first(split))
    fresh = networks.histories([3] * 200, ITEMS, seed=1)
    best = blocking(fresh, "cpu").apply(networks.all_scores(scorers["true"], fresh)).argmax(1, keepdim=True).numpy()
    found = {
        name: (each[:, :3] == best).any(1).mean() for name, each in top_items(ensemble, fresh, [True])[True].items()
    }
    assert found[FUSED] > 0.9 > 0.2 > found["noise"]
