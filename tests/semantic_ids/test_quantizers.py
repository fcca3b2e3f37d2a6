"""The property that defines each method."""

import numpy as np
import pytest
import torch

from trierec.config.tokenizer import TokenizerSettings
from trierec.progress import silent
from trierec.semantic_ids.quantizers import QUANTIZERS, Features
from trierec.semantic_ids.quantizers.autoencoder import apply_perceptron
from trierec.semantic_ids.quantizers.codebooks import kmeans, nearest, revive
from trierec.semantic_ids.quantizers.cofirec import FieldAutoencoder
from trierec.semantic_ids.quantizers.letter import balanced_groups, group_partners
from trierec.semantic_ids.quantizers.rqvae import ResidualAutoencoder
from trierec.semantic_ids.tokenizer import ItemTokenizer

SMALL = TokenizerSettings(codes=8, epochs=20, hidden=[32], code_width=8, batch_size=128, learning_rate=1e-2)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def untrained(method, **changes):
    items = Features(normal(64, 12), normal(64, 8, seed=1))
    network = QUANTIZERS[method].network(items, [8, 8], SMALL.model_copy(update=changes), np.random.default_rng(0))
    network.place_codes(fresh=True)
    network.start_epoch()
    return network


def same_partition(first, second):
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def test_kmeans_finds_a_planted_coarse_and_fine_part():
    coarse, fine = np.divmod(np.arange(320) % 16, 4)
    vectors = 20 * normal(4, 10)[coarse] + normal(4, 10, seed=1)[fine] + 0.01 * normal(320, 10, seed=2)
    codes = ItemTokenizer(TokenizerSettings(levels=2, codes=4)).fit(vectors)
    assert same_partition(codes[:, 0], coarse)
    assert same_partition(codes[:, 1], fine)


def test_kmeans_wastes_no_code_on_a_single_point_in_high_dimensions():
    points = normal(640, 128) * np.linspace(0.3, 1.5, 640, dtype=np.float32)[:, None]
    codes = nearest(points, kmeans(points, 16, 20, np.random.default_rng(0)))
    assert np.bincount(codes, minlength=16).min() > 1


def test_dead_codes_are_revived_and_live_ones_stay():
    points = normal(200, 4)
    codebook = np.vstack([points[:2], np.full((14, 4), 100, np.float32)])
    revived = revive(points, codebook)
    np.testing.assert_array_equal(revived[:2], codebook[:2])
    assert len(np.unique(nearest(points, revived))) == 16


def test_a_long_rqvae_run_keeps_every_code_alive():
    vectors = 5 + normal(256, 12)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    settings = SMALL.model_copy(update={"method": "rqvae", "epochs": 150, "codes": 32, "batch_size": 256})
    assert [len(set(column)) for column in ItemTokenizer(settings).fit(vectors).T[:3]] == [32, 32, 32]


@pytest.mark.parametrize("method", ["rqvae", "cofirec"])
def test_the_epoch_with_the_fewest_collisions_can_be_kept(method, monkeypatch):
    counted, kind = [], {"rqvae": ResidualAutoencoder, "cofirec": FieldAutoencoder}[method]
    count, networks = kind.count_paths, set()

    def best_in_the_middle(network):
        networks.add(network)
        counted.append([each.detach().clone() for each in network.parameters()])
        assert 1 < count(network) <= 64
        return -abs(len(counted) - 2)

    monkeypatch.setattr(kind, "count_paths", best_in_the_middle)
    settings = SMALL.model_copy(update={"method": method, "epochs": 5, "fewest_collisions": True})
    ItemTokenizer(settings).fit(normal(64, 12), behaviour=normal(64, 8), fields=[normal(64, 12)] * 3)
    # The codebooks come first, and unused codes are moved afterwards.
    last = list(networks.pop().parameters())[-1]
    assert last.equal(counted[1][-1]) and not last.equal(counted[-1][-1])


def test_rqvae_loss_and_gradients_equal_the_written_formula():
    network = untrained("rqvae")
    latent = network.encoder(network.inputs)
    residual, total, expected = latent, 0, 0
    for codebook in network.codebooks:
        chosen = codebook[torch.cdist(residual, codebook).argmin(1)]
        expected += ((residual.detach() - chosen) ** 2).sum() + 0.25 * ((residual - chosen.detach()) ** 2).sum()
        residual, total = residual - chosen.detach(), total + chosen
    expected += ((network.decoder(latent + (total - latent).detach()) - network.inputs) ** 2).sum()
    loss, weights = network.loss(torch.arange(64), quantise=True), list(network.parameters())
    torch.testing.assert_close(loss, expected / 64)
    torch.testing.assert_close(torch.autograd.grad(loss, weights), torch.autograd.grad(expected / 64, weights))


def test_the_saved_encoder_equals_the_trained_one():
    network = untrained("rqvae")
    saved = apply_perceptron(network.inputs.numpy(), network.encoder.export("encoder"), "encoder")
    np.testing.assert_allclose(saved, network.latents(network.encoder, network.inputs), atol=1e-5)


def test_cost_scores_each_item_against_the_batchs_reconstructions_by_angle():
    inputs, outputs = torch.from_numpy(normal(6, 12)), torch.from_numpy(normal(6, 12, seed=1))
    logits = torch.cosine_similarity(inputs[:, None], outputs[None], dim=2) / 0.1
    expected = 0.1 * SMALL.code_width * (logits.logsumexp(1) - logits.diag()).mean()
    torch.testing.assert_close(untrained("cost").reconstruction(inputs, 7 * outputs), expected)


def test_letter_turns_codes_towards_behaviour():
    vectors = normal(256, 12)
    items = Features(vectors, np.sign(vectors[:, :1]) * normal(1, 8))

    def agreement(weight):
        quantizer = QUANTIZERS["letter"](SMALL.model_copy(update={"collaborative_weight": weight}))
        learned = quantizer.fit(items, [8], silent)
        quantised = learned["codebooks"][0][quantizer.encode(items, learned)[:, 0]]
        return np.mean(((quantised - quantised.mean(axis=0)) * items.behaviour).sum(axis=1) > 0)

    assert agreement(1.0) > 0.9 > 0.75 > agreement(0.0)


def test_letter_groups_are_balanced_and_partners_are_other_members():
    random = np.random.default_rng(0)
    groups = balanced_groups(normal(256, 8), 10, random)
    assert sorted(np.bincount(groups)) == [25] * 4 + [26] * 6
    partners = group_partners(groups, random)
    assert (groups[partners] == groups).all()
    assert (partners != np.arange(256)).all()


def test_letter_diversity_is_cross_entropy_over_the_other_codes():
    codebook = torch.from_numpy(normal(4, 8))
    loss = untrained("letter").diversity(codebook, np.array([0, 1, 0, 1]), torch.tensor([0]))
    torch.testing.assert_close(loss, -(codebook[1:] @ codebook[0]).log_softmax(0)[1])


@pytest.mark.parametrize("level", range(4))
def test_each_cofirec_code_reads_its_own_field_only(level):
    categories = np.arange(128) % 3
    arrays = [normal(3, 12)[categories], normal(128, 12, seed=1), normal(128, 12, seed=2), normal(128, 5, seed=3)]
    tokenizer = ItemTokenizer(SMALL.model_copy(update={"method": "cofirec", "epochs": 2}))
    vectors = arrays[2]
    codes = tokenizer.fit(vectors, fields=arrays[:3], behaviour=arrays[3])
    assert tokenizer.codebook_sizes == [3, 8, 8, 8]
    assert same_partition(codes[:, 0], categories)

    arrays[level] = arrays[level][::-1]
    expected = codes[:, :4].copy()
    expected[:, level] = codes[::-1, level]
    changed = tokenizer.extend(codes, vectors, fields=arrays[:3], behaviour=arrays[3])
    np.testing.assert_array_equal(changed[:, :4], expected)
