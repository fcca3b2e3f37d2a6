"""Three servers in network namespaces, behind nginx and on one PostgreSQL: faults, visibility and intake.

    sudo python benchmarks/hosts.py [MODEL] --faults 100

It needs Linux, root, `ip`, nginx and PostgreSQL, and for its times an otherwise idle machine. Everything runs in
namespaces of its own, which have no way out. MODEL is copied, and without one a tiny model is made. It prints JSON, and
fails if an acknowledged change is lost or doubled, an answer is a 500, or the servers' lists differ in the end.
"""

import argparse
import itertools
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))

from services import HUB, Network, Postgres, until  # noqa: E402

KEY, PROXY = "benchmark", f"http://{HUB}:8000"
URLS = [f"http://{Network.address(host)}:8000" for host in range(3)]
BATCH, SENDERS = 5000, 3
NGINX = """daemon off; master_process off; pid nginx.pid; error_log nginx.log; events {}
http { access_log off; client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp;
scgi_temp_path temp; %s }"""

client = httpx.Client(headers={"X-API-Key": KEY}, trust_env=False, timeout=60)


def answers(url, route="/health", **wanted):
    with suppress(httpx.TransportError):
        reply = client.get(url + route, timeout=2)
        return reply.is_success and reply.json().items() >= wanted.items()


def listed(url, route="/recommend", **body):
    return client.post(url + route, json=body).raise_for_status().json()


class Cluster(ExitStack):
    """The database, the servers and the proxy, for the length of a block."""

    def __init__(self, network, work, model):
        super().__init__()
        self.network, self.work, self.model, self.folder, self.servers = network, work, model, work / "shop", {}

    def start(self):
        from trierec import Recommender

        self.database = self.enter_context(Postgres(HUB, durable=True))
        if self.model is None:
            import shops

            Recommender(model="cooccurrence").fit(shops.planted(), shops.catalogue()).save(self.folder)
        else:
            Recommender.backup(self.model, self.folder)
        Recommender.move(self.folder, store=self.database.url)
        self.items = self.load().items["item_id"].tolist()
        for host in range(len(URLS)):
            self.serve(host)
            self.callback(self.kill, host)
        site = (ROOT / "deploy" / "hosts" / "nginx.conf").read_text()
        line = re.search(r" +server server-1:8000.*\n", site)[0]
        upstream = "".join(line.replace("server-1:8000", url.removeprefix("http://")) for url in URLS)
        (self.work / "nginx.conf").write_text(NGINX % re.sub(r"( +server server-.*\n)+", upstream, site))
        proxy = self.enter_context(subprocess.Popen(["nginx", "-p", self.work, "-c", "nginx.conf", "-e", "stderr"]))
        self.callback(proxy.kill)
        self.settle()

    def load(self):
        from trierec import Recommender

        return Recommender.load(self.folder, store=self.database.url, device="cpu")

    def serve(self, host):
        command = [sys.executable, "-m", "trierec", "serve", self.folder, "--host", Network.address(host)]
        environment = os.environ | {"TRIEREC_API_KEY": KEY, "TRIEREC_STORE": self.database.url}
        with (self.work / f"server-{host}.log").open("a") as log:
            self.servers[host] = subprocess.Popen(
                self.network.inside(host, command), env=environment, stdout=log, stderr=log
            )

    def kill(self, host):
        self.servers[host].kill()
        self.servers[host].wait()

    def settle(self):
        """Wait until all servers are well and have the folder's version."""

        def is_settled():
            time.sleep(0.2)
            assert all(each.poll() is None for each in self.servers.values()), "A server has ended by itself."
            version = json.loads((self.folder / "config.json").read_text())["checksum"][:12]
            return all(answers(url, status="ok", version=version) for url in (*URLS, PROXY))

        until(is_settled, 600)


class Load:
    """About twenty requests a second through the proxy. Each change is sent again until it is acknowledged."""

    def __init__(self, items):
        self.items, self.statuses, self.stop = items, {"lists": Counter(), "changes": Counter()}, threading.Event()
        self.events, self.removed, self.forgotten = [], set(), []

    def ask(self, kind, method, route, body=None):
        try:
            status = client.request(method, PROXY + route, json=body, timeout=12).status_code
        except httpx.TransportError:
            status = "no answer"
        self.statuses[kind][status] += 1
        return status == 200

    def change(self, method, route, body=None):
        until(lambda: self.ask("changes", method, route, body) or time.sleep(0.2), 300)

    def rounds(self, seconds):
        return itertools.takewhile(lambda _: not self.stop.wait(seconds), itertools.count())

    def send(self, sender):
        for number in self.rounds(0.3):
            chosen = random.sample(self.items, 3)
            rows = [(f"load-{sender}-{number // 3}", item, round(time.time() - 1, 3)) for item in chosen]
            events = [dict(zip(("user_id", "item_id", "timestamp"), row, strict=True)) for row in rows]
            self.change("POST", "/events", {"events": events})
            self.events += rows

    def read(self):
        for _ in self.rounds(0.1):
            self.ask("lists", "POST", "/recommend", {"history": random.sample(self.items, 2)})

    def remove(self):
        for _ in self.rounds(1):
            item = random.choice(self.items[:10])
            self.change(*("POST", f"/items/{item}/reinstate") if item in self.removed else ("DELETE", f"/items/{item}"))
            self.removed ^= {item}

    def forget(self):
        """Each erasure publishes the folder anew, so that faults meet saves and swaps too."""
        for number in self.rounds(10):
            self.change("POST", "/events", {"events": [{"user_id": f"gone-{number}-", "item_id": self.items[0]}]})
            self.change("DELETE", f"/users/gone-{number}-")
            self.forgotten.append(f"gone-{number}-")


def cause(cluster, fault):
    host = random.randrange(len(URLS))
    if fault == "killed server":
        cluster.kill(host)
        cluster.serve(host)
        until(lambda: answers(URLS[host]) or time.sleep(0.2), 600)
    elif fault == "restarted database":
        cluster.database.crash()
        time.sleep(random.uniform(0, 2))
        cluster.database.start()
    else:
        cluster.network.plug(host, False)
        # Connections survive the shorter cuts, and are given up in the longer ones.
        time.sleep(random.uniform(0.5, 8))
        cluster.network.plug(host, True)
    time.sleep(random.uniform(0, 1))


def faults(cluster, count):
    load, kinds = Load(cluster.items), ["killed server", "restarted database", "cut link"]
    plan = random.sample([kinds[number % 3] for number in range(count)], count)
    with ThreadPoolExecutor(SENDERS + 3) as pool:
        jobs = [pool.submit(load.send, sender) for sender in range(SENDERS)]
        jobs += map(pool.submit, (load.read, load.remove, load.forget))
        try:
            for number, fault in enumerate(plan, 1):
                print(f"{number}: {fault}", file=sys.stderr, flush=True)
                cause(cluster, fault)
        finally:
            load.stop.set()
        for job in jobs:
            job.result()
    cluster.settle()
    time.sleep(2)
    return {"faults": Counter(plan), "acknowledged events": len(load.events), **load.statuses} | audit(cluster, load)


def audit(cluster, load):
    """Compare what was acknowledged with the record, and the servers that went through it all with a fresh one."""
    import shops

    model, sent = cluster.load(), Counter(load.events)
    kept = Counter(each for each in shops.events_of(model) if str(each[0]).startswith(("load-", "gone-")))
    users, now = sorted({user for user, _, _ in sent}), time.time()
    requests = [("/recommend", {"user_id": user, "at": now}) for user in random.sample(users, min(len(users), 200))]
    requests += [("/recommend", {"user_id": user, "at": now}) for user in load.forgotten]
    requests += [("/trending", {"k": 100, "at": now})]

    def lists(url):
        found = (listed(url, route, **body)["items"] for route, body in requests)
        return [[(each["item_id"], round(each["score"], 3)) for each in items] for items in found]

    before = list(map(lists, URLS))
    cause(cluster, "killed server")
    cluster.settle()
    together = zip(*before, *map(lists, URLS), strict=True)
    return {
        "lists compared": len(requests),
        "failures": {
            "events lost": (sent - kept).total(),
            "events doubled or not forgotten": (kept - sent).total(),
            "removals wrong": len(set(cluster.items) ^ set(model.items["item_id"]) ^ load.removed),
            "answers of 500": sum(each[500] for each in load.statuses.values()),
            "lists that differ": sum(any(each != first for each in others) for first, *others in together),
        },
    }


def visibility(cluster, count):
    """Time a change from just before it is sent to one server until both others have answered with it."""

    def timed(number, method, route, body, is_seen):
        writer, *others = np.roll(URLS, number)
        started = time.perf_counter()
        client.request(method, writer + route, json=body).raise_for_status()
        for url in others:
            while not is_seen(url):
                assert time.perf_counter() - started < 60, "A change was never seen."
                time.sleep(0.005)
        return 1000 * (time.perf_counter() - started)

    def event(number):
        body = {"events": [{"user_id": (user := f"seen-{number}"), "item_id": item}]}
        return timed(number, "POST", "/events", body, lambda url: not listed(url, user_id=user)["fallback"])

    def removal(number):
        method, route = ("POST", f"/items/{item}/reinstate") if number % 2 else ("DELETE", f"/items/{item}")
        return timed(number, method, route, None, lambda url: len(listed(url, allow=[item])["items"]) == number % 2)

    item = cluster.items[-1]
    times = {each.__name__: list(map(each, range(count + count % 2))) for each in (event, removal)}
    return {name: {f"p{at} ms": round(np.percentile(ms, at), 1) for at in (50, 99)} for name, ms in times.items()}


def intake(cluster, count):
    """Send batches through the proxy as fast as they are acknowledged."""

    def body(number):
        events = [{"user_id": f"bulk-{number}-{row // 10}", "item_id": random.choice(cluster.items)} for row in rows]
        return json.dumps({"events": [each | {"timestamp": now - row} for row, each in enumerate(events)]})

    def send(content):
        return client.post(PROXY + "/events", content=content).raise_for_status().json()["events"]

    rows, now = range(BATCH), int(time.time())
    bodies = list(map(body, range(-(-count // BATCH))))
    started = time.perf_counter()
    with ThreadPoolExecutor(SENDERS) as pool:
        taken = sum(pool.map(send, bodies))
    acknowledged = time.perf_counter() - started
    send(json.dumps({"events": [{"user_id": "bulk-last", "item_id": cluster.items[-1]}]}))
    until(lambda: not any(listed(url, user_id="bulk-last")["fallback"] for url in URLS), 600)
    seconds = {"acknowledged": acknowledged, "on every server": time.perf_counter() - started}
    return {"events": taken} | {f"a second, {name}": round(taken / each) for name, each in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--faults", type=int, default=100, help="0 leaves this part out, as for the next two")
    parser.add_argument("--visibility", type=int, default=300, help="the events, and the removals, to time")
    parser.add_argument("--intake", type=int, default=200_000, help="the events to send in batches")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--network", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.network is None:
        with Network.made(len(URLS)) as network:
            sys.exit(subprocess.call(network.inside("hub", [sys.executable, *sys.argv, "--network", network.name])))
    random.seed(arguments.seed)
    with tempfile.TemporaryDirectory() as work, Cluster(Network(arguments.network), Path(work), arguments.model) as own:
        try:
            own.start()
            counts = {part: getattr(arguments, part.__name__) for part in (visibility, faults, intake)}
            found = {part.__name__: part(own, count) for part, count in counts.items() if count}
        finally:
            for log in Path(work).glob("server-*.log"):
                if "Traceback" in (text := log.read_text()):
                    print(log.name, text[text.index("Traceback") :][:5000], file=sys.stderr)
    print(json.dumps(found, indent=1))
    sys.exit(any(found.get("faults", {}).get("failures", {}).values()))


if __name__ == "__main__":
    main()
