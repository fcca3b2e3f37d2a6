"""Machine code is kept between runs, but never outlives what it was built from."""

import os
import subprocess
import sys

import shops

from trierec.evidence.reading import read_counts
from trierec.training.warming import ask_a_tiny_shop

CALLEE = "from trierec.jit import kernel\n@kernel\ndef inner():\n    return {}\n"
CALLER = """from callee import inner
from constant import STEP
from trierec.jit import kernel
@kernel
def outer():
    return inner() + STEP
"""
PROGRAM = "from caller import outer; print(outer(), len(outer.stats.cache_hits))"


def run(folder, callee=1, step=10, program=PROGRAM, **environment):
    for name, text in {"callee": CALLEE.format(callee), "constant": f"STEP = {step}", "caller": CALLER}.items():
        if not (path := folder / f"{name}.py").exists() or path.read_text() != text:
            path.write_text(text)
    command = [sys.executable, "-B", "-c", program]
    return subprocess.check_output(command, cwd=folder, env=os.environ | environment, text=True).split()


def test_a_change_in_another_file_is_compiled_in(tmp_path):
    assert [run(tmp_path), run(tmp_path)] == [["11", "0"], ["11", "1"]]
    assert [run(tmp_path, callee=2), run(tmp_path, callee=2, step=20)] == [["12", "0"], ["22", "0"]]


def test_kernels_run_where_no_folder_can_be_written(tmp_path):
    # A file in a folder's place stops even the superuser.
    (blocked := tmp_path / "__pycache__").touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    assert run(tmp_path, **homes) == ["11", "0"]


def test_a_kernel_is_awaited_until_its_code_is_kept(tmp_path):
    program = "from caller import outer; from trierec.jit import awaits_cache as awaits; "
    assert run(tmp_path, program=program + "print(awaits(outer), outer(), awaits(outer))") == ["True", "11", "False"]


def test_what_is_compiled_ahead_is_what_a_training_needs():
    shops.fit(preset="default", settings={"training.epochs": 0.1})
    needed = list(read_counts.signatures)
    ask_a_tiny_shop()
    assert read_counts.signatures == needed
