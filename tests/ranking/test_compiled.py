"""The compiled path gives the lists of the PyTorch one."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import shops
import tiny_networks as networks
import torch
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from trierec.config.presets import override
from trierec.devices import seeded
from trierec.kernels.layers import exp, gelu, linear
from trierec.model.intake import events_in
from trierec.model.shop import Shop
from trierec.networks.compiled import encoder
from trierec.networks.compiled.generator import CompiledGenerator
from trierec.queries.predictor import Predictor
from trierec.scorers.history import History
from trierec.storage.home import open_shop, save_shop

ITEMS = 120
FEW = {"search.candidates": 3, "evidence.candidates": 3, "evidence.content_neighbours": 2, "evidence.rest_factor": 0.9}
FEW |= {"training.epochs": 0.05, "tokenizer.codes": 5, "tokenizer.levels": 2, "evidence.replayed_events": 100}
FORMS = {
    "default": {"ensemble.dense": 1, "dense.layers": 2, "dense.width": 20},
    "plain": {"model.encodings": [], "model.distillation": 0, "model.history": 4},
    "two tries": {"ensemble.tries": ["content", "behaviour"], "model.tre_per_head": False, "ensemble.habits": True},
    "given ids": {"ensemble.dense": 2, "model.encodings": ["tre"], "model.history": 8},
}


@cache
def trained(form):
    """Some items are unsold, some events are returns, and every weight is drawn at random so that no term is hidden."""
    log = shops.noise(items=ITEMS - 15)
    log["event"] = np.random.default_rng(0).choice(["view", "purchase", "return"], len(log), p=[0.6, 0.3, 0.1])
    codes = pd.DataFrame(
        {"item_id": shops.catalogue(ITEMS)["item_id"], "semantic_id": networks.some_codes(ITEMS, (5, 4, 9)).tolist()}
    )
    inputs = {"embeddings": None, "semantic_ids": codes} if form == "given ids" else {}
    model = shops.fit(log, settings=FEW | FORMS[form], items=ITEMS, **inputs)._trained
    with seeded(0):
        scorers = {
            name: networks.shaken(each.grown(replace(model.ensemble.catalogue, codes=None)))
            for name, each in model.ensemble.scorers.items()
        }
    random, weighting = np.random.default_rng(0), model.ensemble.weighting
    noise = {name: 0.1 * random.standard_normal(each.shape, np.float32) for name, each in weighting.arrays.items()}
    arrays = {name: each + noise[name] * (name != "ranges") for name, each in weighting.arrays.items()}
    return replace(
        model, ensemble=replace(model.ensemble, scorers=scorers, weighting=replace(weighting, arrays=arrays))
    )


def in_pytorch(model):
    return model.with_settings(override(model.settings, {"search.compiled": False}))


def assert_same(models, histories, k=10, mask=None, exclude_seen=True):
    answers = []
    for predictor in (each if isinstance(each, Predictor) else Predictor(each) for each in models):
        queries = [predictor.query(None, [f"i{n}" for n in each], k, exclude_seen, mask) for each in histories]
        answers.append(predictor.answer([*queries, predictor.query("u1", (), k, exclude_seen, mask)]))
    for ours, reference in zip(*answers, strict=True):
        np.testing.assert_allclose(ours.scores, reference.scores, atol=2e-4, rtol=1e-5)
        apart = np.abs(np.subtract.outer(reference.scores, reference.scores)) > 1e-3
        untied = np.flatnonzero(apart.sum(1) == len(apart) - 1)
        assert ours.items[untied[untied < k - 1]].tolist() == reference.items[untied[untied < k - 1]].tolist()


@pytest.mark.parametrize("form", FORMS)
@given(
    st.lists(st.lists(st.integers(0, ITEMS - 1), min_size=1, max_size=9), min_size=1, max_size=3),
    st.integers(1, 130),
    st.none() | st.tuples(st.sets(st.integers(0, ITEMS - 1)), st.booleans()),
    st.booleans(),
)
def test_both_paths_give_the_same_lists(form, histories, k, chosen, exclude_seen):
    model = trained(form)
    assert model.ensemble.ranker.is_compiled and not in_pytorch(model).ensemble.ranker.is_compiled
    assert model.ensemble.cold is not None
    mask = None if chosen is None else np.isin(np.arange(ITEMS), list(chosen[0]), invert=chosen[1])
    assert_same([model, in_pytorch(model)], histories, k, mask, exclude_seen)


@pytest.mark.parametrize("form", FORMS)
def test_compiled_forms_that_are_loaded_alone_take_in_new_items_as_pytorch_does(form, tmp_path):
    record = shops.fit(model="popularity", items=ITEMS)._shop.record
    save_shop(Shop(trained(form), record), None, tmp_path, "shaken")
    models = [open_shop(tmp_path, None)[0].model, in_pytorch(open_shop(tmp_path, torch.device("cpu"))[0].model)]
    assert not any(isinstance(each, torch.nn.Module) for each in models[0].ensemble.scorers.values())
    events = [{"user_id": user, "item_id": item} for user in ("u1", "u2", "u3") for item in ("i5", "i200", "i201")]
    live = [Shop(each, open_shop(tmp_path, None)[0].record) for each in models]
    for shop in live:
        assert shop.take([events_in(shop.model, events)[0]])[0].new_items == 2
    assert_same([Predictor(each.model) for each in live], [[200], [3, 201], [7, 8]], k=122)
    # A server saves its compiled forms, and PyTorch reads them.
    save_shop(live[0], None, tmp_path / "served", "served")
    again = in_pytorch(open_shop(tmp_path / "served", torch.device("cpu"))[0].model)
    assert_same([Predictor(live[0].model), Predictor(again)], [[200], [3, 201], [7, 8]], k=122)


def test_a_large_batch_on_several_threads_is_answered_as_its_queries_are_alone():
    predictor = Predictor(trained("default"))
    queries = [predictor.query(f"u{number}") for number in range(100)]
    for query, answer in zip(queries, predictor.answer(queries), strict=True):
        assert answer.items.tolist() == predictor.answer([query])[0].items.tolist()


def test_a_model_with_a_scorer_that_is_not_compiled_asks_pytorch():
    model = shops.fit(settings={"training.epochs": 0.05, "ensemble.scorers": ["popularity"]})
    assert not model._trained.ensemble.ranker.is_compiled and len(model.recommend(["u1"])) == 10


@njit
def _through_kernels(rows, weights, x):
    smoothed = x.reshape(1, -1) / np.float32(5)
    gelu(smoothed)
    return linear(rows, weights), [exp(each) for each in x], smoothed[0]


@given(st.integers(1, 9), st.integers(0, 20), st.integers(1, 70))
def test_products_of_any_shape_and_the_series_are_close_to_their_definitions(rows, inner, columns):
    random, x = np.random.default_rng(0), np.linspace(-40, 40, 101, dtype=np.float32)
    left, right = random.random((rows, inner), np.float32), random.random((inner + 1, columns), np.float32)
    product, powers, smoothed = _through_kernels(left, right, x)
    np.testing.assert_allclose(product, left @ right[:-1] + right[-1], rtol=1e-5)
    np.testing.assert_allclose(powers, np.exp(x), rtol=3e-5)
    np.testing.assert_allclose(smoothed, torch.nn.functional.gelu(torch.from_numpy(x / 5)), atol=1e-5)


@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.sampled_from([0, 1, 7, 4000, 1e6]), st.integers(0, 1)), min_size=1, max_size=14
    )
)
def test_a_history_that_grows_event_by_event_gets_the_lists_of_pytorch(events):
    items, pauses, types = map(np.array, zip(*events, strict=True))
    times, predictors = (
        1.8e9 + np.cumsum(pauses),
        [Predictor(each) for each in (trained("default"), in_pytorch(trained("default")))],
    )
    for end in range(1, len(events) + 1):
        asked = {"times": times[:end], "types": types[:end], "at": times[end - 1] + 100}
        ours, reference = (
            each.answer([each.query(None, [f"i{n}" for n in items[:end]], **asked)])[0] for each in predictors
        )
        np.testing.assert_allclose(ours.scores, reference.scores, atol=2e-4, rtol=1e-5)


def test_a_new_event_costs_one_token_and_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(encoder, "MOST_BYTES", 40_000)
    model, state, known = in_pytorch(trained("plain")), encoder._state, []
    scorer = next(iter(model.ensemble.scorers.values()))
    arrays = {name: each.numpy() for name, each in scorer.save().items()}
    generator = CompiledGenerator(model.settings, model.ensemble.catalogue, arrays)
    monkeypatch.setattr(encoder, "_state", lambda *given: known.append(given[5].shape[1]) or state(*given))
    for items in ([1], [1, 2], [1, 2, 3], [1, 2, 3], *([item, 5] for item in range(100))):
        generator.read(
            History(np.array(items), np.arange(len(items), dtype=float), np.zeros(len(items), np.int8), np.nan)
        )
    assert known[:4] == [0, 1, 2, 3]
    assert 20_000 < 2 * sum(memory.nbytes for memory, _ in generator._encoder._kept.values()) <= 41_000
