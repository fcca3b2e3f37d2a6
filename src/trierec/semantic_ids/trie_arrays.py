"""The arrays of a trie, which need no PyTorch. `Trie` says what each holds."""

from typing import NamedTuple

import numpy as np

from trierec.errors import TrieRecError


class TrieArrays(NamedTuple):
    """The attributes of `Trie`, as int64."""

    codes: np.ndarray
    paths: np.ndarray
    leaves: np.ndarray
    code: np.ndarray
    parent: np.ndarray
    first_child: np.ndarray
    child_count: np.ndarray
    first_leaf: np.ndarray
    leaf_count: np.ndarray


def trie_arrays(table: np.ndarray) -> TrieArrays:
    """Return the trie of some semantic IDs, `[items, levels]`.

    Raises:
        TrieRecError: Two are equal.
    """
    (items, levels), leaves = table.shape, np.lexsort(table.T[::-1])
    ordered = table[leaves]
    opens = np.ones(table.shape, dtype=bool)
    opens[1:] = np.logical_or.accumulate(ordered[1:] != ordered[:-1], axis=1)
    if not opens[:, -1].all():
        repeated = ordered[~opens[:, -1]][0].tolist()
        raise TrieRecError(f"Two items have the semantic ID {repeated}. Add a level that tells them apart.")
    paths = np.zeros((items, levels + 1), dtype=np.int64)
    paths[leaves, 1:] = np.cumsum(opens.T).reshape(levels, -1).T
    level, first_leaf = np.nonzero(opens.T)
    parent = paths[leaves[first_leaf], level]
    child_count = np.bincount(parent, minlength=len(parent) + 1)
    arrays = {
        "codes": table,
        "paths": paths,
        "leaves": leaves,
        "code": np.append(0, ordered[first_leaf, level]),
        "parent": np.append(0, parent),
        "first_child": np.cumsum(child_count) - child_count + 1,
        "child_count": child_count,
        "first_leaf": np.append(0, first_leaf),
        "leaf_count": np.bincount(paths.ravel()),
    }
    return TrieArrays(**{name: np.require(each, np.int64, ["C", "W"]) for name, each in arrays.items()})
