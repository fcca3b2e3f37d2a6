"""Times as Unix seconds. pandas parses them; the unit of a number and the order of a date are settled here."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_datetime64_any_dtype, is_timedelta64_dtype
from pandas.tseries.api import guess_datetime_format

from trierec.config.reading import TIME_UNITS, ReadingSettings
from trierec.data.cells import is_missing_word, is_text, parse_numbers, tidy
from trierec.data.columns import key
from trierec.data.frames import TEXT
from trierec.data.ids import id_text
from trierec.errors import TrieRecError

DAY = 86400
_EPOCH, _EXCEL_DAY_OF_1970 = datetime(1970, 1, 1), 25569
_QUARTER_HOUR = 900
# From 1985 to 2286. Numbers of these sizes are Unix seconds and milliseconds, and can be nothing else.
_SECONDS, _MILLISECONDS = (5e8, 1e10), (5e11, 1e13)
_ISO = re.compile(
    r"[12]\d{3}-\d\d-\d\d(?:[T ][012]\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[+-][01]\d:?[0-5]\d)?)?", re.ASCII
)
_OFFSET = r"[:T][0-9]{2}[0-9:.]*(?: ?[APap][Mm])? ?(?:Z|([+-])([0-9]{1,2}):?([0-9]{2})?)"
# Arrow reads a column that is all ISO times or all whole numbers many times faster than pandas does.
_PLAIN_KINDS = (pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.int64())
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_THREE_NUMBERS = r"^([0-9]{1,2})[./ -] ?([0-9]{1,2})[./, -] ?([0-9]{4}|[0-9]{2})(?:,?[ T]+(.*))?$"
_ORDERS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
# The general parser fills in what is absent from today's date, so it sees only text with a whole date in it.
_WHOLE_DATE = r"(?i)^[0-9]{4}\D+[0-9]{1,2}\D+[0-9]|[0-9]\W*[a-z]{3,}\W*[0-9]{2}|[a-z]{3}\W+[0-9]{1,2}\D+[0-9]{2}"
# No library reads these. IST is left out, since it is India's, Ireland's and Israel's.
# pandas 2 drops the name of a zone that it does not know, and reads the time as UTC.
_ZONED = r":[0-9]{2}(?:\.[0-9]+)?(?: ?[AP]M)? (?:[A-Z]{3,5}|[A-Z]T)(?: [0-9]{4})?$"
_ZONES = {"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2}
_ZONES |= {"EEST": 3, "MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_ZONES |= {"BRT": -3, "EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}


def read_time(value: object, settings: ReadingSettings) -> float:
    """Return a number, a date or the text of one as Unix seconds, as `to_seconds` reads a column of that one cell.

    Raises:
        TrieRecError: It is not one time.
    """
    form = settings.time_format or ""
    if "%" not in form and type(value) is str:
        if _ISO.fullmatch(value):
            with suppress(ValueError):
                value = datetime.fromisoformat(value)
        elif len(value) in (10, 13) and value.isascii() and value.isdigit():
            value = int(value)
    if type(value) is datetime:
        seconds = (value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH.replace(tzinfo=UTC)).total_seconds()
        return seconds if value.tzinfo else seconds - _offset(seconds // _QUARTER_HOUR, settings.time_zone)
    if isinstance(value, int | float) and "%" not in form:
        if _SECONDS[0] <= value < _SECONDS[1]:
            return float(value)
        if _MILLISECONDS[0] <= value < _MILLISECONDS[1] and form not in TIME_UNITS:
            return value / 1e3
    is_one = isinstance(value, str | date | int | float | np.number | np.datetime64) and not isinstance(value, bool)
    with suppress(OverflowError, UnicodeError):
        if is_one and np.isfinite(seconds := _one_cell(value, settings.time_format, settings.time_zone)):
            return seconds
    raise TrieRecError(f"{value!r:.60} is not a time. Give one such as '2026-03-01T12:00:00Z', or Unix seconds.")


@lru_cache(4096, typed=True)
def _one_cell(value: object, time_format: str | None, zone: str) -> float:
    return float(to_seconds(pd.Series([value], name="timestamp"), time_format, zone=zone)[0])


def utc_offset(value: object) -> float | None:
    """Return the seconds by which the zone that a time names is ahead of UTC, or None if it names none."""
    if isinstance(value, datetime):
        return None if (offset := value.utcoffset()) is None else offset.total_seconds()
    if not isinstance(value, str) or not (found := re.search(_OFFSET, _with_offset(value))):
        return None
    return (-1 if found[1] == "-" else 1) * (3600.0 * int(found[2] or 0) + 60 * int(found[3] or 0))


def _with_offset(text: str) -> str:
    if _ISO.fullmatch(text):
        return text
    # An offset says more than a name beside it. The general parser reads GMT+2 as POSIX does, two hours west.
    text = re.sub(r" \([A-Za-z ]+\)$|([+-][0-9]{2}:?[0-9]{2}) [A-Z]{3,5}$|(?:GMT|UTC) ?([+-][0-9])", r"\1\2", text)
    return re.sub(r" ([A-Z]{3,4})\b", lambda name: f" {_ZONES[name[1]]:+03}00" if name[1] in _ZONES else name[0], text)


@lru_cache(4096)
def _offset(quarter: float, zone: str) -> float:
    """Return a zone's offset at a quarter of an hour on its clocks. An hour that occurs twice is the first."""
    with suppress(OverflowError, ValueError):
        if zone != "UTC" and (offset := ZoneInfo(zone).utcoffset(_EPOCH + timedelta(0, quarter * _QUARTER_HOUR))):
            return offset.total_seconds()
    return 0.0


def _from_local(seconds: Any, zone: str) -> Any:
    if zone == "UTC":
        return seconds
    codes, quarters = pd.factorize(seconds // _QUARTER_HOUR)
    return seconds - np.array([*(_offset(each, zone) for each in quarters), 0.0])[codes]


def to_seconds(
    column: pd.Series, time_format: str | None = None, found: list[str] | None = None, zone: str = "UTC"
) -> np.ndarray:
    """Return times as float64 Unix seconds, with NaN for missing ones. All numbers of a column have one unit.

    Args:
        column: Numbers, dates or text. Its index counts the table's rows from 0, for messages.
        time_format: As in `ReadingSettings`. It settles only what could be read in several ways.
        found: Gets the order, or `excel`, if the column was read so.
        zone: The zone of the times that name none.

    Raises:
        TrieRecError: A value is not a time or has lost digits, or day and month cannot be told apart.
    """
    column, found, patterned = tidy(column), [] if found is None else found, "%" in (time_format or "")
    for kind in _PLAIN_KINDS if is_text(column) and not patterned else ():
        with suppress(pa.ArrowInvalid):
            pa.array(column.head(100)).cast(kind)  # A cast that fails is slow, so a few cells try it first.
            column = pa.array(column).cast(kind).to_pandas().rename(column.name)
            break
    if is_datetime64_any_dtype(column):
        return _from_local(_since_1970(column), "UTC" if column.dt.tz else zone)
    if is_timedelta64_dtype(column):
        return column.dt.total_seconds().to_numpy()
    if column.dtype.kind in "iuf" and not patterned:
        values, narrow = column.to_numpy("float64", na_value=np.nan), str(column.dtype).lower() == "float32"
        return _from_numbers(values, time_format, str(column.name), found, zone, rounded=narrow)
    codes, distinct = pd.factorize(column if is_text(column) else column.map(id_text, na_action="ignore"))
    text = pd.Series(distinct, dtype=TEXT, name=column.name).str.replace("[\\s\u00a0\u202f]+", " ", regex=True)
    text = text[~(is_missing_word(text) | text.str.startswith("0000-00-00"))].str.strip()
    seconds, rest = pd.Series(np.nan, text.index), text
    if patterned:
        seconds = _from_local(_parse(text, str(time_format)), "UTC" if "%z" in str(time_format).lower() else zone)
        # Live events come in ISO 8601 or as Unix times, however the log was written.
        rest = text[seconds.isna() & text.str.match(r"[0-9]{4}(?:-[0-9]{2}-[0-9]{2}(?:$|[T ])|[0-9]{6})")]
    seconds = seconds.fillna(_from_text(rest, time_format, found, zone))
    if (unread := seconds.isna()).any():
        code = unread.idxmax()
        raise TrieRecError(
            f"{text[code][:60]!r} in column {column.name!r}, data row {column.index[np.argmax(codes == code)] + 1}, is "
            f"not a time{f' in the format {time_format}' if time_format else ''}.\n"
            "Correct it, or give the format, as in --set 'data.time_format=%d/%m/%Y %H:%M'."
        )
    return seconds.reindex(range(len(distinct) + 1)).to_numpy()[codes]


def _since_1970(times: pd.Series) -> np.ndarray:
    stamps = pd.DatetimeIndex(times).as_unit("us")
    return np.where(stamps.isna(), np.nan, stamps.asi8 / 1e6)


def _parse(text: pd.Series, pattern: str) -> pd.Series:
    try:
        return pd.Series(_since_1970(pd.to_datetime(text, format=pattern, errors="coerce", utc=True)), text.index)
    except (ValueError, re.error) as error:
        raise TrieRecError(f"Cannot read column {text.name!r} ({error}). Check data.time_format.") from None


def _from_numbers(
    values: np.ndarray, form: str | None, name: str, found: list[str], zone: str, *, rounded: bool
) -> np.ndarray:
    """Scale numbers to seconds. If `rounded`, they have only the seven or so digits of a float32."""
    if not (finite := np.isfinite(values)).any():
        return np.full(len(values), np.nan)
    values = values if finite.all() else np.where(finite, values, np.nan)
    low, middle, high = np.nanmin(values), np.nanquantile(values, 0.5, method="lower"), np.nanmax(values)
    if form in TIME_UNITS:
        return values / (1 if _SECONDS[0] <= middle < _SECONDS[1] else TIME_UNITS[str(form)])
    days = form == "excel" and high < 1e6
    if low >= 20_000 and high < 80_000:
        # Numbers that count the events pass through this range too, but they are whole and seldom repeat.
        days |= "date" in key(name) or (values % 1 > 0).any() or (low > 36_525 and 2 * len(set(values)) <= len(values))
    if rounded and (values % 1 > 0 if days else (values > 2**24) & (values % DAY > 0)).any():
        raise TrieRecError(
            f"Column {name!r} holds times such as {high:.7g} that float32 or a spreadsheet has rounded, so events tie. "
            "Export it with all its digits, or accept the ties with --set data.time_format=seconds or order."
        )
    if days:
        found.append("excel")
        return _from_local(np.round((values - _EXCEL_DAY_OF_1970) * DAY), zone)
    for digits, pattern in _COMPACT.items():
        if 1950 * 10 ** (digits - 4) <= middle < 2100 * 10 ** (digits - 4):
            codes, distinct = pd.factorize(values)
            seconds = np.append(_parse(pd.Series(distinct).map("{:.0f}".format), pattern), np.nan)[codes]
            if np.isfinite(seconds).sum() >= 0.9 * finite.sum():
                return _from_local(seconds, zone)
    # From 1973 to the year 5000, the size of a Unix time gives its unit away.
    unit = next((each for each in TIME_UNITS.values() if middle < 1e11 * each), TIME_UNITS["nanoseconds"])
    # Among Unix times, a 0 or a number in a larger unit tells no time.
    return np.where(values < 1e7 * unit, np.nan, values / unit) if middle >= _SECONDS[0] * unit else values / unit


def _from_text(text: pd.Series, form: str | None, found: list[str], zone: str) -> pd.Series:
    numbers = text.where(text.str.fullmatch(r"-?[0-9]+(?:\.[0-9]*)?(?:[eE]\+?[0-9]+)?")).astype("float64")
    grouped = text[numbers.isna() & text.str.fullmatch(r"[0-9][0-9,.' ]*(?:E\+[0-9]+)?")]
    numbers = numbers.fillna(parse_numbers(grouped, "," if grouped.str.count(",").eq(1).all() else None))
    rounded = text.str.fullmatch(r"[0-9](?:[.,][0-9]{1,7})?[eE]\+[0-9]+").mean() > 0.5
    rounded |= text.str.fullmatch(r"[0-9][.,][0-9]{1,5}E\+(?:09|1[0-9])").any()
    values = _from_numbers(numbers.to_numpy(), form, str(text.name), found, zone, rounded=rounded)
    seconds = pd.Series(values, text.index)
    if (dates := text[numbers.isna()]).empty:
        return seconds
    # Among dates, a small number is a slip and no position.
    seconds = seconds.where(seconds >= 1e8)
    named = dates[dates.str.contains(r"[A-Z]{3}|\)$")].map(_with_offset)
    dates = _in_iso_order(dates.mask(dates.index.isin(named.index), named), form, found)
    local = dates.index[:0] if zone == "UTC" else dates.index[dates.str.count(_OFFSET) == 0]
    seconds = seconds.fillna(_parse(dates[dates.str.match(r"[0-9]{4}-?[0-9]{2}-?[0-9]{2}")], "ISO8601"))
    if len(dates := dates[seconds[dates.index].isna() & dates.str.contains(_WHOLE_DATE) & ~dates.str.contains(_ZONED)]):
        with warnings.catch_warnings(action="ignore"):
            # One format is a hundred times faster than the general parser, which gets only what is left.
            for pattern in ((guess_datetime_format(dates.iloc[0]) or "mixed").replace("-%d-%m", "-%m-%d"), "mixed"):
                seconds = seconds.fillna(_parse(dates[seconds[dates.index].isna()], pattern))
    seconds[local] = _from_local(seconds[local], zone)
    return seconds


def _in_iso_order(dates: pd.Series, form: str | None, found: list[str]) -> pd.Series:
    """Respell dates such as 31/01/2024 as 2024-01-31, with one order for the whole column."""
    if (short := dates[dates.str.match(_THREE_NUMBERS)]).empty:
        return dates
    *parts, clock = (short.str.replace(_THREE_NUMBERS, f"\\{group}", regex=True) for group in range(1, 5))
    first, second, third = numbers = [part.astype("int64") for part in parts]
    orders = [
        name for name, (_, month, day) in _ORDERS.items() if numbers[month].max() <= 12 and numbers[day].max() < 32
    ]
    if (parts[0].str.len() < 2).any():
        orders = [name for name in orders if name != "year-first"]
    if form not in orders and "year-first" in orders and len(orders) > 1:
        # A log has few years and many days. Dates with dots begin with the day.
        if third.nunique() >= max(7, 3 * first.nunique()):
            orders = ["year-first"]
        elif first.nunique() >= 3 * third.nunique() or short.str.match(r"[0-9]+\.").all() or first.equals(third):
            orders.remove("year-first")
    if orders == ["day-first", "month-first"] and form not in orders and short.str.match(r"[0-9]+\.").all():
        orders = ["day-first"]
    if not orders:
        raise TrieRecError(
            f"No one order of day and month fits both {short[first.idxmax()]!r} and {short[second.idxmax()]!r} in "
            f"column {dates.name!r}. Write all dates one way."
        )
    if form in orders or len(orders) == 1:
        found.append(order := form if form in orders else orders[0])
    elif (order := orders[0]) and ("year-first" in orders or not first.equals(second)):
        raise TrieRecError(
            f"{short[(first != second).idxmax()]!r} in column {dates.name!r} can be read in several orders. "
            f"Say which with --set data.time_format={' or '.join(orders)}."
        )
    year, month, day = (parts[place].str.zfill(2) for place in _ORDERS[order])
    year = year.where(year.str.len() == 4, ("20" + year).where(year < "69", "19" + year))
    return (year + "-" + month + "-" + day + " " + clock).str.strip().reindex(dates.index).fillna(dates)
