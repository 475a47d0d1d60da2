"""Copy a store into the embedded server's folder, or under the pipeline's prefix in a user's bucket."""

import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from loaderbench.disk import empty_folder, folder_bytes, format_bytes, require_free_space
from loaderbench.heartbeat import beat
from loaderbench.model.jobs import UploadJob
from loaderbench.model.records import CopyResult
from loaderbench.storage import minio
from loaderbench.storage.client import PROBE_BYTES, PROBE_NAME, connect, explained_errors, split_url

PART_BYTES = 64 << 20
THREADS = 8


def run(job: UploadJob) -> CopyResult:
    store = Path(job.store)
    size = folder_bytes(store)
    bucket, prefix = split_url(job.root)
    started = time.perf_counter()
    with ExitStack() as stack:
        stack.enter_context(explained_errors(bucket))
        if job.minio:
            folder = empty_folder(job.data)
            require_free_space(folder, 1.2 * size + PROBE_BYTES, "the S3 server's copy")
            server = stack.enter_context(minio.serve(job.minio, folder, Path(tempfile.mkdtemp())))
            client = connect(server.variables(), patient=True)
            client.create_bucket(Bucket=bucket)
        else:
            client = connect(os.environ, patient=True)
        client.put_object(Bucket=bucket, Key=f"{prefix}/{PROBE_NAME}", Body=os.urandom(PROBE_BYTES))

        def upload(path: Path) -> None:
            _upload_file(client, path, bucket, f"{prefix}/store/{path.relative_to(store)}")

        files = (Path(parent, name) for parent, _, names in os.walk(store) for name in names)
        with ThreadPoolExecutor(THREADS) as pool:
            while some := list(islice(files, 1000)):
                list(pool.map(upload, some))
    os.sync()
    seconds = time.perf_counter() - started
    return CopyResult(seconds=seconds, bytes=size, headline=f"{format_bytes(size)} in {seconds:.1f} s")


def _upload_file(client: Any, path: Path, bucket: str, key: str) -> None:
    beat()
    where = {"Bucket": bucket, "Key": key}
    if path.stat().st_size <= PART_BYTES:
        client.put_object(**where, Body=path.read_bytes())
        return
    where["UploadId"] = client.create_multipart_upload(**where)["UploadId"]
    parts: list[dict[str, object]] = []
    with path.open("rb") as file:
        while part := file.read(PART_BYTES):
            beat()
            number = len(parts) + 1
            parts.append(
                {"PartNumber": number, "ETag": client.upload_part(**where, PartNumber=number, Body=part)["ETag"]}
            )
    client.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})
