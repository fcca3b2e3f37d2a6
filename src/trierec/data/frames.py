"""The type of text columns, which is the same under pandas 2 and 3."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

TEXT = pd.StringDtype("pyarrow_numpy") if pd.__version__.startswith("2.2.") else pd.StringDtype("pyarrow", np.nan)
"""What pandas 3 calls str. In pandas 2, that name means Python objects, and turns a missing cell into a word."""

TEXT_TYPES = {pa.string(): TEXT, pa.large_string(): TEXT}
"""What Arrow's text becomes in a frame."""


def read_frame(path: Path) -> pd.DataFrame:
    """Read a Parquet file that was written from a frame, by either version of pandas."""
    return pq.read_table(path).to_pandas(types_mapper=TEXT_TYPES.get)
