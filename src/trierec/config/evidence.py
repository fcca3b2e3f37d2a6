"""Settings for what is counted or compared rather than learned. They are saved with a model, as all settings are."""

from typing import Literal, get_args

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from trierec.config.section import Section

Source = Literal["cooccurrence", "content", "trends", "votes", "context"]


class EvidenceSettings(Section):
    """What is counted or compared, and the small network that weighs it against the other scorers."""

    sources: list[Source] = Field(default=list(get_args(Source)))
    """The kinds of evidence, as far as the data has them. ensemble.habits adds the user's own past."""

    candidates: int = Field(default=40, ge=1, le=1000)
    """The items that co-occurrence puts forward. Repeats put forward twice as many, and each kind of vote 3/4."""

    trending: int = Field(default=20, ge=1, le=100)
    """The items that each scale of the trends puts forward."""

    half_lives: list[PositiveFloat] = Field(default=[10, 50, 250, 1500, 20_000], min_length=1, max_length=16)
    """The scales of the trends: after this many later events, an event counts half."""

    rest_factor: float = Field(default=0.1, gt=0, le=1)
    """The factor on the probability of an item that is no candidate. The generator overrates the best of those."""

    width: int = Field(default=64, ge=2, le=4096)
    """The width of the weighting network."""

    epochs: PositiveFloat = 5
    """Its passes over its examples."""

    replayed_events: PositiveInt = 36_000
    """Where the log has real times, it also learns from this many requests replayed as a server would have got them."""

    history: int = Field(default=20, ge=1, le=1000)
    """The newest items of a history whose neighbours count."""

    distinct: bool = True
    """Take those items once each, however often the history has them."""

    age_decay: float = Field(default=0.7, gt=0, le=1)
    """In co-occurrence, the weight of a history's item is multiplied by this for each later event."""

    reach: int = Field(default=10, ge=1, le=100)
    """Two events of a user co-occur if they are at most this many events apart."""

    gap_decay: float = Field(default=0.8, gt=0, le=1)
    """The weight of such a pair is multiplied by this for each event between the two."""

    content_temperature: float = Field(default=0.2, ge=0.02)
    """Content similarities are divided by this. The lower it is, the more only close neighbours count."""

    content_neighbours: int = Field(default=20, ge=1, le=1000)
    """The most similar items that each item of a history puts forward."""


class CountingSettings(Section):
    """The baselines `cooccurrence` and `habit`."""

    backward: NonNegativeFloat = 0.5
    """The weight of a pair in reverse order."""

    neighbours: PositiveInt = 200
    """The strongest pairs that are kept for each item."""

    pair_floor: PositiveFloat = 0.01
    """Co-occurrence is divided by this before its logarithm is taken."""

    habit_floor: PositiveFloat = 0.1
    """The same for the strength of a habit."""

    forgetting: NonNegativeFloat = 0.8
    """A past event's weight in a habit is one over the number of visits since, to this power."""


class ColdStartSettings(Section):
    """Items that have content but no events yet."""

    neighbours: int = Field(default=3, ge=1, le=100)
    """The most similar trained items, whose scores stand in for those of a cold item."""

    share: NonNegativeFloat = 0.6
    """Cold items get this many times their share of the catalogue as their share of the top-10 places."""

    least_share: float = Field(default=0.002, ge=0, le=1)
    """The smallest share of those places that they get."""

    most_share: float = Field(default=0.1, ge=0, le=1)
    """The largest share. With 0, cold items get no help."""
