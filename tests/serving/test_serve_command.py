import os
import re
import signal
import socket
import subprocess
import sys

import httpx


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


def test_a_port_in_use_is_a_clear_error(saved, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = command("serve", saved, "--port", taken.getsockname()[1])
    assert result.code == 2 and "already in use. Choose another --port" in result.err
