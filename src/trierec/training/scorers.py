"""Training a model's scorers in the order in which they need each other."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import nn

from trierec.config.presets import override
from trierec.config.settings import Settings, TrainingSettings
from trierec.data.dataset import hashes
from trierec.data.sequences import Sequences
from trierec.data.splits import Queries
from trierec.devices import seeded
from trierec.errors import TrieRecError, suggest
from trierec.evaluation.metrics import per_user
from trierec.evaluation.ranking import top_items
from trierec.model import Origin
from trierec.progress import Progress
from trierec.ranking.fusion import FUSED
from trierec.ranking.weighted_sum import WeightedSum
from trierec.scorers.base import Catalogue, Scorer
from trierec.scorers.dense import VectorScorer
from trierec.scorers.generator.network import Generator
from trierec.scorers.registry import scorer_class
from trierec.semantic_ids.collisions import adopt_ids
from trierec.semantic_ids.content import Content, Features
from trierec.semantic_ids.tokenizer import ItemTokenizer
from trierec.training.batching import Batcher
from trierec.training.budget import Clock, epochs_for
from trierec.training.checkpoints import Checkpoints, State
from trierec.training.distillation import Distilled
from trierec.training.loop import Plan, train
from trierec.training.processes import from_leader
from trierec.training.steps import seconds_per_step

DENSE_KINDS = ("dense-wide", "dense")
"""The dense scorers of a model take turns at being of these kinds."""

EVENTS_PER_ITEM = 5
"""From this many training events per item, an `auto` trie is made from behaviour rather than content."""


@dataclass
class ScorerTrainer:
    """Trains all scorers on some events.

    Attributes:
        validation: The queries that choose each scorer's best round. Without them, `shares` says where to stop.
        shares: For each scorer, the share of its steps after which its best round came.
        log: One record per round of each scorer, filled as they train.
        clock: The time budget, if there is one.
        steps: The steps that it gave each scorer.
        checkpoints: Where each scorer's state is kept while it trains.
    """

    settings: Settings
    items: pd.DataFrame
    content: Content
    features: Features | None
    training: Sequences
    validation: Queries | None
    seed: int
    device: torch.device
    progress: Progress
    shares: dict[str, float] = field(default_factory=dict)
    log: list[dict[str, Any]] = field(default_factory=list)
    clock: Clock | None = None
    steps: dict[str, int] = field(default_factory=dict)
    checkpoints: Checkpoints | None = None

    def __post_init__(self) -> None:
        counts = np.bincount(self.training.items, minlength=len(self.items))
        self.catalogue = Catalogue(counts, len(self.training), self.features.values if self.features else None)
        self._dense: dict[int, VectorScorer] = {}

    def train_all(self) -> tuple[dict[str, Scorer], dict[str, Origin]]:
        """Return the scorers that the settings list, by name: generators, then dense scorers, then the others."""
        wanted = self.settings.ensemble
        if not (wanted.tries or wanted.dense or wanted.scorers):
            raise TrieRecError("The model has no scorers. Set ensemble.tries, ensemble.dense or ensemble.scorers.")
        others = {
            name: scorer_class(name)
            for name in wanted.scorers + (["repeat", "habit", "trend"] if wanted.habits else [])
        }
        if self.features is None and (wanted.tries or wanted.dense):
            others = {name: each for name, each in others.items() if not each.needs_content}
        sources = [self._source(each) for each in wanted.tries]
        twins = [sources[:number].count(source) for number, source in enumerate(sources)]
        names = [f"generator-{s}" + (f"-{twin + 1}" if twin else "") for s, twin in zip(sources, twins, strict=True)]
        taught = bool(sources and (self.settings.model.distillation or self.settings.model.item_vectors))
        dense = [f"dense-{number + 1}" for number in range(max(wanted.dense, "behaviour" in sources or taught))]
        known = [*names, *dense, *others, "tokenizer-sasrec"]
        if unknown := [name for name in self.settings.training.steps if name not in known]:
            raise TrieRecError(f"training.steps names {unknown[0]!r}, which is no scorer. {suggest(unknown[0], known)}")
        if self.clock is not None:
            self.clock.share_out(dict.fromkeys(names, 2.0) | dict.fromkeys(dense, 1.0))
        scorers: dict[str, Scorer] = {}
        origins: dict[str, Origin] = {}
        for name, source, twin in zip(names, sources, twins, strict=True):
            scorers[name], origins[name] = self.generator(name, source, twin)
        for number, name in enumerate(dense[: wanted.dense]):
            scorers[name], origins[name] = self.dense(number), Origin(DENSE_KINDS[number % 2])
        for name in others:
            scorers[name], origins[name] = self._trained(name, name, self.settings, self.catalogue), Origin(name)
        return scorers, origins

    def dense(self, number: int) -> VectorScorer:
        """Return a dense scorer, training it when it is first asked for."""
        if number not in self._dense:
            scorer = self._trained(f"dense-{number + 1}", DENSE_KINDS[number % 2], self.settings, self.catalogue)
            self._dense[number] = cast(VectorScorer, scorer)
        return self._dense[number]

    def generator(self, name: str, source: str, twin: int) -> tuple[Scorer, Origin]:
        """Make a trie and train a generator on it. `twin` counts the earlier tries from the same source."""
        keys, tokenizer, behaviour = hashes(self.items["item_id"]), None, None
        if source == "ids":
            assert self.content.codes is not None
            codes = adopt_ids(self.content.codes, keys)
        else:
            tokenizer = ItemTokenizer(self.settings.tokenizer, self.seed + twin, str(self.device))
            fields, vectors = None, self.content.vectors
            if tokenizer.needs_fields:
                fields = self.content.fields(self.items, self.settings.text.encoder, str(self.device), self.progress)
            if tokenizer.needs_behaviour:
                behaviour = self._tokenizer_vectors()
            if source == "behaviour":
                vectors = self.dense(twin % max(self.settings.ensemble.dense, 1)).table.cpu().numpy()
            assert vectors is not None
            codes = tokenizer.fit(vectors, behaviour=behaviour, fields=fields, keys=keys, progress=self.progress)
        codes = from_leader(lambda: codes)
        table = self.dense(0).table.cpu().numpy() if self.settings.model.item_vectors else None
        generator = cast(
            Generator,
            self._built(name, "generator", self.settings, replace(self.catalogue, content=table, codes=codes)),
        )
        objective = Distilled(generator, self.dense(0)) if self.settings.model.distillation else None
        return self.train(name, generator, objective), Origin("generator", source, tokenizer)

    def _built(self, name: str, kind: str, settings: Settings, catalogue: Catalogue) -> Scorer:
        with seeded(*self._seeds(name)):
            scorer = scorer_class(kind).build(settings, catalogue).to(self.device)
        scorer.fit(self.training)
        return scorer

    def _trained(self, name: str, kind: str, settings: Settings, catalogue: Catalogue) -> Scorer:
        return self.train(name, self._built(name, kind, settings, catalogue))

    def _source(self, wanted: str) -> str:
        if wanted == "auto" and self.content.source != "ids":
            wanted = "behaviour" if len(self.training.items) >= EVENTS_PER_ITEM * len(self.items) else "content"
        return "behaviour" if wanted == "behaviour" else self.content.source

    def _tokenizer_vectors(self) -> np.ndarray:
        """Train the SASRec, as wide as a code and without content, whose item vectors LETTER and CoFiRec read."""
        settings = override(self.settings, {"dense.width": self.settings.tokenizer.code_width})
        return (
            cast(VectorScorer, self._trained("tokenizer-sasrec", "sasrec", settings, self.catalogue))
            .table.cpu()
            .numpy()
        )

    def _seeds(self, name: str) -> tuple[int, int]:
        # A generator draws the same numbers whether its IDs were made here or given.
        return self.seed, int(hashes([re.sub("ids|vectors", "text", name)])[0])

    def train(self, name: str, scorer: Scorer, objective: nn.Module | None = None) -> Scorer:
        """Train a scorer in place, from the weights that it has, on its own loss or on that of `objective`."""
        if not scorer.learns:
            return scorer.eval()
        settings, dense, generates = self.settings.training, self.settings.dense, scorer.generates
        if not generates:
            own = dense.model_dump(include={"learning_rate", "weight_decay", "batch_targets"})
            settings = settings.model_copy(update=own | {"embedding_rate": 1.0})
        seed = int(np.random.SeedSequence(self._seeds(name)).generate_state(1)[0])
        baskets = bool(self.settings.data.baskets)
        batcher = Batcher(self.training, scorer.history, settings.batch_targets, scorer.packed, baskets, seed)
        checkpoints = self.checkpoints
        if checkpoints and generates:
            # Tries are made again on resuming. On other hardware one may differ, and then the old weights are no use.
            checkpoints = checkpoints.stage(
                hashlib.sha256(scorer.save()["codes"].cpu().numpy().tobytes()).hexdigest()[:8]
            )
        state = checkpoints.read(name) if checkpoints else None
        plan = Plan(name, self._steps(name, scorer, objective or scorer, batcher, settings, state), settings, seed)
        stop_at = max(round(self.shares.get(name, 1.0) * plan.steps), 1)
        # Alone, a flat scorer would have to scan a catalogue that the fused model never scans.
        scans = not generates and self.settings.ensemble.tries and len(self.items) > self.settings.search.scan_limit
        validate = None if self.validation is None or scans else lambda: self._validate(scorer)
        records = train(objective or scorer, batcher, plan, validate, self.progress, stop_at, checkpoints, state)
        self.shares[name] = next(each["step"] for each in records if each["best"]) / plan.steps
        self.log += records
        return scorer

    def _steps(
        self,
        name: str,
        scorer: Scorer,
        objective: nn.Module,
        batcher: Batcher,
        settings: TrainingSettings,
        state: State | None,
    ) -> int:
        """Return the length of a scorer's plan: as it was set, as the time budget allows, or as the log's size asks."""
        generates, clock = scorer.generates, self.clock
        if clock is None or name in settings.steps:
            epochs = epochs_for(self.settings, generates, batcher.targets, scorer.effort)
            return settings.steps.get(name) or self.steps.get(name) or max(round(epochs * batcher.steps_per_epoch), 1)
        seconds = clock.take(name)
        if state is None:
            affordable = seconds / seconds_per_step(objective, batcher, settings)
            most = epochs_for(self.settings, generates, 1, scorer.effort) * batcher.steps_per_epoch
            self.steps[name] = from_leader(lambda: max(round(min(affordable, most)), 1))
        else:
            self.steps[name] = state.steps
            clock.started -= state.seconds + sum(record["seconds"] for record in state.records)
        return self.steps[name]

    def _validate(self, scorer: Scorer) -> np.ndarray:
        assert self.validation is not None
        # A flat scorer reads the whole catalogue for each user, so a huge one gets fewer users.
        users = min(self.settings.training.validation_users, max(300_000_000 // len(self.items), 100))
        queries, protocol = self.validation.sample(users), bool(self.settings.data.exclude_seen)
        alone = WeightedSum.alone(scorer, self.settings.search.model_copy(update={"beam": 10}))
        return per_user(top_items(alone, queries.histories, [protocol])[protocol][FUSED], queries.targets)["ndcg@10"]
