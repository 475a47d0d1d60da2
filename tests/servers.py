"""A real S3 server for a test to fill."""

from contextlib import contextmanager

from loaderbench.schema.jobs import ServerJob
from loaderbench.storage import minio
from loaderkit.files.s3 import connect
from workspace import Workspace


@contextmanager
def serving(folder, key, body, patient=False):
    """With this one object in the bucket `ours`."""
    space = Workspace(folder).write({"e": {"dataset": "noise", "loader": "pytorch", "storage": "s3"}})
    [job] = space.plan().jobs_of(ServerJob)
    space.run(job.output)
    with minio.serve(str(job.content), folder / "disk", folder) as server:
        client = connect(server.variables(), patient)
        client.create_bucket(Bucket="ours")
        client.put_object(Bucket="ours", Key=key, Body=body)
        yield server
