import pytest
import shops
from fastapi.testclient import TestClient

from trierec.serving import create_app


@pytest.fixture(scope="package")
def shop():
    return shops.fit()


@pytest.fixture(scope="package")
def saved(shop, tmp_path_factory):
    """A folder that no test changes."""
    folder = tmp_path_factory.mktemp("served")
    shop.save(folder)
    return folder


@pytest.fixture(scope="package")
def client(saved):
    with TestClient(create_app(saved)) as client:
        yield client
