import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import services
import shops
import torch
from hypothesis import settings

from trierec import Recommender
from trierec.cli import main

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
os.environ.pop("TRIEREC_STORE", None)


def pytest_configure(config):
    config.addinivalue_line("markers", "both_stores: run again with the `folder`'s record in PostgreSQL")
    config.addinivalue_line("markers", "sqlite_only: but not this test, which is about the files of SQLite or copies")


def pytest_generate_tests(metafunc):
    marks = {each.name for each in metafunc.definition.iter_markers()}
    if "store" in metafunc.fixturenames and "both_stores" in marks and "sqlite_only" not in marks:
        metafunc.parametrize("store", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    if not services.initdb():
        pytest.skip("PostgreSQL is not installed")
    with services.Postgres() as server:
        yield server


@pytest.fixture
def store(request, monkeypatch):
    """None or, in the second run of a test, the URL of a database, which is in the environment too."""
    if getattr(request, "param", None) != "postgresql":
        return None
    monkeypatch.setenv("TRIEREC_STORE", url := request.getfixturevalue("postgres").url)
    return url


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which is not part of the project."""
    if "TRIEREC_TEST_DATA" not in os.environ:
        pytest.skip("TRIEREC_TEST_DATA is not set")
    return Path(os.environ["TRIEREC_TEST_DATA"])


@pytest.fixture(scope="module")
def model():
    """A hardly trained model. A module that needs another defines its own."""
    return shops.fit(settings={"training.epochs": 0.1})


@pytest.fixture
def folder(model, tmp_path, store):
    model.save(tmp_path / "model")
    if store:
        Recommender.move(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def command(capsys):
    """Run the command line in this process, and return its exit `code`, `out` and `err`."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(each) for each in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run
