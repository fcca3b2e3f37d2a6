import networks
import pytest
import torch
from torch.testing import assert_close
from transformers import T5Config, T5ForConditionalGeneration

from trierec.devices import seeded
from trierec.scorers.layers import Dropout

# Long enough for token distances to reach T5's last bucket.
HISTORY = 40


def attention_weights(ours, prefix, kind):
    names = {"q": ours.query, "k": ours.key, "v": ours.value, "o": ours.output}
    weights = {f"{prefix}.{kind}.{name}.weight": layer.weight for name, layer in names.items()}
    return weights | {f"{prefix}.layer_norm.weight": ours.norm.weight}


def feed_forward_weights(ours, prefix):
    names = {"DenseReluDense.wi": ours.up, "DenseReluDense.wo": ours.down, "layer_norm": ours.norm}
    return {f"{prefix}.{name}.weight": layer.weight for name, layer in names.items()}


@pytest.fixture(scope="module")
def pair():
    ours = networks.generator(**networks.FORMS["bidirectional-plain"], history=HISTORY)
    size = ours.settings
    config = T5Config(
        vocab_size=ours.embedding.num_embeddings,
        d_model=size.width,
        d_kv=size.head_width,
        d_ff=size.feed_forward,
        num_heads=size.heads,
        num_layers=size.encoder_layers,
        num_decoder_layers=size.decoder_layers,
        dropout_rate=0.0,
        decoder_start_token_id=0,
    )
    tied = ("shared", "lm_head", "encoder.embed_tokens", "decoder.embed_tokens")
    weights = {f"{name}.weight": ours.embedding.weight for name in tied}
    for stack in ("encoder", "decoder"):
        weights[f"{stack}.final_layer_norm.weight"] = getattr(ours, f"{stack}_norm").weight
        bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        weights[bias] = getattr(ours, f"{stack}_bias").table
        for number, layer in enumerate(getattr(ours, stack)):
            block = f"{stack}.block.{number}.layer"
            weights |= attention_weights(layer.attention, f"{block}.0", "SelfAttention")
            if stack == "decoder":
                weights |= attention_weights(layer.cross_attention, f"{block}.1", "EncDecAttention")
            weights |= feed_forward_weights(layer.feed_forward, f"{block}.{2 if stack == 'decoder' else 1}")
    theirs = T5ForConditionalGeneration(config).eval()
    theirs.load_state_dict(weights, strict=True)
    return ours, theirs


def test_a_plain_generator_has_exactly_the_weights_of_t5(pair):
    ours, theirs = (sum(parameter.numel() for parameter in each.parameters()) for each in pair)
    assert ours == theirs


@torch.no_grad()
def test_logits_and_scores_equal_those_of_transformers(pair):
    ours, theirs = pair
    histories, targets = networks.histories([1, HISTORY, 7, 20]), [3, 11, 29, 0]
    tokens = ours.trie.codes + ours.offsets
    hidden = ours.force(networks.last_slot_targets(histories, targets, HISTORY)).hidden[:, 0]
    scores = networks.all_scores(ours, histories)
    for row, target in enumerate(targets):
        expected = theirs(input_ids=tokens[histories[row]].view(1, -1), labels=tokens[target][None]).logits[0]
        total = 0.0
        for level, size in enumerate(ours.sizes):
            of_level = expected[level, ours.offsets[level] :][:size]
            assert_close(ours.logits(hidden[row, level], level), of_level, atol=1e-5, rtol=1e-4)
            total += of_level.log_softmax(-1)[ours.trie.codes[target, level]]
        assert_close(scores[row, target], total, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_at_every_place_and_keeps_the_mean(rate):
    dropout, ones = Dropout(rate), torch.ones(20_001, 8)
    with seeded(0):
        first, second = dropout(ones), dropout(ones)
    assert_close((first == 0).float().mean(0), torch.full((8,), rate), atol=0.015, rtol=0)
    assert first.mean().item() == pytest.approx(1, abs=0.03)
    assert not first.equal(second)
    assert dropout.eval()(ones).equal(ones)
