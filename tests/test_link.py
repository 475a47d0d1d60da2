"""How many requests the loaders and the link's probe have in flight, on a real MinIO."""

import json
import os
import re
import subprocess
import threading
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from loaderbench.storage import link
from loaderbench.storage.link import PROBE_BYTES, PROBE_NAME
from loaderbench.storage.relay import relay_to
from loaderkit.dataset.loose_files import downloads_at_once
from loaderkit.files.s3 import connect
from servers import serving
from workspace import PROBES, PYTHONPATH, Workspace

BATCH = 16


class Gate(ThreadingHTTPServer):
    """In front of the server. It holds downloads of data back until `wanted` are in flight, so speed is no matter."""

    request_queue_size = 256

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), Forward)
        self.target = port
        self.wanted = 1
        self.held = 0
        self.most = 0
        self.paths = set()
        self.lock = threading.Lock()
        self.opened = threading.Event()

    def hold(self, path):
        with self.lock:
            self.paths.add(path)
            self.held += 1
            self.most = max(self.most, self.held)
            if self.held >= self.wanted:
                self.opened.set()
        self.opened.wait(20)
        self.opened.set()
        with self.lock:
            self.held -= 1


class Forward(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        path = self.path.partition("?")[0]
        is_data = re.search(rf"(\.(jpg|tar|gz|arrow|bin|mds)|{PROBE_NAME})$", path)
        if self.command == "GET" and is_data and self.headers["Range"] != "bytes=0-0":
            self.server.hold(path)
        with closing(HTTPConnection("127.0.0.1", self.server.target)) as server, suppress(ConnectionError):
            server.request(self.command, self.path, headers=dict(self.headers))
            response = server.getresponse()
            self.send_response_only(response.status)
            for header in response.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(response.read())

    do_HEAD = do_GET


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), f"root/{PROBE_NAME}", bytes(PROBE_BYTES), patient=True) as server:
        yield server


@pytest.fixture
def gate(server):
    with Gate(server.port) as gate:
        threading.Thread(target=gate.serve_forever, args=(0.05,), daemon=True).start()
        yield gate
        gate.shutdown()


@pytest.fixture(scope="module")
def pythons(tmp_path_factory, chosen_loaders):
    space = Workspace(tmp_path_factory.mktemp("envs"))
    return space.write({"e": {"dataset": "noise", "loader": chosen_loaders}}).pythons()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loader", "ranks", "at_once", "per_object"),
    [
        ("pytorch", 1, BATCH, 1),
        ("torchdata", 1, 32, 1),
        ("spdl", 1, 32, 1),
        ("squirrel", 2, 10, 20),
        ("datasets", 2, 10, 20),
    ],
)
def test_a_worker_downloads_many_at_once_and_no_further_than_it_says(
    tmp_path, server, gate, pythons, loader, ranks, at_once, per_object
):
    gate.wanted = at_once
    settings = {"loader": loader, "url": f"s3://ours/{loader}{ranks}", "direct": server.variables()["AWS_ENDPOINT_URL"]}
    settings |= {"count": 250 if per_object == 1 else 800, "batch_size": BATCH, "ranks": ranks}
    settings["options"] = {"shard_size": per_object, "shuffle_buffer": 10}
    variables = {"PYTHONPATH": PYTHONPATH, "HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    variables |= server.variables(gate.server_port)
    command = [pythons[loader], PROBES / "stalling.py", json.dumps(settings)]
    read_ahead = int(subprocess.check_output(command, env=os.environ | variables, cwd=tmp_path, timeout=300))
    assert gate.most >= at_once
    assert len(gate.paths) * per_object <= BATCH + read_ahead < settings["count"] / ranks


@pytest.mark.slow
def test_the_ceiling_is_of_many_connections_and_within_the_cap(server, gate):
    gate.wanted = link.CONNECTIONS
    with relay_to(gate.server_port, rtt_ms=30, bandwidth_mb_s=5) as relay:
        latency_ms, mb_s = link.measure_link(partial(connect, server.variables(relay.port)), "s3://ours/root")
    assert gate.most == link.CONNECTIONS
    assert latency_ms > 30
    assert 0 < mb_s < 5 * 1.5  # a busy machine lengthens the round trip that is taken off


@pytest.mark.parametrize("rate", [3e3, 8e5, 85e6])
@pytest.mark.parametrize("hiccup_at", [0, 2, 3, 4, 5])
def test_the_probe_finds_a_connections_rate_despite_a_hiccup(rate, hiccup_at):
    rounds = []

    def seconds_for(size):
        rounds.append(0.001 + size / rate + 0.4 * (len(rounds) == hiccup_at))
        return rounds[-1]

    assert 0.99 * rate < link.rate_of_each(seconds_for, 0.001) < 1.0001 * rate
    assert sum(rounds) < 1.6 or len(rounds) == 4


def test_slow_requests_are_not_taken_for_a_slow_link():
    assert link.rate_of_each(lambda size: 0.4 + size / 8e5, 0.06) > 0.8 * 8e5


@pytest.mark.parametrize(
    ("each", "workers", "expected"), [(70_000, 0, 32), (70_000, 2, 64), (70_000, 16, 128), (4e6, 1, 16), (1e8, 1, 2)]
)
def test_downloads_are_bounded_in_bytes_too(each, workers, expected):
    assert downloads_at_once(SimpleNamespace(count=10, total_bytes=10 * int(each)), workers) == expected
