"""The output folder's memory: one small JSON file for each finished run."""

import base64
import hashlib
import json
import logging
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from trierec.cache import cache_dir
from trierec.files import replacing

logger = logging.getLogger(__name__)

RECORDS = "records"


class Setup(BaseModel):
    """What runs must have in common to be compared.

    Attributes:
        code: The version of the recipe, and a hash of the preset's settings.
        changes: The settings that differ from the preset's under the paper's protocol.
        grid: Whether rates were searched.
    """

    code: str
    preset: str
    changes: dict[str, Any]
    grid: bool


class Measured(BaseModel):
    """What one training gave.

    Attributes:
        metrics: On the users that `protocol` names. `other_metrics` has them with seen items treated the other way.
        validation: NDCG@10 of the round that was kept, unless nothing was trained.
        seconds: Reading, training and testing, without the tokenizer. `cpu_seconds` is the same in processor time.
        training_seconds: The optimizer's steps alone.
        tokenizer_seconds: Making the semantic IDs, which rows with the same tokenizer share.
        latency_ms: The median time of a request for one full history.
        machine: The processor and its threads, or the GPU, and the precision. Empty if the run did not record them.
        semantic_ids: A hash of the IDs that a lone generator read. A tokenizer's fit differs between machines.
        saved: The model's folder within the output folder, for a row of one's own.
        ranks: By protocol, each test user's rank of the target as `pack_ranks` gives it. Empty if targets are baskets.
    """

    metrics: dict[str, float]
    other_metrics: dict[str, float]
    exclude_seen: bool
    protocol: str
    validation: float | None
    seconds: float
    cpu_seconds: float
    training_seconds: float
    tokenizer_seconds: float | None
    latency_ms: float
    device: str
    machine: str = ""
    semantic_ids: str = ""
    saved: str = ""
    ranks: dict[str, str] = {}


class Record(BaseModel):
    """A finished run.

    Attributes:
        key: A hash of the data, the seed and the recipe. Records with one key share one training.
        data: A hash of the data set's content.
        source: What semantic IDs were made from: `text`, `vectors`, `behaviour`, or given `ids`. None for a baseline.
        own: A hash of the row's recipe, without the grid's rates.
        tokenizer: A hash of the data, the seed and the tokenizer's recipe, if the row shares a fit of it with others.
        backbone: The row that one's own is compared with. Empty for a built-in row.
        role: A `trial` of the grid is not shown in the tables.
        rates: The grid's values for this run.
        asked: When the run was last asked for, in Unix seconds.
    """

    key: str
    dataset: str
    data: str
    model: str
    source: str | None
    own: str
    tokenizer: str = ""
    backbone: str = ""
    seed: int
    setup: Setup
    role: Literal["result", "trial"]
    rates: dict[str, float]
    asked: float
    measured: Measured


def pack_ranks(ranks: np.ndarray) -> str:
    """Return ranks from 1 to 10, and 0 for a miss, as a few kilobytes of text."""
    return base64.b64encode(zlib.compress(ranks.astype(np.uint8).tobytes(), 9)).decode()


def unpack_ranks(text: str) -> np.ndarray:
    """Undo `pack_ranks`."""
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8).astype(np.int64)


def digest(*parts: Any) -> str:
    """Return a short hash of bytes and of anything that JSON can hold."""
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part if isinstance(part, bytes) else _canonical(part)).digest())
    return total.hexdigest()[:16]


def content_hash(table: pd.DataFrame) -> str:
    """Return a hash of a table's names and values. Its bytes in Parquet would change with the libraries' versions."""
    values = pa.Table.from_pandas(table, preserve_index=False)
    return digest(values.column_names, *(digest(column.to_pylist()) for column in values.columns))


def _canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, default=str).encode()


def lock(*name: Any) -> FileLock:
    """Return a lock that the processes of one machine share, and that ends with its process."""
    (folder := cache_dir() / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(folder / f"{digest(*name)}.lock")


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """Have a function write a file, which takes its place only once it is whole."""
    with replacing(path) as draft:
        write(draft)


def file_name(dataset: str, model: str, seed: int) -> str:
    """Return the start of a file's name."""
    return re.sub(r"[^\w+.-]", "_", f"{dataset[:60]}.{model[:60]}.{seed}")


def save(out: Path, record: Record) -> None:
    """Store a record, in place of an earlier one of the same row, role and key."""
    role = "tuned" if record.setup.grid and record.role == "result" else record.role
    write_whole(
        out / RECORDS / f"{file_name(record.dataset, record.model, record.seed)}.{role}.{record.key}.json",
        lambda path: path.write_text(record.model_dump_json(indent=1), "utf-8"),
    )


def load(out: Path, key: str = "*") -> list[Record]:
    """Return all records, or those of one key, with the last one asked for at the end."""
    records = []
    for path in (out / RECORDS).glob(f"*.{key}.json"):
        try:
            records.append(Record.model_validate_json(path.read_bytes()))
        except ValidationError:
            logger.warning("Skipped %s, which is damaged or from another release. Its run counts as not done.", path)
    return sorted(records, key=lambda record: record.asked)
