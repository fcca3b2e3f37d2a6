"""Item-to-item recommendation by content, which learns nothing."""

import numpy as np
import torch
from torch import Tensor

from trierec.config.settings import Settings
from trierec.data.sequences import Sequences
from trierec.errors import TrieRecError
from trierec.scorers.base import Catalogue, Scorer
from trierec.scorers.batch import Batch
from trierec.semantic_ids.similarity import comparable, most_similar, similarity


class ContentSimilarity(Scorer):
    """Scores an item by how much its content is like that of the history's items, the newer ones counting more.

    No item counts as more like one of the history than that one's nearest neighbour is. So a seen item scores as a
    close neighbour would, and nothing in its score says that it was seen.
    """

    reads_content = needs_content = True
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
        weights = (state.windows >= 0)[:, None] / (1 + state.distances()[-1])
        return ((self._similarities(state, items) / self.settings.content_temperature).exp() * weights).sum(-1).log1p()

    def score_all(self, state: Batch) -> Tensor:
        items = torch.arange(len(self.content), device=self.device).expand(len(state.items), -1)
        return torch.cat([self.score(state, chunk) for chunk in items.split(512, 1)], 1)

    def similarity(self, items: Tensor, others: Tensor) -> Tensor:
        return similarity(self.content[items], self.content[others])

    def _similarities(self, state: Batch, items: Tensor) -> Tensor:
        """Compare candidates with the history's slots, `[batch, candidates, slots]`."""
        return similarity(self.content[items], self.content[state.items]).minimum(self.closest[state.items][:, None])

    def _find_neighbours(self, items: Tensor) -> None:
        """An item's neighbours are found when it first turns up in a history. They include the item itself."""
        if len(items := items[self.closest[items].isnan()]):
            pool, pool_content = self.get_buffer("pool"), self.get_buffer("pool_content")
            places, values = most_similar(self.content[items], pool_content, self.neighbours.shape[1])
            self.neighbours[items] = pool[places].int()
            self.closest[items] = values.masked_fill(pool[places] == items[:, None], -1).amax(1)
