"""From a data set to a trained and tested model."""

import hashlib
import time
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch

from trierec.config.presets import flatten, override
from trierec.config.settings import Settings
from trierec.data.dataset import Dataset
from trierec.model.histories import Histories
from trierec.model.model import Activity, Figures, Lineage, Model, Recipe
from trierec.model.shop import Shop
from trierec.model.trial import Trial
from trierec.progress import Progress
from trierec.ranking.ensemble import Ensemble
from trierec.ranking.registry import scorer_class
from trierec.record.record import Record
from trierec.record.stock import Stock
from trierec.scorers.catalogue import COUNTS
from trierec.semantic_ids.content import Content, Features
from trierec.training import processes
from trierec.training.budget import follow_data
from trierec.training.checkpoints import Checkpoints
from trierec.training.clock import Clock
from trierec.training.continuation import catching_up, continued, renewed
from trierec.training.networks import NetworkTrainer
from trierec.training.scorers import DENSE_KINDS, ScorerTrainer, further_scorers
from trierec.training.testing import tested
from trierec.training.weigher import Weigher


def fit(
    dataset: Dataset,
    content: Content,
    asked: Settings,
    recipe: Recipe,
    record: Record,
    device: torch.device,
    progress: Progress,
    checkpoints: Checkpoints | None = None,
    clock: Clock | None = None,
) -> Shop:
    """Train the scorers, learn their weighting on validation, test, and then catch up on the held-out events.

    Args:
        record: The one that the data set is from.
    """
    settings, split, seed, started = follow_data(asked, dataset), dataset.split, recipe.seed, time.time()
    readers = [kind for kind in further_scorers(settings, True) if scorer_class(kind).reads_content]
    if not (settings.ensemble.tries or settings.ensemble.dense or readers):
        content = Content([])
    settings = override(settings, content.chosen(dataset.items, settings.text))
    with clock.encoding(progress) if clock else nullcontext(progress) as encoding:
        content = content.encoded(dataset.items, settings.text, str(device), encoding)
    settings = override(settings, content.pinned(settings.text))
    features, training = Features.of(content), split.types.positive(split.training)
    networks = NetworkTrainer(settings, training, split.validation or None, seed, progress, clock, checkpoints)
    trainer = ScorerTrainer(networks, dataset.items, content, features, device)
    scorers, origins = trainer.train_all()
    dense, weighting = sum(each.kind in DENSE_KINDS for name, each in origins.items() if name != each.kind), None
    settings = override(settings, {"training.steps": settings.training.steps | networks.steps, "ensemble.dense": dense})
    stock = Stock(dataset.items).with_facts(record.all_listings, record.items, settings.data)
    weigher = Weigher(Ensemble(settings, scorers, origins, features=features), stock, seed, progress)
    if COUNTS in scorers and len(scorers) > 1:
        weighting = processes.from_leader(lambda: weigher.first(split))
    before = flatten(asked.model_dump())
    automatic = {key: before[key] for key, value in flatten(settings.model_dump()).items() if value != before[key]}
    ensemble = Ensemble(settings, scorers, origins, weighting, features=features, text_columns=content.columns)
    activity = Activity.of(split.sequences, split.types, len(dataset.items))
    sizes = (len(dataset.users), len(dataset.items), len(split.sequences.items), activity.newest)
    listed = any(each.kind in ("partial", "complete") for each in record.all_listings)
    model = Model(
        replace(recipe, automatic=automatic),
        ensemble,
        Figures(dataset.summary, {}, networks.log),
        Lineage(started, *sizes, listed, sum(each.rows for each in record.live)),
        replace(stock, items=dataset.items),
        activity,
        Histories(record, stock.index, ensemble, dataset.users),
        None,
    )
    model, results, ranked = tested(model, dataset, clock, progress)
    learned, short = split.cuts[:, 0], catching_up(settings, len(split.sequences.items))
    if settings.training.catch_up:
        if clock is not None:
            short = override(short, {"training.minutes": clock.take("catch-up") / 60 or None})
        stage = checkpoints.stage("catch-up") if checkpoints else None
        if split.is_replayed and weighting is not None:
            weighting = processes.from_leader(lambda: weigher.final(split))
        if split.is_replayed and settings.model.is_light:
            scorers, origins = renewed(trainer, split.types.positive(split.sequences), short.training.minutes, stage)
        else:
            scorers = continued(
                model, split.sequences, learned, short, seed, progress, checkpoints=stage
            ).ensemble.scorers
        model = replace(model, ensemble=replace(model.ensemble, scorers=scorers, origins=origins, weighting=weighting))
        learned, results["refitted"] = split.sequences.lengths, True
    trial = Trial.of(dataset.users, split, ranked, learned)
    return Shop(replace(model, figures=replace(model.figures, results=results), trial=trial).with_cold_start(), record)


def run_key(dataset: Dataset, content: Content, settings: Settings, seed: int) -> str:
    """Return a hash of all that decides the weights, so that a run resumes only from its own checkpoints."""
    given = (dataset.summary["fingerprint"], settings.model_dump_json(), seed, processes.count())
    digest = hashlib.sha256(repr(given).encode())
    for array in (Content(content.columns).keys(dataset.items), content.vectors, content.codes):
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]
