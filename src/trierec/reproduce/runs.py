"""One row on one data set with one seed."""

import logging
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trierec.config.methods import _BUILT_IN
from trierec.config.presets import flatten, override, resolve
from trierec.config.settings import Settings
from trierec.config.tokenizer import TokenizerSettings
from trierec.data.sequences import Sequences
from trierec.evaluation.metrics import means
from trierec.evaluation.ranking import top_items
from trierec.evaluation.results import PROTOCOLS
from trierec.progress import Progress
from trierec.ranking.query import FUSED
from trierec.recommender import Recommender
from trierec.reproduce.benchmarks import Benchmark
from trierec.reproduce.recipe import is_lone, recipe
from trierec.reproduce.records import Measured, content_hash, digest, file_name, lock, pack_ranks, write_whole

logger = logging.getLogger(__name__)

REQUESTS = 25
"""Latency is the median of this many requests."""

_RATES = ("learning_rate", "embedding_rate", "weight_decay", "batch_targets")
_GENERATORS_OWN = ("model.", "search.", *(f"training.{name}" for name in _RATES))
"""The starts of the settings that no tokenizer depends on."""


@dataclass(frozen=True)
class Run:
    """Everything that decides a figure.

    Attributes:
        changes: To the preset's settings, the protocol included.
        rates: Further changes, by the grid.
        validation: Measure on the validation events, in place of the test's.
    """

    benchmark: Benchmark
    preset: str
    model: str
    seed: int
    changes: dict[str, Any]
    rates: dict[str, float] = field(default_factory=dict)
    validation: bool = False

    @property
    def settings(self) -> Settings:
        """All settings. With given IDs the tokenizer's are reset, so that rows which differ only there are equal."""
        settings = resolve(self.preset, self.model, self.changes | self.rates)
        if self.benchmark.source == "ids" and settings.ensemble.tries == ["content"]:
            return settings.model_copy(update={"tokenizer": TokenizerSettings()})
        return settings

    @property
    def recipe(self) -> dict[str, Any]:
        """All that decides the figures besides the data and the seed."""
        return recipe(self.preset, self.settings)

    @property
    def key(self) -> str:
        """A hash of the data, the seed and the recipe."""
        return digest(self.benchmark.fingerprint, self.seed, self.recipe)

    @property
    def tokenizer(self) -> str:
        """The same for the tokenizer alone. It is empty unless the row shares a fit of it with others."""
        if not _reads_only_ids(self.settings) or self.benchmark.source == "ids":
            return ""
        own = recipe(self.preset, self._tokenizing).items()
        read = {key: value for key, value in own if not key.startswith(_GENERATORS_OWN)}
        return digest(self.benchmark.fingerprint, self.seed, read)

    @property
    def backbone(self) -> str:
        """For a row of one's own, the paper's plain row with the same tokenizer, or else TIGER; SASRec for a scorer."""
        if self.model in _BUILT_IN:
            return ""
        if not self.settings.ensemble.tries:
            return "sasrec"
        return method if (method := self.settings.tokenizer.method) in ("cost", "letter", "cofirec") else "tiger"

    def measure(self, out: Path, device: str, progress: Progress) -> Measured:
        """Train, test and time the model. Its semantic IDs, and the model of a row of one's own, are kept in `out`."""
        settings, ids, tokenizer_seconds = self.settings, self.benchmark.data.semantic_ids, None
        if self.tokenizer:
            ids = self._semantic_ids(out, device, progress)
            tokenizer_seconds = ids.attrs["seconds"]
        started, cpu_started = time.perf_counter(), time.process_time()
        # Training always ends with a test, which is then as short as it can be and is not looked at.
        model = self._fit(
            override(settings, {"search.test_users": 1} if self.validation else {}), ids, device, progress
        )
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
        exclude_seen, log, saved = bool(model.settings.data.exclude_seen), model.training_log, ""
        targets, lists, protocol = self._lists(model, progress)
        if self.backbone and not self.validation:
            saved = f"models/{file_name(self.benchmark.name, self.model, self.seed)}.{self.key}"
            model.save(out / saved)
            logger.info("Saved the model to %s", out / saved)
        return Measured(
            metrics=means(lists[exclude_seen], targets),
            other_metrics=means(lists[not exclude_seen], targets),
            exclude_seen=exclude_seen,
            protocol=protocol,
            validation=None if log.empty else log.loc[log["best"], "validation_ndcg@10"].iloc[-1],
            seconds=seconds,
            cpu_seconds=cpu_seconds,
            training_seconds=0.0 if log.empty else log["seconds"].sum(),
            tokenizer_seconds=tokenizer_seconds,
            latency_ms=_latency(model),
            device=model.device.type,
            semantic_ids=content_hash(ids) if ids is not None and _reads_only_ids(settings) else "",
            saved=saved,
            ranks=_ranks(targets, lists),
        )

    def reads_same_ids(self, out: Path, measured: Measured) -> bool:
        """Tell whether an earlier run read the semantic IDs that `out` has for this row, if it has any."""
        path = self._ids_file(out)
        return not path.is_file() or measured.semantic_ids == content_hash(pd.read_parquet(path))

    def _lists(self, model: Recommender, progress: Progress) -> tuple[Sequences, dict[bool, np.ndarray], str]:
        """Return the held-out items, the users' lists by `exclude_seen`, and the protocol."""
        trained, users, protocol = model._trained, self.settings.search.test_users, model.evaluate()["protocol"][0]
        assert trained.trial is not None
        if not self.validation:
            lists = {each: np.stack(trained.trial.ranked[name].tolist()) for each, name in PROTOCOLS.items()}
            return trained.split.test.sample(users).targets, lists, protocol
        queries, ensemble = trained.split.validation.sample(users), trained.ensemble.replaying(trained.split.training)
        found = top_items(ensemble, queries.histories, list(PROTOCOLS), progress, trained.active)
        protocol = protocol.replace("1 test users", f"{len(queries):,} validation users")
        return queries.targets, {each: lists[FUSED] for each, lists in found.items()}, protocol

    @property
    def _tokenizing(self) -> Settings:
        """The settings of a model with the same tokenizer and a generator that is hardly trained."""
        settings, usual = self.settings, flatten(Settings().model_dump())
        return override(
            settings,
            {key: value for key, value in usual.items() if key.startswith(_GENERATORS_OWN)}
            | dict.fromkeys(("model.history", "model.encoder_layers", "model.decoder_layers", "search.test_users"), 1)
            | {"training.catch_up": False}
            | {"training.steps": settings.training.steps | {f"generator-{self.benchmark.source}": 1}},
        )

    def _ids_file(self, out: Path) -> Path:
        name = file_name(self.benchmark.name, self.settings.tokenizer.method, self.seed)
        return out / "semantic-ids" / f"{name}.{self.tokenizer}.parquet"

    def _semantic_ids(self, out: Path, device: str, progress: Progress) -> pd.DataFrame:
        """Return the IDs of the row's tokenizer. Its fit differs between machines, so a folder keeps the first."""
        path = self._ids_file(out)
        with lock(path):
            if not path.is_file():
                logger.info("Fitting the %s tokenizer.", self.settings.tokenizer.method)
                started = time.perf_counter()
                ids = self._fit(self._tokenizing, None, device, progress).semantic_ids()
                ids.attrs = {"seconds": time.perf_counter() - started}
                write_whole(path, ids.to_parquet)
        return pd.read_parquet(path)

    def _fit(self, settings: Settings, ids: pd.DataFrame | None, device: str, progress: Progress) -> Recommender:
        model = Recommender(
            self.preset, self.model, self.seed, flatten(settings.model_dump()), device=device, progress=progress
        )
        return model.fit(self.benchmark.data.interactions, self.benchmark.data.items, semantic_ids=ids)


def _reads_only_ids(settings: Settings) -> bool:
    """Tell whether a model is a lone generator. With a teacher, evidence or other scorers, it makes its own IDs."""
    return settings.ensemble.tries == ["content"] and is_lone(settings)


def _ranks(targets: Sequences, lists: dict[bool, np.ndarray]) -> dict[str, str]:
    if (targets.lengths > 1).any():
        return {}
    hits = {protocol: lists[each] == targets.items[:, None] for each, protocol in PROTOCOLS.items()}
    return {protocol: pack_ranks((each.argmax(1) + 1) * each.any(1)) for protocol, each in hits.items()}


def _latency(model: Recommender) -> float:
    history, times = model.items["item_id"][: model.settings.model.history].tolist(), []
    for _ in range(REQUESTS):
        started = time.perf_counter()
        model.recommend(histories={"": history})
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))
