"""S3 as its docs describe it, for `inspect` and for the pipeline's jobs, on a real MinIO behind a faulty front."""

import json
import os
import random
import re
import sys
import threading
import time

import botocore.session
import pytest
from botocore.credentials import SSOProvider
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fronts import KEY, SECRET, Front
from jobs_around import placed
from loaderbench.envs.bootstrap import CACHE
from loaderbench.errors import UserError
from loaderbench.inspect.survey import survey
from loaderbench.schema.jobs import BucketJob
from loaderkit.files import s3_upload
from loaderkit.files.s3 import connect
from loaderkit.files.s3_download import read_object
from loaderkit.files.trees import open_tree
from servers import serving
from standins import photo_folder

BLOB = random.Random(0).randbytes(600_000)
CLIENT = "import botocore.session; session = botocore.session.get_session(); client = session.create_client('s3')\n"


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minio")
    with serving(folder, "files/blob", BLOB, patient=True) as server:
        photos = photo_folder(folder / "photos", ("a", "b", "c"), 24)
        s3_upload.upload(connect(server.variables(), patient=True), photos, "s3://ours/photos")
        yield server


@pytest.fixture
def use(monkeypatch, tmp_path):
    """Sets variables, for a user whose home is the test's folder."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.fixture
def front(minio):
    with Front(minio) as running:
        yield running


def job_for_bucket(space, **storage):
    grid = {"dataset": "noise", "loader": "pytorch", "storage": "work"}
    [job] = space.write({"e": grid}, storages={"work": {"bucket": "ours", **storage}}).plan().jobs_of(BucketJob)
    return job


def test_a_download_goes_on_from_where_it_broke_off(front, use):
    use(front.lasting_keys())
    tree = open_tree("s3://ours/files")

    @settings(max_examples=20, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.integers(70_000, 300_000), min_size=1), st.integers(0, len(BLOB)), st.integers(1, len(BLOB)))
    def check(lengths, start, count):
        cuts = iter(lengths)
        front.cut = lambda seen, size: next(cuts, None)
        assert read_object("s3://ours/files/blob") == BLOB
        cuts = iter(lengths)
        with tree.open("blob") as file:
            file.seek(start)
            assert file.read(count) == BLOB[start : start + count]

    check()
    front.cut = lambda seen, size: 70_000  # so only a download that resumes ever ends
    assert tree.read("blob") == BLOB


def test_a_download_that_gets_no_further_is_given_up(front, use, monkeypatch):
    use(front.lasting_keys())
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    front.cut = lambda seen, size: 0
    with pytest.raises(UserError, match="s3://ours/files/blob broke off"):
        read_object("s3://ours/files/blob")
    front.cut = lambda seen, size: 100_000
    front.ignored_headers = ["Range"]
    with pytest.raises(UserError, match="can't send a part"):
        read_object("s3://ours/files/blob")


@pytest.mark.parametrize("ignored", [[], ["If-Match"]])
def test_two_versions_of_an_object_are_never_spliced(front, use, minio, ignored):
    use(front.lasting_keys())
    front.ignored_headers = ignored
    direct = connect(minio.variables())

    def put(data):
        direct.put_object(Bucket="ours", Key="files/changing", Body=data)

    put(BLOB)
    with open_tree("s3://ours/files").open("changing") as file:
        assert file.read(10) == BLOB[:10]
        put(BLOB[::-1])
        file.seek(500_000)
        with pytest.raises(UserError, match="changing changed while it was being read"):
            file.read(10)

    def change_and_cut(seen, size):
        put(BLOB)
        return None if seen.range else size // 2

    front.cut = change_and_cut
    with pytest.raises(UserError, match="changing changed while it was being read"):
        read_object("s3://ours/files/changing")


def test_a_process_keeps_its_client_and_a_fork_gets_its_own(front, use, monkeypatch):
    use(front.lasting_keys())
    assert read_object("s3://ours/files/blob") == BLOB
    made = []
    create_client = botocore.session.Session.create_client

    def counted(*arguments, **options):
        made.append(os.getpid())
        return create_client(*arguments, **options)

    monkeypatch.setattr(botocore.session.Session, "create_client", counted)
    assert read_object("s3://ours/files/blob") == BLOB
    assert made == []
    child = os.fork()
    if not child:
        try:
            os._exit(int([read_object("s3://ours/files/blob") for _ in range(2)] != [BLOB] * 2 or len(made) != 1))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert read_object("s3://ours/files/blob") == BLOB


def test_a_listing_goes_on_past_an_empty_page(front, use):
    use(front.lasting_keys())
    front.empty_pages = True
    found = survey("s3://ours/photos")
    assert (found.samples, found.source.classes) == (24, ["a", "b", "c"])
    assert open_tree("s3://ours/files").starting_with("bl") == ["blob"]


def test_a_public_bucket_needs_no_credentials_and_a_private_one_says_so(front, use):
    use({"AWS_ENDPOINT_URL": front.url})
    with pytest.raises(UserError, match="no AWS credentials for bucket 'ours'"):
        survey("s3://ours/photos")
    front.public = True
    assert survey("s3://ours/photos").samples == 24


def test_a_job_does_not_send_one_profiles_keys_to_anothers_endpoint(space, use):
    folder = space.folder / ".aws"
    folder.mkdir()
    (folder / "config").write_text(
        "[default]\nendpoint_url = http://127.0.0.1:1\n"
        f"[profile work]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    )
    use({"AWS_CONFIG_FILE": str(folder / "config"), "AWS_PROFILE": "work"})
    with placed(job_for_bucket(space, region="eu-north-1"), space.folder / "scratch") as (_, run):
        log, _ = run(CLIENT + "print(client.meta.endpoint_url, session.get_credentials().access_key)")  # no request
    assert log.split() == ["https://s3.eu-north-1.amazonaws.com", "***"]


def test_an_endpoint_that_the_user_has_switched_off_gets_no_keys(space, use):
    use({"AWS_ENDPOINT_URL": "http://127.0.0.1:1", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true"})
    assert job_for_bucket(space).storage.endpoint is None


def test_a_job_gets_the_addressing_style(space, use, front):
    use(front.profile_with_style(space.folder, "virtual"))
    with placed(job_for_bucket(space), space.folder / "scratch") as (_, run):
        log, _ = run(CLIENT + "print(client.generate_presigned_url('get_object', {'Bucket': 'ours', 'Key': 'a'}))")
    assert log.startswith(f"http://ours.localhost:{front.server_port}/a?")


def test_a_job_outlasts_its_first_keys_and_logs_none(space, use, front, monkeypatch):
    monkeypatch.setattr(SSOProvider, "_SSO_TOKEN_CACHE_DIR", str(space.folder / ".aws/sso/cache"))  # set at import
    use(front.sso_profile(space.folder))
    code = f"""{CLIENT}
import urllib.request
for _ in range(2):
    print(client.head_object(Bucket="ours", Key="files/blob")["ContentLength"])
    print(*session.get_credentials().get_frozen_credentials()[:3])
    _ or urllib.request.urlopen("{front.url}/outlast-keys")
"""
    with placed(job_for_bucket(space), space.folder / "scratch") as (placement, run):
        assert run(code)[0].split() == [str(len(BLOB)), "***", "***", "***"] * 2
        assert front.expired and not placement.fault()
        front.logged_in = False
        with pytest.warns(UserWarning, match="log in again"):
            run(CLIENT)
        assert "could not be renewed" in placement.fault()


def test_only_the_job_is_given_its_keys(space, use, front):
    source = space.folder / "keys.py"
    keys = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET, "Expiration": "2099-01-01T00:00:00Z"}
    keys["SessionToken"] = "a-token"
    source.write_text(f"print({json.dumps(keys)!r})")
    config = space.folder / "config"
    config.write_text(f"[default]\ncredential_process = {sys.executable} {source}\n")
    use({"AWS_CONFIG_FILE": str(config), "AWS_ENDPOINT_URL": front.url})
    code = "print(client.head_object(Bucket='ours', Key='files/blob')['ContentLength'])"
    with placed(job_for_bucket(space), space.folder / "scratch") as (_, run):
        assert run(CLIENT + code)[0].split() == [str(len(BLOB))]
        log, _ = run("import os; os.environ['AWS_CONTAINER_AUTHORIZATION_TOKEN'] = 'wrong'\n" + CLIENT + code)
        assert "CredentialRetrievalError" in log
        assert not any(SECRET.encode() in path.read_bytes() for path in (space.folder / "scratch").iterdir())


@pytest.mark.slow
def test_a_study_reads_a_bucket_through_sso_while_keys_expire_and_downloads_break(space, front):
    space.variables |= front.sso_profile(space.folder)
    space.variables |= {"HOME": str(space.folder), "XDG_CACHE_HOME": str(CACHE.parent)}
    broken = front.cut_each_object_once()
    finished = threading.Event()

    def expire_keys():
        while not finished.wait(0.5):
            front.outlast_keys()

    threading.Thread(target=expire_keys, daemon=True).start()
    datasets = {"photos": {"kind": "folder", "path": "s3://ours/photos", "size": 32}}
    grid = {"dataset": "photos", "loader": "pytorch", "storage": "source", "workers": 1, "batch_size": 8, "epochs": 2}
    try:
        output = space.write({"e": grid}, datasets=datasets).tabulate()
    finally:
        finished.set()
    assert (list(space.table().status), list(space.table().delivered)) == (["ok"], [24])
    assert len(broken) == 24
    written = b"".join(path.read_bytes() for path in space.folder.rglob("*") if path.is_file())
    assert not re.search(b"TEMPORARY0|HIDDEN-", written + output.encode())
