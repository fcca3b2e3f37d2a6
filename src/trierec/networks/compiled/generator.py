"""The compiled form of the light generator. All that does not depend on the history is worked out when it is built."""

import math
from copy import copy
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from trierec.config.settings import Settings
from trierec.data import disk
from trierec.jit import exact_kernel, kernel
from trierec.kernels.layers import Arrays, check_finite, gains, gelu, layer_norm, linear, matrix, under
from trierec.kernels.shortlists import distinct
from trierec.networks.compiled.descent import ROUNDING, Tree, descend, features_of
from trierec.networks.compiled.encoder import Encoder
from trierec.scorers.catalogue import NEARNESS, Catalogue
from trierec.scorers.history import History
from trierec.semantic_ids.trie_arrays import TrieArrays, trie_arrays

EVERYTHING = np.zeros(0, np.int32)

TABLES = "tables/"
"""The prefix of the arrays that only this form reads."""

CHUNK = 4096
"""The items or nodes whose vectors are worked out at once."""


class Reading(NamedTuple):
    """One history, and the part of the trie that has been scored for it. Only that part takes any memory.

    Attributes:
        scores: The log-probability of each node, as far as its parent is `done`.
    """

    state: np.ndarray
    scores: np.ndarray
    done: np.ndarray
    history: np.ndarray


class CompiledGenerator:
    """A trained `LightGenerator`.

    Attributes:
        tokens: Each item's token, which a request only looks up.
    """

    generates = True
    live = scans = reads_content = needs_content = False
    feature_names = ("score", *NEARNESS)
    trie: TrieArrays
    _last_mask: tuple[np.ndarray, np.ndarray]

    def __init__(self, settings: Settings, catalogue: Catalogue, arrays: Arrays) -> None:
        tables, arrays = (
            under(arrays, TABLES),
            {key: each for key, each in arrays.items() if not key.startswith(TABLES)},
        )
        check_finite(arrays)
        self.settings, self.temperature, self._arrays = settings.model, settings.dense.temperature, arrays
        self.levels = len(arrays["sizes"])
        shape = (self.levels + 1, settings.dense.heads)
        self._tre = np.zeros(shape, np.float32) + np.float32(self.settings.tre_gain) * arrays.get("tre", np.float32(0))
        self.tokens = arrays["vectors.items"][:0]
        self._cover(catalogue.counts, arrays["codes"], arrays["vectors.items"], tables)

    @classmethod
    def load(cls, settings: Settings, catalogue: Catalogue, arrays: Arrays) -> Self:
        """Build it from what the generator saved."""
        return cls(settings, catalogue, arrays)

    def save(self) -> Arrays:
        """Return what the generator would, so that a server can save its model without PyTorch."""
        return self._arrays | {"counts": self.counts, "codes": self.trie.codes, "vectors.items": self.vectors}

    def tables(self) -> Arrays:
        """Return what it has worked out. A large catalogue's is saved beside the rest, so that servers share it."""
        own = {"tokens": self.tokens, "places": self._leaves} | self.trie._asdict() | self._tree._asdict()
        return {TABLES + name: each for name, each in own.items() if name != "codes"}

    def grown(self, catalogue: Catalogue) -> Self:
        """Return a copy for a longer catalogue. An appended item gets the vector of the old item most like it."""
        other, old = copy(self), self.vectors
        added = np.zeros((len(catalogue.counts) - len(old), old.shape[1]), np.float32)
        vectors = disk.joined([old, added if catalogue.nearest is None else old[catalogue.nearest]])
        other._cover(catalogue.counts, self.trie.codes if catalogue.codes is None else catalogue.codes, vectors, {})
        return other

    def item_table(self) -> np.ndarray:
        """Return each item's vector."""
        return self.vectors

    def read(self, history: History) -> Reading:
        """Encode a history."""
        (state, items), tree = self._encoder.read(history), self._tree
        (scores := np.empty(len(tree.nodes), np.float32))[0] = 0
        return Reading(state, scores, np.zeros(len(tree.prefixes), bool), items)

    def features(self, reading: Reading, items: np.ndarray) -> np.ndarray:
        """Return what `TrieScorer.features` does."""
        return features_of(self._tree, *reading[:3], self.vectors, reading.history, items)

    def shortlist(self, reading: Reading, count: int, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what a beam of half the count finds among all items, and among the unseen ones."""
        search, beams = (self._tree, *reading[:3], EVERYTHING), (count + 1) // 2
        (leaves := self._leaves[seen]).sort()
        return descend(*search, leaves[:0], beams, -np.inf)[0], descend(*search, leaves, beams, -np.inf)[0]

    def search(
        self, reading: Reading, k: int, mask: np.ndarray | None, blocked: np.ndarray, floor: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return items in no order, among them all of the top `k` that pass and reach the floor."""
        running = EVERYTHING if mask is None else self._passing(mask)
        leaves = distinct(self._leaves[blocked if mask is None else blocked[mask[blocked]]])
        search = (self._tree, *reading[:3], running, leaves)
        if floor == -np.inf:
            items, scores = descend(*search, k, floor)
            if len(items) < k:
                return items, scores
            floor = float(scores[-1])
        return descend(*search, 0, floor - ROUNDING)

    def _passing(self, mask: np.ndarray) -> np.ndarray:
        """Count the items that pass before each leaf. Most requests have the same mask, of the items on offer."""
        if (last := self._last_mask)[0] is not mask:
            last = self._last_mask = mask, _running(mask, self.trie.leaves)
        return last[1]

    def _cover(self, counts: np.ndarray, codes: np.ndarray, vectors: np.ndarray, tables: Arrays) -> None:
        self.counts, self.vectors = counts, np.require(vectors, np.float32, ["C", "W"])
        self._last_mask = EVERYTHING, EVERYTHING
        if tables:
            self.trie = TrieArrays(codes, *(tables[name] for name in TrieArrays._fields[1:]))
            self._tree = Tree(*(tables[name] for name in Tree._fields))
            self.tokens, self._leaves = tables["tokens"], tables["places"]
        else:
            self.trie, sizes = trie_arrays(codes), self._arrays["sizes"]
            rows = np.minimum(codes, sizes - 1) + np.cumsum([1, *sizes[:-1]])
            added = (self._tokens(rows[each], vectors[each]) for each in _chunks(len(self.tokens), len(codes)))
            self.tokens = disk.joined(chain([self.tokens], added))
            self._tree, self._leaves = self._tree_of(self.trie, rows), self.trie.first_leaf[self.trie.paths[:, -1]]
        self._encoder = Encoder(self._arrays, self.temperature, self.tokens, self.trie.paths, self._tre)

    def _tokens(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        arrays = self._arrays
        path = arrays["embedding.weight"][rows]
        x = vectors * np.float32(vectors.shape[1] ** 0.5) + path.sum(1)
        if "tae.0.weight" in arrays:
            x += _tae(path.reshape(len(rows), -1), matrix(arrays, "tae.0"), matrix(arrays, "tae.2"))
        return layer_norm(x, gains(arrays, "input_norm"))

    def _tree_of(self, trie: TrieArrays, rows: np.ndarray) -> Tree:
        arrays, first_item, forks = self._arrays, trie.leaves[trie.first_leaf], trie.child_count > 1
        depth = np.searchsorted(trie.paths.min(0), np.arange(len(forks)), "right") - 1
        choices, widths = np.flatnonzero(forks[trie.parent[1:]]) + 1, trie.child_count * forks
        columns = (trie.first_child, trie.child_count, first_item, trie.leaf_count, trie.first_leaf)
        nodes = np.column_stack([*columns, np.cumsum(forks) - 1, np.cumsum(widths) - widths]).astype(np.int32)

        prefixes = np.tile(arrays["prefixes.weight"][0], (forks.sum(), 1))
        for level in range(self.levels - 1):
            deeper = depth[forks] > level
            prefixes[deeper] += arrays["prefixes.weight"][rows[first_item[forks][deeper], level]]
        weights, firsts, counts = self.counts + 1.0, trie.first_leaf[choices], trie.leaf_count[choices]
        levels, targets = depth[choices] - 1, disk.empty((len(choices), self.vectors.shape[1]), np.float32)
        running = np.append(0, np.cumsum(weights[trie.leaves]))
        mass = (running[firsts + counts] - running[firsts]).astype(np.float32)
        codes, own = (
            arrays["embedding.weight"] * np.float32(targets.shape[1] ** -0.5),
            rows[first_item[choices], levels],
        )
        for each in _chunks(0, len(choices)):
            targets[each] = (
                _directions(self.vectors, weights, trie.leaves, firsts[each], counts[each]) + codes[own[each]]
            )
        priors = np.float32(self.settings.popularity_prior) * arrays["gains"][1, levels] * np.log(mass)
        layers = (matrix(arrays, "up"), matrix(arrays, "down"), np.array(arrays["gains"][0]))
        return Tree(trie.paths, nodes, disk.stored(prefixes), targets, priors, *layers)


def _chunks(start: int, stop: int) -> list[slice]:
    return [slice(each, each + CHUNK) for each in range(start, stop, CHUNK)]


@kernel
def _tae(paths: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    inner = linear(paths, first)
    gelu(inner)
    return linear(inner, second)


@kernel
def _directions(
    vectors: np.ndarray, weights: np.ndarray, leaves: np.ndarray, firsts: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """Return the direction of the weighted mean of the vectors in each run of leaves."""
    means = np.zeros((len(firsts), vectors.shape[1]), np.float32)
    for row in range(len(firsts)):
        mean, length = means[row], 0.0
        for item in leaves[firsts[row] : firsts[row] + counts[row]]:
            for column in range(len(mean)):
                mean[column] += np.float32(weights[item]) * vectors[item, column]
        for each in mean:
            length += each * each
        for column in range(len(mean)):
            mean[column] /= max(math.sqrt(length), 1e-12)
    return means


@exact_kernel
def _running(mask: np.ndarray, order: np.ndarray) -> np.ndarray:
    running = np.empty(len(order) + 1, np.int32)
    running[0] = 0
    for leaf, item in enumerate(order):
        running[leaf + 1] = running[leaf] + mask[item]
    return running
