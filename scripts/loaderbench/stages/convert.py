"""The stage that writes a dataset in one library's format, and times that."""

import gc
import json
import os
import time
from pathlib import Path

from loaderbench.host.disk import empty_folder, folder_bytes, format_bytes, require_free_space
from loaderbench.results.datasets import open_dataset
from loaderbench.runner.importing import import_file
from loaderbench.schema.jobs import AS_IS, ConvertJob
from loaderbench.schema.records import CopyResult
from loaderkit.dataset.manifest import EXTENTS, Dataset

BYTES_PER_SAMPLE = 4096  # file system blocks, tar headers, indexes


def run(job: ConvertJob) -> CopyResult:
    dataset = open_dataset(job.dataset)
    store = empty_folder(job.data)
    if job.format == AS_IS:
        return _list_as_is(dataset, store)
    copied_bytes = 0 if job.options.get("in_place") and not dataset.traits.bundled else dataset.total_bytes
    require_free_space(store, copied_bytes + dataset.count * BYTES_PER_SAMPLE, "the conversion")
    writer = import_file(job.writer)
    gc.collect()  # now, and not while the conversion is timed
    started = time.perf_counter()
    writer.write(dataset, store, job.options)
    seconds = time.perf_counter() - started
    os.sync()  # or the kernel would still be writing this store during a measurement
    require_free_space(store, 0, "the conversion")  # a library may have swallowed a failed write
    size = folder_bytes(store)
    return CopyResult(seconds=seconds, bytes=size, headline=f"{format_bytes(size)} in {seconds:.1f} s")


def _list_as_is(dataset: Dataset, store: Path) -> CopyResult:
    """Writes a store that only lists the user's shards, so that timing/page_cache.py can warm or evict them."""
    extents = json.loads((dataset.folder / EXTENTS).read_text())
    (store / EXTENTS).write_text(json.dumps({f"{dataset.origin}/{name}": end for name, end in extents.items()}))
    return CopyResult(seconds=0, bytes=0, headline="nothing to convert")
