import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import pytest

STOPPED = (0, -signal.SIGTERM)


@contextmanager
def serving(folder, drain):
    command = [sys.executable, "-m", "trierec", "serve", folder, "--port", "0", "--drain", str(drain)]
    environment = os.environ | {"TRIEREC_API_KEY": "k"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            # A new connection for each request, as a load balancer's probes have.
            with httpx.Client(base_url=url, trust_env=False, timeout=60, headers={"Connection": "close"}) as client:
                assert client.get("/ready").json() == {"status": "ready"}
                yield server, client
        finally:
            server.kill()


def wait_until_not_ready(client):
    for _ in range(3000):
        if (response := client.get("/ready")).status_code != 200:
            return response
        time.sleep(0.02)
    pytest.fail("The server stayed ready.")


def test_a_draining_server_is_alive_and_answers_but_is_not_ready_until_a_second_signal_stops_it(saved):
    with serving(saved, drain=3600) as (server, client):
        server.terminate()
        response = wait_until_not_ready(client)
        assert (response.status_code, response.json()) == (503, {"status": "stopping"})
        assert (client.head("/ready").status_code, client.get("/health").status_code) == (503, 200)
        assert len(client.post("/recommend", json={"user_id": "u1"}, headers={"X-API-Key": "k"}).json()["items"]) == 10
        server.terminate()
        assert server.wait(60) in STOPPED


def test_after_the_drain_the_port_closes_and_a_request_in_progress_is_answered(saved):
    with (
        serving(saved, drain=0.2) as (server, client),
        socket.create_connection(("127.0.0.1", client.base_url.port), 60) as slow,
    ):
        slow.sendall(b"POST /trending HTTP/1.1\r\nHost: a\r\nX-API-Key: k\r\n")
        slow.sendall(b"Content-Length: 2\r\nExpect: 100-continue\r\n\r\n")
        reply = slow.makefile("rb")
        assert b" 100 " in reply.readline()
        server.terminate()
        with pytest.raises(httpx.TransportError):
            for _ in range(3000):
                client.get("/health")
                time.sleep(0.02)
        slow.sendall(b"{}")
        assert re.search(rb"HTTP/1.1 200 .*\"rank\":10", reply.read(), re.DOTALL)
        assert server.wait(60) in STOPPED
