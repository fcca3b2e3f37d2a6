"""Simulated shoppers, for whom the truth of an experiment is known."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from trierec.loop.attribution import DAY
from trierec.loop.experiment import Experiment

CLICKING, BUYING = 0.2, 0.4
"""The mean chance that a list gets a click, and that a click leads to a purchase."""


def simulate(
    experiment: Experiment,
    lists: Mapping[str, np.ndarray],
    lifts: Mapping[str, float],
    prices: pd.Series,
    shoppers: int,
    days: int,
    seed: int = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the answers and the events, as `credited` takes them, of shoppers who come evenly from the time 0 on.

    Shoppers differ in how often they return and in how keen they are. A purchase carries no `request_id`.

    Args:
        lists: For each arm, lists of item IDs, `[lists, places]`, which its shoppers get in turn.
        lifts: By how much an arm's shoppers click more, and so spend more.
        prices: By item ID.
    """
    random, names = np.random.default_rng(seed), np.array([f"shopper-{seed}-{n}" for n in range(shoppers)], object)
    arms = np.array([experiment.arm_of(name) for name in names], object)
    who = np.arange(shoppers).repeat(random.geometric(0.5, shoppers))
    waits = random.exponential(2 * DAY, len(who)) * (np.diff(who, prepend=-1) == 0)
    times = random.uniform(0, days * DAY, shoppers)[who] + waits
    who, times = who[times < days * DAY], times[times < days * DAY]
    items, chances = np.empty(len(who), object), CLICKING * 2 * random.beta(2, 2, shoppers)[who]
    for arm, own in lists.items():
        rows = np.flatnonzero(arms[who] == arm)
        items[rows] = pd.Series(own.tolist()).to_numpy()[who[rows] % len(own)]
        chances[rows] *= 1 + lifts.get(arm, 0)
    answers = pd.DataFrame({"request_id": np.arange(len(who)).astype(str), "time": times, "user": names[who]})
    answers = answers.assign(shelf="home", experiment=experiment.name, arm=arms[who], items=items)
    clicked = answers[random.random(len(who)) < chances]
    places = random.geometric(0.3, len(clicked)) - 1
    chosen = [own[place % len(own)] for own, place in zip(clicked["items"], places, strict=True)]
    clicks = clicked[["request_id", "user"]].assign(item=chosen, time=clicked["time"] + 20, bought=False, value=0.0)
    sales = clicks[random.random(len(clicks)) < BUYING]
    values = sales["item"].map(prices) * random.geometric(0.8, len(sales))
    sales = sales.drop(columns="request_id").assign(time=sales["time"] + 100, bought=True, value=values)
    return answers, pd.concat([clicks, sales], ignore_index=True)
