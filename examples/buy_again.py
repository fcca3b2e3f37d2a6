import numpy as np
import torch

from trierec import Scorer, register_scorer


class BuyAgain(Scorer):
    """Favours the user's own items that other users come back to most."""

    def __init__(self, settings, catalogue):
        super().__init__(settings, catalogue)
        self.register_buffer("rates", torch.zeros(len(catalogue.counts)))  # buffers are saved with the model

    def fit(self, events):
        repeats = np.bincount(events.items[~events.first_occurrences()], minlength=len(self.counts))
        self.rates = (torch.tensor(repeats, device=self.device) + 1) / (self.counts + 2)

    def grow(self, catalogue):
        self.rates = torch.nn.functional.pad(self.rates, (0, len(catalogue.counts) - len(self.rates)), value=0.5)

    def score_all(self, histories):
        own = torch.zeros(len(histories), len(self.counts), device=self.device)
        own[histories.rows, histories.items] = 1
        return own * self.rates


register_scorer("buy-again", BuyAgain)
