"""A place in the ranking for items that have no events yet.

Most scorers bury such an item. So those that read content score it themselves, the others score the trained items most
like it in its place, and one offset sets the share of all lists that cold items take.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from trierec.data.sequences import Sequences
from trierec.scorers.base import Ranking
from trierec.scorers.batch import Batch
from trierec.scorers.filters import Filter
from trierec.semantic_ids.similarity import comparable, similarity


@dataclass(frozen=True)
class ColdStart:
    """The cold items of a catalogue.

    Attributes:
        items: Their `item_num`s, ascending.
        neighbours: The trained items most like each, `[cold items, neighbours]`.
        offset: What is added to their scores, as an array of no dimensions.
        content: The content of every item.
    """

    items: np.ndarray
    neighbours: np.ndarray
    offset: np.ndarray
    content: np.ndarray

    @cached_property
    def mask(self) -> Tensor:
        """Marks the cold items, `[items]`."""
        return torch.zeros(len(self.content), dtype=torch.bool).index_fill_(0, torch.tensor(self.items), True)

    def stand_ins(self, items: Tensor) -> Tensor:
        """Return the neighbours of each cold item, and each other item itself as often, `[..., neighbours]`."""
        return self._stand_ins[items.cpu()].to(items.device)

    def propose(self, histories: Sequences, best: Ranking, count: int, allowed: Filter) -> Ranking:
        """Return the cold items that pass and are most like the newest items of each history or its `best` items."""
        width, device = self.neighbours.shape[1], best[0].device
        newest = Batch.of(histories, width)
        clues = torch.cat([newest.items, best[0][:, :width].cpu()], 1)
        real = torch.cat([newest.windows >= 0, best[1][:, :width].isfinite().cpu()], 1)
        alike = similarity(comparable(self.content[clues.flatten().numpy()]), self._content).unflatten(0, clues.shape)
        alike = alike.masked_fill_(~real[..., None], -torch.inf).amax(1).to(device)
        items = torch.tensor(self.items, device=device).expand_as(alike)
        values, places = alike.masked_fill_(~allowed.passes(items), -torch.inf).topk(min(count, len(self.items)))
        return items.gather(1, places), values

    @cached_property
    def _content(self) -> Tensor:
        return comparable(self.content[self.items])

    @cached_property
    def _stand_ins(self) -> Tensor:
        table = torch.arange(len(self.content))[:, None].repeat(1, self.neighbours.shape[1])
        return table.index_copy_(0, torch.tensor(self.items), torch.tensor(self.neighbours))
