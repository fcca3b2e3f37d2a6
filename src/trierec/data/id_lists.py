"""A file that lists IDs, such as the items to deny or a mailing list."""

import os
import re
from pathlib import Path

import pandas as pd

from trierec.data.columns import CATALOGUE_ITEM, USER, Role
from trierec.data.frames import TEXT
from trierec.data.ids import clean_ids
from trierec.data.io.databases import as_database
from trierec.data.io.tables import TYPED_SUFFIXES, describe, format_suffix, read_table, read_text
from trierec.errors import TrieRecError


def read_id_list(path: str | os.PathLike[str], users: bool = False) -> list:
    """Read IDs of items or users, in order: one on each line, or a column of a table. The file may be empty.

    Raises:
        TrieRecError: The file is unreadable, or is a table without such a column.
    """
    role = Role("user_id", None, f"{USER.usual} / id") if users else Role("item_id", None, CATALOGUE_ITEM.usual)
    file, where = Path(path).expanduser(), describe(path, "the list of IDs")
    if not as_database(path) and format_suffix(file) not in TYPED_SUFFIXES:
        lines = [line for line in re.split(r"[\r\n]+", read_text(file)) if line.strip(" \t,;")]
        has_header = any(role.candidates(re.split(r"[,;|\t]", line)) for line in lines[:20])
        if not has_header:
            cells = [re.sub(r'^"(.*)"$', r"\1", line.strip().rstrip(",;")) for line in lines]
            if cells and all(re.search(r"[,;\t]", cell) for cell in cells):
                raise TrieRecError(
                    f"{file} has several cells a line. Give one ID a line, or a header with {role.name}."
                )
            return clean_ids(pd.Series(cells, dtype=TEXT), str(file)).dropna().tolist()
    table = read_table(path)
    if table.attrs.get("separator") == "" and table.shape[1] == 1 and not role.candidates(table):
        table = read_table(path, column_names=[role.name])
    name = table.columns[0] if table.shape[1] == 1 else role.find(list(table), None, where)
    return clean_ids(table[name], f"Column {name!r} of {where}").dropna().tolist()
