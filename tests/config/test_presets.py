import pytest

from trierec import Recommender, TrieRecError
from trierec.config.methods import METHODS
from trierec.config.presets import PRESETS, flatten, override, resolve
from trierec.config.settings import Settings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"training.epoch": 3}, "no setting 'training.epoch'. Did you mean 'training.epochs'"),
        ({"training": {"epoch": 3}}, "Did you mean 'training.epochs'"),
        ({"beam": 3}, "Did you mean 'search.beam'"),
        ({"modle.width": 3}, "'model.width'"),
        ({"training": 3}, "no setting 'training'"),
        ({"model.width": 0}, "model.width cannot be 0"),
        ({"model.width": "wide"}, "model.width cannot be 'wide'"),
        ({"training.learning_rate": float("nan")}, "training.learning_rate cannot be nan"),
        ({"data.split": "random"}, "'leave-one-out' or 'time'"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(settings, message):
    with pytest.raises(TrieRecError, match=message):
        Recommender(settings=settings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preset": "generatve"}, "Did you mean 'generative'"),
        ({"model": "TIGER+TrieRec"}, r"Did you mean 'tiger\+trierec'"),
        ({"seed": -1}, "seed must be a whole number"),
    ],
)
def test_a_wrong_argument_is_refused_with_the_cure(arguments, message):
    with pytest.raises(TrieRecError, match=message):
        Recommender(**arguments)


def test_a_method_overrides_the_preset_and_the_user_overrides_both():
    settings = resolve("paper", "tiger", {"model": {"heads": 3}, "tokenizer.method": "kmeans"})
    assert (settings.model.feed_forward, settings.model.encodings) == (1024, [])
    assert (settings.model.heads, settings.tokenizer.method) == (3, "kmeans")


def test_the_paper_preset_has_the_papers_data_tokenizer_and_network():
    expected = {
        "text.encoder": "sentence-transformers/sentence-t5-base",
        "tokenizer": {"method": "rqvae", "levels": 3, "codes": 256, "code_width": 32, "commitment": 0.25},
        "model.encodings": ["tae", "tre"],
        "model.history_attention": "bidirectional",
        "model": {"encoder_layers": 4, "decoder_layers": 4, "width": 128, "heads": 6, "head_width": 64},
        "model.feed_forward": 1024,
        "model.dropout": 0.1,
        "model.inner_dropout": 0.1,
        "model.history": 20,
        "search.beam": 10,
        "data": {"k_core": 5, "keep_last": 20},
        "model.tre_per_head": False,
        "model.tre_gain": 1.0,
        "model.level_softmax": False,
        "model.user_tokens": 0,
        "tokenizer.fewest_collisions": True,
        "data.exclude_seen": False,
    }
    assert flatten(resolve("paper").model_dump()).items() >= flatten(expected).items()


@pytest.mark.parametrize("preset", PRESETS)
def test_under_any_preset_a_method_is_one_part_without_our_extensions(preset):
    for method in METHODS:
        settings = resolve(preset, method)
        ensemble, model = settings.ensemble, settings.model
        assert len(ensemble.tries) + ensemble.dense + len(ensemble.scorers) == 1, method
        if ensemble.tries:
            assert not (model.child_softmax or model.tre_cross_attention or model.distillation), method


@pytest.mark.parametrize("preset", PRESETS)
def test_settings_survive_being_written_out(preset):
    settings = resolve(preset, overrides={"training.steps": {"dense-1": 3}, "data.row_rules": {"n": {"gt": 0}}})
    assert override(Settings(), settings.model_dump(mode="json")) == settings


def test_every_setting_says_what_it_means():
    for section in Settings.model_fields.values():
        assert [name for name, field in section.annotation.model_fields.items() if not field.description] == []
