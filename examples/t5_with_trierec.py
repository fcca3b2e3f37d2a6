"""TAE and TRE in the T5 of the `transformers` library."""

from torch import nn
from transformers import T5ForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from trierec import TrieAbsoluteEncoding, TrieRelativeEncoding


class TrieT5(nn.Module):
    """Reads `tokens`, `[batch, items, levels]`, where `mask`, `[batch, items]`, is false for padding."""

    def __init__(self, t5: T5ForConditionalGeneration, levels: int):
        super().__init__()
        self.t5 = t5
        self.tae = TrieAbsoluteEncoding(levels, t5.config.d_model)
        self.tre = TrieRelativeEncoding(levels, gain=1.0)

    def encode(self, tokens, mask):
        """Return the arguments that `t5` and `t5.generate` take in place of `input_ids`."""
        encoder, mask = self.t5.encoder, mask.repeat_interleave(tokens.shape[2], 1)
        x = encoder.dropout(self.tae(encoder.embed_tokens(tokens)).flatten(1, 2))
        # All layers share T5's bias by distance, so TRE is added to it once.
        by_distance = encoder.block[0].layer[0].SelfAttention.compute_bias(x.shape[1], x.shape[1])
        bias = (by_distance + self.tre(tokens)).masked_fill(~mask[:, None, None], -1e9)
        for block in encoder.block:
            x = block(x, position_bias=bias)[0]
        states = encoder.dropout(encoder.final_layer_norm(x))
        return {"encoder_outputs": BaseModelOutput(states), "attention_mask": mask.long()}

    def forward(self, tokens, mask, labels):
        """Return T5's loss and logits for the next item's tokens, `[batch, levels]`."""
        return self.t5(**self.encode(tokens, mask), labels=labels)
