"""The default recipe, as in Ray's guide: shuffle the files, `read_images`, `map` and `iter_torch_batches`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.fs
import ray.data
from ray.data._internal.datasource.image_datasource import ImageDatasource
from ray.data.datasource.file_meta_provider import DefaultFileMetadataProvider

from loaderkit.dataset.loose_files import IN_PLACE
from loaderkit.feeding.request import Feed, Request
from loaderkit.files.s3 import Access, credentials
from loaderkit.libraries.ray import blocks, connecting
from loaderkit.libraries.ray.tasks import SentWork, Work

# Ray's own limit is a share of the machine's memory, which would let it read ahead by many gigabytes.
BLOCKS_PER_WORKER = 3  # one that is being built, and the two that Ray lets a task hold ready
OWN_READER_NOTE = "its tasks open the files with loaderkit's reader, as `read_images` refuses some formats and names"

Row = dict[str, Any]


def read(request: Request) -> Feed:
    work = Work(request)
    workers = connecting.workers_of(request)
    block_bytes = ray.data.context.DEFAULT_TARGET_MAX_BLOCK_SIZE
    held_bytes = workers * BLOCKS_PER_WORKER * block_bytes
    notes = connecting.connect(request, held_bytes)
    sent = SentWork.of(work, request.ranks)
    ray_reads = _can_read_images(request)
    pool = ray.data.TaskPoolStrategy(size=min(workers, len(work)))

    def dataset_for(epoch: int) -> ray.data.Dataset:
        order = work.order(epoch)
        if ray_reads:
            files = _read_images(request, [work.files.paths[index] for index in order], pool)
        else:
            files = ray.data.from_items(order)
        context = blocks.configure(files)
        context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
            cpu=workers, object_store_memory=held_bytes
        )
        with blocks.few_retries() as settings:
            return files.map(_transform_row, fn_args=(sent, epoch), compute=pool, **settings)

    in_blocks = math.ceil((held_bytes + workers * block_bytes) / blocks.sample_bytes(request))
    return blocks.feed_of(request, dataset_for, len(work), in_blocks, notes if ray_reads else [*notes, OWN_READER_NOTE])


def _can_read_images(request: Request) -> bool:
    """Returns whether the files are a store's JPEGs and PNGs. The user's own may be damaged, or need converting."""
    if not request.store or request.as_is or request.dataset.encoding == "ppm":
        return False
    return request.remote or not Path(request.store, IN_PLACE).exists()


def _transform_row(row: Row, sent: SentWork, epoch: int) -> Row:
    """Runs in a worker, on an image that Ray has read, or on the index of a file."""
    work = sent.get()
    files = work.files_in(epoch)
    fetched = (work.index_of(row["path"]), row["image"]) if "image" in row else files.fetch(row["item"])
    example = files.example(fetched)
    return {"image": example["image"], **blocks.target_columns(example)}


def _read_images(request: Request, paths: list[str], pool: Any) -> ray.data.Dataset:
    """Returns what `ray.data.read_images` would, without looking up every file's size again for each epoch."""
    source = ImageDatasource(
        paths,
        mode="RGB",
        include_paths=True,
        filesystem=_Bucket(request.s3) if request.remote else pyarrow.fs.LocalFileSystem(),
        meta_provider=_KnownFiles(math.ceil(request.dataset.total_bytes / request.dataset.count)),
    )
    with blocks.few_retries() as settings:
        return ray.data.read_datasource(source, compute=pool, ray_remote_args=settings)


class _KnownFiles(DefaultFileMetadataProvider):  # type: ignore[misc]
    def __init__(self, mean_bytes: int) -> None:
        self.mean_bytes = mean_bytes

    def expand_paths(self, paths: list[str], *_: Any, **__: Any) -> Iterator[tuple[str, int]]:
        return ((path, self.mean_bytes) for path in paths)


class _Bucket(pyarrow.fs.S3FileSystem):  # type: ignore[misc]
    """Arrow's client. It is pickled without its keys, so each task takes the current ones of its own machine."""

    def __init__(self, access: Access) -> None:
        self.access = access
        signing: dict[str, Any] = {"anonymous": True}
        if access.signed:
            keys = credentials().get_frozen_credentials()
            signing = {"access_key": keys.access_key, "secret_key": keys.secret_key, "session_token": keys.token}
        super().__init__(
            region=access.region,
            endpoint_override=access.endpoint,
            force_virtual_addressing=not access.path_style,
            tls_ca_file_path=access.ca_bundle,
            **signing,
        )

    def __reduce__(self) -> tuple[type, tuple[Access]]:
        return _Bucket, (self.access,)
