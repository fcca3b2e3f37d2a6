"""An encoding of your own: trierec reproduce --plugin examples/sibling_bias.py --model tiger+siblings --out tables"""

import torch

from trierec import Encoding, register_encoding, register_method


class Siblings(Encoding):
    """Biases attention between two items by the number of leading codes that they share."""

    def __init__(self, settings, levels):
        super().__init__(settings, levels)
        self.table = torch.nn.Parameter(torch.zeros(levels + 1, settings.heads))

    def attention_bias(self, shared):
        return self.table[shared][..., None, None]


register_encoding("siblings", Siblings)
register_method("tiger+siblings", tokenizer="rqvae", encodings=["siblings"])
