"""Building and training a model's scorers, in the order in which they need each other."""

import logging
import re
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd
import torch

from trierec.config.presets import override
from trierec.config.settings import Settings
from trierec.data.dataset import hashes
from trierec.devices import seeded
from trierec.errors import TrieRecError, suggest
from trierec.networks.dense import VectorScorer
from trierec.networks.generator.base import TrieScorer
from trierec.networks.generator.light import LightGenerator
from trierec.networks.sasrec import SASRec
from trierec.ranking.loading import Origin
from trierec.ranking.registry import scorer_class
from trierec.scorers.base import Catalogue, Scorer
from trierec.scorers.catalogue import COUNTS
from trierec.semantic_ids.collisions import adopt_ids, narrowed
from trierec.semantic_ids.content import Content, Features
from trierec.semantic_ids.tokenizer import ItemTokenizer
from trierec.training.evidence_prior import EvidencePrior
from trierec.training.networks import NetworkTrainer
from trierec.training.objective import Objective
from trierec.training.processes import from_leader

logger = logging.getLogger(__name__)

DENSE_KINDS = ("dense-wide", "dense")
"""The dense scorers of a model take turns at being of these kinds."""

TEACHER_LEAD = 1.05
"""The ratio of validation NDCG@10 from which the teacher stays beside a T5."""

QUICK_SCAN, DENSE_LOG = 5000, 100
"""In a catalogue of up to so many items, with so many events each, the teacher stays beside a light generator."""

EVENTS_PER_ITEM = 5
"""From this many training events per item, an `auto` trie is made from behaviour rather than content."""


def further_scorers(settings: Settings, has_content: bool) -> list[str]:
    """Return the kinds of a model's scorers besides its generators and dense scorers.

    Raises:
        TrieRecError: The model would have no scorer at all.
    """
    wanted, sources = settings.ensemble, settings.evidence.sources
    networks, kinds = len(wanted.tries) + (wanted.dense or 0), list(dict.fromkeys(wanted.scorers))
    if not (networks or kinds or sources):
        raise TrieRecError("The model has no scorers. Set ensemble.tries, ensemble.dense or ensemble.scorers.")
    if not (sources or wanted.habits or networks + len(kinds) > 1):
        return kinds
    kinds = [each for each in kinds if each != COUNTS and (has_content or not scorer_class(each).needs_content)]
    if has_content and "content" in sources and not any(scorer_class(each).needs_content for each in kinds):
        kinds.append("content")
    # The first scorer is the backbone, whose probabilities the evidence corrects.
    backbone = [] if networks or (kinds and scorer_class(kinds[0]).backbone) else ["popularity"]
    return list(dict.fromkeys([*backbone, *kinds, COUNTS]))


@dataclass
class ScorerTrainer:
    """Makes all scorers of a model, and has `networks` train them.

    Attributes:
        earlier: What trained the same scorers on the earlier part of the log. Then only the tries and their generators
            are made anew, and `going_on` trains the others on from where they are.
    """

    networks: NetworkTrainer
    items: pd.DataFrame
    content: Content
    features: Features | None
    device: torch.device
    earlier: "ScorerTrainer | None" = None
    going_on: NetworkTrainer | None = None

    def __post_init__(self) -> None:
        self.settings, training = self.networks.settings, self.networks.training
        counts = np.bincount(training.items, minlength=len(self.items))
        # Where most items are unsold, those are no exception that needs a share of the lists, so each counts as known.
        counts += (
            self.features is not None and self.settings.reads_content and 2 * np.count_nonzero(counts) < len(counts)
        )
        self.catalogue = Catalogue(counts, len(training), self.features.values if self.features else None)
        self._made: dict[str, Scorer] = {}

    def train_all(self) -> tuple[dict[str, Scorer], dict[str, Origin]]:
        """Return the scorers that the settings ask for, by name: generators, then dense scorers, then the others."""
        wanted, others = self.settings.ensemble, further_scorers(self.settings, self.features is not None)
        sources = [self._source(each) for each in wanted.tries]
        turns = [sources[:number].count(source) for number, source in enumerate(sources)]
        names = [f"generator-{s}" + (f"-{turn + 1}" if turn else "") for s, turn in zip(sources, turns, strict=True)]
        taught = bool(sources and (self.settings.model.distillation or self.settings.model.item_vectors))
        dense = [f"dense-{number + 1}" for number in range(max(wanted.dense or 0, "behaviour" in sources or taught))]
        known = [*names, *dense, *others, "tokenizer-sasrec"]
        if unknown := [name for name in self.settings.training.steps if name not in known]:
            problem = f"training.steps names {unknown[0]!r}, which is no scorer here. {suggest(unknown[0], known)}"
            # Steps that were noted down from a model with more networks must not stop a program that repeats them.
            if not all(re.fullmatch(r"generator-(text|vectors|ids|behaviour)|dense-\d+", name) for name in unknown):
                raise TrieRecError(problem)
            logger.warning("%s", problem)
        if self.networks.clock is not None and self.earlier is None:
            later = ["weighting"] * (COUNTS in others) + ["test"] + ["catch-up"] * self.settings.training.catch_up
            self.networks.clock.claims = (
                dict.fromkeys(names, 0.2 if self.settings.model.is_light else 2.0)
                | dict.fromkeys(dense, 1.0)
                | dict.fromkeys(later, 0.5)
            )
        scorers: dict[str, Scorer] = {}
        origins: dict[str, Origin] = {}
        for name, source, turn in zip(names, sources, turns, strict=True):
            scorers[name], origins[name] = self.generator(name, source, turn)
        kept = int(taught and self._teacher_pays(names[0])) if wanted.dense is None else wanted.dense
        for number, name in enumerate(dense[:kept]):
            scorers[name], origins[name] = self.dense(number), Origin(DENSE_KINDS[number % 2])
        for name in others:
            scorers[name], origins[name] = self._trained(name, name, self.settings), Origin(name)
        return scorers, origins

    def dense(self, number: int) -> VectorScorer:
        """Return a dense scorer, training it when it is first asked for."""
        return cast(VectorScorer, self._trained(f"dense-{number + 1}", DENSE_KINDS[number % 2], self.settings))

    def generator(self, name: str, source: str, turn: int) -> tuple[Scorer, Origin]:
        """Make a trie and train a generator on it. `turn` counts the earlier tries from the same source."""
        keys, tokenizer, behaviour, progress = hashes(self.items["item_id"]), None, None, self.networks.progress
        if source == "ids":
            assert self.content.codes is not None
            codes = adopt_ids(self.content.codes, keys)
        else:
            tokenizer = ItemTokenizer(self.settings.tokenizer, self.networks.seed + turn, str(self.device))
            fields, vectors = None, self.content.vectors
            if tokenizer.needs_fields:
                fields = self.content.fields(self.items, self.settings.text, str(self.device), progress)
            if tokenizer.needs_behaviour:
                behaviour = self._tokenizer_vectors()
            if source == "behaviour":
                vectors = self.dense(turn % (self.settings.ensemble.dense or 1)).table.cpu().numpy()
            assert vectors is not None
            codes = narrowed(tokenizer.fit(vectors, behaviour=behaviour, fields=fields, keys=keys, progress=progress))
        table = self.dense(0).table.cpu().numpy() if self.settings.model.item_vectors else None
        catalogue = replace(self.catalogue, content=table, codes=from_leader(lambda: codes))
        kind = "light-generator" if self.settings.model.is_light else "generator"
        generator = cast(TrieScorer, self._built(name, kind, self.settings, catalogue))
        if isinstance(generator, LightGenerator):
            generator.inherit(cast(SASRec, self.dense(0)))
            return self.networks.train(name, generator), Origin(kind, source, tokenizer)
        return self.networks.train(name, generator, self._objective(generator)), Origin(kind, source, tokenizer)

    def _objective(self, generator: TrieScorer) -> Objective | None:
        """Return what a T5 is trained on, unless that is its own loss."""
        teacher, prior = self.dense(0) if self.settings.model.distillation else None, None
        scannable = len(self.items) <= self.settings.search.scan_limit
        if self.settings.model.evidence_prior and "cooccurrence" in self.settings.evidence.sources and scannable:
            prior = EvidencePrior(self.settings, self.networks.training, len(self.items)).to(self.device)
        return Objective(generator, teacher, prior) if teacher or prior else None

    def _teacher_pays(self, student: str) -> bool:
        """The light generator is much like its teacher, whose second opinion is only worth a very quick scan."""
        if self.earlier is not None:
            return self.earlier._teacher_pays(student)
        if self.settings.model.is_light:
            is_dense = self.catalogue.counts.mean() >= DENSE_LOG
            return bool(self.settings.evidence.sources and is_dense and len(self.items) <= QUICK_SCAN)
        kept = {each["part"]: each["validation_ndcg@10"] for each in self.networks.log if each["best"]}
        return bool(self.settings.evidence.sources) and (
            kept["dense-1"] is None or kept["dense-1"] > TEACHER_LEAD * kept[student]
        )

    def _built(self, name: str, kind: str, settings: Settings, catalogue: Catalogue) -> Scorer:
        with seeded(*self.networks.seeds(name)):
            scorer = scorer_class(kind).build(settings, catalogue).to(self.device)
        scorer.fit(self.networks.training)
        return scorer

    def _trained(self, name: str, kind: str, settings: Settings) -> Scorer:
        if name in self._made:
            return self._made[name]
        if self.earlier is None or self.going_on is None or not self.earlier._made[name].learns:
            self._made[name] = self.networks.train(name, self._built(name, kind, settings, self.catalogue))
        else:
            (scorer := self.earlier._made[name].grown(self.catalogue)).update(self.networks.training)
            self._made[name] = self.going_on.train(name, scorer)
        return self._made[name]

    def _source(self, wanted: str) -> str:
        if self.earlier is not None:
            return self.earlier._source(wanted)
        if wanted == "auto" and self.content.source != "ids":
            wanted = "behaviour" if self.catalogue.counts.mean() >= EVENTS_PER_ITEM else "content"
        return "behaviour" if wanted == "behaviour" else self.content.source

    def _tokenizer_vectors(self) -> np.ndarray:
        """Train the SASRec, as wide as a code and without content, whose item vectors LETTER and CoFiRec read."""
        settings = override(self.settings, {"dense.width": self.settings.tokenizer.code_width})
        return cast(VectorScorer, self._trained("tokenizer-sasrec", "sasrec", settings)).table.cpu().numpy()
