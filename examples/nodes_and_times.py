"""An encoding of your own that reads the trie's nodes and the events' times."""

import torch

from trierec import Encoding, register_encoding, register_method


class NodesAndTimes(Encoding):
    """Gives each node a vector, and lets attention fade with the hours between two events."""

    def __init__(self, settings, levels):
        super().__init__(settings, levels)
        self.vectors = torch.nn.Parameter(torch.zeros(0, settings.width))
        self.fading = torch.nn.Parameter(torch.zeros(settings.heads, 1, 1))

    def grow(self, nodes):
        self.vectors = torch.nn.Parameter(torch.nn.functional.pad(self.vectors, (0, 0, 0, nodes - len(self.vectors))))

    def history_input(self, tokens, slots):
        return tokens + self.vectors[slots.nodes]

    def history_bias(self, slots):
        hours = (slots.times[:, :, None] - slots.times[:, None]).abs() / 3600
        return -hours.log1p()[..., None, None, None] * self.fading


register_encoding("nodes", NodesAndTimes)
register_method("tiger+nodes", encodings=["nodes"])
