"""Make an environment with the lowest versions that pyproject.toml allows, beside RecTools and LensKit.

    .venv/bin/python scripts/lowest.py FOLDER

All else is borrowed from the environment that runs this, including PyTorch and numba, which constraints.txt pins.
"""

import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS = ["lenskit==2025.8.1", "rectools==0.19.0"]
MATCHING = ["transformers==4.44.2"]
"""What goes with the lowest versions. pip would need a minute to find it."""


def lowest():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + [each for extra in project["optional-dependencies"].values() for each in extra]
    pinned = re.findall(r"(.+)==", (ROOT / "constraints.txt").read_text())
    return [each.replace(">=", "==") for each in wanted if ">=" in each and each.partition(">=")[0] not in pinned]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "borrowed.pth").write_text(f"{ROOT / 'src'}\n{sysconfig.get_path('purelib')}\n")
    pip = [folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]
    subprocess.run(
        [*pip, "-c", ROOT / "constraints.txt", "--no-warn-conflicts", *lowest(), *PEERS, *MATCHING], check=True
    )
