"""Fills the report's template and writes it."""

import base64
import hashlib
import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from trierec import __version__
from trierec.data.io.tables import Source
from trierec.data.reasons import explain
from trierec.errors import TrieRecError
from trierec.evaluation.results import PROTOCOLS
from trierec.files import replacing
from trierec.model import Model
from trierec.progress import Progress, silent
from trierec.queries.tables import health_table
from trierec.recommender import Recommender
from trierec.report import biases, catalogue, charts, glossary, scoreboard
from trierec.report.header import header_of
from trierec.report.replay import replay_of
from trierec.report.verdict import verdict
from trierec.storage.shared import Folder, locate


def write_report(
    model: Recommender | Model,
    path: str | os.PathLike[str],
    *,
    against: Mapping[str, Recommender | Model] | None = None,
    replay: Source | None = None,
    progress: Progress = silent,
    folder: str | os.PathLike[str] | Folder | None = None,
) -> None:
    """Write one self-contained HTML page about a model, replacing the file in one step.

    Args:
        model: A trained model.
        path: A name that ends in `.html`.
        against: Other models of the same split, by the name that each one's row is to have.
        replay: A later log to measure the model on, as `Recommender.evaluate` does. Without one, the page shows the
            replay that training with a split by time has stored, if any.
        progress: Told of the replay, and of the baselines where they are not stored.
        folder: The model's folder, for the header. A `Recommender` that was loaded or saved knows its own.

    Raises:
        TrieRecError: The file cannot be written, a model of `against` was tested on another split, or the log cannot
            be replayed.
    """
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm") or target.is_dir():
        raise TrieRecError(f"{target} is not the name of an HTML file. Give one such as report.html.")
    others = {name: _trained(each) for name, each in (against or {}).items()}
    for each in (_trained(model), *others.values()):
        each.check_tested()
    home = model._home.folder if isinstance(model, Recommender) and model._home else None
    home = home if folder is None else locate(folder, name="folder")
    try:
        with replacing(target.resolve()) as draft:
            page = _render(_trained(model), home, others, replay, progress)
            draft.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise TrieRecError(f"Cannot write {target}: {error.strerror or error}. Choose another place.") from None


def _trained(model: Recommender | Model) -> Model:
    return model._trained if isinstance(model, Recommender) else model


def _diversity(model: Model) -> dict[str, Any] | None:
    """Return what training measured of diversity, under the protocol by which the model recommends."""
    if (measured := model.results.get("diversity")) is None:
        return None
    points = measured[PROTOCOLS[bool(model.settings.data.exclude_seen)]]
    return measured | {"points": points, "chart": charts.diversity_chart(points)}


def _render(
    model: Model, folder: Folder | None, against: Mapping[str, Model], replay: Source | None, progress: Progress
) -> str:
    loader = PackageLoader("trierec.report", "assets")
    jinja = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    jinja.filters["commas"] = "{:,}".format
    jinja.filters["percent"] = "{:.1%}".format
    script = (files("trierec.report") / "assets" / "report.js").read_text("utf-8")
    baselines = scoreboard.baselines_of(model, progress)
    boards = scoreboard.boards(model, against, baselines)
    return jinja.get_template("report.html").render(
        model=model,
        summary=model.summary,
        active=int(model.active.sum()),
        verdict=verdict(model, baselines.get(boards[0].exclude_seen), against),
        explain=explain,
        outcomes=glossary.OUTCOMES,
        header=header_of(model, folder),
        metrics=glossary.metric_lines(),
        rankers=glossary.ranker_lines(model, boards[0].rows),
        slices=glossary.SLICES,
        boards=boards,
        diversity=_diversity(model),
        value=(value := model.results.get("value")) and value | {"chart": charts.value_chart(value["points"])},
        evidence=scoreboard.evidence_names(model),
        replay=replay_of(model, replay, progress),
        curves=charts.curves(model.figures.log),
        health=health_table(model).to_dict("records"),
        browser=catalogue.browser_data(model) if model.ensemble.generators else None,
        tables=list(biases.tables(model)),
        samples=catalogue.samples(model),
        has_customers=not catalogue.customers(model).empty,
        # The data rules may name users, such as test accounts to leave out.
        settings=model.settings.model_dump(exclude={"data"}),
        version=__version__,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
