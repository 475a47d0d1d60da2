"""Exported loaders under the AWS settings and faults that S3's docs describe. One loader stands for each S3 client."""

import json
import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest

from exports import export
from fronts import KEY, SECRET, Front, with_virtual_host
from servers import serving
from standins import photo_folder
from workspace import PROBES, Workspace, require

SAMPLES = 16
EVERY_SAMPLE = list(range(SAMPLES))
OTHERS = ["datasets", "litdata", "mosaic", "hub", "deeplake", "dali", "ray"]
LOADERS = [
    "pytorch",
    pytest.param("webdataset", marks=pytest.mark.slow),
    *(pytest.param(name, marks=pytest.mark.release) for name in OTHERS),
]
UNABLE = {"virtual": "deeplake", "path": "dali"}  # to address a bucket in that style

pytestmark = pytest.mark.parametrize("loader", LOADERS, scope="module")


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("minio"), "README", b"ours", patient=True) as server:
        yield server


@pytest.fixture(scope="module")
def pythons(tmp_path_factory, chosen_loaders):
    space = Workspace(tmp_path_factory.mktemp("envs"))
    return space.write({"e": {"dataset": "noise", "loader": chosen_loaders}}).pythons()


@pytest.fixture(scope="module")
def home(tmp_path_factory, loader):
    return tmp_path_factory.mktemp(loader)


@pytest.fixture(scope="module")
def train(home, loader, pythons, minio):
    """Runs the export under these variables. Its store is in the bucket already."""
    photos = photo_folder(home / "photos", ("a", "b"), SAMPLES)
    export(photos, home / "export", loader, storage=f"s3://ours/{loader}")
    require(subprocess.run(["unshare", "-rm", "true"], check=False).returncode == 0, "mount namespaces")
    command = [*with_virtual_host(home), pythons[loader], shutil.copy(PROBES / "from_s3.py", home / "export")]
    variables = {"HOME": str(home), "TMPDIR": str(home), "PATH": "/usr/bin:/bin", "AWS_EC2_METADATA_DISABLED": "true"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, cwd=home, env=variables, **pipes) as process:

        def run(variables, **settings):
            print(json.dumps({"variables": variables, **settings}), file=process.stdin)
            return json.loads(process.stdout.readline())

        try:
            assert run(minio.variables())["epochs"] == [EVERY_SAMPLE]
            yield run
        finally:
            for each in (*psutil.Process(process.pid).children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()


@pytest.fixture
def front(minio):
    with Front(minio) as running:
        yield running


def assert_trained(outcome, front, epochs=1):
    assert outcome.get("epochs") == [EVERY_SAMPLE] * epochs, outcome
    assert [seen for seen in front.seen if seen.method == "GET" and seen.path.count("/") > 3]
    assert outcome["settings kept"]


def test_the_users_other_aws_clients_are_not_redirected(train, front):
    variables = front.lasting_keys()
    variables["AWS_ENDPOINT_URL_S3"] = variables.pop("AWS_ENDPOINT_URL")
    front.empty_pages = True
    assert_trained(train(variables), front)
    assert "PUT" not in {seen.method for seen in front.seen}  # an empty page doesn't mean that the store is gone


def test_a_download_that_breaks_off_is_finished(train, front, loader):
    broken = front.cut_each_object_once()
    outcome = train(front.lasting_keys())
    assert broken
    if loader == "dali":  # its reader can't, and must not go on with half an image
        assert "readers.file" in outcome["error"]
    else:
        assert_trained(outcome, front)


@pytest.mark.parametrize(("style", "unable"), UNABLE.items(), ids=UNABLE)
def test_the_addressing_style_is_obeyed(train, front, home, loader, style, unable):
    front.only_style = style
    outcome = train(front.profile_with_style(home, style))
    if loader == unable:
        assert f"`addressing_style` is {style}" in outcome["error"]
    else:
        assert_trained(outcome, front)


def test_the_keys_are_those_of_the_profile_whose_endpoint_is_used(train, front, home):
    (config := home / "two-profiles").write_text(
        "[default]\naws_access_key_id = ANOTHER\naws_secret_access_key = another\n"
        f"[profile work]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\nendpoint_url = {front.url}\n"
    )
    assert_trained(train({"AWS_CONFIG_FILE": str(config), "AWS_DEFAULT_PROFILE": "work"}), front)
    assert {seen.key for seen in front.seen} == {KEY}


def test_keys_from_a_program_may_expire_without_having_a_token(train, front, home):
    keys = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": SECRET, "Expiration": "2099-01-01T00:00:00Z"}
    (home / "keys.json").write_text(json.dumps(keys))
    (config := home / "process").write_text(f"[default]\ncredential_process = cat {home / 'keys.json'}\n")
    assert_trained(train({"AWS_CONFIG_FILE": str(config), "AWS_ENDPOINT_URL": front.url}), front)


def test_a_public_bucket_needs_no_credentials(train, front):
    front.public = True
    assert_trained(train({"AWS_ENDPOINT_URL": front.url}), front)


def test_an_sso_profile_outlasts_its_first_keys(train, front, home):
    outcome = train(front.sso_profile(home), pause_at=f"{front.url}/outlast-keys", workers=1)
    assert_trained(outcome, front, epochs=2)
    assert front.expired
