"""The last code of a semantic ID, which tells apart items whose learned codes are equal."""

import numpy as np

from trierec.errors import TrieRecError
from trierec.semantic_ids.features import as_codes, signature

WIDEST = 256
"""The most items that one prefix of learned codes keeps."""


def separate(
    prefixes: np.ndarray, keys: np.ndarray | None, vectors: np.ndarray | None = None, taken: np.ndarray | None = None
) -> np.ndarray:
    """Append a collision code to each prefix, so that every row is unique.

    Items that share a prefix are counted from zero, by their place along one fixed direction of the vectors and then
    by key. Row order decides only between items that are equal in both.

    Args:
        prefixes: Learned codes `[items, levels]`.
        keys: One uint64 hash for each item.
        vectors: The items' content `[items, width]`.
        taken: IDs in use `[others, levels + 1]`. Under each prefix, counting goes on after the highest of them.

    Returns:
        int64 codes `[items, levels + 1]`.
    """
    prefixes = as_codes(prefixes, "prefixes")
    count, levels = prefixes.shape
    for name, given in (("keys", keys), ("vectors", vectors)):
        if given is not None and len(given) != count:
            raise TrieRecError(f"There are {len(given)} {name} for {count} items. Give one for each item.")
    taken = np.empty((0, levels + 1), np.int64) if taken is None else as_codes(taken, "existing codes")
    if taken.shape[1] != levels + 1:
        raise TrieRecError(
            f"The existing IDs have {taken.shape[1]} codes and the new ones {levels + 1}. "
            "Use the tokenizer that made the existing IDs."
        )
    taken = taken[np.isin(taken[:, 0], prefixes[:, 0])]
    groups, taken_groups = np.split(prefix_nodes(np.concatenate([prefixes, taken[:, :-1]]))[-1], [count])
    first_free = np.zeros(count + len(taken), np.int64)
    np.maximum.at(first_free, taken_groups, taken[:, -1] + 1)

    content = None if vectors is None else signature(vectors)
    order = np.lexsort([column for column in (keys, content, groups) if column is not None])
    ordered = groups[order]
    last = np.empty(count, np.int64)
    last[order] = first_free[ordered] + np.arange(count) - np.searchsorted(ordered, ordered)
    return np.column_stack([prefixes, last])


def narrowed(codes: np.ndarray, fixed: int = 0) -> np.ndarray:
    """Spread the items of a node that has too many over new nodes beside it, since a search pays for every child.

    Args:
        fixed: This many first rows stay as they are.
    """
    codes = codes.copy()
    for level in range(codes.shape[1] - 1, 0, -1):
        # Only the codes that this makes can overflow a level above the last.
        widest = WIDEST if level == codes.shape[1] - 1 else 8 * WIDEST
        rows = fixed + np.flatnonzero(codes[fixed:, level] >= widest)
        if not len(rows):
            break
        nodes = [np.zeros(len(codes), np.int64), *prefix_nodes(codes[:, : level + 1])]
        children = np.bincount(nodes[level][np.unique(nodes[level + 1], return_index=True)[1]])
        rows = rows[children[nodes[level][rows]] > widest]
        if not len(rows):
            break
        pieces = np.column_stack([nodes[level - 1][rows], codes[rows, level - 1], codes[rows, level] // widest])
        distinct, piece = np.unique(pieces, axis=0, return_inverse=True)
        free = np.zeros(len(codes), np.int64)
        np.maximum.at(free, nodes[level - 1], codes[:, level - 1] + 1)
        fresh = free[distinct[:, 0]] + np.arange(len(distinct)) - np.searchsorted(distinct[:, 0], distinct[:, 0])
        codes[rows, level - 1], codes[rows, level] = fresh[piece], codes[rows, level] % widest
    return codes


def adopt_ids(given: np.ndarray, keys: np.ndarray | None) -> np.ndarray:
    """Return someone else's IDs `[items, levels]` unchanged, or with a collision code if any of them repeats.

    Raises:
        TrieRecError: The codes are not a table of whole numbers from zero up.
    """
    codes = as_codes(given, "semantic IDs")
    separated = separate(codes, keys)
    return separated if separated[:, -1].any() else codes


def prefix_nodes(codes: np.ndarray) -> list[np.ndarray]:
    """Number the distinct prefixes of each length, and return each item's number `[items]` level by level."""
    nodes = [np.zeros(len(codes), np.int64)]
    for column in codes.T:
        # Codes may be any size, so they are ranked before they are packed with the parent.
        values, ranks = np.unique(column, return_inverse=True)
        nodes.append(np.unique(nodes[-1] * len(values) + ranks, return_inverse=True)[1])
    return nodes[1:]
