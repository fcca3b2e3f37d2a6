"""A log that is longer than one part is worked on through the disk, and gives what it gives in memory."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import shops
from hypothesis import given, settings
from hypothesis import strategies as st

from trierec import Recommender, TrieRecError
from trierec.config.presets import resolve
from trierec.data import disk
from trierec.data.frames import TEXT
from trierec.data.sequences import Sequences
from trierec.training.inputs import read_first_log, split_log

PART = "trierec.data.disk.arrays.PART"
USERS = ["u1", "u77", "u249"]


def export(rows=900):
    """A till's export: guests, returns, placeholders, cancelled orders, rows pasted twice, and days before months."""
    random = np.random.default_rng(0)
    items, times = random.integers(30, size=rows), np.sort(random.integers(80 * 24, size=rows))
    table = pd.DataFrame(
        {
            "Invoice": np.arange(rows) // 3,
            "Customer ID": np.where(random.random(rows) < 0.1, "", random.integers(40, size=rows).astype(str)),
            "StockCode": np.where(random.random(rows) < 0.02, "unknown", np.char.add("é", items.astype(str))),
            "Description": [f"Thing {each}" for each in items],
            "Quantity": random.choice([1, 2, -1], rows, p=[0.7, 0.2, 0.1]),
            "InvoiceDate": (pd.Timestamp("2024-01-01") + pd.to_timedelta(times, "h")).strftime("%d/%m/%Y %H:%M"),
            "Status": random.choice(["paid", "cancelled"], rows, p=[0.95, 0.05]),
            "Device": random.choice(["phone", "desk", ""], rows),
        }
    )
    return pd.concat([table, table[100:140]], ignore_index=True)


def read(path):
    asked = resolve(overrides={"data.context_columns": ["Device"], "data.row_rules": {"Quantity": {"lt": 2}}})
    log = read_first_log(path, None, asked)
    return log, split_log(log, None, None, asked, 0)[0]


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.parquet"])
def test_an_export_reads_the_same_in_parts(name, tmp_path, monkeypatch):
    if name.endswith("parquet"):
        export().to_parquet(tmp_path / name)
    else:
        text = export().to_csv(index=False).encode("windows-1252")
        (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    log, dataset = read(tmp_path / name)
    monkeypatch.setattr(PART, 100)
    monkeypatch.setattr("trierec.data.io.tables._PIECE", 2000)
    long, parted = read(tmp_path / name)
    assert len(log.dropped) >= 5 and (long.dropped, long.notes, long.mapping) == (log.dropped, log.notes, log.mapping)
    assert long.facts == log.facts
    pd.testing.assert_frame_equal(long.events, log.events)
    pd.testing.assert_frame_equal(parted.items, dataset.items)
    assert parted.users.equals(dataset.users) and len(list(parted.split.sequences.parts())) > 3
    for each in ("offsets", "items", "times", "tokens"):
        assert np.array_equal(getattr(parted.split.sequences, each), getattr(dataset.split.sequences, each))


@settings(max_examples=10)
@given(st.lists(st.tuples(st.sampled_from(["a", "b", "é", "", None]), st.integers(0, 3)), min_size=4, max_size=30))
def test_numbering_and_sorting_agree_with_pandas(rows):
    frame = pd.DataFrame(rows, columns=["name", "number"]).astype({"name": TEXT})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PART, 3)
        codes, names = disk.numbered(frame["name"])
        order, shared = disk.order_by(frame["number"].to_numpy(), codes), disk.are_shared(codes)
    expected, distinct = pd.factorize(frame["name"])
    assert codes.tolist() == expected.tolist() and names.tolist() == distinct.tolist()
    assert order.tolist() == frame.assign(name=codes).sort_values(["number", "name"], kind="stable").index.tolist()
    assert shared.tolist() == frame["name"].duplicated(keep=False).tolist()


@given(st.lists(st.lists(st.integers(0, 4), max_size=9), min_size=1, max_size=12), st.integers(1, 8))
def test_sequences_are_the_same_in_parts(lists, size):
    def derived(events):
        odd, newest = events.where(events.items % 2 == 1), events.newest(2)
        found = [events.rows, events.ages, events.positions, events.first_occurrences(), odd.offsets, odd.items]
        return [each.tolist() for each in (*found, newest.offsets, newest.times)]

    expected = derived(Sequences.of(lists))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PART, size)
        assert derived(events := Sequences.of(lists)) == expected
        assert [part[row].tolist() for part in events.parts() for row in range(len(part))] == lists


@pytest.fixture(scope="module")
def model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PART, 1000)
        log = shops.planted(400)
        log = log.assign(device=log["user_id"].str[-1], query=log["item_id"].str.replace("i", "thing "))
        return shops.fit(log, settings={"data.split": "time", "data.context_columns": ["device"]})


def files_of(folder):
    return json.loads((folder / "config.json").read_text())["files"]


def test_a_model_learns_from_all_parts(model):
    assert model.summary["events"] == 3200 and model.summary["test_users"] < 200
    assert model.evaluate()["recall@5"][0] > 0.9 and model.replayed["recall@5"][0] > 0.9
    whole = model._trained.ensemble.live_counts.pairs.events
    assert whole.sum() == 3200


def test_a_load_maps_the_sorted_events_and_answers_as_without_them(model, tmp_path, monkeypatch):
    model.save(tmp_path / "short")
    monkeypatch.setattr(PART, 1000)
    Recommender.load(tmp_path / "short").save(tmp_path / "long")
    assert "bulk.safetensors" in set(files_of(tmp_path / "long")) - set(files_of(tmp_path / "short"))
    short = Recommender.load(tmp_path / "short")
    monkeypatch.setattr("trierec.record.record.Record.known", None)
    long = Recommender.load(tmp_path / "long")
    for each in (short, long):
        each.observe([{"user_id": "u1", "item_id": "i30", "device": "7", "timestamp": 1_700_009_000}])
    pd.testing.assert_frame_equal(long.recommend(USERS), short.recommend(USERS))
    pd.testing.assert_frame_equal(long.search("thing 12"), short.search("thing 12"))


def test_the_sorted_events_follow_the_record(model, tmp_path, monkeypatch):
    monkeypatch.setattr(PART, 1000)
    model.save(folder := tmp_path / "model")
    loaded = Recommender.load(folder)
    loaded.observe([{"user_id": "newcomer", "item_id": "i3"}])
    loaded.save(folder)
    assert Recommender.load(folder).recommend(["newcomer"])["item_id"][0] == "i4"
    assert any(b"u249" in each.read_bytes() for each in folder.glob("bulk.*"))
    loaded.forget(["u249"]).save(folder)
    assert not any(b"u249" in each.read_bytes() for each in folder.glob("bulk.*"))
    assert "u249" not in set(Recommender.load(folder).customers)
    loaded.save(folder, histories=False, erase_histories=True)
    assert not list(folder.glob("bulk.*"))


def test_an_update_tells_the_new_events_and_decides_on_them(model, tmp_path, monkeypatch):
    model.save(tmp_path / "model")
    monkeypatch.setattr(PART, 1000)
    outcome = Recommender.load(tmp_path / "model").update(shops.planted(400, length=9).tail(9 * 399), fresh=False)
    assert (outcome.new_events, outcome.cancelled_events) == (399, 0) and outcome.accepted
    assert 40 < outcome.held_out_users < 80


def test_a_long_logs_held_out_periods_are_capped(monkeypatch):
    monkeypatch.setattr("trierec.data.dataset.MOST_HELD_OUT", 240)
    log = read_first_log(shops.planted(600), None, resolve())
    left, asked = (split_log(log, None, None, resolve(overrides=each), 0)[0] for each in ({}, {"data.split": "time"}))
    assert (left.summary["training_events"], asked.summary["training_events"]) == (4800 - 2 * 240, 4800 - 2 * 480)


def test_a_temporary_folder_that_fails_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(PART, 10)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    with pytest.raises(TrieRecError, match=r"temporary folder .*absent.*TMPDIR"):
        shops.fit()
