"""LightGBM's LambdaMART in place of the weighting, on the same examples, candidates and evidence."""

from dataclasses import replace

import numpy as np

from trierec.ranking.candidates import LIFT

SETTINGS = {"objective": "lambdarank", "learning_rate": 0.07, "num_leaves": 63, "min_data_in_leaf": 100, "max_bin": 63}
SETTINGS |= {
    "feature_fraction": 0.3,
    "lambdarank_truncation_level": 15,
    "eval_at": [10],
    "verbose": -1,
    "num_threads": 1,
}
MOST_TREES, PATIENCE = 500, 30


class Trees:
    """Stands for a `Weighting`. Like that, it reads each feature beside the request's best."""

    def __init__(self, examples, names):
        import lightgbm

        # The replay asks for new items, so the trees learn only those, and every tenth example says when to stop.
        asked = [each for each in examples if each.targets[1:][each.unseen[1:]].any()]
        training, validation = ([each for n, each in enumerate(asked) if (n % 10 == 0) == held] for held in (0, 1))

        def table(own, **options):
            rows = [_beside(each.features[1:][each.unseen[1:]], each.features[0]) for each in own]
            labels = np.concatenate([each.targets[1:][each.unseen[1:]] > 0 for each in own])
            return lightgbm.Dataset(np.concatenate(rows), labels, group=list(map(len, rows)), **options)

        data, stop = table(training), lightgbm.early_stopping(PATIENCE, verbose=False)
        self.booster = lightgbm.train(SETTINGS, data, MOST_TREES, [table(validation, reference=data)], callbacks=[stop])
        self.lift = names.index(LIFT)

    def columns_in(self, names):
        return None

    def __call__(self, features, columns, unseen):
        scores = self.booster.predict(_beside(features, features[unseen].max(0, initial=-1e3)), num_threads=1)
        # The ranker adds the backbone's score, and the candidates are to come before all other items.
        return (scores + 30 - features[:, self.lift]).astype(np.float32)


def _beside(features, best):
    return np.hstack([features, features - best]).astype(np.float32)


def with_trees(model, examples, names):
    """Return a model that ranks by trees which have learned from some examples."""
    return replace(model, ensemble=replace(model.ensemble, weighting=Trees(examples, names))).with_cold_start()
