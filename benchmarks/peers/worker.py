"""Train one peer. This runs in the peers' environment, and leaves a record and test lists beside the tables."""

import json
import logging
import platform
import sys
import warnings
from importlib import import_module, metadata
from pathlib import Path

import numpy as np
from task import Task

PACKAGES = ("rectools", "implicit", "torch", "pytorch-lightning", "numpy", "scipy")


def main():
    job = json.loads(sys.argv[1])
    name, folder = job["name"], Path(job["folder"])
    # Only the module that is needed is imported, because starting up counts as processor time.
    peer = import_module("sequential" if name in ("sasrec", "hstu") else "classic")
    if name == "ease":
        import_module("rectools.models")
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning|implicit|pydantic|rectools.dataset")
    record, lists = peer.run(name, Task(folder), job["minutes"], job["seed"], job["changes"])
    versions = {"python": platform.python_version()} | {each: metadata.version(each) for each in PACKAGES}
    np.save(folder / f"{name}.npy", np.stack(lists))
    (folder / f"{name}.json").write_text(json.dumps({"versions": versions} | record))


if __name__ == "__main__":
    main()
