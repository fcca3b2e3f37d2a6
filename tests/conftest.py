import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import shops
import torch
from hypothesis import settings

from trierec.cli import main

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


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
def folder(model, tmp_path):
    model.save(tmp_path / "model")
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
