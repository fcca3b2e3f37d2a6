import pytest
import shops


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIEREC_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def data(tmp_path):
    """A generated data set under the name of one of the paper's, so that it gets the paper's columns."""
    folder = tmp_path / "beauty"
    folder.mkdir()
    shops.planted(users=40).to_parquet(folder / "interactions.parquet")
    shops.vectors().to_parquet(folder / "items.parquet")
    return folder
