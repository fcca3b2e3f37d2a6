import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, which is not part of the project."""
    if "TRIEREC_TEST_DATA" not in os.environ:
        pytest.skip("TRIEREC_TEST_DATA is not set")
    return Path(os.environ["TRIEREC_TEST_DATA"])
