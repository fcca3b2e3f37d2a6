"""Training a T5 beside the evidence, so that it learns only what co-occurrence misses."""

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from trierec.config.settings import Settings
from trierec.data.sequences import Sequences
from trierec.evidence.pairs import count_pairs, no_pairs, slots_for, strongest
from trierec.jit import exact_kernel
from trierec.kernels.shortlists import top_unseen
from trierec.networks.generator.base import TrieScorer
from trierec.networks.generator.states import Pass
from trierec.scorers.batch import Batch
from trierec.scorers.timeline import Counted

NEIGHBOURS = 96
"""Each item's strongest pairs, which are all that training reads."""

# Inlined, since a cached copy of a function that returns arrays can clash with the one that Python calls.
_top_unseen = njit(inline="always")(top_unseen.py_func)


class EvidencePrior(nn.Module):
    """Adds to each child's logit the logarithm of the weight below it, where items with evidence weigh more.

    The evidence for a target is counted from other users alone, so it never contains the target's own event.

    Attributes:
        leaf: The factor and the power that turn an item's co-occurrence into its extra weight. They are learned.
    """

    def __init__(self, settings: Settings, training: Sequences, items: int) -> None:
        super().__init__()
        self.settings, self.training_events = settings.evidence, training
        pairs, counted = (
            no_pairs(items, slots_for(items, len(training.items))),
            Counted.of(training, self.settings.reach),
        )
        count_pairs(
            pairs, counted.items, counted.places, counted.depths, counted.repeated, self.settings.gap_decay, False
        )
        self.roots = np.sqrt(pairs.events + 1)
        self.near, self.strengths = strongest(pairs, NEIGHBOURS)
        self.leaf = nn.Parameter(torch.tensor([-2.0, 1.5]))

    def evidence(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the items that co-occur most with the history up to each event, and how much, `[events, items]`."""
        log, settings = self.training_events, self.settings
        starts, ends = log.offsets[log.rows[events]], log.offsets[log.rows[events] + 1]
        shape = (settings.history, settings.reach, settings.age_decay, settings.gap_decay, settings.candidates)
        return _from_others(self.near, self.strengths, self.roots, log.items, events, starts, ends, *shape)

    def forward(self, generator: TrieScorer, batch: Batch, forced: Pass) -> Tensor:
        """Return the loss at each level, `[levels]`."""
        real, trie = forced.targets >= 0, generator.trie
        found = self.evidence(batch.events[:, -real.shape[1] :][real].cpu().numpy())
        items, scores = (torch.from_numpy(each).to(real.device) for each in found)
        extra = (
            (self.leaf[0] + self.leaf[1] * scores.clamp(min=1e-9).log()).exp() * (scores > 0) * generator.counts.sum()
        )
        wanted, paths, losses = trie.paths[forced.targets[real]], trie.paths[items], []
        for level, log_probs in enumerate(forced.log_probs):
            first, below = trie.first_child[wanted[:, level, None]], paths[..., level] == wanted[:, level, None]
            shares = extra * below / generator.mass[paths[..., level + 1]]
            boosts = torch.zeros_like(log_probs).scatter_add(1, (paths[..., level + 1] - first) * below, shares).log1p()
            losses.append(nn.functional.cross_entropy(log_probs + boosts, wanted[:, level + 1] - first[:, 0]))
        return torch.stack(losses)


@exact_kernel
def _from_others(
    near: np.ndarray,
    strengths: np.ndarray,
    roots: np.ndarray,
    items: np.ndarray,
    events: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    history: int,
    reach: int,
    age_decay: float,
    gap_decay: float,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Score each event's history by the pairs of all users, less those of its own user, and keep the best."""
    best, values = np.zeros((len(events), count), np.int64), np.zeros((len(events), count), np.float32)
    scores, own = np.zeros(len(roots), np.float32), np.zeros(len(roots), np.float32)
    touched, touched_by = np.empty(history * near.shape[1], np.int64), np.full(len(roots), -1)
    gathered = np.empty(len(touched), np.float32)
    for row, event in enumerate(events):
        size = 0
        for place in range(max(starts[row], event + 1 - history), event + 1):
            source, first, last = items[place], max(starts[row], place - reach), min(ends[row], place + reach + 1)
            for other in range(first, last):
                if other != place:
                    weight = gap_decay ** (abs(other - place) - 1) / (1 if other > place else 2)
                    own[items[other]] += weight / np.sqrt(roots[items[other]])
            scale = age_decay ** (event - place) / roots[source]
            for slot, item in enumerate(near[source]):
                if item < 0:
                    break
                if touched_by[item] != row:
                    scores[item], touched_by[item], touched[size], size = 0, row, item, size + 1
                scores[item] += scale * (strengths[source, slot] - own[item])
            for other in range(first, last):
                own[items[other]] = 0
        for place in range(size):
            gathered[place] = scores[touched[place]]
        for place, item in enumerate(_top_unseen(touched[:size], gathered[:size], 1e-5, items[:0], count)[0]):
            best[row, place], values[row, place] = item, scores[item]
    return best, values
