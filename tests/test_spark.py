"""The recipe for a cluster, in Spark's local mode on the loopback. It needs the extra `spark`, and Java."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import shops

from trierec import Recommender

RECIPE = Path(__file__).parents[1] / "deploy" / "hosts" / "lists_on_spark.py"
OPTIONS = "--master local[2] --conf spark.ui.enabled=false --conf spark.driver.host=127.0.0.1 pyspark-shell"


def test_spark_writes_the_rows_that_one_process_does(tmp_path):
    pytest.importorskip("pyspark")
    if not shutil.which("java"):
        pytest.skip("Java is not on the PATH")
    model = shops.fit(preset="default", settings={"training.epochs": 0.1})
    model.observe([{"user_id": user, "item_id": "i3", "timestamp": 1_700_009_000} for user in ("new", "visitor-1")])
    model.remove_items(["i4"]).save(tmp_path / "shop")
    local = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost", "SPARK_LOCAL_DIRS": str(tmp_path)}
    environment = os.environ | local | {"PYSPARK_SUBMIT_ARGS": OPTIONS, "PYSPARK_PYTHON": sys.executable}
    command = [sys.executable, RECIPE, "shop", "lists", "-k", "5"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-5000:]

    assert len(list((tmp_path / "lists").glob("*.parquet"))) == 2
    tables = pd.read_parquet(tmp_path / "lists"), Recommender.load(tmp_path / "shop").recommend(k=5)
    spark, alone = (each.sort_values(["user_id", "rank"], ignore_index=True) for each in tables)
    assert len(alone) == 151 * 5
    pd.testing.assert_frame_equal(spark, alone, check_dtype=False, atol=1e-4)
