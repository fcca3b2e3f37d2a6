"""Settings that turn a log into sequences."""

from typing import Literal

from pydantic import Field, PositiveInt

from trierec.config.reading import ReadingSettings

Role = Literal["purchase", "interest", "shown", "negative", "neutral"]


class DataSettings(ReadingSettings):
    """From a log to the sequences that are trained and tested on."""

    k_core: PositiveInt = 1
    """Drop users and items with fewer events than this, until none is left to drop."""

    keep_last: PositiveInt | None = None
    """Cut each user's sequence to its newest events, after the k-core and before the split."""

    split: Literal["leave-one-out", "time"] | None = None
    """Hold out the end of each user's sequence, or the end of the whole log. Unset, it is by time if the log has real
    times and enough events to replay."""

    time_share: float = Field(default=0.1, gt=0, lt=0.5)
    """With a split by time, the share of events in the test period; validation gets as many again.
    Unless you set `split`, each has at most 250,000 events."""

    baskets: bool | None = None
    """Treat a user's events at one timestamp as a basket, predicted whole. Unset, it follows the log."""

    shuffle_ties: bool = False
    """Put events at one timestamp in a random order, in place of the order of the file."""

    exclude_seen: bool | None = None
    """Leave a user's past items out of recommendations. Unset, they are left out unless users repeat."""

    real_times: bool | None = None
    """Whether timestamps are moments in time, and not just an order. Unset, it follows the log."""

    buckets: dict[str, list[float]] | None = None
    """Where context columns and attributes with many numbers are cut, such as {"age": [25, 40, 60]}. Unset, at their
    quantiles."""

    event_types: list[str] | None = Field(default=None, max_length=100)
    """The names in the log's event column. Unset, they are those found, the most frequent first."""

    event_roles: dict[str, Role] = Field(default_factory=dict)
    """What each type of event means, such as {"4": "purchase"}, where its name does not say so or says otherwise."""

    target_events: list[str] | None = Field(default=None, min_length=1)
    """The types of event to predict, such as ["purchase"]. Unset, every purchase and interest."""

    seen_events: list[str] | None = None
    """The types of event after which an item counts as seen, for exclude_seen. Unset, all do."""

    negative_events: list[str] | None = None
    """The types of event after which an item is never recommended to that user. Unset, their roles say."""
