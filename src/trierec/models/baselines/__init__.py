"""Models without semantic IDs, by the name that `ensemble.baselines` gives them."""

from collections.abc import Callable

from trierec.config.settings import DenseSettings
from trierec.models.baselines.counting import Cooccurrence, Popularity, Repeat
from trierec.models.baselines.sasrec import SASRec
from trierec.models.scorer import Facts, FlatScorer

BASELINES: dict[str, Callable[[DenseSettings, Facts], FlatScorer]] = {
    "popularity": Popularity,
    "cooccurrence": Cooccurrence,
    "repeat": Repeat,
    "sasrec": SASRec,
}
