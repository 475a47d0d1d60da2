"""Put a store where its cell reads it from: a disk, node-local scratch or S3. None of this is timed."""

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
    node: int  # this one's number
    address: str  # of the first
    port: int


@dataclass
class Placement:
    store: str | None = None
    variables: dict[str, str] = field(default_factory=dict)  # for the job's processes
    facts: StorageFacts = field(default_factory=StorageFacts)  # for its record
    fault: Callable[[], str] = lambda: ""  # polled while it runs
    rendezvous: Rendezvous | None = None  # where its ranks meet those of other nodes
    secrets: list[str] = field(default_factory=list)  # that it gets while it runs, and that its log must not show


@contextmanager
def place_store(job: Job, scratch: Path) -> Iterator[Placement]:
    if isinstance(job, CellJob) and job.remote and job.remote.copied:
        require_free_space(scratch, job.sizes.bytes, f"{job.cell.loader}'s copy of the bucket, which goes into $TMPDIR")
    with ExitStack() as stack:
        if isinstance(job, BucketJob | UploadJob) and job.storage.bucket:
            yield _in_bucket(job.storage, scratch, stack)
        elif isinstance(job, DatasetJob) and job.source.remote:
            yield _in_bucket(Storage(split_url(job.source.path)[0]), scratch, stack)
        elif not isinstance(job, CellJob):
            yield Placement()
        elif job.remote and job.as_is:  # the link isn't probed, as that would write to the bucket
            yield replace(_in_bucket(job.remote.storage, scratch, stack), facts=StorageFacts("s3"))
        elif job.remote and job.remote.storage.bucket:
            yield _own_bucket(job.remote, scratch, stack)
        elif job.remote:
            yield _embedded_server(job.remote, job.stage_dir, scratch, stack)
        else:
            store = Path(job.store)
            if job.stage_dir:
                store = _private_copy(store, _stage_folder(job.stage_dir), shutil.copy, stack)
            read_from = Path(job.dataset.source) if job.as_is else next(store.glob("*/*"), store)
            facts = StorageFacts(file_system(read_from), staged=bool(job.stage_dir))
            if isinstance(job, MeasureJob) and job.cell.cache == "warm":
                facts.fits_in_memory = page_cache.warm(store)
            yield Placement(str(store), facts=facts)


def _in_bucket(storage: Storage, scratch: Path, stack: ExitStack) -> Placement:
    from loaderbench.storage.client import settings_for_job

    settings = stack.enter_context(settings_for_job(storage, scratch))
    server = settings.server
    if server is None:
        return Placement(variables=settings.variables)
    return Placement(variables=settings.variables, fault=lambda: server.failure or "", secrets=server.secrets)


def _own_bucket(remote: Remote, scratch: Path, stack: ExitStack) -> Placement:
    from loaderbench.storage.link import measure_link

    placement = _in_bucket(remote.storage, scratch, stack)
    access = access_to(remote.root, remote.storage.endpoint, remote.storage.region)
    facts = StorageFacts("s3")
    facts.latency_ms, facts.bandwidth_mb_s = measure_link(access.connect, remote.root)
    return replace(placement, store=f"{remote.root}/store", facts=facts)


def _embedded_server(remote: Remote, stage_dir: str | None, scratch: Path, stack: ExitStack) -> Placement:
    from loaderbench.storage import minio
    from loaderbench.storage.link import measure_link
    from loaderbench.storage.relay import relay_to

    # Two servers can't share a folder, so each job gets its own. Objects never change, so links will do.
    uploaded = Path(remote.uploaded)
    if stage_dir:
        folder = _private_copy(uploaded, _stage_folder(stage_dir), shutil.copy, stack)
    else:
        folder = _private_copy(uploaded, uploaded.parent, _link_objects, stack)
    page_cache.warm(folder)
    server = stack.enter_context(minio.serve(str(remote.minio), folder, scratch))
    storage = remote.storage
    relay = stack.enter_context(relay_to(server.port, storage.rtt_ms, storage.bandwidth_mb_s))
    variables = server.variables(relay.port)
    facts = StorageFacts(f"s3 on {file_system(folder)}", staged=bool(stage_dir))
    facts.latency_ms, facts.bandwidth_mb_s = measure_link(partial(connect, variables), remote.root)
    if storage.bandwidth_mb_s:  # after a pause the relay lets a few ms of bytes through at once
        facts.bandwidth_mb_s = min(facts.bandwidth_mb_s, storage.bandwidth_mb_s)
    probed = relay.wait_until_idle()
    stack.callback(lambda: setattr(facts, "bytes_fetched", relay.down.bytes_carried - probed))
    return Placement(
        f"{remote.root}/store",
        {**variables, "no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"},
        facts,
        lambda: "" if server.process.poll() is None else "the S3 server died",
    )


def _stage_folder(setting: str) -> Path:
    """Expanded here, as a variable such as $TMPDIR has its value only on the node."""
    folder = Path(os.path.expandvars(setting)).expanduser()
    if not folder.is_dir():
        raise UserError(f"stage_dir {setting!r} is not a folder on {os.uname().nodename}")
    return folder


def _private_copy(source: Path, parent: Path, copy: Callable[[str, str], object], stack: ExitStack) -> Path:
    if copy is shutil.copy:
        require_free_space(parent, folder_bytes(source), "staging the store")
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="loaderbench-", dir=parent)), "data")
    shutil.copytree(source, folder, copy_function=copy)
    os.sync()
    return folder


def _link_objects(source: str, target: str) -> None:
    (shutil.copy if "/.minio.sys/" in source else os.link)(source, target)
