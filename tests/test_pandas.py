"""Habits that keep pandas 2 and 3 alike. `make lowest` runs tests under pandas 2."""

import re
from pathlib import Path

import pandas as pd

from trierec.data.frames import TEXT

SOURCE = Path(__file__).parents[1] / "src" / "trierec"


def test_text_keeps_its_missing_cells():
    assert pd.Series(["a", None, float("nan")]).astype(TEXT).isna().tolist() == [False, True, True]


def test_the_source_says_text_for_what_only_pandas_3_calls_str():
    files = {path.relative_to(SOURCE).as_posix(): path.read_text("utf-8") for path in SOURCE.rglob("*.py")}
    found = [name for name, text in files.items() if re.search(r'(?:astype\(|dtype=|[,:] )"str"', text)]
    assert not found, "Use trierec.data.frames.TEXT"
