"""No job and no exported loader reaches for an outside host. The contract, media and export tests check each loader."""

import subprocess
import sys

from network import Recorder

# A name and addresses that are reserved for examples. In the recorder's namespace they are loopback too.
CALLER = """
import socket
from contextlib import suppress
for host in ("reports.invalid", "192.0.2.1", "127.0.0.1", "localhost"):
    with suppress(OSError):
        socket.create_connection((host, 443))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"ping", ("192.0.2.2", 8125))
"""


def test_the_recorder_sees_lookups_and_literal_addresses(tmp_path):
    recorder = Recorder(tmp_path)
    subprocess.run([*recorder.wrapper, sys.executable, "-c", CALLER], check=True)
    assert recorder.hosts() == {"reports.invalid", "192.0.2.1", "192.0.2.2"}
