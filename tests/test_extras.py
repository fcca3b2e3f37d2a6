"""What needs an optional package says how to get it, and nothing else needs one."""

import importlib
import sqlite3
import sys
from contextlib import closing

import pytest
import shops

from trierec import Recommender, TrieRecError


@pytest.fixture(autouse=True)
def without_extras(monkeypatch):
    for name in ("matplotlib", "psycopg", "sentence_transformers"):
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize("package", ["trierec.report", "trierec.reproduce"])
def test_what_draws_asks_for_its_extra(package, monkeypatch):
    monkeypatch.delitem(sys.modules, package, raising=False)
    with pytest.raises(TrieRecError, match=r"needs matplotlib.*trierec\[report\]"):
        importlib.import_module(package)


def test_postgresql_asks_for_its_extra_and_sqlite_needs_none(tmp_path):
    with pytest.raises(TrieRecError, match=r"trierec\[postgres\]"):
        Recommender(model="popularity").fit(f"postgresql:///shop?host={tmp_path}#events")
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        shops.planted().to_sql("events", connection, index=False)
    assert len(Recommender(model="popularity").fit(f"sqlite:///{tmp_path / 'shop.db'}#events").items) == 40


def test_another_text_encoder_asks_for_its_extra(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIEREC_CACHE", str(tmp_path / "cache"))
    (encoder := tmp_path / "encoder").mkdir()
    with pytest.raises(TrieRecError, match=r"^This text encoder needs .*trierec\[encoders\]"):
        Recommender(settings={"text.encoder": str(encoder)}).fit(shops.planted(), shops.catalogue())
