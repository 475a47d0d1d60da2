"""Data that lies in a user's bucket, on a real MinIO."""

import json
import re
import shutil
import threading
from dataclasses import replace
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

import layouts
from exports import add_requirements, export, judge, run_outside
from loaderbench.errors import UserError
from loaderbench.inspect.checks.effort import EVERYTHING, QUICK
from loaderbench.inspect.checks.running import check_dataset
from loaderbench.inspect.checks.wording import checks_json
from loaderbench.inspect.survey import survey
from loaderbench.inspect.wording import survey_json
from loaderbench.schema.jobs import DatasetJob
from loaderkit.files import s3_upload
from loaderkit.files.s3 import access_to, connect
from loaderkit.layouts.class_folders import listing as folder_listing
from scanning import scan
from servers import serving
from standins import photo_folder, write_files
from workspace import PROBES


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bucket")
    with serving(folder, "README", b"ours", patient=True) as running:
        client = connect(running.variables(), patient=True)
        client.create_bucket(Bucket="scratch")
        for name, write in layouts.BY_NAME.items():
            s3_upload.upload(client, write(folder / name), f"s3://ours/our data/{name}")
        s3_upload.upload(client, photo_folder(folder / "many", tuple("abcdefghijkl"), 240), "s3://ours/many")
        yield running


@pytest.fixture
def requests(server, monkeypatch, tmp_path):
    """What reaches the server, as (method, path, region). The settings are in a profile, as people keep them."""
    seen = []

    class Noting(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            region = re.search(r"/\d{8}/([\w-]+)/", self.headers["Authorization"])[1]
            seen.append((self.command, unquote(self.path), region))
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            link = HTTPConnection("127.0.0.1", server.port)
            link.request(self.command, self.path, body, self.headers)
            answer = link.getresponse()
            data = answer.read()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() not in ("transfer-encoding", "content-length"):
                    self.send_header(name, value)
            self.send_header("Content-Length", answer.getheader("Content-Length", len(data)))
            self.end_headers()
            self.wfile.write(data)
            link.close()

        do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    Noting.disable_nagle_algorithm = True
    ThreadingHTTPServer.request_queue_size = 128
    proxy = ThreadingHTTPServer(("127.0.0.1", 0), Noting)
    threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
    profile = tmp_path / "aws"
    profile.write_text(
        f"[profile work]\naws_access_key_id = {server.user}\naws_secret_access_key = {server.password}\n"
        f"region = us-west-1\nendpoint_url = http://127.0.0.1:{proxy.server_port}\n"
    )
    for name, value in settings(profile).items():
        monkeypatch.setenv(name, value)
    yield seen
    proxy.shutdown()


def settings(profile):
    return {"AWS_CONFIG_FILE": str(profile), "AWS_PROFILE": "work", "AWS_REGION": "eu-north-1"}


def fetched(requests):
    return {path for method, path, _ in requests if method == "GET" and path.endswith(".jpg")}


@pytest.mark.parametrize("name", layouts.BY_NAME)
def test_a_layout_in_a_bucket_is_read_as_on_a_disk(tmp_path, requests, name):
    root = layouts.BY_NAME[name](tmp_path / "data")
    url = f"s3://ours/our data/{name}/"
    here, there = (survey_json(survey(str(path))) for path in (root, url))
    assert [here[key] for key in ("kind", "classes", "samples", "boxes", "splits", "warnings")] == [
        there[key] for key in ("kind", "classes", "samples", "boxes", "splits", "warnings")
    ]
    scans = (scan(root, path, kind=here["kind"])[0] for path in (root, url))
    local, remote = ([(data, entry.target) for entry, data in dataset.samples()] for dataset in scans)
    assert local == remote
    assert {(method in ("GET", "HEAD"), region) for method, _, region in requests} == {(True, "eu-north-1")}


@pytest.mark.parametrize("name", ["folder", "kaggle", "shards", "parquet_files", "cvat", "ultralytics"])
def test_a_bucket_is_checked_as_a_disk_is(tmp_path, requests, name):
    paths = (layouts.BY_NAME[name](tmp_path / "data"), f"s3://ours/our data/{name}")
    here, there = (checks_json(check_dataset(survey(str(path)), EVERYTHING), "image") for path in paths)
    assert here == there


def test_copies_in_a_bucket_are_found_with_few_requests(tmp_path, server, requests):
    files = {f"{number}.jpg": layouts.image(number).ljust(5000, b"\0") for number in range(80)}  # all of one size
    files["copy.jpg"] = files["0.jpg"]
    rows = [f"{name},{'ab'[place % 2]},{'val' if place > 70 else 'train'}" for place, name in enumerate(files)]
    root = write_files(tmp_path / "data", files | {"labels.csv": "\n".join(["image,label,split", *rows, ""]).encode()})
    s3_upload.upload(connect(server.variables(), patient=True), root, "s3://ours/leaky")
    surveyed = survey("s3://ours/leaky")
    requests.clear()
    checked = check_dataset(surveyed, replace(QUICK, indexing_s=600, listing_s=600, reading_s=600))
    assert [(finding.code, finding.count) for finding in checked.findings] == [("in_two_splits", 1)]
    assert len(fetched(requests)) <= QUICK.most_bucket_reads + 1
    assert len(requests) < 50
    assert not checked.is_complete
    assert check_dataset(surveyed, EVERYTHING).is_complete


def test_a_sample_lists_and_fetches_only_what_it_needs(tmp_path, requests, monkeypatch):
    monkeypatch.setattr(folder_listing, "ENOUGH_NAMES", 100)
    found = survey("s3://ours/many", most=10)
    assert (found.samples, found.counted, len(found.source.classes)) == (240, "about", 12)
    assert scan(tmp_path / "data", "s3://ours/many", kind="folder", max_samples=10)[0].count == 10
    assert len(fetched(requests)) == 10


def test_what_is_wrong_with_a_bucket_is_said(requests, monkeypatch):
    with pytest.raises(UserError, match=r"S3 refused bucket 'theirs' \(NoSuchBucket\)"):
        survey("s3://theirs/photos")
    with pytest.raises(UserError, match="nothing in s3://ours/man looks like"):
        survey("s3://ours/man")
    with pytest.raises(UserError, match="no credentials in it") as raised:
        survey("s3://me:hunter2/more@ours/many")
    assert "hunter2" not in str(raised.value)
    monkeypatch.delenv("AWS_REGION")
    assert access_to("s3://ours").region == "us-west-1"
    monkeypatch.setenv("AWS_ENDPOINT_URL", "me:hunter2@127.0.0.1:1")
    with pytest.raises(UserError, match="must be an http or https URL without credentials"):
        access_to("s3://ours")


@pytest.mark.slow
def test_loaders_and_their_exports_read_it_where_it_lies(space, server, requests, tmp_path):
    loaders = {"kaggle": "pytorch", "shards": "webdataset", "parquet_files": "datasets"}
    datasets = {name: survey(f"s3://ours/our data/{name}").entry | {"size": 32} for name in loaders}
    grid = {"storage": "source", "batch_size": 8, "batches": 3, "recipe": "tuned"}
    experiments = {name: grid | {"dataset": name, "loader": loader} for name, loader in loaders.items()}
    experiments["copied"] = experiments["shards"] | {"loader": "pytorch"}
    output = space.write(experiments, datasets=datasets).tabulate()
    summary = space.table()
    assert (set(summary.status), set(summary.delivered)) == ({"ok"}, {48})
    assert [each == "s3" for each in summary.file_system] == [True, True, True, False]
    assert "reads a copy on the local disk" in summary.notes[3]
    written = b"".join(path.read_bytes() for path in space.folder.rglob("*") if path.is_file() and path.name != "aws")
    assert not any(secret.encode() in written + output.encode() for secret in (server.user, server.password))

    pythons = space.pythons()
    dumps = []
    scans = {job.source.path.rpartition("/")[2]: job.reference for job in space.plan().jobs_of(DatasetJob)}
    cases = [(name, loader, "source") for name, loader in loaders.items()]
    for name, loader, storage in [*cases, ("kaggle", "webdataset", "s3://scratch/loaderbench")]:
        folder = space.folder / f"{name} for {loader}"
        what = export(datasets[name]["path"], folder, loader, transform="paper", storage=storage)
        add_requirements(folder, pythons["data"])
        requests.clear()
        script = shutil.copy(PROBES / "dump.py", folder)
        process = run_outside(pythons[loader], folder, script, **settings(tmp_path / "aws"))
        assert process.returncode == 0, process.stderr[-3000:]
        dumps.append((folder, scans[name], what))
        assert not [path for method, path, _ in requests if method not in ("GET", "HEAD") and "/ours" in path]
        stores_read = [path for method, path, _ in requests if method == "GET" and re.match("/scratch/.*tar$", path)]
        assert (bool(stores_read), "Converting" in process.stderr) == (storage != "source",) * 2
        # The first image is copied, to try the transform on. So is an odd one, unless it is converted as it is read.
        copies = [*folder.glob("stores/*/*/listed/*/*.jpg"), *folder.glob("stores/*/*/unchecked/*/*.jpg")]
        assert len(copies) == (0 if storage != "source" else 1 if loader == "pytorch" else 2)
    assert [seen["findings"] for seen in judge(pythons["pytorch"], dumps)] == [[]] * 4


@pytest.mark.release
def test_advice_on_a_bucket(space, requests):
    options = ["--step-ms", 300, "--batch-size", 8, "--size", 32, "--samples", 48, "--loaders", "pytorch"]
    options += ["--shrink", "none", "--budget", "3m"]
    output = space.command("advise", "s3://ours/many", *options, "--json", "advice.json", "--config", "device=cpu")
    advice = json.loads((space.folder / "advice.json").read_text())
    assert output.startswith("s3://ours/many: folders of images")
    assert (advice["storage"], advice["whole"]["samples"], advice["conversion_s"]) == ("source", 240, 0)
    assert "your files as they are, from the bucket" in output
    assert (len(fetched(requests)), {method for method, *_ in requests} <= {"GET", "HEAD"}) == (48, True)
    assert 'DATA = "s3://ours/many"' in (space.folder / advice["script"]).read_text()
