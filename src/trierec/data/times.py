"""Times as Unix seconds, from numbers and from dates however they are spelled."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype, is_timedelta64_dtype
from pandas.tseries.api import guess_datetime_format

from trierec.config.reading import TIME_UNITS
from trierec.data.cells import is_missing_word, is_text, parse_numbers, tidy
from trierec.data.columns import key
from trierec.errors import TrieRecError

_EXCEL_DAY_OF_1970 = 25569
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR_LAST = r"^([0-9]{1,2})([./ -]) ?([0-9]{1,2})[./, -] ?([0-9]{4}|[0-9]{2})(?:,?[ T]+(.*))?$"
# The general parser fills in what is absent from today's date, so it sees only text with a whole date in it.
_WHOLE_DATE = r"(?i)^[0-9]{4}\D+[0-9]{1,2}\D+[0-9]|[0-9]\W*[a-z]{3,}\W*[0-9]{2}|[a-z]{3}\W+[0-9]{1,2}\D+[0-9]{2}"
_CURE = "Correct it, or give the format, as in --set 'data.time_format=%d/%m/%Y %H:%M'."


def to_seconds(column: pd.Series, time_format: str | None = None) -> np.ndarray:
    """Return times as float64 Unix seconds, with NaN for missing ones. A time without a zone is taken as UTC.

    Args:
        column: Numbers, dates or text. Its index counts the table's rows from 0, for messages.
        time_format: As in `ReadingSettings`.

    Raises:
        TrieRecError: A value is not a time, or day and month cannot be told apart.
    """
    column = tidy(column)
    if is_datetime64_any_dtype(column):
        return _since_1970(column)
    if is_timedelta64_dtype(column):
        return column.dt.total_seconds().to_numpy()
    if is_numeric_dtype(column) and not is_bool_dtype(column):
        if "%" not in (time_format or ""):
            return _from_numbers(column.to_numpy("float64", na_value=np.nan), time_format, str(column.name))
        column = column.convert_dtypes()
    if is_text(column) and "%" not in (time_format or "") and (plain := _from_plain_iso(column)) is not None:
        return plain
    codes, distinct = pd.factorize(column if is_text(column) else column.astype("str"))
    text = pd.Series(distinct, dtype="str", name=column.name).str.replace("[\\s\u00a0\u202f]+", " ", regex=True)
    text = text[~(is_missing_word(text) | text.str.startswith("0000-00-00"))].str.strip()
    seconds = _from_text(text, time_format)
    if (unread := seconds.isna()).any():
        code = unread.idxmax()
        raise TrieRecError(
            f"{text[code][:60]!r} in column {column.name!r}, data row {column.index[np.argmax(codes == code)] + 1}, is "
            f"not a time{f' in the format {time_format}' if time_format else ''}.\n{_CURE}"
        )
    return seconds.reindex(range(len(distinct) + 1)).to_numpy()[codes]


def _from_plain_iso(text: pd.Series) -> np.ndarray | None:
    """Read the commonest spelling, 2024-01-31 12:00:00, at Arrow's speed. Return None if any cell has another."""
    try:
        stamps = pa.array(text).cast(pa.timestamp("us"))
    except pa.ArrowInvalid:
        return None
    return _since_1970(stamps.to_pandas())


def _since_1970(times: pd.Series) -> np.ndarray:
    stamps = pd.to_datetime(times, utc=True, cache=False).dt.tz_localize(None).to_numpy().astype("datetime64[us]")
    return np.where(np.isnat(stamps), np.nan, stamps.view(np.int64) / 1e6)


def _from_numbers(values: np.ndarray, time_format: str | None, name: str) -> np.ndarray:
    values = np.where(np.isfinite(values), values, np.nan)
    if time_format in TIME_UNITS:
        return values / TIME_UNITS[time_format]
    if np.isnan(values).all():
        return values
    low, high = np.nanmin(values), np.nanmax(values)
    if time_format == "excel" or ("date" in key(name) and low >= 20_000 and high < 80_000):
        return np.round((values - _EXCEL_DAY_OF_1970) * 86400)
    for digits, pattern in _COMPACT.items():
        if low >= 1950 * 10 ** (digits - 4) and high < 2100 * 10 ** (digits - 4):
            codes, distinct = pd.factorize(values)
            seconds = _parse(pd.Series(distinct.astype(np.int64)).astype("str"), pattern)
            if seconds.notna().all():
                return np.append(seconds, np.nan)[codes]
    # From 1973 to the year 5000, the size of a Unix time gives its unit away.
    while (large := values >= 1e11).any():
        values[large] /= 1000
    return values


def _from_text(text: pd.Series, time_format: str | None) -> pd.Series:
    if time_format and "%" in time_format:
        try:
            return _parse(text, time_format)
        except (ValueError, re.error) as error:
            raise TrieRecError(f"data.time_format is not a strptime format: {error}.") from None
    if (rounded := text.str.fullmatch(r"[0-9][.,][0-9]{1,5}E\+(?:09|1[0-9])")).any():
        raise TrieRecError(
            f"{text[rounded].iloc[0]!r} in column {text.name!r} is a time that a spreadsheet has rounded. "
            "Export the file again with all its digits."
        )
    numbers = text.where(text.str.fullmatch(r"-?[0-9]+(?:\.[0-9]*)?(?:[eE]\+?[0-9]+)?")).astype("float64")
    grouped = numbers.isna() & text.str.fullmatch(r"[0-9][0-9,.' ]*")
    numbers = numbers.fillna(parse_numbers(text[grouped], "," if text[grouped].str.count(",").eq(1).all() else None))
    seconds = pd.Series(_from_numbers(numbers.to_numpy(), time_format, str(text.name)), index=text.index)
    dates = text[numbers.isna()]
    if dates.empty:
        return seconds
    # Among dates, a small number is a slip and no position.
    seconds = seconds.where(seconds >= 1e8)
    seconds = seconds.fillna(_parse(dates[dates.str.match(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}")], "ISO8601"))
    dates = _year_first(dates[seconds[dates.index].isna()], time_format)
    # The general parser reads GMT+2 as POSIX does, two hours west; people mean east.
    dates = dates[dates.str.contains(_WHOLE_DATE)].str.replace(r"(?:GMT|UTC) ?([+-][0-9])", r"\1", regex=True)
    dates = dates.str.replace(r" \([A-Za-z ]+\)$", "", regex=True)
    if not dates.empty:
        with warnings.catch_warnings(action="ignore"):
            # One format is a hundred times faster than the general parser, which gets only what is left.
            if pattern := guess_datetime_format(dates.iloc[0]):
                seconds = seconds.fillna(_parse(dates, pattern.replace("%Y-%d-%m", "%Y-%m-%d")))
            seconds = seconds.fillna(_parse(dates[seconds[dates.index].isna()], "mixed"))
    return seconds


def _parse(text: pd.Series, pattern: str) -> pd.Series:
    return pd.Series(_since_1970(pd.to_datetime(text, format=pattern, errors="coerce", utc=True)), index=text.index)


def _year_first(dates: pd.Series, time_format: str | None) -> pd.Series:
    """Respell dates such as 31/01/2024 as 2024-01-31, with one order of day and month for the whole column."""
    parts = dates[dates.str.match(_YEAR_LAST)].str.extract(_YEAR_LAST)
    if parts.empty:
        return dates
    first, second, year = (parts[each].astype("int64") for each in (0, 2, 3))
    if time_format in ("day-first", "month-first"):
        day_first = time_format == "day-first"
    elif (first > 12).any() and (second > 12).any():
        raise TrieRecError(
            f"Column {dates.name!r} has the day first in {dates[(first > 12).idxmax()]!r} and the month first in "
            f"{dates[(second > 12).idxmax()]!r}. Write all dates one way."
        )
    elif (first > 12).any() or (second > 12).any():
        day_first = bool((first > 12).any())
    elif (parts[1] == ".").all() or (first == second).all():
        day_first = True
    else:
        raise TrieRecError(
            f"{dates[(first != second).idxmax()]!r} in column {dates.name!r} could have the day or the month first. "
            "Say which with --set data.time_format=day-first or month-first."
        )
    day, month = (parts[0], parts[2]) if day_first else (parts[2], parts[0])
    year = year.where(year >= 100, year + np.where(year < 69, 2000, 1900))
    respelled = year.astype("str") + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + " " + parts[4].fillna("")
    valid = month.astype("int64") <= 12
    return respelled.str.strip().where(valid, "").reindex(dates.index).fillna(dates)
