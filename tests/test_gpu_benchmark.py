import json
import runpy
from pathlib import Path

import pandas as pd
import pytest
import shops

main = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "gpu.py"))["main"]


@pytest.fixture
def data(tmp_path):
    shops.planted(users=60).to_parquet(tmp_path / "interactions.parquet")
    ids = {"item_id": [f"i{n}" for n in range(40)], "semantic_id": [[n // 10, n // 2 % 5, n % 2] for n in range(40)]}
    pd.DataFrame(ids).to_parquet(tmp_path / "letter_semantic_ids.parquet")
    return str(tmp_path)


def test_every_part_runs_on_a_cpu(data, tmp_path):
    main([data, "tests", "default", "paper", "speed", "--device=cpu", "--tiny", f"--out={tmp_path / 'gpu.json'}"])
    found = json.loads((tmp_path / "gpu.json").read_text())
    assert found["tests"]["summary"].startswith("1 passed")
    assert found["default"]["seen_dropped"]["recall@10"] > 0.5
    assert "last 20 events" in found["paper"]["seen_kept"]["protocol"]
    assert found["speed"]["training"]["times_t5_in_float32"]["causal"] > 0


def test_a_part_that_fails_is_named_and_leaves_no_figures(tmp_path):
    with pytest.raises(SystemExit, match="failed: default, paper"):
        main([str(tmp_path), "default", "paper", "--device=cpu", "--tiny", f"--out={tmp_path / 'gpu.json'}"])
    assert not (tmp_path / "gpu.json").exists()
