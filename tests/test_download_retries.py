"""Downloads from a server that fails now and then."""

import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import standins
from loaderbench.errors import UserError
from loaderbench.schema.jobs import DownloadJob
from loaderbench.stages import download


class Flaky(BaseHTTPRequestHandler):
    """Each request gets the server's next fault: a status, "hang up", or "cut" after 100 bytes. Then all is well."""

    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            self.send_error(fault)
        elif fault != "hang up":
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
            self.send_response(206 if start else 200)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(server.data) - 1}/{len(server.data)}")
            self.send_header("Content-Length", str(len(server.data) - start))
            self.end_headers()
            self.wfile.write(server.data[start : start + 100 if fault else None])

    def do_HEAD(self):
        """What Hugging Face's client asks first."""
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.data)))
        self.send_header("ETag", '"1"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(space):
    """It has its port, but refuses connections until `start()`."""

    def start():
        flaky.server_activate()
        threading.Thread(target=flaky.serve_forever, args=(0.02,), daemon=True).start()

    archive = standins.cifar10_archive(space.folder / "cifar.tar.gz")
    with HTTPServer(("127.0.0.1", 0), Flaky, bind_and_activate=False) as flaky:
        flaky.server_bind()
        flaky.data = archive.read_bytes()
        flaky.checksum = standins.md5(archive)
        flaky.address = f"127.0.0.1:{flaky.server_port}"
        flaky.faults = []
        flaky.requests = []
        flaky.resumes = True
        flaky.start = start
        yield flaky
        if flaky.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            flaky.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that would have been slept."""
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    return slept


def fetch(space, server):
    """Runs a study's download, and returns the archive's bytes."""
    entry = {"kind": "cifar10", "url": f"http://{server.address}/cifar.tar.gz", "checksum": server.checksum}
    [job] = space.write({"e": {"dataset": "d", "loader": "pytorch"}}, datasets={"d": entry}).plan().jobs_of(DownloadJob)
    download.run(job)
    return (space.folder / job.archive).read_bytes()


@pytest.mark.parametrize(
    "faults",
    [[500, 502, 503, 504], [429, 408], ["hang up"] * 3, ["cut"] * 30, ["cut", 503, "hang up", 502] * 10],
    ids=["5xx", "busy", "no answer", "many cuts", "all of them, with progress between"],
)
def test_a_download_outlasts_passing_faults(space, server, pauses, faults):
    server.faults = list(faults)
    server.start()
    assert fetch(space, server) == server.data
    assert len(server.requests) == len(faults) + 1


def test_a_refused_connection_is_tried_again(space, server, monkeypatch):
    def start_once(_seconds):
        monkeypatch.setattr(time, "sleep", lambda _seconds: None)
        server.start()

    monkeypatch.setattr(time, "sleep", start_once)
    assert fetch(space, server) == server.data


@pytest.mark.parametrize(("fault", "resumes"), [(503, True), ("cut", False)])
def test_a_download_that_gets_nowhere_waits_and_then_stops(space, server, pauses, fault, resumes):
    server.faults = [fault] * 100
    server.resumes = resumes
    server.start()
    with pytest.raises(UserError, match="cannot download"):
        fetch(space, server)
    assert 30 <= sum(pauses) <= 120


def test_a_refusal_is_final(space, server, pauses):
    server.faults = [403]
    server.start()
    with pytest.raises(UserError, match="403"):
        fetch(space, server)
    assert (len(server.requests), pauses) == (1, [])


def test_fetch_retries_what_a_users_code_downloads(space, server):
    server.faults = [503]
    server.start()
    (space.folder / "mine.py").write_text(
        "from urllib.request import urlopen\n"
        f"weights = urlopen('http://{server.address}/weights').read()\n"
        "def keep(image): return image\n"
    )
    space.write({"e": {"dataset": "noise", "loader": "pytorch", "transform": "mine.py:keep"}})
    space.run("fetch")
    assert server.requests == ["/weights"] * 2


@pytest.mark.release  # it must outlast a timeout, and a shorter one would expire while a busy machine imports torch
def test_fetch_waits_for_weights_that_keep_arriving(space):
    (space.folder / "mine.py").write_text(
        "import tempfile, time\n"
        "with tempfile.TemporaryFile(buffering=0) as weights:\n"
        "    for _ in range(50):\n"
        "        weights.write(bytes(1000))\n"
        "        time.sleep(0.2)\n"
        "def keep(image): return image\n"
    )
    space.write({"e": {"dataset": "noise", "loader": "pytorch", "transform": "mine.py:keep"}}, timeout_seconds=8)
    assert "hung" not in space.run("fetch")


@pytest.mark.slow
def test_fetch_retries_a_tokenizer_and_asks_for_nothing_else(space, server):
    server.faults = [503]
    server.start()
    (space.folder / "a.jsonl").write_text('{"text": "a document"}\n')
    space.variables |= {"HF_ENDPOINT": f"http://{server.address}", "HF_HUB_CACHE": str(space.folder / "hub")}
    text = {"kind": "text", "path": "a.jsonl", "tokenizer": "our/tokenizer"}
    space.write({"e": {"dataset": "text", "loader": "pytorch"}}, datasets={"text": text}).run("fetch")
    [fetched] = (space.folder / "hub").rglob("tokenizer.json")
    assert fetched.read_bytes() == server.data
    assert server.requests == ["/our/tokenizer/resolve/main/tokenizer.json"] * 2
