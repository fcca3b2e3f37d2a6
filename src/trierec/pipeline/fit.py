"""From a data set to a trained and tested model."""

import hashlib
from dataclasses import replace

import numpy as np
import torch

from trierec.config.presets import override
from trierec.config.settings import Settings
from trierec.data.dataset import Dataset
from trierec.evaluation.metrics import DEPTH
from trierec.models.baselines import READ_CONTENT
from trierec.pipeline.budget import Clock, follow_data
from trierec.pipeline.content import Content, Features
from trierec.pipeline.model import Customers, Model
from trierec.pipeline.parts import Part, PartTrainer
from trierec.pipeline.results import measure
from trierec.progress import Progress
from trierec.retrieval.fusion import Ensemble
from trierec.retrieval.mixing import choose_weights
from trierec.training import processes
from trierec.training.checkpoints import Checkpoints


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
    """Train the parts, choose their mix on validation, and test. With `all_data`, then train again on every event."""
    settings, split = follow_data(settings, dataset), dataset.split
    minutes = settings.training.minutes
    clock = Clock(60 * minutes / (1 + all_data)) if minutes else None
    if not (settings.ensemble.tries or settings.ensemble.dense or READ_CONTENT & set(settings.ensemble.baselines)):
        content = Content([])
    content = content.encoded(dataset.items, settings.text.encoder, str(device), progress)
    features = Features.of(content)
    trainer = PartTrainer(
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
    parts = trainer.train_all()
    settings = override(settings, {"training.steps": settings.training.steps | trainer.steps})
    ensemble = _evenly_mixed(parts, settings)
    if len(parts) > 1:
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
        parts = again.train_all()
        results["refitted"] = True
    return Model(
        preset=preset,
        method=method,
        seed=seed,
        settings=settings,
        items=dataset.items,
        active=np.ones(len(dataset.items), dtype=bool),
        trending=split.sequences.trending(len(dataset.items)),
        text_columns=content.columns,
        features=features,
        parts=parts,
        weights=ensemble.weights,
        customers=Customers(dataset.users, split, ranked),
        summary=dataset.summary,
        results=results,
        log=trainer.log,
    )


def run_key(dataset: Dataset, content: Content, settings: Settings, seed: int, all_data: bool) -> str:
    """Return a hash of all that decides the weights, so that a run resumes only from its own checkpoints."""
    given = (dataset.summary["fingerprint"], settings.model_dump_json(), seed, all_data, processes.count())
    digest = hashlib.sha256(repr(given).encode())
    for array in (Content(content.columns).keys(dataset.items), content.vectors, content.codes):
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def _evenly_mixed(parts: dict[str, Part], settings: Settings) -> Ensemble:
    scorers = {name: part.scorer for name, part in parts.items()}
    return Ensemble(scorers, dict.fromkeys(parts, 1 / len(parts)), settings.search)
