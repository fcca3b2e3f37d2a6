import numpy as np
import pytest

from trierec.errors import TrieRecError
from trierec.semantic_ids.health import health, refuse_collapse


def test_figures_match_a_worked_example():
    codes = np.array([[0, 1, 0], [0, 1, 1], [3, 1, 0], [3, 0, 0]])
    assert health(codes, [8, 2]).round(3).to_dict("list") == {
        "level": [1, 2, 3],
        "codes": [8, 2, 2],
        "used": [2, 2, 2],
        "usage": [0.25, 1.0, 1.0],
        "entropy": [1.0, 0.811, 0.811],
        "collisions": [2, 1, 0],
    }
    assert health(codes)["codes"].tolist() == [4, 2, 2]


def test_a_level_with_one_code_is_a_collapse():
    with pytest.raises(TrieRecError, match="level 1 uses 1 of its 32 codes"):
        refuse_collapse(np.column_stack([np.zeros(32, int), np.arange(32)]), [32, 32], "rqvae")


def test_a_level_with_nothing_left_to_separate_is_no_collapse(caplog):
    refuse_collapse(np.column_stack([np.arange(32), np.zeros(32, int)]), [32, 32], "kmeans")
    assert not caplog.records


def test_most_items_on_one_path_is_a_collapse():
    with pytest.raises(TrieRecError, match="69 of 100 different items"):
        refuse_collapse(np.maximum(np.arange(100) - 68, 0)[:, None], [32], "rqvae")


def test_an_idle_codebook_is_only_a_warning(caplog):
    refuse_collapse((np.arange(100) % 5)[:, None], [32], "rqvae")
    assert "only 5 of its 32 codes" in caplog.text
