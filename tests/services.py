"""Servers that a test starts for itself, on this computer's own addresses."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PASSWORD, IN_A_URL = "s3cr@t/word", "s3cr%40t%2Fword"
HUB = "10.77.0.1"


def free_ports(count):
    with ExitStack() as probes:
        return [probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.02)
    return found


def initdb():
    """PostgreSQL's program of that name, if it is installed."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve()


class Postgres:
    """A server for the length of a block. Unless it is `durable`, it does not wait for the disk."""

    def __init__(self, host="127.0.0.1", durable=False):
        (port,) = free_ports(1)
        self.url = f"postgresql://shop:{IN_A_URL}@{host}:{port}/postgres"
        self._options = f"-h {host} -p {port} -c unix_socket_directories= {'' if durable else '-F'}"
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.name == "posix" and os.geteuid() == 0 else None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp())
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "shop", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--locale=C", "-N")
        (self.folder / "data" / "pg_hba.conf").write_text("host all all samenet scram-sha-256\n")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", self._options)

    def crash(self):
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def _run(self, program, *arguments):
        command = [initdb().with_name(program), "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, stdout=subprocess.DEVNULL)


class Network:
    """Network namespaces for some hosts, and one for the `hub` that joins them. None has a way out."""

    def __init__(self, name):
        self.name = name

    @classmethod
    @contextmanager
    def made(cls, hosts):
        """Raises `OSError` or `CalledProcessError` where namespaces may not be made."""
        self = cls(f"trierec-{secrets.token_hex(3)}")
        with ExitStack() as made:
            for host in ("hub", *range(hosts)):
                subprocess.run(["ip", "netns", "add", name := f"{self.name}-{host}"], check=True)
                made.callback(subprocess.run, ["ip", "netns", "delete", name])
                if host == "hub":
                    self._ip(host, "link add name eth0 address 02:00:00:00:00:01 type bridge")
                else:
                    self._ip("hub", f"link add name port{host} up master eth0 type veth peer name eth0 netns {name}")
                self._ip(host, f"address add {self.address(host)}/24 dev eth0", "link set eth0 up", "link set lo up")
            yield self

    @staticmethod
    def address(host):
        return HUB if host == "hub" else f"10.77.0.{10 + host}"

    def inside(self, host, command):
        return ["ip", "netns", "exec", f"{self.name}-{host}", *command]

    def plug(self, host, plugged):
        """Mend a host's link or cut it. Its packets are then lost, and neither end is told."""
        self._ip("hub", f"link set port{host} {'master eth0' if plugged else 'nomaster'}")

    def _ip(self, host, *commands):
        for each in commands:
            subprocess.run(["ip", "-n", f"{self.name}-{host}", *each.split()], check=True)


@contextmanager
def s3(weed):
    """Run SeaweedFS, and yield the environment with which a client reaches it and nothing else."""
    *ports, port = free_ports(8)
    names = ("master.port", "volume.port", "filer.port")
    flags = dict(zip([*names, *(f"{each}.grpc" for each in (*names, "s3.port"))], ports, strict=True))
    flags |= {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.port": port, "s3.port.iceberg": 0, "s3.config": "s3.json"}
    flags |= {"master.telemetry": "false", "master.peers": "none", "master.volumeSizeLimitMB": 64, "volume.max": 30}
    flags |= {"dir": ".", "volume.minFreeSpace": 0, "filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"}
    keys = {"accessKey": "dummy-key", "secretKey": "dummy-secret"}
    with tempfile.TemporaryDirectory() as folder:
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, cwd=folder, env={"HOME": folder, "TMPDIR": folder}, **quiet) as server:

            def listens():
                assert server.poll() is None, "SeaweedFS has ended."
                with socket.socket() as client:
                    return client.connect_ex(("127.0.0.1", port)) == 0

            try:
                until(listens)
                yield {
                    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
                    "AWS_ACCESS_KEY_ID": keys["accessKey"],
                    "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
                    "AWS_DEFAULT_REGION": "us-east-1",
                    "AWS_EC2_METADATA_DISABLED": "true",
                    "AWS_CONFIG_FILE": os.devnull,
                    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
                    "NO_PROXY": "127.0.0.1",
                    "no_proxy": "127.0.0.1",
                }
            finally:
                server.kill()
