"""A real S3 server for a test to fill."""

import atexit
import shutil
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from loaderbench.schema.jobs import ServerJob
from loaderbench.storage import minio
from loaderkit.files.s3 import connect
from workspace import Workspace


@cache
def minio_program():
    """Return the path of MinIO, which the pipeline installs."""
    folder = tempfile.mkdtemp(prefix="minio-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    space = Workspace(Path(folder)).write({"e": {"dataset": "noise", "loader": "pytorch", "storage": "s3"}})
    [job] = space.plan().jobs_of(ServerJob)
    space.run(job.output)
    return str(job.content)


@contextmanager
def serving(folder, key, body, patient=False):
    """Yield a running server that has this one object in the bucket `ours`."""
    with minio.serve(minio_program(), folder / "disk", folder) as server:
        client = connect(server.variables(), patient)
        client.create_bucket(Bucket="ours")
        client.put_object(Bucket="ours", Key=key, Body=body)
        yield server
