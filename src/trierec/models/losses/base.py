"""What a loss beside that of generation can see."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor, nn

from trierec.config.settings import ModelSettings
from trierec.models.batch import Batch
from trierec.semantic_ids.trie import Trie

if TYPE_CHECKING:
    from trierec.models.generator import Generator, Memory


@dataclass(frozen=True)
class Pass:
    """One teacher-forced pass over a batch.

    Attributes:
        memory: The encoded history.
        targets: `[rows, targets]`, -1 where there is none. Either every slot has one, or only the last of each row.
        hidden: The decoder's output, `[rows, targets, levels, width]`.
        log_probs: For each level, those of the children of each real target's node, `[real targets, widest]`.
        loss: The generation loss at each level, `[levels]`.
    """

    batch: Batch
    memory: "Memory"
    targets: Tensor
    hidden: Tensor
    log_probs: list[Tensor]
    loss: Tensor


class Loss(nn.Module):
    """A term added to the generator's loss. It may have weights of its own, which train with the generator."""

    def __init__(self, settings: ModelSettings, trie: Trie) -> None:
        super().__init__()

    def forward(self, generator: "Generator", forced: Pass) -> Tensor:
        """Return the term, already weighted."""
        raise NotImplementedError
