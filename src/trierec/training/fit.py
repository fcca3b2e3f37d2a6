"""From a data set to a trained and tested model."""

import hashlib
from dataclasses import replace

import numpy as np
import torch

from trierec.config.presets import flatten, override
from trierec.config.settings import Settings
from trierec.data.dataset import Dataset
from trierec.evaluation.metrics import DEPTH
from trierec.evaluation.results import measure
from trierec.model import Model, Users
from trierec.progress import Progress
from trierec.ranking.weighted_sum import WeightedSum
from trierec.scorers.registry import scorer_class
from trierec.semantic_ids.content import Content, Features
from trierec.training import processes
from trierec.training.budget import Clock, follow_data
from trierec.training.checkpoints import Checkpoints
from trierec.training.mixing import choose_weights
from trierec.training.scorers import ScorerTrainer
from trierec.updates.cold_start import with_cold_start


def fit(
    dataset: Dataset,
    content: Content,
    settings: Settings,
    *,
    preset: str,
    method: str | None,
    seed: int,
    device: torch.device,
    all_data: bool,
    progress: Progress,
    checkpoints: Checkpoints | None = None,
) -> Model:
    """Train the scorers, choose their mix on validation, and test. With `all_data`, then train again on every event."""
    asked, settings, split = flatten(settings.model_dump()), follow_data(settings, dataset), dataset.split
    minutes = settings.training.minutes
    clock = Clock(60 * minutes / (1 + all_data)) if minutes else None
    wanted = settings.ensemble
    if not (wanted.tries or wanted.dense or any(scorer_class(name).reads_content for name in wanted.scorers)):
        content = Content([])
    content = content.encoded(dataset.items, settings.text.encoder, str(device), progress)
    features = Features.of(content)
    trainer = ScorerTrainer(
        settings,
        dataset.items,
        content,
        features,
        split.training,
        split.validation,
        seed,
        device,
        progress,
        clock=clock,
        checkpoints=checkpoints,
    )
    scorers, origins = trainer.train_all()
    settings = override(settings, {"training.steps": settings.training.steps | trainer.steps})
    ensemble = WeightedSum(scorers, settings.search, None, dict.fromkeys(scorers, 1 / len(scorers)))
    if len(scorers) > 1:
        queries = split.validation.sample(settings.ensemble.validation_users)
        progress("Choosing the mix", 0, 1)
        exclude_seen = bool(settings.data.exclude_seen)
        weights = processes.from_leader(lambda: choose_weights(ensemble, queries, DEPTH, exclude_seen))
        ensemble = replace(ensemble, weights=weights)
        progress("Choosing the mix", 1, 1)
    results, ranked = processes.from_leader(lambda: measure(ensemble, split, progress))
    if all_data:
        refit = checkpoints.stage("refit") if checkpoints else None
        again = replace(trainer, training=split.sequences, validation=None, log=[], clock=None, checkpoints=refit)
        scorers, origins = again.train_all()
        results["refitted"] = True
    model = Model(
        preset=preset,
        method=method,
        seed=seed,
        settings=settings,
        automatic={key: asked[key] for key, value in flatten(settings.model_dump()).items() if value != asked[key]},
        items=dataset.items,
        active=np.ones(len(dataset.items), dtype=bool),
        trending=split.sequences.trending(len(dataset.items)),
        text_columns=content.columns,
        features=features,
        scorers=scorers,
        origins=origins,
        weights=ensemble.weights,
        users=Users(dataset.users, split, ranked),
        summary=dataset.summary,
        results=results,
        log=trainer.log,
    )
    return with_cold_start(model)


def run_key(dataset: Dataset, content: Content, settings: Settings, seed: int, all_data: bool) -> str:
    """Return a hash of all that decides the weights, so that a run resumes only from its own checkpoints."""
    given = (dataset.summary["fingerprint"], settings.model_dump_json(), seed, all_data, processes.count())
    digest = hashlib.sha256(repr(given).encode())
    for array in (Content(content.columns).keys(dataset.items), content.vectors, content.codes):
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]
