"""How far each of the paper's claims, and each row of one's own, is borne out by the runs, with paired intervals."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from trierec.data.sequences import Sequences
from trierec.evaluation.metrics import DEPTH, per_user
from trierec.evaluation.results import PROTOCOLS
from trierec.reproduce import paper
from trierec.reproduce.claims import CLAIMS, Claim, claims_for
from trierec.reproduce.records import Record, unpack_ranks

ALL = "all"
"""What stands for the mean over the data sets."""

HOLDS, FAILS, OPEN = "holds", "does not hold", "cannot be told apart"
_Z = 1.96
_COLUMNS = ["protocol", "claim", "dataset", "lead", "low", "high", "paper", "pairs", "seeds", "verdict"]

Runs = dict[tuple[str, str], dict[int, Record]]
"""The runs of each data set and model, by seed."""


class Lead(NamedTuple):
    """A relative lead, its variance, the paper's lead on the same pairs, and the pairs and fewest seeds behind it."""

    mean: float
    variance: float
    published: float
    pairs: int
    seeds: int


def judge(shown: list[Record]) -> pd.DataFrame:
    """Return a row for each protocol, claim and data set with runs, and one for `ALL` that has the verdict."""
    runs: Runs = {}
    for record in shown:
        if record.measured.ranks:
            runs.setdefault((record.dataset, record.model), {})[record.seed] = record
    datasets = list(dict.fromkeys([*paper.DATA_SETS, *(dataset for dataset, _ in runs)]))
    backbones = {record.model: record.backbone for record in shown if record.backbone}
    own, rows = [claim for pair in backbones.items() for claim in claims_for(*pair)], []
    for protocol in reversed(PROTOCOLS.values()):
        for claim in [*own, *CLAIMS]:
            found = {each: lead for each in datasets if (lead := _lead(claim, runs, each, protocol))}
            if not found:
                continue
            means, variances, published, pairs, seeds = zip(*found.values(), strict=True)
            whole = Lead(np.mean(means), sum(variances) / len(found) ** 2, np.mean(published), sum(pairs), min(seeds))
            ends = {each: _interval(lead) for each, lead in (found | {ALL: whole}).items()}
            # A claim about the mean is not refuted by one data set.
            refuted = any(ends[each][1] < claim.least for each in ([ALL] if claim.least else ends))
            verdict = FAILS if refuted else HOLDS if ends[ALL][0] > claim.least else OPEN
            for each, lead in (found | {ALL: whole}).items():
                figures = (lead.mean, *ends[each], lead.published, lead.pairs, lead.seeds)
                rows.append((protocol, claim.text, each, *figures, verdict if each == ALL else ""))
    return pd.DataFrame(rows, columns=_COLUMNS)


def mean_and_variance(pairs: list[np.ndarray]) -> tuple[float, float]:
    """Return the mean of some pairs' differences, each `[seeds, users]`, and the variance of that mean.

    Users and seeds are both taken as random. Chance in training shows partly between users, so only what the seeds
    differ by beyond that is added.
    """
    by_user = np.mean([each.mean(0) for each in pairs], 0)
    variance = by_user.var(ddof=1) / len(by_user)
    for each in pairs:
        if (seeds := len(each)) > 1:
            rest = (each - each.mean(0) - each.mean(1, keepdims=True) + each.mean()) ** 2
            expected = rest.sum() / (seeds - 1) / (len(by_user) - 1) / len(by_user)
            variance += max(each.mean(1).var(ddof=1) - expected, 0) / seeds / len(pairs) ** 2
    return float(by_user.mean()), float(variance)


def _lead(claim: Claim, runs: Runs, dataset: str, protocol: str) -> Lead | None:
    given = any(name == dataset and model.startswith(paper.GIVEN_IDS) for name, model in runs)
    run_as = {pair: tuple(_with_given_ids(each) if given else each for each in pair) for pair in claim.pairs}
    differences: dict[tuple[str, ...], np.ndarray] = {}
    for pair in dict.fromkeys(run_as.values()):
        first, second = (runs.get((dataset, each), {}) for each in pair)
        seeds = [seed for seed in first if seed in second and _alike(first[seed], second[seed])]
        if seeds:
            ahead, behind = ([_metrics(each[seed], protocol) for seed in seeds] for each in (first, second))
            terms = []
            for metric, weight in claim.weights.items():
                new, old = (np.array([each[metric] for each in side]) for side in (ahead, behind))
                # The ratio's denominator varies with the users too, which the last term accounts for.
                ratio = new.mean() / old.mean() if old.any() else np.nan
                terms.append(weight * (ratio - 1 + (new - ratio * old) / (old.mean() or 1)))
            difference = np.sum(terms, 0)
            users = next(iter(differences.values()), difference).shape[1]
            if np.isfinite(difference).all() and difference.shape[1] == users > 1:
                differences[pair] = difference
    if not (found := list(differences.values())):
        return None
    measured = replace(claim, pairs=[pair for pair in claim.pairs if run_as[pair] in differences])
    return Lead(*mean_and_variance(found), _published(measured, dataset), len(found), min(map(len, found)))


def _published(claim: Claim, dataset: str) -> float:
    if not all((dataset, model) in paper.published().index for pair in claim.pairs for model in pair):
        return np.nan
    ahead, behind = (paper.published().loc[dataset].loc[list(each)] for each in zip(*claim.pairs, strict=True))
    gains = (ahead / behind.to_numpy() - 1).mean()
    return sum(weight * gains[metric] for metric, weight in claim.weights.items())


def _metrics(record: Record, protocol: str) -> dict[str, np.ndarray]:
    ranks = unpack_ranks(record.measured.ranks[protocol])
    lists = np.tile(np.arange(1, DEPTH + 1), (len(ranks), 1))
    return per_user(lists, Sequences(np.arange(len(ranks) + 1), ranks, np.zeros(len(ranks)), np.arange(len(ranks))))


def _with_given_ids(model: str) -> str:
    backbones = f"^({'|'.join(paper.BACKBONES)})"
    return re.sub(backbones, paper.GIVEN_IDS, model) if model in paper.rows(2) else model


def _alike(first: Record, second: Record) -> bool:
    return (first.setup, first.data) == (second.setup, second.data)


def _interval(lead: Lead) -> tuple[float, float]:
    return lead.mean - _Z * lead.variance**0.5, lead.mean + _Z * lead.variance**0.5
