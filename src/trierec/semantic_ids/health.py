"""How well a table of semantic IDs uses its codes."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from trierec.errors import TrieRecError
from trierec.semantic_ids.collisions import prefix_nodes
from trierec.semantic_ids.features import as_codes

logger = logging.getLogger(__name__)

_FEWEST_TO_JUDGE = 16


def health(codes: np.ndarray, codebook_sizes: Sequence[int] | None = None) -> pd.DataFrame:
    """Describe each level of the IDs `[items, levels]`.

    Args:
        codes: Every item's semantic ID.
        codebook_sizes: The sizes of the first levels. Any other level is as large as its highest code needs.

    Returns:
        One row for each `level`, from 1: the `codes` available, how many are `used`, their ratio `usage`, the
        `entropy` of the code in bits, and `collisions`, the number of items less the number of distinct prefixes.
    """
    codes = as_codes(codes, "semantic IDs")
    if not len(codes):
        raise TrieRecError("There are no semantic IDs to describe. Give at least one row of codes.")
    known = {} if codebook_sizes is None else dict(enumerate(codebook_sizes))
    rows = []
    for level, (column, nodes) in enumerate(zip(codes.T, prefix_nodes(codes), strict=True)):
        shares = np.unique(column, return_counts=True)[1] / len(codes)
        size = max(int(column.max()) + 1, int(known.get(level, 0)))
        rows.append(
            {
                "level": level + 1,
                "codes": size,
                "used": len(shares),
                "usage": len(shares) / size,
                "entropy": float(shares @ np.log2(1 / shares)),
                "collisions": len(codes) - int(nodes.max()) - 1,
            }
        )
    return pd.DataFrame(rows)


def refuse_collapse(prefixes: np.ndarray, sizes: Sequence[int], method: str) -> None:
    """Stop if learned codes have stopped telling items apart, and warn of a codebook that is mostly idle.

    Args:
        prefixes: Learned codes `[items, levels]` of items whose vectors all differ.
        sizes: The size of each codebook.
        method: The quantizer's name, for the message.

    Raises:
        TrieRecError: A level gives every item one code, or most items share all of their codes.
    """
    if len(prefixes) < _FEWEST_TO_JUDGE:
        return
    cure = (
        "Look for a few vectors far larger than the rest, lower tokenizer.learning_rate if the method is trained, "
        "or try another tokenizer.method."
    )
    levels = health(prefixes, sizes)
    # Once every item has a prefix of its own, the later levels have nothing to tell apart.
    needed = levels[levels["collisions"].shift(fill_value=1) > 0]
    usage = needed[["level", "used", "codes"]].to_numpy().tolist()
    for level, count, size in usage:
        if count == 1 and size > 2:
            raise TrieRecError(f"The {method} tokenizer collapsed: level {level} uses 1 of its {size} codes. {cure}")
    crowd = np.bincount(prefix_nodes(prefixes)[-1]).max()
    if math.prod(sizes) >= _FEWEST_TO_JUDGE and 2 * crowd > len(prefixes):
        raise TrieRecError(
            f"The {method} tokenizer collapsed: {crowd} of {len(prefixes)} different items have the same codes. {cure}"
        )
    for level, count, size in usage:
        if 2 * count < size:
            logger.warning("Level %d of the %s tokenizer uses only %d of its %d codes.", level, method, count, size)
