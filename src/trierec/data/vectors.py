"""Columns whose cells are rows of numbers: embeddings and semantic IDs."""

import re

import numpy as np
import pandas as pd

from trierec.errors import TrieRecError

_TOKEN_CODE = re.compile(r"<[A-Za-z]+[0-9]*_([0-9]+)>")


def parse_embeddings(cells: pd.Series, ids: pd.Series, where: str) -> np.ndarray:
    """Return lists of numbers, or text that spells them, as float32 `[items, width]`.

    Raises:
        TrieRecError: A cell is missing, has another length than the first, or holds something else.
    """
    rows = [re.findall(r"[^\s,;|\[\](){}]+", cell) if isinstance(cell, str) else cell for cell in cells]
    with np.errstate(over="ignore"):
        vectors = _stack(rows, np.float32, ids, f"embedding in {where}")
    _refuse(~np.isfinite(vectors).all(axis=1), ids, f"embedding in {where}", "has a missing or infinite value")
    return vectors


def parse_semantic_ids(cells: pd.Series, ids: pd.Series, where: str) -> np.ndarray:
    """Return lists of codes, or text such as `3 1 4`, `3-1-4` or `<a_3><b_1><c_4>`, as int64 `[items, levels]`.

    Raises:
        TrieRecError: A cell is missing, has another length than the first, or holds something else.
    """
    what = f"semantic ID in {where}"
    codes = _stack([_codes(cell) for cell in cells], np.float64, ids, what)
    valid = (codes >= 0) & (codes < 2**31) & (codes == np.floor(codes))
    _refuse(~valid.all(axis=1), ids, what, "has a code that is not a whole number from 0 to 2,147,483,647")
    return codes.astype(np.int64)


def _codes(cell: object) -> object:
    if isinstance(cell, list | np.ndarray) and len(cell) and isinstance(cell[0], str):
        cell = " ".join(map(str, cell))
    if not isinstance(cell, str):
        return cell
    return re.findall(r"[^\s,;|_'\"\[\](){}]+", re.sub(r"(?<=[0-9])-", " ", _TOKEN_CODE.sub(r" \1 ", cell)))


def _stack(rows: list, dtype: type, ids: pd.Series, what: str) -> np.ndarray:
    lengths = np.array([len(row) if isinstance(row, list | tuple | np.ndarray) else 0 for row in rows])
    _refuse(lengths == 0, ids, what, "is empty or not a list of numbers")
    usual = np.bincount(lengths).argmax()
    _refuse(lengths != usual, ids, what, f"has {lengths[(lengths != usual).argmax()]} numbers, but most have {usual}")
    try:
        return np.array(rows, dtype=dtype).reshape(len(rows), usual)
    except (ValueError, TypeError, OverflowError) as error:
        raise TrieRecError(f"An item's {what} is not a list of numbers ({str(error)[:80]}). Correct it.") from None


def _refuse(faulty: np.ndarray, ids: pd.Series, what: str, fault: str) -> None:
    if faulty.any():
        raise TrieRecError(f"The {what} of item {ids.iloc[faulty.argmax()]} {fault}. Correct or remove that row.")
