"""Serve transformers' T5 or RecTools' SASRec over HTTP, for `serving.py`.

Neither comes with a server, so they get the standard library's, and each request is answered by the library's own call
for one user. The weights are hardly trained, which does not change the time. T5 has the paper's size and a beam of 10,
as in `speed.py`. SASRec has the size that it has in `peers`.
"""

import json
import logging
import sys
import threading
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd


def t5(data, log):
    from speed import Bench

    from trierec.data.sequences import Sequences

    network = Bench(SimpleNamespace(device="cpu", users=1, batch_targets=256, folder=data)).t5().eval()
    ids = pd.Index(log["item_id"].unique())
    return lambda history: ids[network.top_items(Sequences.of([ids.get_indexer(history)]), 10, 1, False)[0]].tolist()


def sasrec(data, log):
    sys.path.append(str(Path(__file__).parent / "peers"))
    from pytorch_lightning import Trainer
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel
    from sequential import SETTINGS

    def dataset(events):
        return Dataset.construct(events.assign(weight=1.0, datetime=pd.to_datetime(np.arange(len(events)), unit="s")))

    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    own = {"session_max_len": 20, "recommend_torch_device": "cpu"}
    own["get_trainer_func"] = lambda: Trainer(accelerator="cpu", max_steps=1, **quiet)
    model = SASRecModel.from_config(SETTINGS["sasrec"] | own).fit(dataset(log))

    def recommend(history):
        events = dataset(pd.DataFrame({"user_id": 0, "item_id": history}))
        return model.recommend([0], events, 10, filter_viewed=True, on_unsupported_targets="ignore")["item_id"].tolist()

    return recommend


def main():
    name, data, log = sys.argv[1:]
    recommend = {"t5": t5, "sasrec": sasrec}[name](Path(data), pd.DataFrame(json.loads(Path(log).read_text())))
    turn = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            history = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["history"]
            with turn:
                body = json.dumps(recommend(history)).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # wrk hangs up in the middle of its last requests.
    print(f"Serving on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
