"""A folder's figures: clicks, conversion and revenue by shelf, arm and day, and an experiment's verdict."""

import json
import time
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from trierec.config.data import DataSettings
from trierec.data.event_types import is_return, role_of
from trierec.data.frames import TEXT, read_frame
from trierec.data.ids import IdIndex
from trierec.data.returns import ALL, cancelled_sales
from trierec.errors import TrieRecError, suggest
from trierec.loop.attribution import DAY, PLACE, SKEW, Outcomes, credited
from trierec.loop.experiment import Experiment
from trierec.loop.verdict import judge
from trierec.queries.value import price_column, values_of
from trierec.record.record import Record
from trierec.record.shown import Answer, Shown
from trierec.storage import folder as folders
from trierec.storage.facts import Contents
from trierec.storage.shared import Folder

COUNTS = ["lists", "impressions", "clicks", "purchases", "revenue"]
MOST_SHELVES = 100
"""Any page can make up a shelf's name, so only those with the most lists are reported."""

# PostgreSQL's CAST rounds, and SQLite's cuts off.
_DAY = f"CAST({{0}} / {DAY} AS INT) - CAST(CAST({{0}} / {DAY} AS INT) > {{0}} / {DAY} AS INT)".format
_LISTS = f"SELECT {_DAY('time')}, shelf, experiment, arm, count(*) FROM answers GROUP BY 1, 2, 3, 4"
_IMPRESSIONS = f"""SELECT {_DAY("seen.time")}, shelf, experiment, arm, count(*)
    FROM impressions AS seen JOIN answers USING (request_id)
    WHERE coalesce(answers.user = seen.user, TRUE) AND coalesce(instr(items, json_quote(item)) > 0, TRUE)
    GROUP BY 1, 2, 3, 4"""
_CITED = """SELECT request_id, time, id, shelf, experiment, arm, items FROM answers LEFT JOIN users ON "user" = number
    WHERE request_id IN (SELECT value FROM json_each(?))"""
_ENTRIES = """SELECT id, arm, min(time) FROM answers JOIN users ON "user" = number WHERE experiment = ?
    GROUP BY id, arm"""


def results(folder: Folder, experiment: str | None = None) -> dict[str, Any]:
    """Return `shelves`, the same by `days`, and the `experiment` that is named or else ran last, as plain values.

    Raises:
        TrieRecError: There is no such experiment, or the folder cannot be read.
    """

    def read(config: folders.Config) -> tuple[Record, DataSettings, pd.DataFrame]:
        path = folders.verified(folder, {"files": {"": config["files"]["items.parquet"]}})[""]
        data = {name: each for name, each in config["settings"]["data"].items() if name in DataSettings.model_fields}
        return Contents.of(folder, config).whole, DataSettings(**data), read_frame(path)

    (record, settings, items), shown = folders.read(folder, read), Shown(folder)
    if experiment not in (None, *(known := shown.experiments())):
        cure = suggest(experiment, known) if known else "None has been run."
        raise TrieRecError(f"There is no experiment {experiment!r:.80}. {cure}")
    lists, impressions = (
        pd.DataFrame(shown.select("answers", query), columns=["day", *PLACE, name])
        for query, name in ((_LISTS, "lists"), (_IMPRESSIONS, "impressions"))
    )
    events = _events(record, settings, items, lists["day"].min() * DAY - SKEW if len(lists) else np.inf)
    cited = shown.select("answers", _CITED, json.dumps(events["request_id"].dropna().unique().tolist()))
    answers = pd.DataFrame(cited, columns=Answer._fields, dtype=object).astype({"request_id": TEXT, "time": float})
    answers["user"] = answers["user"].map(record.people.person)
    answers["items"] = pd.Series([each and json.loads(each) for each in answers["items"]], dtype=object)
    events = credited(events, answers)
    counted = events.assign(day=events["time"] // DAY, clicks=~events["bought"], purchases=events["bought"])
    counted = counted.assign(revenue=events["value"] * events["bought"]).dropna(subset="shelf")
    days = pd.concat([lists, impressions, counted]).astype(dict.fromkeys(COUNTS, float))
    largest = days.groupby("shelf")["lists"].sum().nlargest(MOST_SHELVES).index
    days = days[days["shelf"].isin(largest)].groupby(["day", *PLACE], as_index=False)[COUNTS].sum()
    name = experiment or next(iter(known), None)
    return {
        "experiment": None if name is None else _experiment(shown, record, events, *known[name]),
        "shelves": _rows(days.groupby(PLACE, as_index=False)[COUNTS].sum()),
        "days": _rows(days.assign(day=days["day"].map(_date))),
    }


def _events(record: Record, settings: DataSettings, items: pd.DataFrame, since: float) -> pd.DataFrame:
    """Return the signs of interest and the purchases that were kept. A purchase without a value has its price."""
    known = record.known()
    rows = np.flatnonzero(pc.greater_equal(known.events["timestamp"], float(since)).to_numpy())
    table, users, ids = known.events.take(rows).to_pandas(), known.users.codes[rows], known.items.codes[rows]
    codes, names = pd.factorize(table["event"])
    roles = np.array([role_of(name, settings) for name in (*names, None)])[codes]
    times, quantities = table["timestamp"].to_numpy(), table["quantity"].to_numpy()
    returns = np.array([*(is_return(name, settings) for name in names), False])[codes] | (quantities < 0)
    signed = np.where(returns, np.nan_to_num(-abs(quantities), nan=ALL), quantities)
    bought = (roles == "purchase") & ~returns
    bought &= ~cancelled_sales(users, ids, times, signed, bought)
    column = price_column(items)
    prices = np.append(np.zeros(len(items)) if column is None else values_of(items[column]), 0)
    prices = np.nan_to_num(prices[IdIndex(items["item_id"]).find(known.items.names.tolist())][ids]).clip(0)
    events = pd.DataFrame({"user": known.users.names[users], "item": known.items.names[ids]}, dtype=TEXT).assign(
        time=times,
        bought=bought,
        value=table["value"].fillna(prices * table["quantity"].fillna(1)),
        request_id=table["request_id"].astype(TEXT),
    )
    return events[bought | ((roles == "interest") & ~returns & events["request_id"].notna())]


def _experiment(shown: Shown, record: Record, events: pd.DataFrame, definition: str, last_run: float) -> dict[str, Any]:
    experiment = Experiment.model_validate_json(definition)
    entries = pd.DataFrame(shown.select("answers", _ENTRIES, experiment.name), columns=["user", "arm", "time"])
    entries = entries.assign(user=entries["user"].map(record.people.person)).astype({"time": float})
    # A visitor who logs in gets the customer's arm, and counts in the one that they met first.
    outcomes = Outcomes(experiment.name, entries.sort_values("time").drop_duplicates("user"), events)
    end, course = min(time.time(), last_run + SKEW), []
    for day in range(int(entries["time"].min() // DAY), int(end // DAY) + 1) if len(entries) else ():
        arms = judge(experiment, outcomes.until(moment := min((day + 1) * DAY, end)), moment)["arms"]
        course += [{"day": _date(day)} | each for each in arms]
    about = {"name": experiment.name, "goal": experiment.goal, "lift": experiment.lift, "others": []}
    about["others"] = [name for name in shown.experiments() if name != experiment.name]
    return about | judge(experiment, outcomes.until(end), end) | {"days": course}


def _rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    lists = table["lists"].where(table["lists"] > 0)
    rates = {"click_rate": (table["clicks"] / lists).fillna(0), "conversion": (table["purchases"] / lists).fillna(0)}
    return table.astype(dict.fromkeys(COUNTS[:-1], int)).round({"revenue": 2}).assign(**rates).to_dict("records")


def _date(day: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(day * DAY))
