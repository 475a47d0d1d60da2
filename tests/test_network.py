"""No job and no exported loader reaches for an outside host. The contract, media and export tests check each loader."""

import os
import subprocess
import sys

import pytest

import standins
from exports import export
from network import Recorder
from servers import minio_program
from workspace import PROBES, PYTHONPATH

# A name and addresses that are reserved for examples. In the recorder's namespace they are loopback too.
CALLER = """
import socket
from contextlib import suppress
for host in ("reports.invalid", "192.0.2.1", "127.0.0.1", "localhost"):
    with suppress(OSError):
        socket.create_connection((host, 443))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"ping", ("192.0.2.2", 8125))
"""

# A script that may have imported Datasets already. After an epoch, its own code tries a host of its own.
TRAINING = """
import os, sys
from contextlib import suppress
if sys.argv[1] == "datasets":
    import datasets
import load_data
assert sum(len(labels) for _, labels in load_data.make_loader()) == 67
from urllib.request import urlopen
with suppress(OSError):
    urlopen("https://users-own.invalid")
assert "HF_HUB_OFFLINE" not in os.environ, "the script's own downloads are switched off"
"""


def test_the_recorder_sees_lookups_and_literal_addresses(tmp_path):
    recorder = Recorder(tmp_path)
    subprocess.run([*recorder.wrapper, sys.executable, "-c", CALLER], check=True)
    assert recorder.hosts() == {"reports.invalid", "192.0.2.1", "192.0.2.2"}


def hosts_of_training(python, folder, loader, before=()):
    """Trains for an epoch with the export in this folder, and returns the hosts that were tried."""
    recorder = Recorder(folder)
    variables = {"HOME": str(folder), "PATH": os.defpath}
    command = [*recorder.wrapper, *before, python, "-c", TRAINING, loader]
    process = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr[-3000:]
    return recorder.hosts()


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["deeplake", "hub", "datasets", "mosaic"])  # those that would call home
def test_an_export_on_s3_is_silent_and_its_script_keeps_the_network(space, loader):
    python = space.write({"e": {"dataset": "noise", "loader": loader}}).pythons()[loader]
    folder = space.folder / "export"
    export(standins.photo_folder(space.folder / "photos"), folder, loader, storage="s3://scratch/stores")
    with_bucket = ["env", f"PYTHONPATH={PYTHONPATH}", sys.executable, PROBES / "with_bucket.py", minio_program()]
    assert hosts_of_training(python, folder, loader, before=with_bucket) == {"users-own.invalid"}


@pytest.mark.slow
def test_an_exported_albumentations_transform_asks_for_no_newer_version(space):
    space.study.write_text(f"extends: {PROBES / 'albumentations.yaml'}")
    [python] = [python for name, python in space.pythons().items() if name.startswith("pytorch")]
    folder = space.folder / "export"
    export(standins.photo_folder(space.folder / "photos"), folder, transform=f"{PROBES / 'pipelines.py'}:labels")
    assert hosts_of_training(python, folder, "pytorch") == {"users-own.invalid"}
