"""RecTools' EASE, and implicit's ALS and item-kNN: each fitted with a few settings, and chosen on validation."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender, TFIDFRecommender
from scipy.sparse import csr_matrix
from task import DEPTH

NEIGHBOURS = {"bm25": BM25Recommender, "cosine": CosineRecommender, "tfidf": TFIDFRecommender}


def matrix(events, items):
    """Return who had what, as ones."""
    pairs = events.drop_duplicates(["user_id", "item_id"])
    shape = (pairs["user_id"].max() + 1, items)
    return csr_matrix((np.ones(len(pairs), np.float32), (pairs["user_id"], pairs["item_id"])), shape)


def ranker(scores_of, items):
    """Rank by a function from histories to scores. A history is folded in: nothing is fitted again."""

    def rank(queries):
        histories, lists = matrix(queries.histories, items), []
        for start in range(0, len(queries), 500):
            seen = histories[start : start + 500]
            scores = scores_of(seen)
            scores[seen.nonzero()] = -np.inf
            top = np.argpartition(-scores, DEPTH)[:, :DEPTH]
            lists.append(np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1))
        return np.concatenate(lists)

    return rank


def ease(task, seed, regularization):
    from rectools.dataset import Dataset, IdMap, Interactions
    from rectools.models import EASEModel

    events = task.training.drop_duplicates(["user_id", "item_id"])
    users, items = IdMap.from_values(events["user_id"]), IdMap.from_values(np.arange(task.items))
    model = EASEModel(regularization).fit(Dataset(users, items, Interactions.from_raw(events, users, items)))
    # RecTools' recommend multiplies by the transpose of the matrix, and the EASE paper by the matrix. Both are tried.
    for product, weight in (("paper", model.weight), ("rectools", model.weight.T)):
        with task.off_the_clock():
            weight = np.ascontiguousarray(weight)
        yield {"product": product}, lambda seen, weight=weight: seen @ weight


def als(task, seed, **settings):
    model = AlternatingLeastSquares(**settings, num_threads=1, random_state=seed)
    model.fit(matrix(task.training, task.items), show_progress=False)
    yield {}, lambda seen: model.recalculate_user(np.arange(seen.shape[0]), seen) @ model.item_factors.T


def knn(task, seed, weighting, neighbours):
    model = NEIGHBOURS[weighting](K=neighbours, num_threads=1)
    model.fit(matrix(task.training, task.items).astype(np.float64), show_progress=False)
    yield {}, lambda seen: (seen @ model.similarity).toarray()


SEARCHES = {
    "ease": (ease, [[{"regularization": each} for each in (100, 500)]]),
    "als": (
        als,
        [
            [{"factors": 64, "iterations": 10, "regularization": r, "alpha": a} for r in (10, 100) for a in (15, 60)],
            [{"factors": 256}],
        ],
    ),
    "knn": (
        knn,
        [[{"weighting": each, "neighbours": 200} for each in NEIGHBOURS], [{"neighbours": k} for k in (50, 1000)]],
    ),
}
"""Rounds of settings. Each round changes the best settings of the rounds before it."""


def run(name, task, minutes, seed, changes):
    """Return the record and the test lists of the best fit. No fit starts once the budget is spent.

    The point's time is that of starting up and of the chosen fit, since no other model pays for its tuning either.
    """
    (fit, rounds), start_up, trials, best = SEARCHES[name], task.minutes(), [], None
    for options in rounds:
        base = best[0] if best else {}
        for option in options:
            if best and task.minutes() >= minutes:
                break
            settings, started = base | option | changes, task.minutes()
            for variant, scores_of in fit(task, seed, **settings):
                trial = settings | variant | {"processor_minutes": round(start_up + task.minutes() - started, 3)}
                rank = ranker(scores_of, task.items)
                with task.off_the_clock():
                    trial["validation_ndcg@10"] = task.validate(rank)
                if best is None or trial["validation_ndcg@10"] > best[2]["validation_ndcg@10"]:
                    best = settings, variant, trial, rank
                trials.append(trial)
                print(name, trial, flush=True)
    settings, variant, trial, rank = best
    point = {key: trial[key] for key in ("processor_minutes", "validation_ndcg@10")}
    record = {"settings": settings | variant, "search_minutes": round(task.minutes(), 2), "trials": trials}
    return record | {"points": [point]}, [rank(task.test)]
