"""Adding the jobs that prepare a cell's data: download, scan, shrink, convert and upload."""

from dataclasses import dataclass, replace
from pathlib import Path

from loaderbench.envs.environments import Environment
from loaderbench.locations import ENVS, file_of
from loaderbench.schema.jobs import (
    BucketJob,
    ConvertJob,
    DatasetJob,
    DownloadJob,
    Job,
    LossJob,
    ServerJob,
    ShrinkJob,
    Sizes,
    UploadJob,
)
from loaderbench.schema.parts import Storage
from loaderbench.study import method
from loaderbench.study.builder import Depends, JobBuilder, stage_code
from loaderbench.study.downloads import Archive
from loaderbench.study.grid import Resolved, located
from loaderbench.study.identity import own_code_digest
from loaderkit.dataset.shrinking import Shrink
from loaderkit.media.traits import TRAITS

# Loader options that only affect reading. They are left out of a store's digest, so changing one converts nothing
# again.
READING_OPTIONS = (
    "shuffle_buffer",
    "prefetch",
    "stateful",
    "mend_state",
    "keep_to_nodes",
    "decoder",
    "seek_mode",
    "pool",
)

# For estimates of the disk space that a study needs.
FILE_OVERHEAD_BYTES = 2048  # half a block of the file system
MANIFEST_BYTES_PER_SAMPLE = 500
TENSOR_BYTES_PER_PIXEL = 12  # three channels of float32
SHRUNK_BYTES_PER_SIDE_SQUARED = {"jpeg": 0.5, "ppm": 4.2}
# The largest size of shrunk images, as a multiple of the originals' size.
MOST_GROWTH_OF_STILLS = {"jpeg": 1, "ppm": 15}
LIKELY_GROWTH = {"tokens": 0.6, "h264": 1, "jpeg": 5, "ppm": 40}  # the likely multiple for media other than images


@dataclass(frozen=True)
class Prepared:
    """The jobs that make the store which a cell reads."""

    original: DatasetJob
    dataset: DatasetJob | ShrinkJob  # what the store is written from: the original, or its shrunk copy
    store: ConvertJob

    @property
    def jobs(self) -> list[Job]:
        if self.dataset is self.original:
            return [self.original, self.store]
        return [self.original, self.dataset, self.store]


class DataJobs:
    """Adds each store's jobs once, however many cells read it."""

    def __init__(self, builder: JobBuilder) -> None:
        self._builder = builder
        self._prepared: dict[tuple[str, ...], Prepared] = {}

    def prepare(self, resolved: Resolved) -> Prepared:
        cell = resolved.cell
        key = (cell.dataset, cell.shrink, resolved.loader.name, cell.recipe, resolved.format)
        if key not in self._prepared:
            original = _add_dataset(self._builder, resolved)
            dataset = original if cell.shrink == "none" else _add_shrinking(self._builder, original, resolved)
            add_store = _add_listing if resolved.as_is else _add_conversion
            self._prepared[key] = Prepared(original, dataset, add_store(self._builder, dataset, resolved))
        return self._prepared[key]


def _add_dataset(builder: JobBuilder, resolved: Resolved) -> DatasetJob:
    name = resolved.cell.dataset
    source = resolved.dataset.source
    env = builder.scanning_environment(resolved.medium)
    downloads = {
        role: _add_download(builder, name, archive, env) for role, archive in resolved.dataset.archives.items()
    }
    with located(f"dataset {name}"):
        contents = resolved.dataset.contents

    frames = source.own.get("frames", TRAITS[source.medium].frames)
    new_bytes: float = MANIFEST_BYTES_PER_SAMPLE * contents.count
    if not (source.path and resolved.dataset.is_loose):  # its samples are written out as files
        new_bytes += contents.bytes + FILE_OVERHEAD_BYTES * contents.count
    job = DatasetJob(
        title=f"dataset {name}",
        source=replace(source, archives={role: download.archive for role, download in downloads.items()}),
        sizes=Sizes(contents.count, contents.bytes, image_bytes=TENSOR_BYTES_PER_PIXEL * source.size**2 * frames),
        new_bytes=new_bytes,
    )
    depends: Depends = {"data": [replace(source, path=""), contents.identity], "env": env.digest}
    tokenizer_hash = source.tokenizer_hash
    if tokenizer_hash:
        depends["tokenizer"] = tokenizer_hash
    depends["method"] = method.DATASETS
    return builder.add(job, depends, env, list(downloads.values()), dataset=name)


def _add_download(builder: JobBuilder, name: str, archive: Archive, env: Environment) -> DownloadJob:
    # The archive's own path depends on its checksum alone, so no change of code fetches it again.
    path = archive.local or f"{builder.places.data_dir}/archives/{archive.checksum.replace(':', '-')}"
    job = DownloadJob(
        title=f"fetch {name}",
        url=archive.url,
        checksum=archive.checksum,
        archive=path,
        sizes=Sizes(bytes=archive.bytes),
        new_bytes=0 if Path(path).exists() else archive.bytes,
    )
    return builder.add(job, {"data": [archive.checksum, archive.local]}, env, dataset=name)


def _add_shrinking(builder: JobBuilder, original: DatasetJob, resolved: Resolved) -> ShrinkJob:
    cell = resolved.cell
    env = builder.scanning_environment(resolved.medium)
    sizes = replace(original.sizes, bytes=_likely_shrunk_bytes(original.sizes, cell.shrink, resolved.medium))
    job = ShrinkJob(
        title=f"shrink {cell.dataset} to {cell.shrink}",
        dataset=original.reference,
        shrink=cell.shrink,
        sizes=sizes,
        new_bytes=_bytes_on_disk(sizes),
    )
    depends: Depends = {"data": [original.id, cell.shrink], "env": env.digest, "method": method.SHRINKING}
    return builder.add(job, depends, env, [original], dataset=cell.dataset, shrink=cell.shrink)


def _likely_shrunk_bytes(originals: Sizes, shrink_name: str, medium: str) -> float:
    shrink = Shrink.named(shrink_name, medium)
    if not TRAITS[medium].is_still:
        return originals.bytes * LIKELY_GROWTH[shrink.encoding]
    by_pixels = originals.count * SHRUNK_BYTES_PER_SIDE_SQUARED[shrink.encoding] * shrink.side**2
    return min(by_pixels, originals.bytes * MOST_GROWTH_OF_STILLS[shrink.encoding])


def _bytes_on_disk(sizes: Sizes) -> float:
    return sizes.bytes + FILE_OVERHEAD_BYTES * sizes.count


def _add_listing(builder: JobBuilder, dataset: DatasetJob | ShrinkJob, resolved: Resolved) -> ConvertJob:
    """Adds the store of a cell that reads the user's own files. That store only lists them."""
    name = resolved.cell.dataset
    job = ConvertJob(
        title=f"list the files of {name}", dataset=dataset.reference, writer="", format=resolved.format, options={}
    )
    writer = [resolved.format, resolved.dataset.source.path]
    depends: Depends = {"data": dataset.id, "writer": writer, "method": method.STORES}
    env = builder.scanning_environment(resolved.medium)
    return builder.add(job, depends, env, [dataset], dataset=name, format=resolved.format)


def _add_conversion(builder: JobBuilder, dataset: DatasetJob | ShrinkJob, resolved: Resolved) -> ConvertJob:
    loader = resolved.loader
    job = ConvertJob(
        title=f"convert {resolved.data_name} to {loader.format}",
        dataset=dataset.reference,
        writer=str(loader.adapter),
        format=loader.format,
        options={},
        sizes=dataset.sizes,
        new_bytes=_bytes_on_disk(dataset.sizes),
    )
    if loader.about.format == "files":  # all loaders of loose files share one store
        env = builder.scanning_environment(resolved.medium)
        writer_code = "files"
        job.writer = str(file_of("loaderkit.dataset.loose_files"))
        if builder.options.as_exported:
            job.options = {"in_place": True}
    else:
        env = builder.loader_environment(loader)
        writer_code = own_code_digest(loader.adapter, "write")
        options = loader.options_for(resolved.cell.recipe)
        job.options = {key: value for key, value in options.items() if key not in READING_OPTIONS}
        job.packages = loader.about.packages
        job.variables = loader.about.variables_for(1)
    depends: Depends = {
        "data": dataset.id,
        "writer": [writer_code, job.options, job.variables],
        "env": env.own_digest,
        "method": method.STORES,
    }
    return builder.add(job, depends, env, [dataset], dataset=resolved.cell.dataset, format=loader.format)


def add_upload(builder: JobBuilder, store: ConvertJob, storage: Storage) -> tuple[UploadJob, Job]:
    """Adds the upload of a store. Returns it, and the job that makes its destination ready."""
    env = builder.environment(ENVS / "storage.yaml")
    data_name = store.title.removeprefix("convert ").removesuffix(f" to {store.format}")
    job = UploadJob(
        title=f"upload {data_name} as {store.format}",
        storage=storage,
        store=str(store.data),
        minio=None,
        sizes=store.sizes,
    )
    destination: Job
    if storage.bucket:
        root = f"s3://{storage.bucket}/{storage.prefix}"
        check = BucketJob(title=f"check {root}", storage=storage, root=root)
        destination = builder.add(check, {"storage": storage}, env, bucket=storage.bucket)
    else:
        root = "s3://loaderbench"
        destination = builder.add(ServerJob(title="install the S3 server"), {"env": env.digest}, env)
        job.minio = str(destination.content)
        job.new_bytes = store.new_bytes
    depends: Depends = {"store": store.id, "storage": destination.id}
    job = builder.add(job, depends, env, [store, destination], dataset=store.wildcards["dataset"], format=store.format)
    job.root = f"{root}/{job.id}"
    return job, destination


def add_loss(builder: JobBuilder, original: DatasetJob, cells: list[Resolved]) -> None:
    """Adds the job that measures what is lost by shrinking, for these cells of one dataset and transform."""
    names = dict.fromkeys(resolved.cell.shrink for resolved in cells if resolved.cell.shrink != "none")
    medium = original.source.medium
    lossy = [name for name in names if Shrink.named(name, medium).side]  # tokens have no side, and lose nothing
    if not lossy:
        return
    transform = cells[0].transform
    job = LossJob(title="what shrinking loses", dataset=original.reference, transform=transform, shrinks=lossy)
    depends: Depends = {
        "data": [original.id, lossy],
        "transform": [transform.code, transform.attribute],
        "method": stage_code(job),
    }
    builder.add(job, depends, builder.plain_environment(medium), [original], dataset=cells[0].cell.dataset)
