import pytest
import shops

from trierec import Recommender, TrieRecError
from trierec.serving import create_app

CALLS = {
    "settings as a file": lambda _: Recommender(settings="shop.toml"),
    "settings in place of the preset": lambda _: Recommender({"training.epochs": 1}),
    "a list of methods": lambda _: Recommender(model=["sasrec"]),
    "progress": lambda _: Recommender(progress=True),
    "device": lambda _: Recommender(device=["cpu"]),
    "log": lambda _: Recommender().fit(None),
    "checkpoint": lambda _: Recommender().fit(shops.planted(), checkpoint=True),
    "save": lambda model: model.save(None),
    "load": lambda model: Recommender.load(model),
    "restore": lambda _: Recommender.restore(3),
    "versions": lambda _: Recommender.versions(None),
    "app": lambda model: create_app(model),
    "users": lambda model: model.recommend([["u1", "u2"]]),
    "histories": lambda model: model.recommend(histories=5),
    "where": lambda model: model.recommend(["u1"], where="price < 5"),
    "update": lambda model: model.update(5),
    "update's settings": lambda model: model.update(shops.planted(), settings="shop.toml"),
    "observe": lambda model: model.observe(None),
    "add": lambda model: model.add_items(None),
    "remove": lambda model: model.remove_items(None),
    "beam": lambda model: model.evaluate(beam="wide"),
}


@pytest.fixture(scope="module")
def model():
    return shops.fit(model="cooccurrence")


@pytest.mark.parametrize("name", CALLS)
def test_an_argument_of_the_wrong_type_is_refused(model, name):
    with pytest.raises(TrieRecError):
        CALLS[name](model)
