import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trierec import Trie, TrieRecError
from trierec.semantic_ids.trie import common_prefix

code = st.sampled_from([0, 1, 2, 255, 70_000])
tables = st.integers(1, 4).flatmap(lambda n: st.lists(st.tuples(*[code] * n), min_size=1, max_size=30, unique=True))


@given(tables)
def test_every_node_matches_the_rows_that_start_with_its_prefix(table):
    trie, values = Trie(np.array(table)), torch.arange(len(table)) ** 2
    totals = trie.totals(values)
    nodes = {
        row[:depth]: int(trie.paths[item, depth]) for item, row in enumerate(table) for depth in range(len(row) + 1)
    }
    assert sorted(nodes.values()) == list(range(len(trie.code)))
    for prefix, node in nodes.items():
        below = [item for item, row in enumerate(table) if row[: len(prefix)] == prefix]
        assert sorted(trie.items_under(prefix)) == below
        assert totals[node] == values[below].sum()
        if prefix:
            assert (trie.parent[node], trie.code[node]) == (nodes[prefix[:-1]], prefix[-1])
        if len(prefix) == trie.levels:
            assert [trie.item_at(torch.tensor(node))] == below
            assert trie.next_codes(prefix) == []
            continue
        following = sorted({table[item][len(prefix)] for item in below})
        assert trie.next_codes(prefix) == following
        children, real = trie.branches(torch.tensor([node, 0]))
        assert children[0, real[0]].tolist() == [nodes[*prefix, each] for each in following]


@given(tables, st.integers(0, 4))
def test_common_prefix_stops_at_the_first_difference(table, depth):
    codes = torch.tensor([table])
    expected = [
        [max(n for n in range(len(left[:depth]) + 1) if left[:n] == right[:n]) for right in table] for left in table
    ]
    assert common_prefix(codes[..., :depth], codes)[0].tolist() == expected


@pytest.mark.parametrize("prefix", [[2], [0, 0], [1, 0, 0]])
def test_a_prefix_of_no_item_leads_nowhere(prefix):
    trie = Trie([[0, 1], [1, 0]])
    assert trie.next_codes(prefix) == trie.items_under(prefix) == []


def test_a_repeated_id_is_named():
    with pytest.raises(TrieRecError, match=r"\[3, 1\]"):
        Trie([[3, 1], [0, 1], [3, 1]])


@pytest.mark.parametrize("codes", [[], [1, 2], [[0, -1]], [[0.5]], [[0, 1], [2]]])
def test_a_malformed_table_is_refused(codes):
    with pytest.raises(TrieRecError, match="one row of non-negative integers"):
        Trie(codes)
