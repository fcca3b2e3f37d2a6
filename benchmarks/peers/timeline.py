"""The requests of `benchmarks/replay.py`, as tables for a peer. It gets each user's history, but no other news."""

import numpy as np
import pandas as pd
from export import VALIDATION_USERS, features, write

from trierec.data.sequences import Sequences
from trierec.evaluation.replay import drawn

REQUESTS, LONGEST = 3000, 1000


def export_replay(earlier, later, catalogue, folder):
    """Write the tables, and return the targets of the test.

    A peer has to choose its checkpoint, so the last new item of a few of the latest users is not trained on.
    """
    log = pd.concat([earlier, later], ignore_index=True)
    (users, _), (items, ids) = (pd.factorize(log[name]) for name in ("user_id", "item_id"))
    log = pd.DataFrame({"user_id": users, "item_id": items, "seconds": log["timestamp"].astype(np.int64)})
    # Tied events are set a second apart, so that any sort by time keeps their order.
    positions = log.groupby("user_id").cumcount()
    log["seconds"] = (log["seconds"] - positions).groupby(log["user_id"]).cummax() + positions
    rows = np.flatnonzero(~log.duplicated(["user_id", "item_id"]) & (positions > 0))
    test, known = drawn(rows[rows >= len(earlier)], REQUESTS), log.iloc[rows[rows < len(earlier)]]
    latest = known.drop_duplicates("user_id", keep="last").index[-VALIDATION_USERS // 2 :]
    validation, own = latest[::3].to_numpy(), log.groupby("user_id").indices
    described = (
        pd.DataFrame({"item_id": ids}).merge(catalogue, how="left") if catalogue is not None else log[["item_id"]]
    )
    tables = {"items": pd.DataFrame({"item_id": range(len(ids))}), "features": features(described)}
    tables["training"] = log[: len(earlier)].drop(index=validation)
    for name, asked in (("validation", validation), ("test", test)):
        pasts = [own[users[row]][own[users[row]] < row] for row in asked]
        numbers, ends = np.arange(len(asked)), log.iloc[asked]
        read = [each[-LONGEST:] for each in pasts]
        tables[f"{name}-histories"] = log.iloc[np.concatenate(read)].assign(
            user_id=numbers.repeat(list(map(len, read)))
        )
        tables[f"{name}-requests"] = ends[["seconds"]].assign(user_id=numbers)
    tables["validation-targets"] = pd.DataFrame({"user_id": range(len(validation)), "item_id": items[validation]})
    write(tables, folder)
    return Sequences.of(list(items[test, None]))
