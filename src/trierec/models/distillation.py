"""Training a generator towards a dense scorer's probabilities as well as the true item."""

import torch
from torch import Tensor, nn

from trierec.models.batch import Batch
from trierec.models.dense import VectorScorer
from trierec.models.generator import Generator

LEVELS = 2
"""The levels that are distilled; deeper nodes have few children."""

MOST_ITEMS = 16_384
"""The teacher scores a weighted sample of a larger catalogue."""


class Distilled(nn.Module):
    """A generator's loss, with a share of each target replaced by the teacher's mass on the node's children."""

    def __init__(self, generator: Generator, teacher: VectorScorer) -> None:
        super().__init__()
        self.generator = generator
        # In a tuple, so that the teacher is neither trained nor put in training mode.
        self._teacher = (teacher.eval(),)

    def forward(self, batch: Batch) -> Tensor:
        forced, share = self.generator.force(batch), self.generator.settings.distillation
        loss = self.generator.total_loss(forced)
        for level, mass in enumerate(self.masses(batch, forced.targets)):
            log_probs = forced.log_probs[level].nan_to_num(neginf=0.0)
            loss = loss - share * ((mass * log_probs).sum(-1).mean() + forced.loss[level])
        return loss

    @torch.no_grad()
    def masses(self, batch: Batch, targets: Tensor) -> list[Tensor]:
        """Return, for each level, the teacher's distribution over the children of each target's node."""
        teacher, trie = self._teacher[0], self.generator.trie
        states = teacher.states(batch)[:, -targets.shape[1] :][targets >= 0]
        targets, levels = targets[targets >= 0], min(LEVELS, trie.levels)
        items, chances = teacher.sample_items(MOST_ITEMS)
        items, chances = torch.cat([items, targets]).unique(), chances.index_fill(0, targets, 1.0)
        # Cosine logits are bounded, so the exponent cannot overflow.
        mass = torch.addmm(-chances[items, None].log(), teacher.table[items], states.T).float().exp_()
        nodes, columns, masses = trie.paths[items, levels], torch.arange(len(targets), device=items.device), []
        for level in reversed(range(levels)):
            nodes, places = nodes.unique(return_inverse=True)
            mass = mass.new_zeros(len(nodes), len(targets)).index_add_(0, places, mass)
            children, real = trie.branches(trie.paths[targets, level])
            place_of = torch.full_like(trie.code, -1).index_put_(
                (nodes,), torch.arange(len(nodes), device=nodes.device)
            )
            found = mass[place_of[children], columns[:, None]] * (real & (place_of[children] >= 0))
            masses.append(found / found.sum(-1, keepdim=True))
            nodes = trie.parent[nodes]
        return masses[::-1]
