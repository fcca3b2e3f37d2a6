"""Untrained networks with every weight drawn at random, so that no term is hidden by a zero start."""

import itertools
from dataclasses import replace

import numpy as np
import torch

from trierec.config.settings import DenseSettings, ModelSettings
from trierec.data.sequences import Sequences
from trierec.devices import seeded
from trierec.networks.generator.network import Generator
from trierec.networks.sasrec import SASRec
from trierec.scorers.base import Catalogue
from trierec.scorers.batch import Batch

ITEMS = 30

SMALL = {
    "width": 16,
    "heads": 2,
    "head_width": 6,
    "feed_forward": 24,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "dropout": 0.0,
    "inner_dropout": 0.0,
    "history": 8,
    "history_attention": "causal",
    "encodings": ["tae", "tre"],
    "tre_per_head": True,
    "tre_cross_attention": True,
    "child_softmax": True,
    "popularity_prior": 1.0,
    "distillation": 0.0,
}
PLAIN = {"encodings": [], "tre_cross_attention": False, "child_softmax": False, "popularity_prior": 0.0}
FORMS = {
    "causal": {},
    "causal-with-vectors": {"item_vectors": True},
    "bidirectional": {"history_attention": "bidirectional"},
    "causal-plain": PLAIN,
    "bidirectional-plain": PLAIN | {"history_attention": "bidirectional"},
}


def some_codes(items=ITEMS, sizes=(4, 3, 2, 3), seed=0):
    """An uneven trie in which the same code turns up under many prefixes."""
    paths = np.array(list(itertools.product(*map(range, sizes))))
    return np.random.default_rng(seed).permutation(paths)[:items]


def facts(items=ITEMS):
    return Catalogue(np.random.default_rng(1).integers(1, 50, size=items))


def shaken(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return module.eval()


def generator(codes=None, seed=0, **settings):
    codes = some_codes() if codes is None else np.asarray(codes)
    vectors = sasrec(len(codes)).table.numpy() if settings.get("item_vectors") else None
    with seeded(seed):
        return shaken(Generator(ModelSettings(**SMALL | settings), replace(facts(len(codes)), content=vectors), codes))


def sasrec(items=ITEMS, seed=0, timely=False, **settings):
    small = {"width": 16, "layers": 2, "heads": 2, "history": 8, "dropout": 0.0, "input_dropout": 0.0}
    with seeded(seed):
        return shaken(SASRec(DenseSettings(**small | {"temperature": 0.3} | settings), facts(items), timely))


def histories(lengths=(1, 8, 3, 12, 5), items=ITEMS, seed=0):
    random = np.random.default_rng(seed)
    return Sequences.of([random.integers(items, size=length) for length in lengths])


def all_scores(scorer, histories):
    """Score the whole catalogue, with no search."""
    with torch.no_grad():
        return scorer.score(scorer.encode(histories), torch.arange(len(scorer.counts)).expand(len(histories), -1))


def packed_row(*windows, slots=8):
    """One training row. Each item of a window but the last is an input, and the item after it is its target."""
    inputs = Sequences.of([window[:-1] for window in windows])
    padding = slots - len(inputs.items)
    events = np.append([-1] * padding, np.arange(len(inputs.items)))
    positions = np.append([0] * padding, inputs.times)
    targets = np.concatenate([[-1] * padding, *(window[1:] for window in windows)])
    events, positions, targets = (each.astype(np.int64)[None] for each in (events, positions, targets))
    return replace(Batch.gather(inputs, events, positions), targets=torch.from_numpy(targets))


def last_slot_targets(histories, targets, slots=8):
    """One training example per history."""
    batch = Batch.of(histories, slots)
    wanted = batch.targets.clone()
    wanted[:, -1] = torch.as_tensor(targets)
    return replace(batch, targets=wanted)


def forced_scores(generator, batch):
    """The log-probability that the training pass gives each target, in the order of the slots."""
    with torch.no_grad():
        forced = generator.force(batch)
    scores = []
    for row, item in enumerate(forced.targets[forced.targets >= 0]):
        path = generator.trie.codes[item].tolist()
        places = [generator.trie.next_codes(path[:level]).index(code) for level, code in enumerate(path)]
        scores.append(sum(forced.log_probs[level][row, place] for level, place in enumerate(places)))
    return torch.stack(scores)
