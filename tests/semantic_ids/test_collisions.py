from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trierec.errors import TrieRecError
from trierec.semantic_ids.collisions import WIDEST, adopt_ids, narrowed, separate
from trierec.semantic_ids.trie import Trie

prefix_lists = st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 1, 2**62])), min_size=1, max_size=40)


def keys_for(count):
    return np.random.default_rng(count).integers(2**64, size=count, dtype=np.uint64)


@given(prefix_lists)
def test_items_under_a_prefix_are_counted_in_key_order(prefixes):
    keys, expected, seen = keys_for(len(prefixes)), {}, defaultdict(int)
    for row in np.argsort(keys):
        expected[row] = [*prefixes[row], seen[prefixes[row]]]
        seen[prefixes[row]] += 1
    assert separate(np.array(prefixes), keys).tolist() == [expected[row] for row in range(len(prefixes))]


@given(prefix_lists, prefix_lists)
def test_new_paths_avoid_taken_ones_even_after_removals(old, new):
    taken = separate(np.array(old), keys_for(len(old)))[::2]
    added = separate(np.array(new), keys_for(len(new)), taken=taken)
    np.testing.assert_array_equal(added[:, :-1], new)
    assert len(np.unique(np.vstack([taken, added]), axis=0)) == len(taken) + len(new)


def test_content_decides_before_keys_and_row_order():
    random = np.random.default_rng(0)
    prefixes, vectors, shuffle = random.integers(3, size=(60, 1)), random.normal(size=(60, 5)), random.permutation(60)
    codes = separate(prefixes, keys_for(60), vectors)
    np.testing.assert_array_equal(separate(prefixes[shuffle], keys_for(60), vectors[shuffle]), codes[shuffle])


def test_a_table_with_repeats_gets_a_level_and_then_round_trips():
    table = np.array([[4, 7]] * 300 + [[4, 8]])
    codes = adopt_ids(table, keys_for(301))
    np.testing.assert_array_equal(codes[:, :2], table)
    assert sorted(codes[:, 2]) == [0, *range(300)]
    np.testing.assert_array_equal(adopt_ids(codes, keys_for(301)[::-1]), codes)


@pytest.mark.parametrize("table", [[[0, -1]], [[0.5, 1.0]], [1, 2], [[1], [1, 2]]])
def test_a_malformed_table_is_refused(table):
    with pytest.raises(TrieRecError, match="integers from zero up"):
        adopt_ids(table, None)


@given(st.integers(0, 3000), st.integers(0, 600), st.integers(1, 3))
def test_no_node_stays_wide_and_only_the_overflow_moves(same, old, levels):
    prefixes = np.random.default_rng(0).integers(4, size=(old + same + 1, levels))
    prefixes[old:] = 1
    earlier = narrowed(separate(prefixes[:old], None)) if old else np.zeros((0, levels + 1), np.int64)
    codes = np.vstack([earlier, separate(prefixes[old:], None, taken=earlier)])
    spread = narrowed(codes, old)
    assert Trie(spread).child_count.max() <= WIDEST
    assert ((spread != codes).any(1) == (codes[:, -1] >= WIDEST)).all()
