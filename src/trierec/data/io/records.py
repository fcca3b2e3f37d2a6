"""Tables kept as JSON: one object a line, one document, Amazon's Python literals, and LETTER's files."""

import ast
import json
import warnings
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pandas as pd

from trierec.data.columns import header_score
from trierec.errors import TrieRecError


def iter_records(lines: Iterable[str], where: str) -> Iterator[dict[str, Any]]:
    """Yield the object on each line. Amazon's 2014 metadata has Python literals in place of JSON.

    Raises:
        TrieRecError: A line is not an object.
    """
    for number, line in enumerate(lines, 1):
        if line.strip():
            if (record := _record(line)) is None:
                raise TrieRecError(f"Line {number} of {where} is not a JSON object: {line[:60]!r}. Mend or remove it.")
            yield record


def _record(line: str) -> dict[str, Any] | None:
    line = line.strip()
    try:
        if line.startswith("{'"):
            with warnings.catch_warnings(action="ignore"):
                record = ast.literal_eval(line)
        else:
            record = json.loads(line)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return record if isinstance(record, dict) else None


def read_json(file: IO[str], where: str) -> pd.DataFrame:
    """Read JSON lines or one JSON document, from seekable text, into columns of Python values."""
    first = _record(next((line for line in file if line.strip()), ""))
    more = any(line.strip() for line in file)
    file.seek(0)
    if first is not None and (more or (header_score(first) and not _all_nested(first))):
        return _frame(iter_records(file, where))
    try:
        document = json.load(file)
    except (json.JSONDecodeError, RecursionError) as error:
        raise TrieRecError(f"{where} is not valid JSON ({error}). Give one object a line, or a list of them.") from None
    if isinstance(document, dict):
        return _from_object(document, where)
    if _are_records(document):
        return _frame(document)
    if isinstance(document, list) and not any(isinstance(each, dict | list) for each in document):
        return pd.DataFrame({"item_id": pd.Series(document, dtype=object)})
    raise TrieRecError(f"{where} holds no table. Give one JSON object a line, or a list of objects.")


def _all_nested(document: dict[str, Any]) -> bool:
    return all(isinstance(value, list | dict) for value in document.values())


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _frame(records: Iterable[dict[str, Any]]) -> pd.DataFrame:
    # As objects, since pandas would turn long integers beside a null into floats.
    return pd.DataFrame([record for record in records if record], dtype=object)


def _from_object(document: dict[str, Any], where: str) -> pd.DataFrame:
    values = list(document.values())
    if len(tables := [value for value in values if _are_records(value)]) == 1:
        return _frame(tables[0])
    if header_score(document):
        if not _all_nested(document):
            return _frame([document])
        if len(set(map(len, values))) == 1:
            return pd.DataFrame(document, dtype=object).reset_index(drop=True)
    elif _are_records(values):
        return _frame({"item_id": id} | fields for id, fields in document.items())
    elif values and all(isinstance(value, list) for value in values):
        return _from_lists(document, where)
    raise TrieRecError(f"{where} holds no table. Give one JSON object a line, or a list of objects.")


def _from_lists(document: dict[str, list], where: str) -> pd.DataFrame:
    """Read LETTER's `.index.json` (item to codes) or `.inter.json` (user to items), or items to vectors."""
    lists = pd.Series(list(document.values()), dtype=object)
    first = next((cell[0] for cell in lists if cell), None)
    if ".index" in where.lower() or (isinstance(first, str) and first.startswith("<")):
        return pd.DataFrame({"item_id": list(document), "semantic_id": lists})
    if isinstance(first, float):
        return pd.DataFrame({"item_id": list(document), "embedding": lists})
    rows = [(user, item, position) for user, items in document.items() for position, item in enumerate(items)]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"], dtype=object)
