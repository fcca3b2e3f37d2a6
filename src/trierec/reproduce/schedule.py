"""Which runs are asked for, and doing those that the output folder lacks."""

import itertools
import logging
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import torch

from trierec.config.methods import METHODS
from trierec.config.presets import flatten, resolve
from trierec.devices import pick_device, uses_bfloat16
from trierec.errors import TrieRecError
from trierec.progress import Progress, silent
from trierec.recommender import Recommender
from trierec.reproduce import paper, records
from trierec.reproduce.benchmarks import load_benchmark
from trierec.reproduce.output import VALIDATION, claim, write_tables
from trierec.reproduce.recipe import name_of, outside_version
from trierec.reproduce.records import Measured, Record, Setup
from trierec.reproduce.runs import Run

logger = logging.getLogger(__name__)

_DEFINING = ["tokenizer.method", "model.encodings", "model.losses"]
_DEFINING += ["ensemble.tries", "ensemble.dense", "ensemble.scorers"]


def reproduce(
    out: str | os.PathLike[str],
    data: Sequence[str | os.PathLike[str]] = paper.DATA_SETS,
    models: Sequence[str] = (),
    *,
    tables: Sequence[int] = (),
    seeds: Sequence[int] = (0,),
    preset: str = "tables",
    settings: Mapping[str, Any] | None = None,
    grid: bool = False,
    validation: bool = False,
    data_dir: str | os.PathLike[str] | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> pd.DataFrame:
    """Run rows under the paper's protocol, skip those that `out` already has, and write its tables.

    Args:
        out: The folder of records and tables. Several processes may fill one.
        data: Names of public data sets, or folders that hold `interactions.parquet`.
        models: Rows by name. With neither these nor `tables`, every row of the paper. One's own brings its backbone.
        tables: Rows by the paper's table: 2, 3 or 4.
        seeds: Each row runs once with each.
        preset: The size and the budget.
        settings: Changes to the preset or the protocol, for every row.
        grid: Try the paper's rates and weight decays beside the preset's, on validation with the first seed.
        validation: Measure on the validation events alone. Records and tables then go to the subfolder `validation`.
        data_dir: Where named data sets are looked for before they are downloaded.

    Returns:
        What `write_tables` does.

    Raises:
        TrieRecError: Before any run, for a mistake in the arguments. Or after the last, if some failed; the others
            are then stored, and in the tables.
    """
    for name, given in {"data": data, "models": models, "tables": tables, "seeds": seeds}.items():
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise TrieRecError(f"{name} must be a list. Put a single one in brackets.")
    if not data or not seeds:
        raise TrieRecError("There is nothing to run. Give at least one data set and one seed.")
    changes, names = paper.PROTOCOL | flatten(settings or {}), _rows(models, tables)
    if defining := [key for key in _DEFINING if key in changes]:
        raise TrieRecError(f"{defining[0]} says what a row is, so it cannot be set for all. Use register_method.")
    for name, seed in itertools.product(names, seeds):
        outside_version(Recommender(preset, name, seed, changes, device=device).settings)
    shared = resolve(preset, None, changes)
    benchmarks = [load_benchmark(each, data_dir, shared, progress) for each in dict.fromkeys(data)]
    if len({each.name for each in benchmarks}) < len(benchmarks):
        raise TrieRecError("Two of the data sets have the same name, which is that of their column. Rename a folder.")
    setup = Setup(code=name_of(preset), preset=preset, changes=_effective(preset, changes), grid=grid)
    folder = claim(out)
    runner = _Runner(folder, claim(folder / VALIDATION) if validation else folder, setup, device, progress)
    runs, seeds = [], list(dict.fromkeys(map(int, seeds)))
    for benchmark in benchmarks:
        asked = [Run(benchmark, preset, name, seeds[0], changes, validation=validation) for name in names]
        rows = dict.fromkeys(name for run in asked for name in (run.backbone, run.model) if name)
        runs += [replace(asked[0], model=name, seed=seed) for name, seed in itertools.product(rows, seeds)]
    failures, rates = [], dict[str, dict[str, float]]()
    # New runs go first, since a tokenizer that they fit can outdate the stored runs that they are compared with.
    for run in sorted(runs, key=lambda run: bool(records.load(runner.out, run.key))):
        first = replace(run, seed=seeds[0])
        try:
            if grid and first.key not in rates:
                rates[first.key] = runner.search(first)
            runner.obtain(replace(run, rates=rates.get(first.key, {})), "result")
        except Exception as error:
            failures.append(f"{_describe(run)}: {error}")
            logger.error("Failed: %s", failures[-1], exc_info=not isinstance(error, TrieRecError))
    finished = any(record.role == "result" for record in records.load(runner.out))
    results = write_tables(runner.out) if finished else pd.DataFrame()
    if failures:
        more = f" (and {len(failures) - 1} more, shown above)" if failures[1:] else ""
        raise TrieRecError(f"{failures[0]}{more}\nAny other runs are in {out}; the same command repeats only these.")
    return results


@dataclass(frozen=True)
class _Runner:
    """Keeps records in `out`, and semantic IDs and models in `root`, which is the same but for validation."""

    root: Path
    out: Path
    setup: Setup
    device: str
    progress: Progress

    def obtain(self, run: Run, role: Literal["result", "trial"]) -> Record:
        """Record a run under its own name, training it only if no record has its key and its semantic IDs."""
        key, settings, model = run.key, run.settings, _shown_as(run)
        with records.lock(self.out, key):
            earlier = [each for each in records.load(self.out, key) if run.reads_same_ids(self.root, each.measured)]
            logger.info("%s: %s", _describe(run), "already done" if earlier else "running")
            measured = earlier[-1].measured if earlier else self._measure(run)
            record = Record(
                key=key,
                dataset=run.benchmark.name,
                data=run.benchmark.fingerprint,
                model=model,
                source=run.benchmark.source if settings.ensemble.tries else None,
                own=records.digest(replace(run, rates={}).recipe),
                tokenizer=run.tokenizer,
                backbone="" if model != run.model else run.backbone,
                seed=run.seed,
                setup=self.setup,
                role=role,
                rates=run.rates,
                asked=time.time(),
                measured=measured,
            )
            records.save(self.out, record)
        return record

    def search(self, run: Run) -> dict[str, float]:
        """Return the best rates on validation, of the preset and the grid. One that the user has set stays."""
        section = "training" if run.settings.ensemble.tries else "dense"
        axes = {f"{section}.{name}": values for name, values in paper.GRID.items()}
        axes = {key: values for key, values in axes.items() if key not in run.changes}
        scores = []
        for rates in [{}, *(dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))]:
            trial = self.obtain(replace(run, rates=rates), "trial")
            if trial.measured.validation is None:
                return trial.rates
            scores.append((trial.measured.validation, trial.rates))
        return max(scores, key=lambda score: score[0])[1]

    def _measure(self, run: Run) -> Measured:
        device = pick_device(self.device)
        if device.type == "cuda":
            hardware = torch.cuda.get_device_name(device)
        else:
            name, threads = torch.cpu.get_capabilities().get("cpu_name", "CPU"), torch.get_num_threads()
            hardware = f"{name}, {threads} thread{'s' * (threads > 1)}"
        precision = "bfloat16" if uses_bfloat16(run.settings.training.precision, device) else "float32"
        measured = run.measure(self.root, self.device, self.progress)
        return measured.model_copy(update={"machine": f"{hardware}, {precision}"})


def _rows(models: Sequence[str], tables: Sequence[int]) -> list[str]:
    for table in tables:
        if table not in paper.TABLES:
            raise TrieRecError(f"The paper has no table {table!r} of results. Choose 2, 3 or 4.")
    chosen = tables if tables or models else list(paper.TABLES)
    return list(dict.fromkeys([*(name for table in chosen for name in paper.rows(table)), *models]))


def _effective(preset: str, changes: dict[str, Any]) -> dict[str, Any]:
    """Return the changes that make a difference to some method of the paper, as their settings' own types."""
    changed = flatten(resolve(preset, None, changes).model_dump())
    usual = [flatten(resolve(preset, name, paper.PROTOCOL).model_dump()) for name in ("tiger", "hstu")]
    return {key: changed[key] for key in sorted(changes) if any(each[key] != changed[key] for each in usual)}


def _shown_as(run: Run) -> str:
    """Name a row. With given IDs, all rows that differ only in their tokenizer get one name."""
    if run.benchmark.source != "ids" or not run.settings.ensemble.tries:
        return run.model
    first = next(name for name in METHODS if replace(run, model=name).settings == run.settings)
    if first not in paper.rows(2):
        return first
    return first.replace("tiger", paper.GIVEN_IDS)


def _describe(run: Run) -> str:
    rates = "".join(f", {key}={value:g}" for key, value in run.rates.items())
    return f"{run.model} on {run.benchmark.name}, seed {run.seed}{rates}"
