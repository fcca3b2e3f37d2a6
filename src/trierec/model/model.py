"""Everything that answers a request: what training gave, and what has been read of the record."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from trierec.config.settings import Settings
from trierec.data import disk
from trierec.data.event_types import EventTypes
from trierec.data.frames import TEXT
from trierec.data.sequences import Sequences
from trierec.data.splits import Split
from trierec.errors import TrieRecError
from trierec.evidence.trends import recent_shares
from trierec.model.histories import Histories
from trierec.model.trial import Trial
from trierec.ranking.ensemble import Ensemble
from trierec.record.stock import Status, Stock
from trierec.scorers.timeline import Counted

SEVERAL_USERS = 3
"""An item that nothing lists or describes is offered once this many users have had it."""

SEVERAL_BY_ID_ALONE = 2
"""The same in a shop that describes none of its items. All its new items come that way, so they wait less."""


@dataclass(frozen=True)
class Recipe:
    """What a training was asked for.

    Attributes:
        method: The `--model`, if any.
        automatic: What the settings that were left to the data were before they were filled in.
    """

    preset: str
    method: str | None
    seed: int
    automatic: dict[str, Any]

    @property
    def is_paper(self) -> bool:
        """Whether it is one of the paper's models, which rank their own catalogue as the paper does."""
        return self.method is not None or self.preset in ("tables", "paper")


@dataclass(frozen=True)
class Figures:
    """What training measured. It is only ever shown.

    Attributes:
        summary: The data's counts and rates.
        results: The test figures: see `evaluation.results.measure`.
        log: One entry for each round of each scorer's training.
        updates: The outcome of each update since.
    """

    summary: dict[str, Any]
    results: dict[str, Any]
    log: list[dict[str, Any]]
    updates: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Lineage:
    """The time and the size of the last training afresh.

    Attributes:
        items: Like `users` and `events`, how many it had. Later items come after those in the catalogue.
        newest: The time of its newest event.
        had_catalogue: Whether a catalogue listed its items, and not just its log.
        live_events: The live events that the record had at the last training or update.
        updated_items: The items that the model had at the last update, if there was one.
    """

    trained_at: float | None
    users: int
    items: int
    events: int
    newest: float
    had_catalogue: bool
    live_events: int = 0
    updated_items: int = 0


@dataclass
class Activity:
    """What the events say about each item. Live events change it in place.

    Attributes:
        newest: The time of the newest event.
        trending: Recent popularity as of the last count, for a model that has no live counts.
        last_event: The time of each item's newest event; NaN if it has none.
        users: The users who have had each item.
    """

    newest: float
    trending: np.ndarray
    last_event: np.ndarray
    users: np.ndarray

    @classmethod
    def of(cls, events: Sequences, types: EventTypes, items: int) -> Self:
        """Count some histories."""
        liked, last = types.positive(events), np.full(items, np.nan)
        np.fmax.at(last, liked.items, liked.times)
        users = disk.counts(liked.items, items, liked.first_occurrences())
        trending = recent_shares(liked, items)
        return cls(float(events.times.max(initial=0)), trending, last, users)

    def grown(self, items: int) -> Self:
        """Return a copy for a catalogue of so many items."""
        added = (0, items - len(self.users))
        last = np.pad(self.last_event, added, constant_values=np.nan)
        return type(self)(self.newest, np.pad(self.trending, added), last, np.pad(self.users, added))

    def observe(self, events: Counted) -> None:
        """Count live events."""
        items = events.items[events.places]
        np.fmax.at(self.last_event, items, events.times)
        np.add.at(self.users, items, ~events.repeated)


@dataclass(eq=False)
class Model:
    """A trained model at some point of its record.

    Live events change its histories, its activity and the ensemble's counts in place, and requests may read those
    meanwhile. Any other change makes a new model.

    Attributes:
        histories: Those of the record's users or, without a `trial`, only of the live events since it was loaded.
        trial: What its training and test used of each user. A model that was saved without histories has none.
        unread: The items whose text or vectors are still to be read, and that stand beside another until then.
    """

    recipe: Recipe
    ensemble: Ensemble
    figures: Figures
    lineage: Lineage
    stock: Stock
    activity: Activity
    histories: Histories
    trial: Trial | None
    unread: frozenset[int] = frozenset()

    @property
    def name(self) -> str:
        """The method or, without one, the preset."""
        return self.recipe.method or self.recipe.preset

    @property
    def settings(self) -> Settings:
        """With all that was left to the data filled in."""
        return self.ensemble.settings

    @property
    def types(self) -> EventTypes:
        """The roles of the types of event."""
        return self.ensemble.types

    @property
    def items(self) -> pd.DataFrame:
        """The catalogue. A row's position is its `item_num`."""
        return self.stock.items

    @property
    def users(self) -> Histories | None:
        """The histories, unless it was saved without."""
        return None if self.trial is None else self.histories

    @property
    def summary(self) -> dict[str, Any]:
        """The counts and rates of the data, with the outcomes of updates and the retired items."""
        retired = sorted(self.items["item_id"][self.statuses == Status.RETIRED].astype(TEXT))
        later = {"trained_at": self.lineage.trained_at, "updates": self.figures.updates, "retired": retired}
        return self.figures.summary | {name: each for name, each in later.items() if each}

    @property
    def results(self) -> dict[str, Any]:
        """The test figures."""
        return self.figures.results

    def check_tested(self) -> None:
        """Refuse to speak of the test of a model that had too few events for one."""
        if not self.results["users"]:
            raise TrieRecError(
                "This model has no test figures, since it was trained on too few events to hold any out. "
                "It gets them at an update once users have come back. A later log can be replayed already."
            )

    @cached_property
    def statuses(self) -> np.ndarray:
        """Each item's `Status`."""
        # Where the log is all that there is, the items of its training are the catalogue.
        doubted = self.added | (self.lineage.had_catalogue and not self.recipe.is_paper)
        several = SEVERAL_BY_ID_ALONE if self.stock.undescribed.all() else SEVERAL_USERS
        unlisted = self.stock.undescribed & doubted & (self.activity.users < several)
        unlisted |= self.stock.unlisted & (self.activity.users == 0) & (not self.recipe.is_paper)
        return self.stock.statuses(self.settings.data, unlisted)

    @cached_property
    def active(self) -> np.ndarray:
        """Whether each item can be recommended."""
        return self.statuses == Status.OFFERED

    @property
    def added(self) -> np.ndarray:
        """Marks the items that came after the training."""
        return np.arange(len(self.items)) >= self.lineage.items

    def are_new(self, items: np.ndarray) -> np.ndarray:
        """Mark those of some items that have their places by the share for items without training events."""
        cold = self.ensemble.cold
        return np.zeros(len(items), dtype=bool) if cold is None else cold.mask[items]

    @cached_property
    def split(self) -> Split:
        """The events that it was trained and tested on, for a model that has a `trial`."""
        assert self.trial is not None
        split = self.trial.split(self.histories, self.settings.data)
        return replace(split, is_replayed=bool(self.results.get("replayed")))

    def consult_voters(self) -> None:
        """Have the counts read the histories' voters. Like the counts, those lack what the model never caught up on."""
        is_whole = self.trial is None or self.results["refitted"] or self.figures.updates
        if (counts := self.ensemble.live_counts) is not None and "votes" in counts.sources:
            held_out = None if self.trial is None or is_whole else self.trial.unlearned
            counts.voters = self.histories.voters(counts.voters.since, held_out)

    def with_settings(self, settings: Settings) -> Self:
        """Return the same with other settings."""
        return replace(self, ensemble=replace(self.ensemble, settings=settings))

    def with_cold_start(self, events: Sequences | None = None) -> Self:
        """Return a model in which the items without events, unsold or added later, get their share of the lists.

        Args:
            events: The histories for whose lists the share is set, if not the model's own.
        """
        # Without live counts, an added item's events do nothing for it until the networks have trained on them.
        added = self.added & (self.ensemble.weighting is None)
        unsold = (self.activity.trending == 0) & (self.statuses != Status.UNLISTED) & (not self.recipe.is_paper)
        if events is None and self.users is not None and len(self.users.events):
            events = self.users.events
        ensemble = self.ensemble.with_cold_start(added | unsold, self.active, events, self.activity.newest)
        return replace(self, ensemble=ensemble)

    def copy(self) -> Self:
        """Return a model that live events change apart from this one."""
        activity, histories = self.activity.grown(len(self.items)), self.histories.copy()
        return replace(self, ensemble=self.ensemble.with_own_counts(), activity=activity, histories=histories)
