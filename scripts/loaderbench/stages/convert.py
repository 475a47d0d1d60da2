"""Write a dataset in one library's format, and time it."""

import gc
import os
import time

from loaderbench.disk import empty_folder, folder_bytes, format_bytes, require_free_space
from loaderbench.manifest import Dataset
from loaderbench.model.jobs import ConvertJob
from loaderbench.model.records import CopyResult
from loaderbench.toolkit.importing import import_file

BYTES_PER_SAMPLE = 4096  # file system blocks, tar headers, indexes


def run(job: ConvertJob) -> CopyResult:
    dataset = Dataset.open(job.dataset)
    store = empty_folder(job.data)
    require_free_space(store, dataset.total_bytes + dataset.count * BYTES_PER_SAMPLE, "the conversion")
    writer = import_file(job.writer)
    gc.collect()  # now, and not while it is timed
    started = time.perf_counter()
    writer.write(dataset, store, job.options)
    seconds = time.perf_counter() - started
    os.sync()  # or the kernel would still be writing this store during a measurement
    require_free_space(store, 0, "the conversion")  # a library may have swallowed a failed write
    size = folder_bytes(store)
    return CopyResult(seconds=seconds, bytes=size, headline=f"{format_bytes(size)} in {seconds:.1f} s")
