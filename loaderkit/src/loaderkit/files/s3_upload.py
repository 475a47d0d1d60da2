"""Copying a store into a bucket."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from loaderkit.files.s3 import split_url
from loaderkit.parallel import in_order

PART_BYTES = 64 << 20
THREADS = 8


def upload(client: Any, store: Path, url: str, progress: Callable[[], None] = lambda: None) -> None:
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

    files = (Path(parent, name) for parent, _, names in os.walk(store) for name in names)
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in in_order(pool, upload_file, files, 1000):
            pass
