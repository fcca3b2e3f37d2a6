"""Training one scorer's weights: for how long, with which rates, and from which checkpoint."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import nn

from trierec.config.presets import override
from trierec.config.settings import Settings, TrainingSettings
from trierec.data.dataset import hashes
from trierec.data.sequences import Sequences
from trierec.data.splits import Queries
from trierec.evaluation.metrics import per_user
from trierec.evaluation.ranking import top_items
from trierec.networks.generator.light import LightGenerator
from trierec.progress import Progress
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.query import FUSED
from trierec.scorers.base import Scorer
from trierec.scorers.pace import without_runs
from trierec.training.batching import Batcher, Batches
from trierec.training.budget import epochs_for
from trierec.training.checkpoints import Checkpoints, State
from trierec.training.clock import Clock
from trierec.training.loop import Plan, train
from trierec.training.processes import from_leader
from trierec.training.steps import seconds_per_step


@dataclass
class NetworkTrainer:
    """Trains scorers on some events.

    Attributes:
        validation: The queries that choose each scorer's best round. Without them, the last is kept.
        clock: The time budget, if there is one.
        checkpoints: Where each scorer's state is kept while it trains.
        log: One record per round of each scorer, filled as they train.
        steps: The steps that the time budget gave each scorer.
    """

    settings: Settings
    training: Sequences
    validation: Queries | None
    seed: int
    progress: Progress
    clock: Clock | None = None
    checkpoints: Checkpoints | None = None
    log: list[dict[str, Any]] = field(default_factory=list)
    steps: dict[str, int] = field(default_factory=dict)

    def seeds(self, name: str) -> tuple[int, int]:
        """Return a scorer's seeds. A generator draws the same numbers whether its IDs were made here or given."""
        return self.seed, int(hashes([re.sub("ids|vectors", "text", name)])[0])

    def train(self, name: str, scorer: Scorer, objective: nn.Module | None = None) -> Scorer:
        """Train a scorer in place, from the weights that it has, on its own loss or on that of `objective`."""
        if not scorer.learns:
            return scorer.eval()
        settings, checkpoints = self.settings.training, self.checkpoints
        if not scorer.generates:
            own = self.settings.dense.model_dump(include={"learning_rate", "weight_decay", "batch_targets"})
            settings = settings.model_copy(update=own | {"embedding_rate": 1.0})
        if isinstance(scorer, LightGenerator):
            settings = settings.model_copy(update={"learning_rate": self.settings.dense.learning_rate})
        if scorer.generates and checkpoints:
            # Tries are made again on resuming. On other hardware one may differ, and then the old weights are no use.
            codes = scorer.save()["codes"].cpu().numpy()
            checkpoints = checkpoints.stage(hashlib.sha256(codes.tobytes()).hexdigest()[:8])
        seed = int(np.random.SeedSequence(self.seeds(name)).generate_state(1)[0])
        data = self.settings.data
        timely = scorer.timely and bool(data.real_times)
        half_life = settings.half_life if timely and data.split == "time" else None
        shape = (scorer.history, settings.batch_targets, scorer.packed, bool(data.baskets))
        batcher = Batches(
            self.training,
            lambda part, n: Batcher(without_runs(part) if scorer.timely else part, *shape, seed + n, timely, half_life),
        )
        if not batcher.targets:
            return scorer.eval()
        state = checkpoints.read(name) if checkpoints else None
        plan = Plan(name, self._steps(name, scorer, objective or scorer, batcher, settings, state), settings, seed)
        # Alone, a flat scorer would have to scan a catalogue that the whole model never scans.
        scans = scorer.scans and self.settings.ensemble.tries and len(scorer.counts) > self.settings.search.scan_limit
        validate = None if self.validation is None or scans else lambda: self._validate(scorer)
        self.log += train(objective or scorer, batcher, plan, validate, self.progress, checkpoints, state)
        return scorer

    def _steps(
        self,
        name: str,
        scorer: Scorer,
        objective: nn.Module,
        batcher: Batches,
        settings: TrainingSettings,
        state: State | None,
    ) -> int:
        """Return the length of a scorer's plan: as it was set, as the time budget allows, or as the log's size asks."""
        clock = self.clock
        if clock is None or name in settings.steps:
            epochs = epochs_for(self.settings, scorer.generates, batcher.targets, scorer.effort)
            return settings.steps.get(name) or max(round(epochs * batcher.steps_per_epoch), 1)
        seconds = clock.take(name)
        if state is None:
            affordable = max(0.9 * seconds, seconds - 1) / seconds_per_step(
                objective, batcher, settings, min(seconds / 10, 1)
            )
            most = epochs_for(self.settings, scorer.generates, 1, scorer.effort) * batcher.steps_per_epoch
            self.steps[name] = from_leader(lambda: max(round(min(affordable, most)), 1))
        else:
            self.steps[name] = state.steps
            clock.started -= state.seconds + sum(record["seconds"] for record in state.records)
        return self.steps[name]

    def _validate(self, scorer: Scorer) -> np.ndarray:
        assert self.validation is not None
        # A flat scorer reads the whole catalogue for each user, so a huge one gets fewer users.
        users = min(self.settings.training.validation_users, max(300_000_000 // len(scorer.counts), 100))
        queries, protocol = self.validation.sample(users), bool(self.settings.data.exclude_seen)
        alone = Ensemble(override(self.settings, {"search.beam": 10, "search.exact": False}), {"": scorer})
        return per_user(top_items(alone, queries.histories, [protocol])[protocol][FUSED], queries.targets)["ndcg@10"]
