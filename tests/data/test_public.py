import gzip
import io
import json
import logging
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest

from trierec.data.core import k_core
from trierec.data.datasets.amazon import read_products, read_reviews
from trierec.data.public import load_public
from trierec.errors import TrieRecError

USERS, ITEMS = [f"u{number}" for number in range(5)], list("EDCBA")
# "X" has no title, and without it "v" has too few events. The last review repeats one.
REVIEWS = [
    *((user, item, 1_400_000_000 - (item == "A")) for item in [*ITEMS, "X"] for user in USERS),
    *(("v", item, 1_400_000_000) for item in "ABCDX"),
    ("u0", "E", 1_500_000_000),
]


def packed(lines):
    return gzip.compress("\n".join(lines).encode())


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text.encode("latin-1"))
    return content.getvalue()


def products(spell, id_field, **fields):
    titled = [{id_field: item, "title": f"Café {item}"} | fields for item in [*ITEMS, "unreviewed"]]
    return packed(map(spell, [*titled, {id_field: "X"}, titled[0]]))


JSON_REVIEWS = packed(json.dumps({"reviewerID": u, "asin": i, "unixReviewTime": t}) for u, i, t in REVIEWS)
FILES = {
    "amazon-2014/reviews_Beauty_5.json.gz": JSON_REVIEWS,
    "amazon-2014/meta_Beauty.json.gz": products(repr, "asin", brand="OPI", price=2.5, categories=[["a"], ["a", "b"]]),
    "amazon-2018/Pens_5.json.gz": JSON_REVIEWS,
    "amazon-2018/meta_Pens.json.gz": products(json.dumps, "asin", brand="OPI", price="$2.50", category=["a", "b"]),
    "amazon-2023/Pens.csv.gz": packed(
        ["user_id,parent_asin,rating,timestamp", *(f"{u},{i},5.0,{t}000" for u, i, t in REVIEWS)]
    ),
    "amazon-2023/meta_Pens.jsonl.gz": products(
        json.dumps, "parent_asin", store="OPI", price=2.5, categories=["a", "b"]
    ),
    "movielens/ml-1m.zip": zipped(
        {
            "ml-1m/ratings.dat": "".join(f"{u}::{i}::5::{t}\n" for u, i, t in REVIEWS),
            "ml-1m/movies.dat": "".join(f"{item}::Café {item}::Drama\n" for item in ITEMS),
        }
    ),
}


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        body, fault = FILES.get(self.path[1:]), self.server.fault
        if body is None or fault == "busy":
            self.send_error(404 if body is None else 503)
        elif fault != "hang up":
            body = b"<html>Sign in</html>" if fault == "web page" else body
            self.send_response(200)
            if fault != "cut, no length":
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:-30] if fault.startswith("cut") else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def mirror(monkeypatch, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.fault, server.requests = "", 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("TRIEREC_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TRIEREC_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["beauty", "amazon-2018-Pens", "amazon-2023-Pens", "ml-1m"])
def test_each_release_gets_the_papers_preprocessing(name, caplog):
    with caplog.at_level(logging.INFO):
        events, items, codes = load_public(name)
    assert events.groupby("user_id")["item_id"].sum().to_dict() == dict.fromkeys(USERS, "AEDCB")
    assert events["timestamp"].max() == 1_400_000_000
    assert (items["title"].tolist(), codes) == ([f"Café {item}" for item in ITEMS], None)
    assert "item without a title: 6, repeated user and item: 1, outside the 5-core: 4" in caplog.text
    if name != "ml-1m":
        assert items.loc[0, ["brand", "price", "categories"]].tolist() == ["OPI", 2.5, ["a", "b"]]


def test_a_download_reports_progress_and_happens_once(mirror, tmp_path):
    reports = []
    for _ in range(2):
        load_public("ml-1m", cache=tmp_path / "mine", progress=lambda *report: reports.append(report))
    size = len(FILES["movielens/ml-1m.zip"])
    assert (mirror.requests, reports) == (1, [("Downloading ml-1m.zip", size, size)])
    assert (tmp_path / "mine/downloads/movielens/ml-1m.zip").is_file()


@pytest.mark.parametrize("name", ["beauty", "ml-1m"])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("cut", "stopped at"),
        ("cut, no length", "not a whole"),
        ("web page", "not a whole"),
        ("busy", "503"),
        ("hang up", "Cannot download"),
    ],
)
def test_a_failed_transfer_leaves_nothing_and_the_next_try_works(mirror, tmp_path, name, fault, cause):
    mirror.fault = fault
    with pytest.raises(TrieRecError, match=cause):
        load_public(name)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    mirror.fault = ""
    assert len(load_public(name).interactions) == 25


@pytest.mark.parametrize(
    ("name", "cause"),
    [("beuty", "Did you mean 'beauty'"), ("amazon-2018-../x", "no public data"), ("amazon-2018-pens", "letter case")],
)
def test_an_unknown_name(name, cause):
    with pytest.raises(TrieRecError, match=cause):
        load_public(name)


def test_the_publishers_files_in_a_folder_need_no_download(mirror, tmp_path):
    (tmp_path / "reviews_Beauty_5.json").write_bytes(gzip.decompress(JSON_REVIEWS))
    (tmp_path / "meta_Beauty.json.gz").write_bytes(FILES["amazon-2014/meta_Beauty.json.gz"])
    zipfile.ZipFile(io.BytesIO(FILES["movielens/ml-1m.zip"])).extractall(tmp_path)
    assert [len(load_public(name, tmp_path).interactions) for name in ("beauty", "ml-1m")] == [25, 25]
    assert mirror.requests == 0


def test_a_prepared_folder_is_used_as_it_is(tmp_path):
    events = pd.DataFrame({"user_id": [1], "item_id": [2], "timestamp": [3]})
    (tmp_path / "mine").mkdir()
    events.to_parquet(tmp_path / "mine/interactions.parquet")
    pd.DataFrame({"item_id": [2], "semantic_id": [[4, 5]]}).to_parquet(tmp_path / "mine/semantic_ids.parquet")
    data = load_public("mine", tmp_path)
    assert data.interactions.equals(events)
    assert (data.items, list(data.semantic_ids["semantic_id"][0])) == (None, [4, 5])


def test_the_core_is_taken_until_nothing_changes():
    events = pd.DataFrame({"user_id": list("aabbccd"), "item_id": list("xyxyyzz")})
    assert k_core(events, 2)["user_id"].tolist() == list("aabb")


def test_real_amazon_2018(real_data):
    events, items, _ = load_public("amazon-2018-Gift_Cards", real_data / "raw")
    assert not events.duplicated(["user_id", "item_id"]).any()
    assert events["user_id"].value_counts().min() == events["item_id"].value_counts().min() == 5
    assert set(events["item_id"]) == set(items["item_id"])


def test_real_movielens(real_data, tmp_path):
    shutil.make_archive(tmp_path / "ml-latest-small", "zip", real_data / "raw", "ml-latest-small")
    events = load_public("ml-latest-small", tmp_path).interactions
    assert (len(events), events["item_id"].nunique()) == (90_274, 3650)


def test_real_amazon_2014(real_data):
    folder = real_data / "raw/amazon-2014"
    assert read_reviews(folder / "reviews_Musical_Instruments_5.head100.json").count().tolist() == [100] * 3
    items = read_products(folder / "meta_Musical_Instruments.head100.json", {"0006428320", "0014072149"})
    assert items["price"].tolist() == [17.95, 18.77]
