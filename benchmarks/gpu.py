"""Check and measure trierec on a GPU, in parts that are sized for under ten minutes each and need no network.

    python benchmarks/gpu.py DATA/beauty tests default paper speed

The folder holds `interactions.parquet` and `letter_semantic_ids.parquet`. Those IDs stand in for the text, so that no
encoder is downloaded. Each part's figures are written as soon as it ends, and one that fails does not stop the others.

tests    tests/test_cuda.py: every method learns on the GPU, and its saved model answers the same on a CPU.
default  The default model's accuracy and time.
paper    LETTER + TrieRec with the `paper` preset, for as many of its epochs as fit into --minutes.
speed    benchmarks/speed.py: training and decoding beside transformers' T5.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

import torch

from trierec import Recommender, TrieRecError
from trierec.devices import pick_device

ROOT = Path(__file__).resolve().parents[1]
TINY = {"model.width": 16, "model.heads": 2, "model.feed_forward": 32, "dense.width": 16, "training.epochs": 1}
TINY |= {"model.encoder_layers": 1, "model.decoder_layers": 1, "evidence.replayed_events": 600}


def tests(args):
    chosen = ["-k", "learns_on_the_gpu and gru4rec"] if args.tiny else []
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/test_cuda.py", *chosen]
    variables = os.environ | {"TRIEREC_TEST_DEVICE": args.device}
    done = subprocess.run(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True)
    print(done.stdout)
    done.check_returncode()
    return {"summary": done.stdout.splitlines()[-1]}


def trained(preset, args):
    settings = {"data.split": "leave-one-out"} | (TINY if args.tiny else {"training.minutes": args.minutes})
    model, started = Recommender(preset, settings=settings, device=args.device), time.perf_counter()
    model.fit(args.folder / "interactions.parquet", semantic_ids=args.folder / "letter_semantic_ids.parquet")
    return {
        "minutes": round((time.perf_counter() - started) / 60, 2),
        "epochs": model.training_log.groupby("part")["epoch"].max().round(1).to_dict(),
        "seen_kept": model.evaluate(exclude_seen=False).to_dict("records")[0],
        "seen_dropped": model.evaluate(exclude_seen=True).to_dict("records")[0],
    }


def speed(args):
    size = ["--rounds", "1", "--users", "8", "--batch-targets", "8"] if args.tiny else ["--rounds", "3"]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "speed.json")
        options = ["--parts", "training", "decoding", "--device", args.device, "--out", out, *size]
        subprocess.run([sys.executable, ROOT / "benchmarks" / "speed.py", args.folder, *options], check=True)
        return json.loads(out.read_text())


PARTS = {"tests": tests, "default": partial(trained, "default"), "paper": partial(trained, "paper"), "speed": speed}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--minutes", type=float, default=7, help="the time budget of each training")
    parser.add_argument("--tiny", action="store_true", help="only check that the parts run; it needs --out")
    parser.add_argument("--out", type=Path, help="a JSON file, whose other parts are kept; results/gpu.json by default")
    args = parser.parse_args(arguments)
    try:
        device = pick_device(args.device)
    except TrieRecError as error:
        parser.error(str(error))
    if args.out is None and (args.tiny or device.type != "cuda"):
        parser.error("These are no figures of a GPU, so name another file with --out.")
    out, failed = args.out or ROOT / "benchmarks" / "results" / "gpu.json", []
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    setup = {"data": args.folder.resolve().name, "device": hardware, "torch": torch.__version__, "tiny": args.tiny}
    for name in args.parts:
        try:
            result = PARTS[name](args) | {"setup": setup}
        except Exception:
            traceback.print_exc()
            failed.append(name)
            continue
        print(name, json.dumps(result, indent=2), flush=True)
        results = json.loads(out.read_text()) if out.exists() else {}
        out.write_text(json.dumps(results | {name: result}, indent=2) + "\n")
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
