"""Small generated logs with a known answer, and settings small enough to train on them in a second."""

import io
import zlib

import numpy as np
import pandas as pd

from trierec import Recommender
from trierec.storage.shared import SharedFolder, locate

TINY = {
    "model.width": 16,
    "model.heads": 2,
    "model.head_width": 8,
    "model.feed_forward": 32,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.history": 6,
    "dense.width": 16,
    "dense.layers": 1,
    "dense.history": 6,
    "dense.input_dropout": 0.1,
    "dense.learning_rate": 0.02,
    "training.learning_rate": 0.02,
    "training.epochs": 2,
    "training.precision": "float32",
    "evidence.width": 16,
    "evidence.replayed_events": 600,
    "tokenizer.epochs": 5,
    "tokenizer.hidden": [32],
}


def log_of(sequences):
    """One user per sequence of item numbers, with distinct times."""
    rows = [
        (f"u{user}", f"i{item}", 1_700_000_000 + 1000 * step + user)
        for user, sequence in enumerate(sequences)
        for step, item in enumerate(sequence)
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


def planted(users=150, items=40, length=8, seed=0):
    """Item n is always followed by item n + 1."""
    starts = np.random.default_rng(seed).integers(items, size=users)
    return log_of((starts[:, None] + np.arange(length)) % items)


def noise(users=150, items=100, length=8, seed=0):
    """Nothing can be predicted, and no user repeats an item."""
    random = np.random.default_rng(seed)
    return log_of([random.permutation(items)[:length] for _ in range(users)])


def fashions(users=250, items=40, length=8, new_each_day=False):
    """Most events go to the day's fashionable item, and the others to the item after the user's last."""
    random, rows = np.random.default_rng(0), []
    for user in range(users):
        item = random.integers(items // 2 if new_each_day else items)
        for time in np.sort(random.choice(30 * 86_400, length, replace=False)):
            day = time // 86_400
            in_fashion = items // 2 + day if new_each_day else day * 7 % items
            item = (item + 1) % (items // 2 if new_each_day else items)
            rows.append((f"u{user}", f"i{in_fashion if random.random() < 0.6 else item}", 1_700_000_000 + int(time)))
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    return log.drop_duplicates(["user_id", "item_id"], ignore_index=True)


def embed_by_hash(monkeypatch):
    """Replace the text encoder by random vectors that depend on the text alone. Return the texts of each call."""
    asked = []

    def embed(texts, *_):
        asked.append(list(texts))
        return np.array([np.random.default_rng(zlib.crc32(text.encode())).random(8) for text in texts], np.float32)

    monkeypatch.setattr("trierec.semantic_ids.content.embed_texts", embed)
    monkeypatch.setattr("trierec.search.meaning.embed_once", lambda *_: np.zeros(8, np.float32))
    monkeypatch.setattr("trierec.model.new_items.embed_texts", embed)
    return asked


def catalogue(items=40):
    numbers = np.arange(items)
    return pd.DataFrame(
        {
            "item_id": [f"i{number}" for number in numbers],
            "title": [f"Thing number {number}" for number in numbers],
            "brand": np.array(["Alder", "Birch", "Cedar", "Hazel"])[numbers % 4],
            "price": numbers + 0.5,
        }
    )


def vectors(items=40, seed=0):
    rows = np.random.default_rng(seed).standard_normal((items, 12)).astype(np.float32)
    return pd.DataFrame({"item_id": [f"i{number}" for number in range(items)], "embedding": list(rows)})


def fit(log=None, preset="generative", model=None, settings=None, items=40, seed=0, **inputs):
    """Train a tiny model on given vectors, so that no text encoder is loaded."""
    inputs = {"embeddings": vectors(items)} | inputs
    recommender = Recommender(preset, model, seed, TINY | (settings or {}), device="cpu")
    return recommender.fit(planted(items=items) if log is None else log, catalogue(items), **inputs)


FUSED = {
    "ensemble.tries": ["content", "behaviour"],
    "ensemble.dense": 1,
    "ensemble.scorers": ["cooccurrence"],
    "model.distillation": 0.5,
    "model.item_vectors": False,
    "tokenizer.method": "kmeans",
    "tokenizer.levels": 2,
}
"""One part of every kind, whatever the presets hold."""

ALONE = FUSED | {"ensemble.tries": ["content"], "ensemble.dense": 0, "ensemble.scorers": [], "model.distillation": 0}
ALONE |= {"evidence.sources": [], "ensemble.habits": False, "training.catch_up": False}
"""One generator and nothing else."""


def history(model, user):
    """The items of a user's history, oldest first, as a recommender or a server has it."""
    predictor = model._ready if isinstance(model, Recommender) else model.current.responder.predictor
    return predictor.model.items["item_id"][predictor.query(user).items].tolist()


def events_of(model):
    """The user, the item and the time of every event in a recommender's histories."""
    ids, events, _ = model._trained.histories.table()
    items = model._trained.items["item_id"].to_numpy()
    return sorted(zip(ids.to_numpy()[events.rows], items[events.items], events.times, strict=True))


def mentions(folder, text):
    """Whether any file of a folder or of its schema in PostgreSQL holds a text, in its bytes or in a cell."""
    if isinstance(folder := locate(folder), SharedFolder):
        files = {name: folder.fetch(name).data for name in folder.names()} | _in_postgresql(folder.store)
    else:
        files = {each.name: each.read_bytes() for each in folder.iterdir() if each.is_file()}
    tables = (pd.read_parquet(io.BytesIO(data)) for name, data in files.items() if name.endswith(".parquet"))
    return text.encode() in "".join(each.to_csv() for each in tables).encode() + b"".join(files.values())


def _in_postgresql(store):
    pages = """SELECT relname, pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class
        WHERE relnamespace = current_schema()::regnamespace"""
    with store.connected() as database:
        database.execute("CHECKPOINT")
        # Long cells are compressed in their pages.
        return dict(database.execute(f"{pages} UNION ALL SELECT token, convert_to(facts, 'UTF8') FROM changes"))
