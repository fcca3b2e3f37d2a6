"""What a peer is given: the exported tables, a validation score, and a clock that stops for evaluation."""

import time
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

DEPTH = 10


@dataclass
class Queries:
    """Histories, and the time at which each is asked about. Users are numbered from 0."""

    histories: pd.DataFrame
    requests: pd.DataFrame

    def __len__(self):
        return len(self.requests)


class Task:
    """A peer ranks by a function from `Queries` to item numbers, `[users, DEPTH]`, with -1 where a list is short."""

    def __init__(self, folder):
        def read(name):
            table = pd.read_csv(folder / f"{name}.csv", keep_default_na=False, dtype={"value": str})
            if "seconds" in table:
                table = table.assign(datetime=pd.to_datetime(table.pop("seconds"), unit="s"), weight=1.0)
            return table

        self.items, self.features, self.training = len(read("items")), read("features"), read("training")
        self._uncounted = 0.0
        with self.off_the_clock():
            self.validation, self.test = (
                Queries(read(f"{name}-histories"), read(f"{name}-requests")) for name in ("validation", "test")
            )
            self._targets = read("validation-targets")

    def minutes(self):
        """Return the processor minutes since the process began, less those spent off the clock."""
        return (time.process_time() - self._uncounted) / 60

    @contextmanager
    def off_the_clock(self):
        started = time.process_time()
        yield
        self._uncounted += time.process_time() - started

    def validate(self, rank):
        """Return NDCG@10 on the validation users."""
        users, items = self._targets["user_id"].to_numpy(), self._targets["item_id"].to_numpy()
        gains = 1 / np.log2(np.arange(DEPTH) + 2)
        found = np.bincount(users, (rank(self.validation)[users] == items[:, None]) @ gains)
        return round(float(np.mean(found / gains.cumsum()[np.minimum(np.bincount(users), DEPTH) - 1])), 5)
