"""Putting a store where its cell reads it from: a disk, node-local scratch or S3. None of this is timed.

The S3 modules are imported only where they are used, as the envs of other jobs lack their packages.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.host.disk import folder_bytes, require_free_space
from loaderbench.host.hardware import file_system
from loaderbench.schema.jobs import BucketJob, CellJob, DatasetJob, Job, MeasureJob, Remote, UploadJob
from loaderbench.schema.parts import Storage
from loaderbench.schema.records import StorageFacts
from loaderbench.timing import page_cache
from loaderkit.files.s3 import access_to, connect, split_url


@dataclass(frozen=True)
class Rendezvous:
    """Where the ranks of several nodes meet."""

    node: int  # this node's number
    address: str  # of the first node
    port: int


@dataclass
class Placement:
    """Where a job finds its store, and what it needs to read it."""

    store: str | None = None
    variables: dict[str, str] = field(default_factory=dict)  # environment variables for the job's processes
    facts: StorageFacts = field(default_factory=StorageFacts)  # for the job's record
    fault: Callable[[], str | None] = lambda: None  # polled while the job runs; says what has broken
    rendezvous: Rendezvous | None = None
    # Credentials that are handed to the job while it runs, and are hidden in its log.
    secrets: list[str] = field(default_factory=list)


@contextmanager
def place_store(job: Job, scratch: Path, reads_samples: bool = True) -> Iterator[Placement]:
    """Makes the job's store reachable for the length of the block. Copies and servers are removed afterwards.

    `reads_samples` is false on a node whose ranks are served by loading nodes. The store is then not brought into the
    page cache, and a bucket's link is not probed.
    """
    if isinstance(job, CellJob) and job.remote and job.remote.copied:
        require_free_space(scratch, job.sizes.bytes, f"{job.cell.loader}'s copy of the bucket, which goes into $TMPDIR")
    with ExitStack() as stack:
        if isinstance(job, BucketJob | UploadJob) and job.storage.bucket:
            yield _with_access_to(job.storage, scratch, stack)
        elif isinstance(job, DatasetJob) and job.source.remote:
            bucket, _ = split_url(job.source.path)
            yield _with_access_to(Storage(bucket), scratch, stack)
        elif not isinstance(job, CellJob):
            yield Placement()
        elif not job.remote:
            yield _on_disk(job, stack, reads_samples)
        elif job.as_is:  # the link isn't probed, as that would need a write to the bucket
            yield replace(_with_access_to(job.remote.storage, scratch, stack), facts=StorageFacts("s3"))
        elif job.remote.storage.bucket:
            yield _in_users_bucket(job, job.remote, scratch, stack, reads_samples)
        else:
            yield _on_embedded_server(job, job.remote, scratch, stack)


def _on_disk(job: CellJob, stack: ExitStack, reads_samples: bool) -> Placement:
    store = Path(job.store)
    if job.stage_dir:
        store = _stage(store, job.stage_dir, stack)
    read_from = Path(job.dataset.source) if job.as_is else next(store.glob("*/*"), store)
    facts = StorageFacts(file_system(read_from), staged=bool(job.stage_dir))
    if isinstance(job, MeasureJob) and job.cell.cache == "warm" and reads_samples:
        facts.fits_in_memory = page_cache.warm(store)
    return Placement(str(store), facts=facts)


def _with_access_to(storage: Storage, scratch: Path, stack: ExitStack) -> Placement:
    """Returns a placement that holds only the settings and credentials for a user's bucket."""
    from loaderbench.storage.client import settings_for_job

    settings = stack.enter_context(settings_for_job(storage, scratch))
    server = settings.server
    if server is None:
        return Placement(variables=settings.variables)
    return Placement(variables=settings.variables, fault=lambda: server.failure, secrets=server.secrets)


def _in_users_bucket(job: CellJob, remote: Remote, scratch: Path, stack: ExitStack, reads_samples: bool) -> Placement:
    from loaderbench.storage.link import measure_link

    placement = _with_access_to(remote.storage, scratch, stack)
    facts = StorageFacts("s3")
    if isinstance(job, MeasureJob) and reads_samples:  # probing takes seconds, and only a timed run's link is reported
        access = access_to(remote.root, remote.storage.endpoint, remote.storage.region)
        facts.latency_ms, facts.bandwidth_mb_s = measure_link(access.connect, remote.root)
    return replace(placement, store=f"{remote.root}/store", facts=facts)


def _on_embedded_server(job: CellJob, remote: Remote, scratch: Path, stack: ExitStack) -> Placement:
    """Starts MinIO on the uploaded store, behind a relay that has the study's latency and bandwidth."""
    from loaderbench.storage import minio
    from loaderbench.storage.link import measure_link
    from loaderbench.storage.relay import relay_to

    # Two servers can't share a folder, so each job gets its own copy. Objects never change, so they are hard-linked.
    uploaded = Path(remote.uploaded)
    if job.stage_dir:
        folder = _stage(uploaded, job.stage_dir, stack)
    else:
        folder = _temporary_copy(uploaded, uploaded.parent, _link_object, stack)
    page_cache.warm(folder)
    server = stack.enter_context(minio.serve(str(remote.minio), folder, scratch))
    storage = remote.storage
    relay = stack.enter_context(relay_to(server.port, storage.rtt_ms, storage.bandwidth_mb_s))
    variables = server.variables(relay.port)

    facts = StorageFacts(f"s3 on {file_system(folder)}", staged=bool(job.stage_dir))
    if isinstance(job, MeasureJob):  # probing takes seconds, and only a timed run's link is reported
        facts.latency_ms, facts.bandwidth_mb_s = measure_link(partial(connect, variables), remote.root)
        if storage.bandwidth_mb_s:  # after a pause the relay lets a few ms of bytes through at once
            facts.bandwidth_mb_s = min(facts.bandwidth_mb_s, storage.bandwidth_mb_s)
    probed_bytes = relay.wait_until_idle()

    def count_fetched_bytes() -> None:
        facts.bytes_fetched = relay.down.bytes_carried - probed_bytes

    stack.callback(count_fetched_bytes)
    return Placement(
        store=f"{remote.root}/store",
        variables=variables | {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"},
        facts=facts,
        fault=lambda: None if server.process.poll() is None else "the S3 server died",
    )


def _stage(source: Path, stage_dir: str, stack: ExitStack) -> Path:
    """Copies a folder into the study's `stage_dir`, and returns the copy."""
    # A variable such as $TMPDIR has its value only on the node, so it is expanded here.
    parent = Path(os.path.expandvars(stage_dir)).expanduser()
    if not parent.is_dir():
        raise UserError(f"stage_dir {stage_dir!r} is not a folder on {os.uname().nodename}")
    require_free_space(parent, folder_bytes(source), "staging the store")
    return _temporary_copy(source, parent, shutil.copy, stack)


def _temporary_copy(source: Path, parent: Path, copy_file: Callable[[str, str], object], stack: ExitStack) -> Path:
    temporary = stack.enter_context(tempfile.TemporaryDirectory(prefix="loaderbench-", dir=parent))
    folder = Path(temporary, "data")
    shutil.copytree(source, folder, copy_function=copy_file)
    os.sync()
    return folder


def _link_object(source: str, target: str) -> None:
    """Links an object's file. MinIO's own files are copied, as the server changes them."""
    if "/.minio.sys/" in source:
        shutil.copy(source, target)
    else:
        os.link(source, target)
