"""A real MinIO server on loopback, with throw-away credentials, for the length of one job."""

import os
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from loaderbench.errors import UserError, one_line

BUCKET = "loaderbench"
START_TIMEOUT_S = 60
POLL_S = 0.05


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    user: str
    password: str

    def variables(self, port: int | None = None) -> dict[str, str]:
        """Returns the AWS settings that reach this server, perhaps through a relay on another port."""
        return {
            "AWS_ACCESS_KEY_ID": self.user,
            "AWS_SECRET_ACCESS_KEY": self.password,
            "AWS_REGION": "us-east-1",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port or self.port}",
        }


@contextmanager
def serve(program: str, folder: Path, home: Path) -> Iterator[Server]:
    """Serves the folder for the length of the block. MinIO's settings and its log go into `home`."""
    user = secrets.token_hex(10)
    password = secrets.token_hex(20)
    log_file = home / "minio.log"
    variables = {
        "HOME": str(home),
        "PATH": os.environ["PATH"],
        "MINIO_ROOT_USER": user,
        "MINIO_ROOT_PASSWORD": password,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    # The kernel picks a free port. This socket stays bound to it without listening, so that no other job gets the port
    # before MinIO listens on it.
    with socket.socket() as reservation, log_file.open("wb") as log:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        port = reservation.getsockname()[1]
        command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder)]
        process = subprocess.Popen(command, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            if not _becomes_ready(process, port):
                output = log_file.read_text(errors="replace").replace(password, "***")
                raise UserError(f"MinIO did not start: {one_line(output)}")
            yield Server(process, port, user, password)
        finally:
            process.kill()  # it syncs each object as it is written, and a polite stop takes seconds
            process.wait()


def _becomes_ready(process: subprocess.Popen[bytes], port: int) -> bool:
    deadline = time.monotonic() + START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port, timeout=2)) as connection:
            connection.request("GET", "/minio/health/cluster")
            if connection.getresponse().status == HTTPStatus.OK:
                return True
        time.sleep(POLL_S)
    return False
