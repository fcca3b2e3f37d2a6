"""The deployment files are linted where a linter is installed, and their commands are run without their supervisors."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from pathlib import Path

import pytest
import shops
import yaml
from fastapi.testclient import TestClient
from services import IN_A_URL, PASSWORD

from trierec import Recommender
from trierec.serving import create_app

ROOT = Path(__file__).parents[1]
DEPLOY, DOCKERFILE = ROOT / "deploy", (ROOT / "Dockerfile").read_text()
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
VARIABLES = {
    "TRIEREC_API_KEY": "full",
    "TRIEREC_READ_KEY": "read",
    "TRIEREC_TOKEN_SECRET": "s" * 32,
    "SHOP_ORIGIN": "https://shop.example",
}


def setting(unit, name):
    return re.search(rf"^{name}=(.*)", (DEPLOY / unit).read_text(), re.MULTILINE)[1]


def expanded(words):
    return [re.sub(r"\$\{(\w+).*\}", lambda found: VARIABLES[found[1]], word) for word in words]


def started_by(unit):
    return shlex.split(setting(unit, "ExecStart"))[1:]


def installed(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH")


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """The working folder, with a model in `shop`."""
    items = shops.catalogue().assign(in_stock=True)
    model = Recommender("generative", settings=shops.TINY | {"training.epochs": 0.1}, device="cpu")
    model.fit(shops.planted(), items, embeddings=shops.vectors()).save(tmp_path / "shop")
    monkeypatch.chdir(tmp_path)
    return items


@pytest.mark.parametrize(
    ("words", "grace"),
    [
        (started_by("trierec.service"), setting("trierec.service", "TimeoutStopSec")),
        (SERVICES["server"]["command"], SERVICES["server"]["stop_grace_period"]),
    ],
    ids=["systemd", "compose"],
)
def test_the_server_gets_both_keys_an_origin_and_time_to_stop(words, grace, command, shop, monkeypatch):
    runs = []
    monkeypatch.setattr("trierec.serving.process.run", lambda *arguments, **options: runs.append(options))
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    assert command(*expanded(words), "--host", "127.0.0.1", "--port", 0).code == 0
    assert [runs[0][name] for name in ("api_key", "read_key", "cors")] == ["full", "read", ["https://shop.example"]]
    assert runs[0]["token_secret"] == VARIABLES["TRIEREC_TOKEN_SECRET"]
    assert int(grace.rstrip("s")) > int(words[words.index("--drain") + 1]) + 30
    assert set(re.findall(r"^\w+", (DEPLOY / "trierec.env.example").read_text(), re.MULTILINE)) == VARIABLES.keys()


def test_the_image_refuses_to_serve_without_a_key_unless_that_is_called_unsafe(command, monkeypatch):
    addresses, words = [], json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    monkeypatch.setattr("socket.create_server", lambda address, **_: addresses.append(address) or socket.socket())
    monkeypatch.setattr("trierec.serving.process.run", lambda *arguments, **options: None)
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    result = command(*words)
    assert (result.code, addresses) == (2, []) and "TRIEREC_API_KEY" in result.err
    assert command(*words, "--unsafe-no-key").code == command(*words, "--api-key", "full").code == 0
    assert addresses == [("0.0.0.0", 8000)] * 2


def test_the_nightly_command_takes_the_export_and_retires_what_it_lacks(command, shop):
    words = [word.removeprefix("/srv") for word in started_by("trierec-update.service")]
    assert words == SERVICES["update"]["command"]
    shop.iloc[:-1].to_csv("items.csv", index=False)
    shops.planted(users=160).to_csv("events.csv", index=False)
    result = command(*(word.removeprefix("/export/") for word in words))
    assert result.code == 0, result.err
    summary = Recommender.load("shop").summary
    assert len(summary["updates"]) == 1 and summary["retired"] == ["i39"]


def test_the_requests_of_the_guide_work(shop):
    guide = (ROOT / "docs" / "deploying.md").read_text().replace("\\\n", "").replace("P113", "i1")
    client, replies = TestClient(create_app("shop", api_key="full", read_key="read")), []
    for line in re.findall(r"^curl .*", guide.replace("$TRIEREC_API_KEY", "full"), re.MULTILINE):
        words = shlex.split(line)
        after = dict(pairwise(words))
        url, headers = next(word for word in words if "://" in word), dict([after["-H"].split(": ")])
        replies.append(
            client.request(after.get("-X", "POST"), url, content=after.get("--json"), headers=headers).json()
        )
    assert (replies[0]["events"], replies[1]["items"], replies[2]) == (1, 0, {"forgotten": True})
    in_stock = client.post("/trending", json={"k": 40, "where": {"in_stock": True}}, headers={"X-API-Key": "read"})
    assert len(in_stock.json()["items"]) == 39


@pytest.mark.parametrize(("status", "code"), [(200, 0), (500, 1)])
def test_the_health_check_follows_the_status_of_health(status, code):
    class Health(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status if self.path == "/health" else 404)
            self.end_headers()

    _, *check = json.loads(re.search(r"^HEALTHCHECK .*\n\s*CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    with HTTPServer(("127.0.0.1", 0), Health) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        check = [word.replace("8000", str(server.server_port)) for word in check]
        assert subprocess.run([sys.executable, *check], timeout=60).returncode == code


def test_the_image_is_not_roots_and_is_built_from_the_pinned_torch_and_the_package_alone():
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE) == ["10001:10001"]
    assert re.search(r"torch==\S+", DOCKERFILE)[0] in (ROOT / "constraints.txt").read_text().split()
    copied = {name for line in re.findall(r"^COPY (.*) \S+", DOCKERFILE, re.MULTILINE) for name in line.split()}
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules and {rule[1:] for rule in rules if rule.startswith("!")} == copied
    assert all((ROOT / name).exists() for name in copied)


def test_shellcheck_accepts_the_steps_of_the_dockerfile():
    steps = "\n".join(re.findall(r"^RUN (.*)", DOCKERFILE.replace("\\\n", ""), re.MULTILINE))
    subprocess.run([installed("shellcheck"), "--shell", "sh", "-"], input=steps, text=True, check=True)


@pytest.mark.parametrize("file", ["compose.yaml", "hosts/compose.yaml"])
def test_compose_accepts_its_file_but_not_an_empty_key(file):
    check = [installed("docker-compose"), "--file", DEPLOY / file, "--profile", "jobs", "config", "--quiet"]
    environment = os.environ | VARIABLES | {"POSTGRES_PASSWORD": "secret"}
    subprocess.run(check, env=environment, check=True)
    assert subprocess.run(check, env=environment | {"TRIEREC_API_KEY": ""}).returncode != 0


def test_the_commands_for_several_hosts_share_a_model_with_the_password_apart(command, postgres, tmp_path, monkeypatch):
    services, runs = yaml.safe_load((DEPLOY / "hosts" / "compose.yaml").read_text())["services"], []
    monkeypatch.setattr("trierec.serving.process.run", lambda folder, *_, **options: runs.append(create_app(folder)))
    monkeypatch.chdir(tmp_path)
    store = postgres.url.replace(f":{IN_A_URL}", "")
    for name, value in (VARIABLES | {"TRIEREC_STORE": store, "PGPASSWORD": PASSWORD, "TRIEREC_CACHE": "cache"}).items():
        monkeypatch.setenv(name, value)
    shops.catalogue().to_csv("items.csv", index=False)
    shops.planted().to_csv("events.csv", index=False)
    assert command("train", "events.csv", "--model", "popularity", "--out", "shop", "--store", store).code == 0
    assert command(*(word.removeprefix("/export/") for word in services["update"]["command"])).code == 0
    assert command(*expanded(services["server-2"]["command"]), "--host", "127.0.0.1", "--port", 0).code == 0
    assert TestClient(runs[0]).post("/events", json={"events": [{"user_id": "u1", "item_id": "i1"}]}).is_success
    assert len(Recommender.imports("shop")) == 2 and not list(tmp_path.rglob("*.sqlite"))


def test_systemd_accepts_the_units(tmp_path):
    units = [tmp_path / name for name in ("trierec.service", "trierec-update.service", "trierec-update.timer")]
    for unit in units:
        # The program that a unit starts has to exist.
        unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/trierec/bin/trierec", sys.executable))
    result = subprocess.run([installed("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert result.returncode == 0 and "trierec" not in result.stderr, result.stderr
