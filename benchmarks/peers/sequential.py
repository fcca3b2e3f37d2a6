"""RecTools' SASRec and HSTU, each trained once and measured at several points of its budget."""

import math

import numpy as np
from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.callbacks import LambdaCallback
from rectools.dataset import Dataset
from rectools.models import HSTUModel, SASRecModel
from task import DEPTH

SHARES = (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 5 / 8, 3 / 4, 7 / 8, 1)
"""The shares of the budget at which a model is validated."""

MODELS = {"sasrec": SASRecModel, "hstu": HSTUModel}
SHARED = {
    "n_factors": 64,
    "n_heads": 1,
    "loss": "softmax",
    "lr": 0.002,
    "batch_size": 128,
    "lightning_module_type": "unpadded.UnpaddedModule",
}
SETTINGS = {
    "sasrec": SHARED | {"n_blocks": 1, "dropout_rate": 0.3},
    "hstu": SHARED | {"n_blocks": 2, "dropout_rate": 0.4, "lightning_module_kwargs": {"logits_t": 0.05}},
}
"""SASRec has the size that RecTools' authors chose for the Amazon sets, and HSTU the temperature of their tutorial.
They train for up to 200 epochs, so for a budget of minutes the learning rate is doubled."""


def settings_for(name, task):
    """Add a length that holds the whole history of 98% of users, up to 200."""
    usual = task.training.groupby("user_id").size().quantile(0.98)
    return SETTINGS[name] | {"session_max_len": min(10 * math.ceil(usual / 10), 200)}


def training_set(task):
    features = task.features[task.features["id"].isin(task.training["item_id"])]
    if features.empty:
        return Dataset.construct(task.training)
    return Dataset.construct(task.training, item_features_df=features, cat_item_features=features["feature"].unique())


def top_items(model, queries):
    lists = model.recommend(
        np.arange(len(queries)),
        Dataset.construct(queries.histories),
        DEPTH,
        filter_viewed=True,
        on_unsupported_targets="ignore",
        context=queries.requests.copy() if model.require_recommend_context else None,
    )
    ranked = np.full((len(queries), DEPTH), -1)
    ranked[lists["user_id"].to_numpy(int), lists["rank"].to_numpy(int) - 1] = lists["item_id"].to_numpy(int)
    return ranked


def run(name, task, minutes, seed, changes):
    """Return the record, and for each of its points the test lists of the best checkpoint so far by validation."""
    settings, points, lists = settings_for(name, task) | changes, [], []
    due = [minutes * share for share in SHARES]

    def after_step(trainer, module, *_):
        if task.minutes() < due[0]:
            return
        due[:] = [each for each in due if each > task.minutes()]
        epochs = trainer.global_step / trainer.num_training_batches
        point = {"processor_minutes": round(task.minutes(), 2), "epochs": round(epochs, 2)}
        with task.off_the_clock():
            model.is_fitted = True  # RecTools sets this only when training ends.
            point["validation_ndcg@10"] = score = task.validate(lambda queries: top_items(model, queries))
            point["best_so_far"] = all(score > each["validation_ndcg@10"] for each in points)
            lists.append(top_items(model, task.test) if point["best_so_far"] else lists[-1])
            module.train()
        points.append(point)
        print(name, point, flush=True)
        trainer.should_stop = not due

    def make_trainer():
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        return Trainer(
            accelerator="cpu", max_epochs=-1, callbacks=LambdaCallback(on_train_batch_end=after_step), **quiet
        )

    seed_everything(seed, verbose=False)
    model = MODELS[name].from_config(settings | {"recommend_torch_device": "cpu", "get_trainer_func": make_trainer})
    model.fit(training_set(task))
    return {
        "settings": settings,
        "item_features": sorted(task.features["feature"].unique()),
        "given_the_time_of_the_target": model.require_recommend_context,
        "items_known": len(model.data_preparator.get_known_item_ids()),
        "points": points,
    }, lists
