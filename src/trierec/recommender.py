"""The one class that most programs need."""

import logging
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from trierec.arguments import as_settings, require, short_settings
from trierec.config.presets import override, resolve
from trierec.config.settings import Settings
from trierec.data.ids import id_list
from trierec.data.io.tables import Source
from trierec.devices import check_trainable, pick_device
from trierec.errors import TrieRecError
from trierec.evaluation import replay as replays
from trierec.evaluation.figures import describe_model, figures_of
from trierec.model import Model, intake
from trierec.model.model import Recipe
from trierec.model.shop import Observed, Shop
from trierec.progress import Progress, in_notebook
from trierec.queries.methods import QueryMethods
from trierec.queries.predictor import Predictor
from trierec.queries.tables import health_table, semantic_id_table
from trierec.queries.users import customers, everyone
from trierec.record.changes import Change
from trierec.record.record import Record
from trierec.storage import folder, maintenance
from trierec.storage.home import Home, open_shop, refreshed, save_shop
from trierec.storage.methods import FolderMethods, Place
from trierec.storage.shared import locate
from trierec.training import processes
from trierec.training.checkpoints import Checkpoints
from trierec.training.clock import budget
from trierec.training.fit import fit, run_key
from trierec.training.importing import first_import, without_erased
from trierec.training.inputs import describe_data, read_first_log, split_log
from trierec.training.outcome import Update
from trierec.training.update import update
from trierec.training.warming import compile_ahead

logger = logging.getLogger(__name__)


class Recommender(QueryMethods, FolderMethods):
    """A next-item recommender that generates semantic IDs along a trie.

    Several threads may use one at once. Changes take turns, and queries do not wait for them.

    Args:
        preset: `default`, `generative` or `paper`.
        model: A method of the paper, such as `tiger+trierec` or `sasrec`. The preset then sets only size and budget.
        seed: The same seed gives the same model on the same CPU. On a GPU, rounding differs from run to run.
        settings: Changes to the preset, such as `{"training.epochs": 20}`.
        device: `auto`, `cpu`, `cuda`, or one GPU of several, such as `cuda:1`.
        progress: Called with a task's name, the units done and the units in all. Unset, a notebook shows a bar.
        epochs: Short for the setting `training.epochs`, as on the command line. So are the next three.
        minutes: `training.minutes`, a time budget.
        keep_last: `data.keep_last`.
        split: `data.split`.

    Raises:
        TrieRecError: Here and in every method, for a mistake in the input. The message names the cause and the cure.
    """

    def __init__(
        self,
        preset: str = "default",
        model: str | None = None,
        seed: int = 0,
        settings: Mapping[str, Any] | None = None,
        *,
        device: str = "auto",
        progress: Progress = in_notebook,
        epochs: float | None = None,
        minutes: float | None = None,
        keep_last: int | None = None,
        split: str | None = None,
    ) -> None:
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**31:
            raise TrieRecError(f"The seed must be a whole number from 0 to {2**31 - 1}, not {seed!r}.")
        require(isinstance(preset, str), "preset", preset, "a name, such as 'default'")
        require(isinstance(model, str | None), "model", model, "the name of a method, such as 'sasrec'")
        require(callable(progress), "progress", progress, "a function of a task, the units done and the units in all")
        self.preset, self.model, self.seed = preset, model, int(seed)
        self.device, self.progress = pick_device(device), progress
        self._asked = override(
            resolve(preset, model, as_settings(settings)), short_settings(epochs, minutes, keep_last, split)
        )
        self._shop: Shop | None = None
        self._predictor: Predictor | None = None
        self._lock = threading.RLock()
        self._home: Home | None = None
        self._cause: str | None = None
        self._checkpoints: Checkpoints | None = None

    def __repr__(self) -> str:
        if self._shop is None:
            return f"<Recommender {self.model or self.preset}: not trained; call fit>"
        return f"<Recommender {describe_model(self._trained)}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets the model as it is now, and goes its own way from there."""
        with self._lock:
            return vars(self) | {"_shop": self._shop and self._shop.copy(), "_predictor": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @property
    def settings(self) -> Settings:
        """All settings. Once the model is trained, those that were left to the data are filled in."""
        return self._asked if self._shop is None else self._trained.settings

    @property
    def items(self) -> pd.DataFrame:
        """The items that can be recommended, with the catalogue's columns."""
        model = self._trained
        return model.items[model.active].reset_index(drop=True)

    @property
    def customers(self) -> pd.Series:
        """The IDs of the users who get a list when `recommend` names nobody: all but guests and anonymous visitors."""
        ids, events = everyone(self._ready)
        return ids[customers(self._ready, ids, events)].reset_index(drop=True)

    @property
    def summary(self) -> dict[str, Any]:
        """The counts and rates of the data, with the rows that were dropped and why."""
        return dict(self._trained.summary)

    @property
    def training_log(self) -> pd.DataFrame:
        """The loss and the validation NDCG@10 after each round of each scorer; `best` marks those that were kept."""
        return pd.DataFrame(self._trained.figures.log)

    @property
    def replayed(self) -> pd.DataFrame | None:
        """After a split by time, the replay of the test period, in the form that `evaluate` gives for any later log."""
        model = self._trained
        return replays.as_frame(model.name, model.results["replay"]) if "replay" in model.results else None

    def fit(
        self,
        interactions: Source | None,
        items: Source | None = None,
        embeddings: Source | None = None,
        semantic_ids: Source | None = None,
        all_data: bool = False,
        *,
        users: Source | None = None,
        checkpoint: Place | None = None,
        store: str | None = None,
        resume: bool = False,
        epochs: float | None = None,
        minutes: float | None = None,
        keep_last: int | None = None,
        split: str | None = None,
    ) -> Self:
        """Train, holding out the end of each user's events for validation and test, and then catch up on those.

        Args:
            interactions: The log: `user_id`, `item_id`, `timestamp`. Like the other tables, a frame or a path.
                With None, the model starts from the catalogue alone.
            items: The catalogue: `item_id` and any other columns.
            embeddings: `item_id`, `embedding`. They are used in place of the catalogue's text.
            semantic_ids: `item_id`, `semantic_id`. They become the first trie.
            all_data: Catch up even if `training.catch_up` is off, as it is for the paper's preset and methods.
            users: `user_id` and any attributes, such as a country or an age.
            checkpoint: The folder that the model will be saved to. Checkpoints are kept in it until `save`.
            store: The database of that folder, as for `save`.
            resume: Go on from those checkpoints, if there are any.
            epochs: As for the class, like the next three, but for this training alone.
        """
        check_trainable(self.device)
        if (target := None if checkpoint is None else locate(checkpoint, store, "checkpoint")) is not None:
            folder.check_target(target)
        elif resume:
            raise TrieRecError("There is nothing to resume from. Name the folder as checkpoint.")
        changes = short_settings(epochs, minutes, keep_last, split) | ({"training.catch_up": True} if all_data else {})
        asked = override(self._asked, changes)
        compile_ahead()
        log = read_first_log(interactions, items, asked, users)
        # Of several hosts, only the first needs to have the folder.
        if target is not None and processes.from_leader(lambda: folder.has_model(target)):
            log = without_erased(log, processes.from_leader(lambda: maintenance.record_of(target)))
        dataset, content = split_log(log, embeddings, semantic_ids, asked, self.seed)
        processes.require_same_start(dataset, content, asked, self.seed, self.device)
        record = Record((first_import(log, dataset, content, asked, (interactions, items, users)),))
        del log
        logger.info("%s", describe_data(dataset.summary))
        self._checkpoints = None
        if target is not None:
            run = run_key(dataset, content, asked, self.seed)
            self._checkpoints = Checkpoints(folder.checkpoints_of(target), run, resume)
        with budget(asked.training.minutes, dataset.summary["events"], len(dataset.items)) as clock:
            recipe = Recipe(self.preset, self.model, self.seed, {})
            shop = fit(dataset, content, asked, recipe, record, self.device, self.progress, self._checkpoints, clock)
        with self._lock:
            self._shop, self._home, self._cause = shop, None, f"training on {dataset.summary['events']:,} events"
        return self

    def observe(self, events: Source | Sequence[Mapping[str, Any]]) -> Observed:
        """Take in events as they happen. The next answer reflects them, with no training, and `save` keeps them.

        Unknown users and items are taken in, a late event finds its place, and an event sent twice counts once.

        Args:
            events: A log with the columns that the model was trained on, or a list of mappings with `user_id`,
                `item_id` and perhaps `timestamp`, `event`, `quantity`, `query` and `context`. A field may also be a
                context column or an attribute of the user. Further fields describe a new item.
        """
        with self._lock:
            change, dropped = intake.events_in(self._trained, events)
            (observed,) = self._own_shop.take([change])
        return replace(observed, skipped=observed.skipped + dropped)

    def update(
        self,
        interactions: Source | None = None,
        items: Source | None = None,
        embeddings: Source | None = None,
        semantic_ids: Source | None = None,
        all_data: bool = False,
        *,
        users: Source | None = None,
        settings: Mapping[str, Any] | None = None,
        dry_run: bool = False,
        fresh: bool | None = None,
    ) -> Update:
        """Import newer files, train on from the present weights, and take the result unless it is clearly worse.

        What the files bring is kept either way. So is what servers have added to the folder since the load.

        Args:
            interactions: The newer events, or the whole log again, if there is a log. No event is counted twice.
            all_data: If the result is taken, train it again with the held-out events too.
            users: The table of users, whole or in part.
            settings: For this update alone: its budget and rates, and how its files are read.
            dry_run: Do all of it and return the outcome, but leave the model as it is.
            fresh: Train afresh on all of the record, which gives new semantic IDs. Unset, that is done when it is due.
        """
        if processes.count() > 1:
            raise TrieRecError("An update runs in one process. Start it without torchrun.")
        check_trainable(self.device)
        files = (interactions, items, embeddings, semantic_ids, users)
        with self._lock:
            self._refresh()
            shop, outcome = update(self._own_shop, files, as_settings(settings), all_data, fresh, self.progress)
            if not dry_run:
                self._shop, self._cause = shop, outcome.cause if outcome.accepted else self._cause
        return outcome

    def add_items(self, items: Source, embeddings: Source | None = None, semantic_ids: Source | None = None) -> Self:
        """Add new items and change known ones, without training. No semantic ID moves.

        Args:
            items: `item_id` and any columns. A known item keeps the columns that this table lacks.
            embeddings: The new items' vectors, if the model was trained on given ones.
            semantic_ids: Their semantic IDs, if it was trained on given ones.
        """
        with self._lock:
            return self._take(intake.table_in(self._trained, items, embeddings, semantic_ids))

    def remove_items(self, ids: Iterable) -> Self:
        """Stop recommending some items, until `reinstate_items` names them. They still count in histories."""
        with self._lock:
            return self._take(intake.removal(self._trained, id_list(ids, "The items to remove"), removed=True))

    def reinstate_items(self, ids: Iterable) -> Self:
        """Undo the removal of some items."""
        with self._lock:
            return self._take(intake.removal(self._trained, id_list(ids, "The items to reinstate"), removed=False))

    def set_users(self, users: Source | Sequence[Mapping[str, Any]]) -> Self:
        """Set some users' attributes. The next answer reflects them, and `save` keeps them.

        Args:
            users: A table, or a list of mappings, with `user_id` and any of the attributes that the model reads. Those
                that are not named stay, and None empties one.
        """
        with self._lock:
            return self._take(intake.users_in(self._trained, users))

    def merge_users(self, merges: Mapping[Any, Any]) -> Self:
        """Make each key's events, past and future, those of its value, as when a visitor logs in."""
        require(isinstance(merges, Mapping), "merges", merges, 'a mapping such as {"visitor-7": "c1"}')
        with self._lock:
            return self._take(intake.merging(self._trained, merges))

    def forget(self, users: Iterable) -> Self:
        """Erase some users' events, with their context and queries, and their attributes; no import brings them back.

        `save` then erases them from all of the folder. What the weights have learned from them stays until the next
        training afresh.
        """
        with self._lock:
            intake.check_forgettable(self._trained.histories.have_weights)
            self._refresh()
            return self._take(intake.erasure(self._own_shop.record, id_list(users, "The users to forget"))[0])

    def evaluate(
        self, exclude_seen: bool | None = None, *, beam: int | None = None, replay: Source | None = None
    ) -> pd.DataFrame:
        """Return the test metrics with their protocol: a row for the model, then one for each scorer of a fused one.

        Args:
            exclude_seen: Drop each user's past items from the ranking. Unset, the choice stored with the model.
            beam: Measure again with this beam. Otherwise the figures are those measured after training. They are
                also those of any beam if the model's search is exact.
            replay: A later log to go through, asking before its events and observing them. The rows are then the
                model, the model frozen, and live counting, and seen items are dropped unless you say otherwise.
        """
        return figures_of(self._trained, exclude_seen, beam, replay, self.progress)

    def semantic_ids(self) -> pd.DataFrame:
        """Return `item_id` and `semantic_id`, with `semantic_id_2` and so on for further tries."""
        return semantic_id_table(self._trained)

    def health(self) -> pd.DataFrame:
        """Return each trie's codebook usage, entropy and collisions, level by level."""
        return health_table(self._trained)

    def save(
        self, path: Place, *, histories: bool = True, erase_histories: bool = False, store: str | None = None
    ) -> None:
        """Save to a new or empty folder, or to a model's, which keeps its live events, removals and erasures.

        New weights become a new version, which `restore` can undo. They are refused if the folder that this model was
        loaded from has got others since. Of several processes that trained together, only the first writes.

        Args:
            histories: With False, no customer's data is written.
            erase_histories: Agree that a folder which has histories loses them, in every version, for good.
            store: The URL of the PostgreSQL database that has a shared model's record, or is to have it. Unset, it is
                the one that this model was loaded with, or `$TRIEREC_STORE`. Every method with a path takes it.
        """
        if processes.rank():
            return
        with self._lock:
            target = locate(path, store, fallback=self._home.folder if self._home else None)
            shop, home = save_shop(self._own_shop, self._home, target, self._cause, histories, erase_histories)
            if self._home is None or self._home.folder == home.folder:
                self._shop, self._home, self._cause = shop, home, None
            if self._checkpoints is not None:
                self._checkpoints.clear()
                self._checkpoints = None

    @classmethod
    def load(
        cls, path: Place, *, device: str = "auto", progress: Progress = in_notebook, store: str | None = None
    ) -> Self:
        """Open a saved model, with everything that its servers have taken in so far."""
        self = cls(device=device, progress=progress)
        self._shop, self._home = open_shop(locate(path, store).resolve(), self.device)
        recipe = self._trained.recipe
        self.preset, self.model, self.seed = recipe.preset, recipe.method, recipe.seed
        self._asked = override(self._trained.settings, recipe.automatic)
        return self

    @classmethod
    def restore(
        cls,
        path: Place,
        version: int | None = None,
        *,
        device: str = "auto",
        progress: Progress = in_notebook,
        store: str | None = None,
    ) -> Self:
        """Go back to a folder's previous weights, or to those of one of its `versions`, and open it.

        Restoring again undoes that. No event, price or removal changes.
        """
        pick_device(device)
        logger.info("%s", maintenance.restore(locate(path, store), version))
        return cls.load(path, device=device, progress=progress, store=store)

    def _refresh(self) -> None:
        if self._home is not None:
            self._shop, self._home = refreshed(self._own_shop, self._home)

    def _take(self, change: Change) -> Self:
        self._own_shop.take([change], self.progress, strict=True)
        return self

    @property
    def _own_shop(self) -> Shop:
        if self._shop is None:
            raise TrieRecError("The model is not trained. Call fit, or Recommender.load.")
        return self._shop

    @property
    def _trained(self) -> Model:
        return self._own_shop.model

    @property
    def _ready(self) -> Predictor:
        if (predictor := self._predictor) is None or predictor.model is not self._trained:
            predictor = self._predictor = Predictor(self._trained)
        return predictor
