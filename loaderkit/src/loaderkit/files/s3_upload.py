"""Copying a store into a bucket."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from loaderkit.files.s3 import split_url
from loaderkit.parallel import in_order, no_progress

PART_BYTES = 64 << 20
THREADS = 8
FILES_AHEAD = 1000  # that wait for a thread


def upload(client: Any, store: Path, url: str, progress: Callable[[], None] = no_progress) -> None:
    """Uploads every file in the store to its name below the URL. `progress` is called for each file and part."""
    bucket, prefix = split_url(url)

    def upload_file(path: Path) -> None:
        progress()
        where = {"Bucket": bucket, "Key": f"{prefix}/{path.relative_to(store)}"}
        if path.stat().st_size <= PART_BYTES:
            client.put_object(**where, Body=path.read_bytes())
            return
        where["UploadId"] = client.create_multipart_upload(**where)["UploadId"]
        parts: list[dict[str, object]] = []
        with path.open("rb") as file:
            while part := file.read(PART_BYTES):
                progress()
                tag = client.upload_part(**where, PartNumber=len(parts) + 1, Body=part)["ETag"]
                parts.append({"PartNumber": len(parts) + 1, "ETag": tag})
        client.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})

    with ThreadPoolExecutor(THREADS) as pool:
        for _ in in_order(pool, upload_file, _files_in(store), FILES_AHEAD):
            pass


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        for name in names:
            yield Path(parent, name)
