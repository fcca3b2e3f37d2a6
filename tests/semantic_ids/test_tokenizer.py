"""What every method must do."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from trierec.config.tokenizer import TokenizerSettings
from trierec.errors import TrieRecError
from trierec.semantic_ids import quantizers
from trierec.semantic_ids.health import health
from trierec.semantic_ids.quantizers import Quantizer, register_quantizer
from trierec.semantic_ids.tokenizer import ItemTokenizer

every_method = pytest.mark.parametrize("method", ["kmeans", "rqvae", "cost", "letter", "cofirec"])


def small(method, **changes):
    sizes = {"codes": 16, "epochs": 10, "hidden": [32], "code_width": 8, "batch_size": 128, "learning_rate": 5e-3}
    return TokenizerSettings(method=method, **sizes | changes)


def catalogue(count=240):
    """Unit vectors that share a large offset, as sentence vectors do, with behaviour that follows them."""
    random = np.random.default_rng(0)
    vectors = 3 + random.normal(size=(8, 24))[np.arange(count) % 8] + 0.4 * random.normal(size=(count, 24))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    keys = random.integers(2**64, size=count, dtype=np.uint64)
    return {"vectors": vectors, "behaviour": vectors @ random.normal(size=(24, 8)), "keys": keys}


def rows_of(items, rows=slice(None)):
    picked = {name: array[rows] for name, array in items.items()}
    return picked | {"fields": [picked["vectors"][:, ::-1], -picked["vectors"], picked["vectors"]]}


@cache
def fitted(method):
    tokenizer = ItemTokenizer(small(method))
    return tokenizer, tokenizer.fit(**rows_of(catalogue()))


def all_unique(codes):
    return len(np.unique(codes, axis=0)) == len(codes)


@pytest.fixture
def own_table(monkeypatch):
    monkeypatch.setattr(quantizers, "QUANTIZERS", dict(quantizers.QUANTIZERS))


@every_method
def test_ids_are_unique_and_use_the_codebooks(method):
    tokenizer, codes = fitted(method)
    assert tokenizer.codebook_sizes == [16] * (4 if method == "cofirec" else 3)
    assert codes.shape == (240, len(tokenizer.codebook_sizes) + 1)
    assert codes.dtype == np.int64
    assert all_unique(codes)
    assert health(codes, tokenizer.codebook_sizes)["usage"].min() >= 0.9


@every_method
def test_the_first_code_follows_planted_clusters(method):
    first, clusters = fitted(method)[1][:, 0], np.arange(240) % 8
    assert sum(np.bincount(clusters[first == code]).max() for code in np.unique(first)) >= 0.8 * 240


@every_method
def test_row_order_and_global_random_state_play_no_part(method):
    shuffle = np.random.default_rng(1).permutation(240)
    expected, before = fitted(method)[1][shuffle], (torch.get_rng_state(), np.random.get_state()[1:3])
    np.testing.assert_array_equal(ItemTokenizer(small(method)).fit(**rows_of(catalogue(), shuffle)), expected)
    assert torch.equal(torch.get_rng_state(), before[0])
    np.testing.assert_equal(np.random.get_state()[1:3], before[1])


@every_method
def test_a_reloaded_tokenizer_puts_copies_beside_their_originals(method):
    tokenizer, codes = fitted(method)
    state = safetensors.torch.load(safetensors.torch.save(tokenizer.state()))
    added = ItemTokenizer.from_state(tokenizer.settings, state).extend(codes, **rows_of(catalogue(), [5, 5, 9]))
    np.testing.assert_array_equal(added[:, :-1], codes[[5, 5, 9], :-1])
    assert all_unique(np.vstack([codes, added]))


@pytest.mark.parametrize("method", ["letter", "cofirec"])
def test_new_items_need_no_behaviour(method):
    tokenizer, codes = fitted(method)
    added = tokenizer.extend(codes, **rows_of(catalogue()) | {"behaviour": None})
    assert (added[:, :-1] == codes[:, :-1]).all(axis=1).mean() > 0.9


@every_method
@pytest.mark.parametrize(("count", "size"), [(1, 1), (3, 2), (40, 6)])
def test_codebooks_shrink_to_fit_a_small_catalogue(method, count, size):
    tokenizer = ItemTokenizer(small(method, codes=256, epochs=2))
    codes = tokenizer.fit(**rows_of(catalogue(count)))
    assert set(tokenizer.codebook_sizes) == {size}
    assert all_unique(codes)


@every_method
@pytest.mark.parametrize("others", [0, 60])
def test_300_equal_items_get_a_path_each(method, others):
    items = catalogue(300 + others)
    items["vectors"][:300] = items["vectors"][0]
    codes = ItemTokenizer(small(method, epochs=2)).fit(**rows_of(items))
    assert all_unique(codes)
    assert len(np.unique(codes[:300, :3], axis=0)) == 1
    assert method == "cofirec" or codes[:, -1].max() >= 299


def test_items_outside_the_sample_are_encoded_and_progress_ends():
    tokenizer, calls = ItemTokenizer(small("kmeans", sample=80)), []
    codes = tokenizer.fit(catalogue(9000)["vectors"], progress=lambda *call: calls.append(call))
    assert tokenizer.codebook_sizes == [10, 10, 10]
    assert all_unique(codes)
    assert calls[-1][1:] == (9000, 9000)


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("kmeans", {"levels": 2}),
        ("kmeans", {"codes": 8}),
        ("kmeans", {"iterations": 1}),
        ("rqvae", {"epochs": 3}),
        ("rqvae", {"batch_size": 240}),
        ("rqvae", {"learning_rate": 1e-2}),
        ("rqvae", {"hidden": []}),
        ("rqvae", {"commitment": 2.0}),
        ("cost", {"contrastive_weight": 1.0}),
        ("cost", {"contrastive_temperature": 0.5}),
        ("letter", {"code_width": 4}),
        ("letter", {"code_width": 12}),
        ("letter", {"diversity_weight": 0.1}),
        ("letter", {"diversity_groups": 2}),
    ],
    ids=str,
)
def test_each_setting_has_an_effect(method, change):
    assert not np.array_equal(ItemTokenizer(small(method, **change)).fit(**rows_of(catalogue())), fitted(method)[1])


@pytest.mark.parametrize("method", ["kmeans", "rqvae"])
def test_the_seed_has_an_effect(method):
    assert not np.array_equal(ItemTokenizer(small(method), seed=1).fit(**rows_of(catalogue())), fitted(method)[1])


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("kmean", {}, "Did you mean 'kmeans'"),
        ("kmeans", {"vectors": np.zeros((0, 4))}, "non-empty"),
        ("kmeans", {"vectors": [[1.0], [1.0, 2.0]]}, "of one length"),
        ("kmeans", {"vectors": [[1.0], [np.nan]]}, "Row 1 of the item vectors holds NaN"),
        ("kmeans", {"keys": np.zeros(3, np.uint64)}, "3 keys for 240 items"),
        ("letter", {"behaviour": None}, "learned from the log"),
        ("letter", {"behaviour": np.ones((3, 8))}, "3 behaviour vectors for 240 items"),
        ("cofirec", {"fields": None}, "each text field"),
        ("cofirec", {"fields": [np.ones((240, 2)), np.ones((240, 3))]}, "differ in width"),
    ],
)
def test_bad_input_is_refused(method, change, message):
    with pytest.raises(TrieRecError, match=message):
        ItemTokenizer(small(method)).fit(**rows_of(catalogue()) | change)


def test_extend_checks_its_input():
    tokenizer, codes = fitted("kmeans")
    assert tokenizer.extend(codes, np.empty((0, 24))).shape == (0, 4)
    with pytest.raises(TrieRecError, match="5 wide, but the tokenizer was fitted on 24"):
        tokenizer.extend(codes, np.ones((1, 5)))
    with pytest.raises(TrieRecError, match="existing IDs have 3 codes"):
        tokenizer.extend(codes[:, :3], np.ones((1, 24)))
    with pytest.raises(TrieRecError, match="not fitted"):
        ItemTokenizer().extend(codes, np.ones((1, 24)))


def test_divergence_stops_with_the_cause():
    with pytest.raises(TrieRecError, match=r"diverged\. Lower tokenizer\.learning_rate"):
        ItemTokenizer(small("rqvae", learning_rate=1e12)).fit(catalogue()["vectors"])


@pytest.mark.parametrize(("code", "message"), [(0, "constant tokenizer collapsed"), (99, r"below its sizes \[16")])
def test_a_faulty_quantizer_is_stopped(own_table, code, message):
    class Constant(Quantizer):
        def fit(self, items, sizes, progress):
            return {}

        def encode(self, items, learned):
            return np.full((len(items), 3), code)

    register_quantizer("constant", Constant)
    with pytest.raises(TrieRecError, match=message):
        ItemTokenizer(small("constant")).fit(catalogue()["vectors"])


@pytest.mark.parametrize(("name", "message"), [("kmeans", "built-in"), ("mine", "defines fit and encode")])
def test_a_wrong_registration_is_refused(own_table, name, message):
    with pytest.raises(TrieRecError, match=message):
        register_quantizer(name, Quantizer)


def test_the_manuals_examples_run(own_table):
    manual, names = (Path(__file__).parents[2] / "docs" / "semantic-ids.md").read_text(), {}
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
    tokenizer, codes = names["tokenizer"], names["codes"]
    assert tokenizer.settings.method == "directions"
    added = ItemTokenizer.from_state(tokenizer.settings, tokenizer.state()).extend(codes, names["vectors"][:2])
    np.testing.assert_array_equal(added[:, :-1], codes[:2, :-1])
    assert all_unique(np.vstack([codes, added]))


def test_whitening_lets_a_faint_direction_decide_and_is_kept_for_new_items():
    random = np.random.default_rng(0)
    faint = np.arange(400) % 2
    vectors = np.column_stack([3 * random.normal(size=400), 2 * faint - 1]).astype(np.float32)

    def agreement(whitening):
        settings = TokenizerSettings(levels=1, codes=2, whitening=whitening)
        codes = (tokenizer := ItemTokenizer(settings)).fit(vectors)
        again = ItemTokenizer.from_state(settings, tokenizer.state()).extend(codes, vectors)
        np.testing.assert_array_equal(again[:, 0], codes[:, 0])
        return abs(2 * np.mean(codes[:, 0] == faint) - 1)

    assert agreement(1.0) > 0.9 > 0.2 > agreement(0.0)
