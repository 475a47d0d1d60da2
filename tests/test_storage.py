"""The shaped link, and a user's own bucket on a real MinIO."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from loaderbench.storage.relay import relay_to
from loaderkit.files.s3 import connect
from servers import serving
from workspace import for_release

PAYLOAD = bytes(range(256)) * 2000


@pytest.fixture
def origin():
    """Answers one byte with the payload."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer():
            for _ in range(4):
                with server.accept()[0] as connection:
                    connection.recv(1)
                    connection.sendall(PAYLOAD)

        threading.Thread(target=answer, daemon=True).start()
        yield server.getsockname()[1]


def test_the_link_delays_and_shares_its_bandwidth(origin):
    def fetch(_):
        with socket.create_connection(("127.0.0.1", relay.port)) as connection:
            connection.sendall(b"?")
            first = connection.recv(1)
            return time.monotonic() - started, first + connection.makefile("rb").read()

    with relay_to(origin, rtt_ms=100, bandwidth_mb_s=2) as relay, ThreadPoolExecutor(4) as pool:
        started = time.monotonic()
        waits, bodies = zip(*pool.map(fetch, range(4)), strict=True)
        seconds = time.monotonic() - started
    assert bodies == (PAYLOAD,) * 4
    assert relay.down.bytes_carried == 4 * len(PAYLOAD)
    # Only lower bounds, which a busy machine can't break. The first round trip is the handshake.
    assert min(waits) > 0.2
    assert seconds > 4 * len(PAYLOAD) / 2e6


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    """A server that stands for the user's own, with one object of theirs in its bucket."""
    with serving(tmp_path_factory.mktemp("account"), "team/precious", b"keep") as server:
        yield server


def write(space, loaders):
    grid = {"dataset": "noise", "loader": loaders, "storage": "work", "epochs": 2, "batch_size": 16}
    return space.write({"e": grid}, storages={"work": {"bucket": "ours", "prefix": "team/"}})


@pytest.mark.slow
def test_own_bucket_is_written_only_under_the_prefix(space, account):
    profile = f"[work]\naws_access_key_id = {account.user}\naws_secret_access_key = {account.password}\n"
    credentials = space.folder / "credentials"
    credentials.write_text(profile)
    space.variables |= {"AWS_SHARED_CREDENTIALS_FILE": str(credentials), "AWS_PROFILE": "work"}
    space.variables["AWS_ENDPOINT_URL"] = account.variables()["AWS_ENDPOINT_URL"]
    output = write(space, ["pytorch", "ffcv"]).tabulate()

    pytorch, ffcv = space.table().itertuples()
    assert (pytorch.status, pytorch.delivered, pytorch.synthetic) == ("ok", 96, "generated data")
    assert min(pytorch.latency_ms, pytorch.bandwidth_mb_s, pytorch.epoch1_s, pytorch.epoch2_s) > 0
    assert (ffcv.status, "S3" in ffcv.reason) == ("unsupported", True)
    keys = [item["Key"] for item in connect(account.variables()).list_objects_v2(Bucket="ours")["Contents"]]
    assert [key for key in keys if not key.startswith("team/loaderbench/")] == ["team/precious"]
    written = b"".join(path.read_bytes() for path in space.folder.rglob("*") if path.is_file() and path != credentials)
    assert not any(secret.encode() in written + output.encode() for secret in (account.user, account.password))


@pytest.mark.parametrize("wrong", ["password", for_release("endpoint")])
@pytest.mark.slow
def test_wrong_settings_give_a_clear_error(space, account, wrong):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        space.variables |= account.variables(unused.getsockname()[1] if wrong == "endpoint" else None)
        space.variables["AWS_SECRET_ACCESS_KEY"] = "not-the-password"
        output = write(space, "pytorch").run(succeeds=False)
    message = (
        "cannot reach bucket 'ours'" if wrong == "endpoint" else "S3 refused bucket 'ours' (SignatureDoesNotMatch)"
    )
    assert message in space.table().reason[0]
    assert "not-the-password" not in output
