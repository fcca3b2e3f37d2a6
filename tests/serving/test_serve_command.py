import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
from fastapi.testclient import TestClient

from trierec import Recommender
from trierec.serving import create_app


def test_the_command_serves_on_loopback_with_the_key_of_the_environment(saved, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "trierec", "serve", saved, "--port", "0"]
    environment = os.environ | {"TRIEREC_API_KEY": "k"}
    with (
        (tmp_path / "stderr").open("w") as stderr,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True, env=environment) as server,
    ):
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                assert client.post("/recommend", json={}).status_code == 401
                client.headers["X-API-Key"] = "k"
                assert client.post("/recommend", content=iter([b" " * 65_536] * 40)).status_code == 413
                assert len(client.post("/recommend", json={"user_id": "u1", "explain": True}).json()["items"]) == 10
            server.send_signal(signal.SIGINT)
            assert server.wait(60) in (0, 130)
        finally:
            server.kill()
    printed = (tmp_path / "stderr").read_text()
    assert "trierec.serving.app" in printed and "transformers" not in printed and "Traceback" not in printed
    assert "trierec.training" not in printed


def test_a_killed_server_comes_back_with_every_acknowledged_event_once(saved, tmp_path):
    folder, acknowledged = shutil.copytree(saved, tmp_path / "model"), []

    def stream(sender):
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client, suppress(httpx.TransportError):
            for number in range(10_000):
                events = [{"user_id": f"s{sender}-{number}", "item_id": item} for item in ("i1", "i2")]
                assert client.post("/events", json={"events": events}).json()["events"] == 2
                acknowledged.append(events[0]["user_id"])
                if len(acknowledged) >= 40:
                    server.kill()

    command = [sys.executable, "-m", "trierec", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(4) as pool:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            list(pool.map(stream, range(4)))
        finally:
            server.kill()
    client, model = TestClient(create_app(folder)), Recommender.load(folder)
    model.update(settings={"training.epochs": 0.1})
    assert len(acknowledged) >= 40
    for user in acknowledged:
        assert len(client.post("/recommend", json={"user_id": user, "k": 40}).json()["items"]) == 38
        assert len(model._ready.query(user).items) == 2


def test_a_port_in_use_is_a_clear_error(saved, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = command("serve", saved, "--port", taken.getsockname()[1])
    assert result.code == 2 and "already in use. Choose another --port" in result.err
