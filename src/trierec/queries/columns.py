"""The catalogue's columns as one caller may name them.

`title` is whichever column gives answers their titles. Without the API key only public columns exist, even in errors.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from trierec.data.columns import find_column, key
from trierec.data.conditions import ConditionIndex, Groups
from trierec.data.frames import TEXT
from trierec.errors import TrieRecError
from trierec.queries.catalogue import LAST_EVENT
from trierec.queries.predictor import Predictor
from trierec.semantic_ids.text import cell_text, title_column

TITLE = "title"

_SHOWN = re.compile(
    r"(g|item|product|variant)?"
    r"(brands?|brandname|vendor|category|categories|categoryname|producttype|genres?|(sale|regular|unit|retail)?price"
    r"|url|link|permalink|handle|(image|img|im|picture|photo|thumbnail|poster|cover)s?(src|url|link)?s?)"
)
# `key` drops whatever is in brackets, but "Price (wholesale)" is not the price that a shop shows.
_QUALIFIED = re.compile(r"\((?!\s*([^\w\s]|USD|EUR|GBP|CHF|CAD|AUD|JPY|CNY|INR|SEK|NOK|DKK|PLN|BRL)\s*\))")


class _Names:
    """What is worked out once for each state of the catalogue."""

    def __init__(self, items: pd.DataFrame) -> None:
        self.items, self.title = items, title_column(items)
        shown = [name for name in items if _SHOWN.fullmatch(key(name)) and not _QUALIFIED.search(name)]
        flags = [name for name in items if key(name) == "instock" and items[name].dropna().isin([True, False]).all()]
        self.public = ["item_id", *filter(None, [self.title]), *shown, *flags]

    @cached_property
    def titles(self) -> ConditionIndex:
        """The titles as answers have them. Cleaning a million would take seconds, so the plain ones are skipped."""
        cells = self.items[self.title]
        titles = cells.astype(TEXT)
        marked = titles.str.contains(r"[<&\[]|\s\s|[^\S ]|^\s|\s$|\.0$|\xa0", na=False)
        return ConditionIndex(titles.mask(marked, cells[marked].map(cell_text)).to_frame(TITLE))


_names: WeakKeyDictionary[Predictor, _Names] = WeakKeyDictionary()


class VisibleColumns:
    """Filters, groups and cells by the names that one caller may use.

    Args:
        public: For a caller without the API key, the columns that the shop has made public beside the usual ones.
    """

    def __init__(self, predictor: Predictor, public: Sequence[str] | None = None) -> None:
        self._predictor, self._public = predictor, public

    @cached_property
    def names(self) -> list[str]:
        """The columns that exist for this caller."""
        names = [*self._predictor.model.items]
        names += [LAST_EVENT] * (key(LAST_EVENT) not in map(key, names))
        if self._public is not None:
            names = [name for name in names if name in self._known.public or name in self._public]
        return names + [TITLE] * (self.title is not None and TITLE not in names and key(self.title) != TITLE)

    @property
    def title(self) -> str | None:
        """The column that gives answers their titles."""
        return self._known.title

    def find(self, name: object) -> str:
        """Return a column's own name.

        Raises:
            TrieRecError: There is no such column for this caller.
        """
        if self._public is None:
            return find_column(str(name), self.names, "the catalogue")
        try:
            return find_column(str(name), self.names, "the public catalogue")
        except TrieRecError as error:
            raise TrieRecError(f"{error} The server's --public-column makes another one public.") from None

    def matches(self, where: Any) -> np.ndarray:
        """Mark the items that meet all conditions."""
        catalogue = self._predictor.catalogue
        if not isinstance(where, Mapping) or not where:
            return catalogue.matches(where)
        passed = np.ones(len(self._predictor.model.active), dtype=bool)
        for name, condition in zip(map(self.find, where), where.values(), strict=True):
            is_title = self._is_title(name)
            passed &= (
                self._known.titles.matches({TITLE: condition}) if is_title else catalogue.matches({name: condition})
            )
        return passed

    def groups(self, name: object) -> Groups:
        """Return which items have the same value in a column."""
        name = self.find(name)
        return self._known.titles.groups(TITLE) if self._is_title(name) else self._predictor.catalogue.groups(name)

    def cells(self, name: str, items: np.ndarray) -> pd.Series:
        """Return some items' values in a column that `find` has named."""
        return self._predictor.catalogue.cells(str(self.title) if self._is_title(name) else name, items)

    @cached_property
    def _known(self) -> _Names:
        if self._predictor not in _names or _names[self._predictor].items is not self._predictor.model.items:
            _names[self._predictor] = _Names(self._predictor.model.items)
        return _names[self._predictor]

    def _is_title(self, name: str) -> bool:
        return self.title is not None and (name == TITLE or (name == self.title and key(name) == TITLE))
