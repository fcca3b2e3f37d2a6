"""Models without semantic IDs, by the name that `ensemble.baselines` gives them."""

from collections.abc import Callable

from trierec.config.settings import DenseSettings
from trierec.models.baselines.bert4rec import BERT4Rec
from trierec.models.baselines.caser import Caser
from trierec.models.baselines.counting import Cooccurrence, Habit, Popularity, Repeat, Trend
from trierec.models.baselines.gru4rec import GRU4Rec
from trierec.models.baselines.hstu import HSTU
from trierec.models.baselines.likeness import Likeness
from trierec.models.baselines.one_negative import OneNegativeSASRec
from trierec.models.baselines.sasrec import SASRec
from trierec.models.scorer import Facts, FlatScorer

BASELINES: dict[str, Callable[[DenseSettings, Facts], FlatScorer]] = {
    "popularity": Popularity,
    "cooccurrence": Cooccurrence,
    "repeat": Repeat,
    "habit": Habit,
    "trend": Trend,
    "likeness": Likeness,
    "sasrec": SASRec,
    "sasrec-one-negative": OneNegativeSASRec,
    "caser": Caser,
    "gru4rec": GRU4Rec,
    "bert4rec": BERT4Rec,
    "hstu": HSTU,
}

READ_CONTENT = {"likeness"}
"""The baselines that are given the items' content. The others know items by ID alone."""
