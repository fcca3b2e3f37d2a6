"""How a user's files are read."""

from typing import Any, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import Field, field_validator

from trierec.config.section import Section

TIME_UNITS = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
TIME_FORMATS = (*TIME_UNITS, "day-first", "month-first", "year-first", "excel", "order")
PLACEHOLDERS = (
    *("(not set)", "not set", "(none)", "(null)", "null", "none", "nil", "nan", "n/a", "#n/a", "<na>", "\\n", "-"),
    *("undefined", "unknown", "(unknown)", "guest", "anonymous", "00000000-0000-0000-0000-000000000000"),
)

MOST_TOKENS = 32
"""The most context columns, and the most attributes."""

Withholding = Literal["fee", "draft", "archived", "unpublished", "out of stock"]


class ReadingSettings(Section):
    """Which columns, rows and items of the user's files count, and how to read what is ambiguous."""

    platform: str | None = None
    """The shop system or analytics tool that wrote the log, such as shopify or segment, or usual for none. Unset, the
    columns tell."""

    user_column: str | None = None
    """The log's column of user IDs. Unset, a usual name such as userId or CustomerID is recognised."""

    item_column: str | None = None
    """The column of item IDs. Unset, a usual name such as StockCode, asin or movieId is recognised."""

    catalogue_id_column: str | None = None
    """The catalogue's column of item IDs, where the log calls it something else. Unset, it is `item_column` or the
    column with a usual name that holds the log's items."""

    title_column: str | None = None
    """The column that names an item, in the catalogue or else in the log. It is called `title` from then on."""

    time_column: str | None = None
    """The log's column of times. Unset, a usual name such as InvoiceDate or unixReviewTime is recognised."""

    clock_column: str | None = None
    """The log's column of times of day, or of milliseconds, that are added to the dates of `time_column`."""

    event_column: str | None = None
    """The log's column of event types, such as view and purchase. Unset, a usual name such as event_type is used."""

    order_column: str | None = None
    """The log's column of orders, sessions or anonymous IDs, for guests. Unset, a usual name such as InvoiceNo is
    recognised."""

    guests: bool = True
    """Make a user of each order or session whose rows have no user. Otherwise those rows are dropped."""

    quantity_column: str | None = None
    """The log's column of quantities, for returns. Unset, a usual name such as Quantity or qty is recognised."""

    cancel_returns: bool = True
    """Take a row with a negative quantity for a return, and drop the sales that were returned in full. It does not
    apply to a log with event types."""

    cancelled_orders: dict[str, list[str]] | None = None
    """The statuses, by column, of orders that are no purchases, such as {"Status": ["refunded"]}; "*" is any value.
    Unset, they are the usual ones and the platform's."""

    rating_column: str | None = None
    """The log's column of ratings. Unset, a usual name such as rating or stars is recognised."""

    query_column: str | None = None
    """The log's column of the words that led to each event. Unset, query or search_term is recognised."""

    context_columns: list[str] = Field(default_factory=list, max_length=MOST_TOKENS)
    """The log's columns that a request knows before any item is chosen, such as ["device", "country"]."""

    check_context: bool = True
    """Refuse a context column that gives the event's item away."""

    attribute_columns: list[str] | None = Field(default=None, max_length=MOST_TOKENS)
    """The columns of the table of users that the model reads. Unset, all whose values users share."""

    poor_ratings: bool = True
    """Give a rating in the lowest two fifths of its scale the event type `poor rating`, which bars the item."""

    rating_scale: list[float] | None = Field(default=None, min_length=2, max_length=2)
    """The lowest and the highest rating. Unset, it follows the log, or is [1, 5] if the log has no ratings."""

    keep_equal_rows: bool | None = None
    """Count rows that are equal in every column as separate events. Unset, they are in a log with dates only, except
    where an export was pasted twice."""

    time_format: str | None = None
    """How times are written: seconds, milliseconds, microseconds, nanoseconds, day-first, month-first, year-first,
    excel (days), or a strptime format; order takes the order of the rows instead. Unset, it is inferred where that is
    safe."""

    time_zone: str = "UTC"
    """The zone of times that name none, such as Europe/Paris."""

    row_rules: dict[str, Any] = Field(default_factory=dict)
    """Conditions that a row of the log must meet, such as {"Quantity": {"gt": 0}}."""

    item_rules: dict[str, Any] = Field(default_factory=dict)
    """Conditions on the catalogue that an item must meet, such as {"item_id": {"not_in": ["POST"]}}."""

    withhold: list[Withholding] = Field(default_factory=lambda: list(get_args(Withholding)))
    """The kinds of item that are learned from but never recommended: fee, draft, archived, unpublished and out of
    stock. The catalogue's cells say which items they are."""

    fee_items: list[str | int] | None = None
    """The IDs of the items that are fees, such as postage. Unset, they are those whose title or ID leaves no doubt."""

    item_columns: list[str] | None = None
    """The log's columns that describe the item, used when there is no catalogue. Unset, usual names are recognised."""

    placeholder_ids: list[str] = Field(default_factory=lambda: list(PLACEHOLDERS))
    """What exports write in place of a missing ID, in any letter case. Rows with such a user or item are dropped."""

    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers in text files. Needed only where all of a column reads both ways, as 1,234 does."""

    column_names: list[str] | None = None
    """The names of the log's columns, in order, for a text file or sheet that has no header."""

    sheet: str | None = None
    """The sheet that holds the log, in a workbook with several."""

    item_sheet: str | None = None
    """The sheet that holds the catalogue, in a workbook with several."""

    @property
    def token_columns(self) -> list[str]:
        """The columns whose values a model reads as tokens: those of the context, and then the users' attributes."""
        return [*self.context_columns, *(self.attribute_columns or ())]

    @field_validator("rating_scale")
    @classmethod
    def _is_rising(cls, value: list[float] | None) -> list[float] | None:
        if value is not None and value[0] >= value[1]:
            raise ValueError("give the lowest rating and then the highest, such as [1, 5]")
        return value

    @field_validator("time_zone")
    @classmethod
    def _is_known_zone(cls, value: str) -> str:
        try:
            return value if value == "UTC" else ZoneInfo(value).key
        except (LookupError, ValueError, OSError):
            raise ValueError("use a name from the IANA database, such as Europe/Paris or America/New_York") from None

    @field_validator("time_format")
    @classmethod
    def _is_known_format(cls, value: str | None) -> str | None:
        if value is not None and value not in TIME_FORMATS and "%" not in value:
            raise ValueError(f"use {', '.join(TIME_FORMATS)}, or a strptime format such as %d/%m/%Y")
        return value
