"""Item-to-item recommendation by content, which learns nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from trierec.config.settings import SearchSettings, Settings
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError
from trierec.scorers.base import Catalogue, Ranking, Scorer
from trierec.scorers.batch import Batch
from trierec.scorers.filters import Filter
from trierec.semantic_ids.similarity import comparable, most_similar, similarity

SOURCES = 5
"""In a fused model, the neighbours of this many of a history's newest items are candidates."""


class ContentSimilarity(Scorer):
    """Scores an item by how much its content is like that of the history's items, the newer ones counting more.

    No item counts as more like one of the history than that one's nearest neighbour is. So a seen item scores as a
    close neighbour would, and nothing in its score says that it was seen.
    """

    reads_content = needs_content = True
    backbone, width = False, 6
    content: Tensor
    neighbours: Tensor
    closest: Tensor

    def __init__(self, settings: Settings, catalogue: Catalogue) -> None:
        super().__init__(settings, catalogue)
        if catalogue.content is None:
            raise TrieRecError("Content similarity needs item text, vectors or semantic IDs. Give one of them.")
        self.settings, self.history = settings.evidence, settings.evidence.history
        self._scan_limit = settings.search.scan_limit
        self.grow(catalogue)

    def grow(self, catalogue: Catalogue) -> None:
        assert catalogue.content is not None
        content, items = comparable(catalogue.content).to(self.device), len(catalogue.counts)
        # In a huge catalogue, neighbours are looked for among the items with the most events.
        pool = np.sort(np.argsort(-catalogue.counts, kind="stable")[: self._scan_limit])
        buffers = {
            "content": content,
            "pool": torch.from_numpy(pool),
            "pool_content": content if len(pool) == items else content[pool],
            "neighbours": torch.zeros(items, min(self.settings.content_neighbours + 1, len(pool)), dtype=torch.int32),
            "closest": torch.full((items,), torch.nan),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer.to(self.device), persistent=False)

    def encode(self, histories: Sequences) -> Batch:
        batch = Batch.of(histories, self.history).to(self.device)
        self._find_neighbours(batch.items.unique())
        return batch

    def score(self, state: Batch, items: Tensor) -> Tensor:
        return self.features(state, items)[..., 0]

    def features(self, state: Batch, items: Tensor) -> Tensor:
        """Return the score, and the similarity to the last item, the one before, the nearest, the recent and all."""
        alike = similarity(self.content[items], self.content[state.items]).minimum(self.closest[state.items][:, None])
        real = (state.windows >= 0)[:, None]
        alike, weights = alike * real, real / (1 + state.distances()[-1])
        score = ((alike / self.settings.content_temperature).exp() * weights).sum(-1).log1p()
        means = ((alike * each).sum(-1) / each.sum(-1) for each in (weights, real))
        nearest = alike.masked_fill(~real, -1).amax(-1)
        return torch.stack([score, alike[..., -1], alike[..., -2:-1].sum(-1), nearest, *means], -1)

    def shortlist(self, state: Batch, k: int, filters: Sequence[Filter], search: SearchSettings) -> list[Ranking]:
        newest = torch.where(state.windows >= 0, state.items, state.items[:, -1:])[:, -SOURCES:]
        items = self.neighbours[newest].flatten(1).long().sort(1).values
        scores = self.score(state, items).masked_fill(items.diff(prepend=items[:, :1] - 1) == 0, -torch.inf)
        best = (
            scores.masked_fill(~each.passes(items), -torch.inf).sort(descending=True, stable=True) for each in filters
        )
        return [(items.gather(1, each.indices[:, :k]), each.values[:, :k]) for each in best]

    def reasons(self, items: Tensor, others: Tensor) -> dict[str, Tensor]:
        self._find_neighbours(others)
        near = (self.neighbours[others] == items[:, None, None]).any(-1)
        return {"like": self.similarity(items, others).clamp(min=0) * near / 2}

    def score_all(self, state: Batch) -> Tensor:
        items = torch.arange(len(self.content), device=self.device).expand(len(state.items), -1)
        return torch.cat([self.score(state, chunk) for chunk in items.split(512, 1)], 1)

    def similarity(self, items: Tensor, others: Tensor) -> Tensor:
        return similarity(self.content[items], self.content[others])

    def _find_neighbours(self, items: Tensor) -> None:
        """An item's neighbours are found when it first turns up in a history. They include the item itself."""
        if len(items := items[self.closest[items].isnan()]):
            pool, pool_content = self.get_buffer("pool"), self.get_buffer("pool_content")
            places, values = most_similar(self.content[items], pool_content, self.neighbours.shape[1])
            self.neighbours[items] = pool[places].int()
            self.closest[items] = values.masked_fill(pool[places] == items[:, None], -1).amax(1).float()
