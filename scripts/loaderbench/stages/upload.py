"""The stage that uploads a store to the embedded S3 server, or under the pipeline's prefix in a user's bucket."""

import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from loaderbench.host.disk import empty_folder, folder_bytes, format_bytes, require_free_space
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.jobs import UploadJob
from loaderbench.schema.records import CopyResult
from loaderbench.storage import minio
from loaderbench.storage.link import PROBE_BYTES, PROBE_NAME
from loaderkit.files import s3_upload
from loaderkit.files.s3 import access_to, connect, explained_errors, split_url

SERVER_OVERHEAD = 1.2  # MinIO's folder may take so many times the store's size


def run(job: UploadJob) -> CopyResult:
    store = Path(job.store)
    size = folder_bytes(store)
    bucket, prefix = split_url(job.root)
    started = time.perf_counter()
    with ExitStack() as stack:
        stack.enter_context(explained_errors(bucket))
        if job.minio:
            folder = empty_folder(job.data)
            require_free_space(folder, SERVER_OVERHEAD * size + PROBE_BYTES, "the S3 server's copy")
            server = stack.enter_context(minio.serve(job.minio, folder, home=Path(tempfile.mkdtemp())))
            client = connect(server.variables(), patient=True)
            client.create_bucket(Bucket=bucket)
        else:
            client = access_to(job.root).client()
        # Timed runs measure their link by downloading this object.
        client.put_object(Bucket=bucket, Key=f"{prefix}/{PROBE_NAME}", Body=os.urandom(PROBE_BYTES))
        s3_upload.upload(client, store, f"{job.root}/store", beat)
    os.sync()
    seconds = time.perf_counter() - started
    return CopyResult(seconds=seconds, bytes=size, headline=f"{format_bytes(size)} in {seconds:.1f} s")
