"""Training afresh from the record alone, which renews the tries and the weighting that an update keeps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from trierec.config.presets import override
from trierec.config.reading import ReadingSettings
from trierec.config.settings import Settings
from trierec.data.attributes import find_buckets, names_in, newest
from trierec.data.dataset import make_dataset
from trierec.data.event_types import find_types, is_unknown
from trierec.data.frames import TEXT
from trierec.data.logs import Log
from trierec.model.histories import Histories
from trierec.model.model import Model
from trierec.model.new_items import read_given
from trierec.model.shop import Shop
from trierec.progress import Progress
from trierec.semantic_ids.content import Content, read_content
from trierec.training.clock import budget
from trierec.training.fit import fit

GROWTH, SLOW_GROWTH = 2.0, 1.1
"""How many times the events of the last training make another due: at once, or after `updates.fresh_days`."""


def is_due(model: Model) -> bool:
    """Tell whether the record has outgrown the model's last training afresh."""
    if (days := model.settings.updates.fresh_days) is None:
        return False
    is_old = bool(model.settings.data.real_times) and model.activity.newest - model.lineage.newest >= days * 86_400
    return len(model.histories.events.items) >= max(model.lineage.events * (SLOW_GROWTH if is_old else GROWTH), 1)


def trained_afresh(shop: Shop, changes: Mapping[str, Any], progress: Progress) -> Shop:
    """Return a shop whose model is trained on every event of the record, as the last one was asked to be."""
    old = shop.model
    # How the files are read was settled by their content, which is not here to be asked again.
    automatic = {
        key: each
        for key, each in old.recipe.automatic.items()
        if key.removeprefix("data.") not in ReadingSettings.model_fields
    }
    asked = override(old.settings, automatic | {key: each for key, each in changes.items() if key != "updates.checks"})
    asked = override(asked, {"updates.complete_catalogue": False, "updates.exported_at": None})
    chosen, histories = _retokenized(shop, asked)
    ids, events, _ = histories.table()
    columns = {
        "user_id": ids.array.take(events.rows),
        "item_id": old.items["item_id"].array.take(events.items),
        "timestamp": events.times,
    }
    if names := histories.meanings.types.names:
        columns["event"] = pd.Series(names, dtype=TEXT).array.take(events.event_types)
    catalogue = old.items if old.lineage.had_catalogue else None
    log = Log(pd.DataFrame(columns), old.items, len(events.items), chosen=chosen, catalogue=catalogue)
    uncut = override(asked, {"data.k_core": 1, "data.keep_last": None})
    content = _content(shop, asked)
    dataset = make_dataset(
        log, uncut.data, content.keys(old.items), old.recipe.seed, events.context, asked.reads_content
    )
    content = content.take(dataset.items.index.to_numpy())
    dataset = replace(dataset, items=dataset.items.reset_index(drop=True))
    with budget(asked.training.minutes, len(events.items), len(old.items)) as clock:
        new = fit(
            dataset, content, asked, old.recipe, shop.record, torch.device(old.ensemble.device), progress, clock=clock
        )
    reading = {key: each for key, each in old.recipe.automatic.items() if key not in automatic}
    recipe = replace(new.model.recipe, automatic=new.model.recipe.automatic | reading)
    return Shop(replace(new.model, recipe=recipe), shop.record)


def _retokenized(shop: Shop, settings: Settings) -> tuple[dict[str, Any], Histories]:
    """Choose the attributes and the buckets from the record, and return them with the histories under those."""
    model, record, chosen = shop.model, shop.record, dict[str, Any]()
    attributes = record.known_attributes()
    if settings.data.attribute_columns is None and len(attributes):
        chosen["data.attribute_columns"] = names_in(attributes)
    data = override(settings, chosen).data
    types = {}
    if not model.types.names:
        # Live events may have brought the first types, as they do to a model that began without a log.
        said = record.known().events["event"].drop_null().to_pandas()
        said = said[~said.isin([each for each in said.unique() if is_unknown(each, data)])]
        types = {"data.event_types": find_types(said.to_frame("event"), data) or None} if len(said) else {}
    if not (types or data.token_columns or model.settings.data.token_columns):
        return chosen, model.histories
    if data.buckets is None and data.token_columns:
        contexts = record.known().events["context"].to_pandas()
        chosen["data.buckets"] = find_buckets(contexts, newest(attributes), data) or None
    named = {"data.context_columns": data.context_columns, "data.attribute_columns": data.attribute_columns}
    ensemble = model.with_settings(
        override(model.settings, named | {"data.buckets": data.buckets} | chosen | types)
    ).ensemble
    return chosen, Histories(record, model.stock.index, ensemble, None if model.trial is None else model.trial.ids)


def _content(shop: Shop, settings: Settings) -> Content:
    """Return what describes the items: their text, or the vectors and semantic IDs that the model was given."""
    model, features, vectors, codes = shop.model, shop.model.ensemble.features, None, None
    if features is not None and features.projection is not None and not model.ensemble.text_columns:
        # An item whose vector the record lacks gets the nearest one that has its features.
        vectors = (features.values - features.projection[-1]) @ np.linalg.pinv(features.projection[:-1])
        numbers, given = read_given(model.stock, shop.record.all_listings, shop.record.items)[0]
        if given.shape[1] == vectors.shape[1]:
            vectors[numbers] = given
    if any(each.source == "ids" for each in model.ensemble.origins.values()):
        codes = features.values if features is not None and features.projection is None else model.ensemble.codes
    columns = read_content(model.items, settings, None, None)[0].columns if vectors is None else []
    return Content(columns, vectors, codes)
