import json
import os
import pickle
import shutil
import stat

import pandas as pd
import pytest
import shops
import torch

from trierec import Recommender, TrieRecError
from trierec.storage import folder as folders

FILES = ["weights.safetensors", "items.parquet", "metrics.json", "users.parquet", "held_out.parquet", "ranked.parquet"]


def file_of(folder, name):
    return folder / folders.read_config(folder)["files"][name]["name"]


@pytest.mark.parametrize("name", FILES)
def test_a_cut_off_or_missing_file_is_refused_by_name(folder, name):
    path = file_of(folder, name)
    for damage in (lambda: path.write_bytes(path.read_bytes()[:-1]), path.unlink):
        damage()
        with pytest.raises(TrieRecError, match=path.name):
            Recommender.load(folder)


def test_a_missing_segment_is_refused_by_name(folder):
    (path := next(folder.glob("segment.*"))).unlink()
    with pytest.raises(TrieRecError, match=path.name):
        Recommender.load(folder)


def test_a_loaded_model_no_longer_needs_its_files(model, folder):
    loaded, path = Recommender.load(folder), file_of(folder, FILES[0])
    path.write_bytes(bytes(path.stat().st_size))
    assert loaded.recommend(["u1", "stranger"]).equals(model.recommend(["u1", "stranger"]))


def test_weights_from_another_run_are_refused_by_name(folder, tmp_path):
    shops.fit(seed=1, settings={"training.epochs": 0.1}).save(tmp_path / "other")
    path = shutil.copy(file_of(tmp_path / "other", FILES[0]), file_of(folder, FILES[0]))
    with pytest.raises(TrieRecError, match=path.name):
        Recommender.load(folder)


@pytest.mark.parametrize("limit", [0, 2000, 20_000])
def test_a_write_that_the_system_cuts_short_leaves_the_old_model(model, folder, limit):
    resource = pytest.importorskip("resource")
    changed, before = Recommender.load(folder).remove_items(["i1"]), sorted(os.listdir(folder))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
    try:
        with pytest.raises(TrieRecError, match="Cannot save"):
            changed.save(folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert sorted(os.listdir(folder)) == before and Recommender.load(folder).items.equals(model.items)
    changed.save(folder)
    assert len(Recommender.load(folder).items) == 39


def test_a_save_never_undoes_another_writers_change(folder, tmp_path):
    one, other = Recommender.load(folder), Recommender.load(folder)
    one.remove_items(["i1"]).save(folder)
    one.remove_items(["i2"]).save(folder)
    other.remove_items(["i3"]).save(folder / ".." / folder.name)
    assert len(Recommender.load(folder).items) == 37 and len(Recommender.versions(folder)) == 1
    for each in (one, other):
        each.update(fresh=True)
    one.save(folder)
    with pytest.raises(TrieRecError, match="changed since this model was loaded"):
        other.save(folder)
    other.save(tmp_path / "elsewhere")


def test_a_save_without_histories_erases_those_of_the_folder_only_if_told_to(model, folder):
    model.save(folder.with_name("first"))
    Recommender.load(folder.with_name("first")).save(folder)
    with pytest.raises(TrieRecError, match="erase_histories=True"):
        model.save(folder, histories=False)
    assert shops.mentions(folder, "u149")
    model.save(folder, histories=False, erase_histories=True)
    assert not shops.mentions(folder, "u149")
    restored = Recommender.restore(folder)
    model.save(folder.with_name("bare"), histories=False)
    ours, bare = (
        each.recommend(histories={"v": ["i1"]}) for each in (restored, Recommender.load(folder.with_name("bare")))
    )
    assert ours.equals(bare) and ours["item_id"][0] == model.recommend(histories={"v": ["i1"]})["item_id"][0]
    with pytest.raises(TrieRecError, match="without histories"):
        restored.recommend(["u1"])


def test_files_get_the_permissions_of_any_new_file(folder, tmp_path):
    (tmp_path / "plain").touch()
    modes = {stat.S_IMODE(path.stat().st_mode) for path in [*folder.glob("[!.]*"), tmp_path / "plain"]}
    assert len(modes) == 1


def test_loading_unpickles_nothing_and_imports_nothing_that_the_folder_names(model, folder, monkeypatch):
    for module, name in [(pickle, "load"), (pickle, "loads"), (torch, "load"), (pd, "read_pickle")]:
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("unpickled"))
    assert Recommender.load(folder).recommend(["u1"]).equals(model.recommend(["u1"]))
    shops.fit(settings={"model.light": False, "training.epochs": 0.1}).save(folder)
    config = folders.read_config(folder)
    config["settings"]["model"]["encodings"] = ["math.sqrt"]
    (folder / folders.CONFIG).write_text(json.dumps(folders._sealed(config)))
    with pytest.raises(TrieRecError, match=r"no encoding 'math\.sqrt'"):
        Recommender.load(folder)
