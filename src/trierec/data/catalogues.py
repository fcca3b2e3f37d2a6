"""Tables with one row an item: the catalogue, embeddings, semantic IDs, and lists of IDs."""

import logging
import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd

from trierec.config.reading import ReadingSettings
from trierec.data.cells import SHEET_ERRORS, is_missing_word, is_text, parse_numbers, tidy, typed, with_lists
from trierec.data.columns import CATALOGUE_ITEM, EMBEDDING, SEMANTIC_ID, Role, key, printable
from trierec.data.ids import IdColumn
from trierec.data.io.limits import MOST_COLUMNS_OF_VECTORS
from trierec.data.io.tables import Source, describe, read_table
from trierec.data.platforms import platform_of, present, recognise
from trierec.data.vectors import parse_embeddings, parse_semantic_ids
from trierec.errors import TrieRecError

logger = logging.getLogger(__name__)

DEFAULTS = ReadingSettings()
_ID_ONLY = Role("item_id", None, CATALOGUE_ITEM.usual)
_PARSERS = {EMBEDDING: parse_embeddings, SEMANTIC_ID: parse_semantic_ids}
_AMOUNT = re.compile(r"price|cost|stock|qty|quantity|weight")
_TOTALS = ("total", "totals", "grandtotal")
_NAME = re.compile(r".*(title|name|brand|description)")


def read_catalogue(source: Source, settings: ReadingSettings = DEFAULTS) -> pd.DataFrame:
    """Read a catalogue: a unique `item_id` first, then the other columns under their own names.

    Wholly numeric columns of text files become numbers. The cells of `embedding` and `semantic_id` become rows of
    numbers. Rows without an ID, exact repeats and a closing row of totals are dropped, and their number is logged.

    Raises:
        TrieRecError: There is no ID column or no item, or an item has two different rows.
    """
    table, candidates = open_catalogue(source, settings)
    where = describe(source, "the catalogue")
    only = candidates[0] if len(candidates) == 1 else CATALOGUE_ITEM.find(candidates, None, where)
    items, dropped = as_catalogue(table, only, settings, where)
    _warn(dropped, where)
    for note in cell_notes(table, items):
        logger.warning("%s", note)
    return items


def open_catalogue(source: Source, settings: ReadingSettings) -> tuple[pd.DataFrame, list[str]]:
    """Return a catalogue's table as it is written, and the columns that could hold its IDs, the likeliest first."""
    where, own = describe(source, "the catalogue"), settings.catalogue_id_column
    names = [name for name in (own, settings.item_column) if name]
    table = read_table(source, expected=[*names, *filter(None, [settings.title_column])], sheet=settings.item_sheet)
    # The settings may have been made for the log, or for an earlier catalogue with other usual names.
    export = platform_of(recognise(table, "catalogue")).catalogue
    # The settings may have been made for the log, or for an earlier catalogue with other usual names.
    named = [name for name in names if key(name) in map(key, table) or (name == own and not _ID_ONLY.ranked([own]))]
    usual = [] if named else present(export.columns.get("item", ()), table) or CATALOGUE_ITEM.ranked(table)
    return export.continued(table), usual or [CATALOGUE_ITEM.find(list(table), next(iter(named), None), where)]


def as_catalogue(
    table: pd.DataFrame, id_column: str, settings: ReadingSettings, where: str
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Turn the table of `open_catalogue` into the result of `read_catalogue`, and count the rows that it drops."""
    dropped: Counter[str] = Counter()
    for name in present([platform_of(recognise(table, "catalogue")).catalogue.other_views], table):
        views = table[name].notna() & table[id_column].isin(table[id_column][table[name].isna()])
        dropped["another view"], table = int(views.sum()), table[~views].reset_index(drop=True)
    ids, table = _identified(table, id_column, where, settings.placeholder_ids, dropped)
    table = titled(table, settings)
    columns = {"item_id": ids}
    for name in table.columns.drop(id_column):
        role = next((role for role in _PARSERS if key(name) == key(role.name)), None)
        if role is None:
            columns["item_id (other)" if name == "item_id" else name] = typed_column(table, name, settings)
        else:
            given = table[name].notna()
            rows = _PARSERS[role](table[name][given], ids[given], where) if given.any() else np.empty(0)
            cells = pd.Series(list(rows), index=ids.index[given], dtype=object).reindex(ids.index)
            columns[role.name] = cells.where(given, None)
    items = pd.DataFrame(columns)
    repeated = items[ids.duplicated(keep=False)]
    versions = repeated["item_id"][~repeated.map(_contents).duplicated()]
    _refuse_repeats(versions, where)
    dropped["repeated row"] = len(repeated) - len(versions)
    return items.drop_duplicates("item_id", ignore_index=True), dict(+dropped)


def cell_notes(table: pd.DataFrame, items: pd.DataFrame) -> list[str]:
    """Point out the cells of `table` that spoil a column of numbers in `items`."""
    notes = []
    for name in (name for name in table if name in items and is_text(table[name]) and not _NAME.fullmatch(key(name))):
        cells = table[name]
        if not is_text(items[name]) and len(errors := cells[cells.str.lower().isin(SHEET_ERRORS)]):
            notes.append(
                f"{len(errors):,} cells of {name!r} hold an error such as {errors.iloc[0]}, and count as empty."
            )
        elif is_text(items[name]) and _AMOUNT.search(key(name)) and len(cells := cells[~is_missing_word(cells)]):
            words = cells[parse_numbers(cells, ".").isna() & parse_numbers(cells, ",").isna()]
            if 0 < 2 * len(words) < len(cells):
                example = printable(words.iloc[0])[:60]
                notes.append(
                    f"{name!r} is read as text, since {len(words):,} cells such as {example!r} are no numbers."
                )
    return notes


def _warn(dropped: dict[str, int], where: str) -> None:
    for reason, count in dropped.items():
        logger.warning("Dropped %d rows of %s: %s.", count, where, reason)


def titled(table: pd.DataFrame, settings: ReadingSettings) -> pd.DataFrame:
    """Give the name `title` to the column of `data.title_column`, if the table has it."""
    name = next((name for name in table if key(name) == key(settings.title_column or "title")), "title")
    renamed = name != "title" and settings.title_column
    return table.rename(columns={"title": "title (other)", name: "title"}) if renamed else table


def _contents(cell: object) -> str:
    return repr(cell.tolist() if isinstance(cell, np.ndarray) else cell)


def typed_column(table: pd.DataFrame, name: str, settings: ReadingSettings) -> pd.Series:
    """Return a column of `read_table`'s result with one type, as numbers if a text file spelled only numbers."""
    column = tidy(table[name]) if key(name) == "title" else with_lists(tidy(table[name]))
    # A title such as 1984 or a brand such as 4711 is a name, even in a file of one row.
    if "separator" not in table.attrs or not is_text(column) or _NAME.fullmatch(key(name)):
        return column
    return typed(column, settings.decimal, foreign=table.attrs["separator"] in (";", ""))


def read_embeddings(source: Source) -> tuple[pd.Series, np.ndarray]:
    """Read a table of `item_id, embedding`, or one with a numbered column for each dimension.

    Returns:
        The IDs, and float32 vectors `[items, width]`.
    """
    return _read_rows(source, EMBEDDING, parse_embeddings, "the table of embeddings")


def read_semantic_ids(source: Source) -> tuple[pd.Series, np.ndarray]:
    """Read a table of `item_id, semantic_id`, one with a numbered column for each level, or LETTER's `.index.json`.

    Returns:
        The IDs, and int64 codes `[items, levels]`.
    """
    return _read_rows(source, SEMANTIC_ID, parse_semantic_ids, "the table of semantic IDs")


def _read_rows(
    source: Source, role: Role, parse: Callable[[pd.Series, pd.Series, str], np.ndarray], what: str
) -> tuple[pd.Series, np.ndarray]:
    where = describe(source, what)
    table = read_table(source, most_columns=MOST_COLUMNS_OF_VECTORS)
    dropped: Counter[str] = Counter()
    ids, table = _identified(table, _ID_ONLY.find(list(table), None, where), where, [], dropped)
    _warn(+dropped, where)
    numbered = {name: found for name in table if (found := re.fullmatch(r"(\D*)([0-9]+)", name))}
    if not role.candidates(table) and len(numbered) > 1 and len({found[1] for found in numbered.values()}) == 1:
        names = sorted(numbered, key=lambda name: int(numbered[name][2]))
        cells = pd.Series(list(np.column_stack([typed_column(table, name, DEFAULTS) for name in names])))
    else:
        cells = table[role.find(list(table), None, where)]
    rows = parse(cells, ids, where)
    repeated = ids.duplicated(keep=False).to_numpy()
    if not repeated.any():
        return ids, rows
    versions = pd.DataFrame({"id": ids[repeated], "row": [row.tobytes() for row in rows[repeated]]}).drop_duplicates()
    _refuse_repeats(versions["id"], where)
    first = ~ids.duplicated().to_numpy()
    return ids[first].reset_index(drop=True), rows[first]


def ends_in_totals(table: pd.DataFrame, id_column: str) -> bool:
    """Tell whether the last row of a text file or a sheet sums up the others."""
    return "separator" in table.attrs and len(table) > 1 and key(str(table[id_column].iloc[-1])) in _TOTALS


def _identified(
    table: pd.DataFrame, name: str, where: str, placeholders: list[str], dropped: dict[str, int]
) -> tuple[pd.Series, pd.DataFrame]:
    """Return the IDs and the rows that have one. The others are counted in `dropped`."""
    if ends_in_totals(table, name):
        dropped["row of totals"], table = 1, table.iloc[:-1]
    ids = IdColumn(table[name], f"Column {name!r} of {where}", placeholders)
    if not (given := ids.filled).any():
        raise TrieRecError(f"There are no items in {where}. It needs a row with an ID for each.")
    dropped["no item ID"] = int((~given).sum())
    return ids.kept(given).rename("item_id"), table[given].reset_index(drop=True)


def _refuse_repeats(ids: pd.Series, where: str) -> None:
    for id in ids[ids.duplicated()]:
        raise TrieRecError(f"Item {printable(id)} has rows that differ in {where}. Keep one row for each item.")
