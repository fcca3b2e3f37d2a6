"""Training a model's parts in the order in which they need each other."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from trierec.config.settings import DenseSettings, Settings, TrainingSettings
from trierec.data.dataset import hashes
from trierec.data.sequences import Sequences
from trierec.data.splits import Queries
from trierec.errors import TrieRecError, look_up, suggest
from trierec.evaluation.metrics import per_user
from trierec.evaluation.ranking import top_items
from trierec.models.baselines import BASELINES, READ_CONTENT
from trierec.models.baselines.sasrec import SASRec
from trierec.models.dense import VectorScorer
from trierec.models.distillation import Distilled
from trierec.models.generator import Generator
from trierec.models.scorer import Facts, Scorer
from trierec.pipeline.budget import Clock, epochs_for
from trierec.pipeline.content import Content, Features
from trierec.progress import Progress
from trierec.retrieval.fusion import FUSED, Ensemble
from trierec.semantic_ids.collisions import adopt_ids
from trierec.semantic_ids.tokenizer import ItemTokenizer
from trierec.training.batching import Batcher
from trierec.training.checkpoints import Checkpoints, State
from trierec.training.devices import seeded
from trierec.training.loop import Plan, train
from trierec.training.processes import from_leader
from trierec.training.steps import seconds_per_step

EVENTS_PER_ITEM = 5
"""From this many training events per item, an `auto` trie is made from behaviour rather than content."""

WIDE_EFFORT = 0.7
"""A dense scorer of twice the width fits the log sooner, so it gets this share of the automatic epochs."""


@dataclass
class Part:
    """A trained scorer, and what is needed to build it again and to give it new items.

    Attributes:
        kind: `generator`, `dense`, or a baseline's name.
        source: What a generator's trie is made from: `ids`, `text`, `vectors` or `behaviour`.
        tokenizer: What made that trie, unless the IDs were given.
    """

    scorer: Scorer
    kind: str
    source: str | None = None
    tokenizer: ItemTokenizer | None = None


def dense_settings(settings: DenseSettings, number: int) -> DenseSettings:
    """The first dense scorer and every second after it are twice as wide, so that they err differently."""
    return settings.model_copy(update={"width": settings.width * (2 - number % 2)})


@dataclass
class PartTrainer:
    """Trains all parts on some events.

    Attributes:
        validation: The queries that choose each part's best round. Without them, `shares` says where to stop.
        shares: For each part, the share of its steps after which its best round came.
        log: One record per round of each part, filled as they train.
        clock: The time budget, if there is one.
        steps: The steps that it gave each part.
        checkpoints: Where each part's state is kept while it trains.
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
        self.facts = Facts(np.bincount(self.training.items, minlength=len(self.items)), len(self.training))
        self.described = replace(self.facts, content=self.features.values if self.features else None)
        self._dense: dict[int, VectorScorer] = {}

    def train_all(self) -> dict[str, Part]:
        """Return the parts that the settings list, by name: generators, then dense scorers, then baselines."""
        wanted, parts = self.settings.ensemble, {}
        if not (wanted.tries or wanted.dense or wanted.baselines):
            raise TrieRecError("The model has no parts. Set ensemble.tries, ensemble.dense or ensemble.baselines.")
        baselines = wanted.baselines + (["repeat", "habit", "trend"] if wanted.habits else [])
        if self.features is None and (wanted.tries or wanted.dense):
            baselines = [name for name in baselines if name not in READ_CONTENT]
        builders = {name: look_up(BASELINES, name, "baseline") for name in baselines}
        sources = [self._source(each) for each in wanted.tries]
        twins = [sources[:number].count(source) for number, source in enumerate(sources)]
        names = [f"generator-{s}" + (f"-{twin + 1}" if twin else "") for s, twin in zip(sources, twins, strict=True)]
        taught = bool(sources and (self.settings.model.distillation or self.settings.model.item_vectors))
        dense = [f"dense-{number + 1}" for number in range(max(wanted.dense, "behaviour" in sources or taught))]
        known = [*names, *dense, *builders, "tokenizer-sasrec"]
        if unknown := [name for name in self.settings.training.steps if name not in known]:
            raise TrieRecError(f"training.steps names {unknown[0]!r}, which is no part. {suggest(unknown[0], known)}")
        if self.clock is not None:
            self.clock.share_out(dict.fromkeys(names, 2.0) | dict.fromkeys(dense, 1.0))
        for name, source, twin in zip(names, sources, twins, strict=True):
            parts[name] = self.generator(name, source, twin)
        for number in range(wanted.dense):
            parts[f"dense-{number + 1}"] = Part(self.dense(number), "dense")
        for name, build in builders.items():
            with seeded(*self._seeds(name)):
                scorer = build(self.settings.dense, self.described if name in READ_CONTENT else self.facts)
            parts[name] = Part(self.train_part(name, scorer), name)
        return parts

    def dense(self, number: int) -> VectorScorer:
        """Return a dense scorer, training it when it is first asked for."""
        if number not in self._dense:
            name = f"dense-{number + 1}"
            with seeded(*self._seeds(name)):
                self._dense[number] = SASRec(dense_settings(self.settings.dense, number), self.described)
            self._dense[number].effort = 1.0 if number % 2 else WIDE_EFFORT
            self.train_part(name, self._dense[number])
        return self._dense[number]

    def generator(self, name: str, source: str, twin: int) -> Part:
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
        with seeded(*self._seeds(name)):
            generator = Generator(self.settings.model, Facts(self.facts.counts, content=table), codes)
        objective = Distilled(generator, self.dense(0)) if self.settings.model.distillation else None
        return Part(self.train_part(name, generator, objective), "generator", source, tokenizer)

    def _source(self, wanted: str) -> str:
        if wanted == "auto" and self.content.source != "ids":
            wanted = "behaviour" if len(self.training.items) >= EVENTS_PER_ITEM * len(self.items) else "content"
        return "behaviour" if wanted == "behaviour" else self.content.source

    def _tokenizer_vectors(self) -> np.ndarray:
        """Train the SASRec, as wide as a code and without content, whose item vectors LETTER and CoFiRec read."""
        settings = self.settings.dense.model_copy(update={"width": self.settings.tokenizer.code_width})
        with seeded(*self._seeds("tokenizer-sasrec")):
            sasrec = SASRec(settings, self.facts)
        self.train_part("tokenizer-sasrec", sasrec)
        return sasrec.table.cpu().numpy()

    def _seeds(self, name: str) -> tuple[int, int]:
        # A generator draws the same numbers whether its IDs were made here or given.
        return self.seed, int(hashes([re.sub("ids|vectors", "text", name)])[0])

    def train_part(self, name: str, scorer: Scorer, objective: nn.Module | None = None) -> Scorer:
        """Train a scorer in place, from the weights that it has, on its own loss or on that of `objective`."""
        scorer.to(self.device).count(self.training)
        if next(scorer.parameters(), None) is None:
            return scorer.eval()
        settings, dense, generates = self.settings.training, self.settings.dense, isinstance(scorer, Generator)
        if not generates:
            own = dense.model_dump(include={"learning_rate", "weight_decay", "batch_targets"})
            settings = settings.model_copy(update=own | {"embedding_rate": 1.0})
        seed = int(np.random.SeedSequence(self._seeds(name)).generate_state(1)[0])
        baskets = bool(self.settings.data.baskets)
        batcher = Batcher(self.training, scorer.history, settings.batch_targets, scorer.packed, baskets, seed)
        checkpoints = self.checkpoints
        if checkpoints and isinstance(scorer, Generator):
            # Tries are made again on resuming. On other hardware one may differ, and then the old weights are no use.
            checkpoints = checkpoints.stage(hashlib.sha256(scorer.trie.codes.cpu().numpy().tobytes()).hexdigest()[:8])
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
        """Return the length of a part's plan: as it was set, as the time budget allows, or as the log's size asks."""
        generates, clock = isinstance(scorer, Generator), self.clock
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
        alone = Ensemble({"": scorer}, {"": 1.0}, self.settings.search.model_copy(update={"beam": 10}))
        return per_user(top_items(alone, queries.histories, [protocol])[protocol][FUSED], queries.targets)["ndcg@10"]
