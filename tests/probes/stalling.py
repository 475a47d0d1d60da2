"""Puts a store on S3, takes one batch from it and stalls. Prints how far the loader says that it may read ahead."""

import importlib
import io
import json
import os
import sys
import time
from dataclasses import asdict
from pathlib import Path

import torch
from PIL import Image

from loaderbench.toolkit.api import Request
from loaderkit.dataset import loose_files
from loaderkit.dataset.manifest import MANIFEST, Dataset, Entry
from loaderkit.dataset.source import content_hash
from loaderkit.files.s3 import connect


def made_up(folder, count):
    buffer = io.BytesIO()
    Image.new("RGB", (32, 32)).save(buffer, "jpeg")
    jpeg = buffer.getvalue()
    (folder / "image").write_bytes(jpeg)
    entries = [Entry(number, "image", False, content_hash(jpeg), 32, 32, {"label": 0}) for number in range(count)]
    (folder / MANIFEST).write_text("".join(json.dumps(asdict(entry)) + "\n" for entry in entries))
    sizes = (count, count * len(jpeg), len(jpeg))
    return Dataset(folder, None, "classification", ["a"], *sizes, 32, False, [0.5] * 3, [0.5] * 3)


def main(loader, url, direct, count, batch_size, ranks, options):
    adapter = importlib.import_module(f"loaderkit.libraries.{loader}")
    dataset = made_up(Path.cwd(), count)
    for name in ("store", "scratch"):
        Path(name).mkdir()
    store = Path("store").resolve()
    getattr(adapter, "write", loose_files.write)(dataset, store, options)
    client = connect(os.environ | {"AWS_ENDPOINT_URL": direct})
    bucket, prefix = url.split("/")[2:]
    for path in filter(Path.is_file, store.rglob("*")):
        client.put_object(Bucket=bucket, Key=f"{prefix}/{path.relative_to(store)}", Body=path.read_bytes())
    request = Request(
        dataset=dataset,
        store=url,
        batch_size=batch_size,
        workers=1,
        rank=0,
        ranks=ranks,
        device=torch.device("cpu"),
        seed=0,
        augment=True,
        filter=None,
        options=options,
        scratch=Path("scratch").resolve(),
        tuned=True,
    )
    feed = adapter.read(request)
    batches = iter(feed.epoch(0))
    next(batches)
    time.sleep(0.5)
    print(feed.read_ahead)
    getattr(batches, "close", int)()


main(**json.loads(sys.argv[1]))
