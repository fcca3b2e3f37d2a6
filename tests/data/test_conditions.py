import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trierec.data.conditions import OPERATORS, ConditionIndex, matches
from trierec.errors import TrieRecError

ITEMS = pd.DataFrame(
    {
        "item_id": [1, 2, 3],
        "brand": ["OPI", "Essie", None],
        "price": np.float32([19.99, 25, np.nan]),
        "stock": pd.array([0, 5, None], dtype="Int64"),
        "tags": [["red", "gel"], ["red"], []],
        "sale": [True, False, True],
        "added": pd.to_datetime(["2024-01-01", "2024-06-01", None]),
        "listed": ["01/02/2024", "03/02/2024", None],
        "size": ["10", "9.5", "large"],
        "blank": [None, None, None],
    }
)
INDEX = ConditionIndex(ITEMS)


@pytest.mark.parametrize(
    ("where", "passing"),
    [
        ({}, [1, 2, 3]),
        ({"Brand": "OPI"}, [1]),
        ({"brand": []}, []),
        ({"brand": None}, [3]),
        ({"brand": {"ne": "OPI"}}, [2, 3]),
        ({"brand": {"contains": "ss"}}, [2]),
        ({"item_id": ["2", 3, "x"]}, [2, 3]),
        ({"price": {"lte": 19.99}}, [1]),
        ({"price": {"gt": 19.99, "lt": 30}}, [2]),
        ({"stock": {"gte": 0}}, [1, 2]),
        ({"tags": "red", "sale": True}, [1]),
        ({"tags": {"not_in": ["gel"]}}, [2, 3]),
        ({"added": {"gte": "2024-03-01"}}, [2]),
        ({"size": {"lt": 10}}, [2]),
    ],
)
def test_conditions(where, passing):
    assert ITEMS["item_id"][matches(ITEMS, where)].tolist() == passing


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"brnd": "OPI"}, "Did you mean 'brand'"),
        ({"price": {"lte_": 1}}, "Did you mean 'lte'"),
        ({"price": {"lt": "cheap"}}, "needs a number"),
        ({"brand": {"lt": 3}}, "holds text"),
        ({"brand": {"in": "OPI"}}, "needs a list"),
        ({"listed": {"gte": "2024-02-02"}}, "day and month"),
        (["brand"], "must map columns"),
    ],
)
def test_a_faulty_condition_gets_its_cause(where, cause):
    with pytest.raises(TrieRecError, match=cause):
        INDEX.matches(where)


AWKWARD = st.sampled_from([10**400, "\ud800", "0001-01-01T00:00+23:00", "9999-12-31", "nan", "OPI", "", "1"])
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | AWKWARD
VALUES = SCALARS | st.lists(SCALARS | st.just([{}]), max_size=3)


@settings(max_examples=300)
@given(
    st.sampled_from(list(ITEMS)), VALUES | st.dictionaries(st.sampled_from([*OPERATORS, "\ud800"]), VALUES, max_size=2)
)
def test_any_json_gives_a_mask_or_a_printable_refusal(column, condition):
    try:
        passed = INDEX.matches({column: condition})
    except TrieRecError as error:
        assert 0 < len(str(error).encode()) < 400
    else:
        assert (passed.dtype, passed.shape) == (bool, (3,))
