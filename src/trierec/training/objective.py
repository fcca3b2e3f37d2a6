"""What a taught T5 is trained on: the true item given the evidence, and a dense scorer's probabilities."""

import torch
from torch import Tensor, nn

from trierec.networks.dense import VectorScorer
from trierec.networks.generator.base import TrieScorer
from trierec.networks.layers import times_transposed, working
from trierec.scorers.batch import Batch
from trierec.training.evidence_prior import EvidencePrior

LEVELS = 2
"""The levels that are distilled; deeper nodes have few children."""

MOST_ITEMS = 16_384
"""The teacher scores a weighted sample of a larger catalogue."""

CHUNK = 64
"""Targets whose scores of the catalogue are held at once, so that they stay in the processor's cache."""


class Objective(nn.Module):
    """A generator's loss, given the evidence's prior, with a share of each target replaced by a teacher's mass."""

    def __init__(self, generator: TrieScorer, teacher: VectorScorer | None, prior: EvidencePrior | None = None) -> None:
        super().__init__()
        self.generator, self.prior = generator, prior
        # In a list, so that the teacher is neither trained nor put in training mode.
        self._teacher = [] if teacher is None else [teacher.eval()]

    def forward(self, batch: Batch) -> Tensor:
        forced, share = self.generator.force(batch), self.generator.settings.distillation
        true = forced.loss if self.prior is None else self.prior(self.generator, batch, forced)
        loss = self.generator.total_loss(forced) + (true - forced.loss).sum()
        for level, mass in enumerate(self.masses(batch, forced.targets) if self._teacher else []):
            log_probs = forced.log_probs[level].nan_to_num(neginf=0.0)
            loss = loss - share * ((mass * log_probs).sum(-1).mean() + true[level])
        return loss

    @torch.no_grad()
    def masses(self, batch: Batch, targets: Tensor) -> list[Tensor]:
        """Return, for each level, the teacher's distribution over the children of each target's node."""
        teacher, trie = self._teacher[0], self.generator.trie
        states = teacher.states(batch)[:, -targets.shape[1] :][targets >= 0]
        targets, levels = targets[targets >= 0], min(LEVELS, trie.levels)
        items, chances = teacher.sample_items(MOST_ITEMS)
        items, chances = torch.cat([items, targets]).unique(), chances.index_fill(0, targets, 1.0)
        items = items[trie.paths[items, -1].argsort()]
        vectors, offsets = working(teacher.table[items]), -chances[items, None].log()
        # The children that a level's targets choose among, as places in the list of nodes with a sampled item.
        plans = []
        for level in range(levels):
            nodes, counts = trie.paths[items, level + 1].unique_consecutive(return_counts=True)
            children, real = trie.branches(trie.paths[targets, level])
            places = torch.searchsorted(nodes, children).clamp_(max=len(nodes) - 1)
            plans.append((counts.cumsum(0) - counts, places, real & (nodes[places] == children)))
        rows, masses = torch.arange(len(items), device=items.device), [real.float() for _, _, real in plans]
        for first in range(0, len(targets), CHUNK):
            chunk = slice(first, first + CHUNK)
            # Cosine logits are bounded, so the exponent cannot overflow.
            mass = times_transposed(vectors, states[chunk]).float().add_(offsets).exp_()
            for (starts, places, _), found in zip(plans, masses, strict=True):
                found[chunk] *= nn.functional.embedding_bag(rows, mass, starts, mode="sum").T.gather(1, places[chunk])
        return [found / found.sum(-1, keepdim=True) for found in masses]
