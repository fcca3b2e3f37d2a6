from dataclasses import replace

import pytest
import shops
import tiny_networks as networks
import torch
from tiny_networks import all_scores
from torch.testing import assert_close

from trierec.config.presets import override, resolve
from trierec.config.settings import Settings
from trierec.devices import seeded
from trierec.networks.generator.light import LightGenerator
from trierec.networks.generator.search import exact_search
from trierec.scorers.filters import blocking

TEACHER = networks.sasrec(timely=True)


def light(**changes):
    settings = override(Settings(dense=TEACHER.settings), {"model.history": 8, "model.dropout": 0} | changes)
    with seeded(0):
        return LightGenerator(
            settings, replace(networks.facts(), content=TEACHER.item_table(), codes=networks.some_codes())
        )


def test_the_items_probabilities_add_up_to_one_and_the_search_finds_the_best():
    generator, histories = networks.shaken(light()), networks.histories()
    scores, unseen = all_scores(generator, histories), blocking(histories, "cpu")
    assert_close(scores.exp().sum(1), torch.ones(5))
    with torch.no_grad():
        assert exact_search(generator, generator.encode(histories), 6, unseen)[0].equal(unseen.apply(scores).topk(6)[1])


def test_a_packed_row_gives_each_target_the_score_of_its_own_past_alone():
    generator, windows = networks.shaken(light()), ([3, 9, 4, 4], [7, 1, 20])
    pasts = [(each[:end], each[end]) for each in windows for end in range(1, len(each))]
    alone = [all_scores(generator, networks.Sequences.of([past]))[0, target] for past, target in pasts]
    assert_close(networks.forced_scores(generator, networks.packed_row(*windows)), torch.stack(alone))


def test_it_starts_from_its_teacher_s_states():
    generator, histories = light(), networks.histories()
    generator.inherit(TEACHER)
    with torch.no_grad():
        generator.embedding.weight.zero_()
        assert_close(generator.eval().encode(histories).newest[:, 0, 0], TEACHER.encode(histories), atol=5e-3, rtol=0)


@pytest.mark.parametrize("name", ["tae", "tre"])
def test_each_encoding_changes_the_scores(name):
    generator = networks.shaken(light())
    before = all_scores(generator, networks.histories())
    setattr(generator, name, None)
    assert (all_scores(generator, networks.histories()) - before).abs().max() > 1e-3


@pytest.mark.parametrize(
    "changes", [{"model.encodings": ["hit"]}, {"model.losses": ["seater-ranking"]}, {"model.user_tokens": 3}]
)
def test_what_only_the_t5_has_brings_the_t5(changes):
    assert resolve().model.is_light and not resolve(overrides=changes).model.is_light


def test_the_default_is_light_and_compiled_and_no_method_is():
    ensemble = shops.fit(preset="default", settings={"training.epochs": 0.1})._trained.ensemble
    assert [each.kind for each in ensemble.origins.values()] == ["light-generator", "content", "counts"]
    assert ensemble.ranker.is_compiled and not resolve("generative", "tiger+trierec").model.light
