"""What each job asks the scheduler for."""

import math
import shlex

from loaderbench.schema.jobs import (
    AuditJob,
    CeilingJob,
    CellJob,
    ConvertJob,
    DatasetJob,
    Job,
    MachineJob,
    MeasureJob,
    ResumeJob,
    ShrinkJob,
    UploadJob,
)
from loaderbench.schema.parts import Cluster
from loaderbench.timing.page_cache import FITS
from loaderbench.timing.precision import LONGEST
from loaderkit.parallel import is_large

RESOURCE_NAMES = (
    *("mem_mb", "runtime", "cpus_per_task", "nodes", "tasks", "mpi"),
    *("constraint", "slurm_partition", "slurm_account", "slurm_extra"),
)
SLOW_SAMPLES_PER_S = 100  # time limits are met by loaders as slow as this
SLOW_BYTES_PER_S = 10e6
OWN_BUCKET_RTT_MS = 50
CONVERTING_CPUS = 8


def cluster_resources(job: Job, cluster: Cluster, attempt: int) -> dict[str, object]:
    """A value for each of RESOURCE_NAMES, or None. Memory and time double with every retry."""
    growth, on_hardware = 2 ** (attempt - 1), isinstance(job, MachineJob)
    extra = ["--exclusive"] if cluster.exclusive and job.timed else []
    if isinstance(job, MachineJob) and job.device == "cuda":
        # The executor's own `gpu` refuses a type with a hyphen, and counts them over all nodes.
        gpus = job.cell.ranks_per_node if isinstance(job, CellJob) else 1
        extra.append("--gpus-per-node=" + ":".join(str(part) for part in (cluster.gpu_type, gpus) if part))
    return {
        "mem_mb": min(math.ceil(_memory_mb(job)) * growth, cluster.max_memory_mb or math.inf),
        "runtime": min(math.ceil(_seconds(job) / 60) * growth, cluster.max_minutes or math.inf),
        "cpus_per_task": cpus_on_a_node(job, cluster),
        "nodes": job.nodes,
        "tasks": job.nodes,  # not one per GPU: torchrun starts the ranks
        "mpi": "srun" if job.nodes > 1 else None,  # the executor then leaves srun to the job
        "constraint": cluster.constraint if on_hardware else None,
        "slurm_partition": cluster.partition if on_hardware else cluster.cpu_partition or cluster.partition,
        "slurm_account": _text(cluster.account),
        "slurm_extra": shlex.join(extra) or None,
    }


def cpus_on_a_node(job: Job, cluster: Cluster) -> int:
    return min(_cpus(job), cluster.cpus_per_node or _cpus(job))


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _cpus(job: Job) -> int:
    """The embedded server and its link take two."""
    if isinstance(job, CellJob):
        return job.cell.cpus + (2 if job.remote and job.remote.minio else 0)
    large = isinstance(job, DatasetJob | ConvertJob) and is_large(job.sizes.count, job.sizes.bytes)
    if large or isinstance(job, ShrinkJob):
        return CONVERTING_CPUS
    return job.cpus if isinstance(job, CeilingJob) else 3 if isinstance(job, UploadJob) and job.minio else 1


def _memory_mb(job: Job) -> float:
    manifest_mb = job.sizes.count * 0.01
    if isinstance(job, CeilingJob):
        of_reference = 1500 + 500 * job.cpus + job.sizes.bytes / FITS / 1e6 if job.beside else 0
        return 4000 + manifest_mb + 200 * job.cpus + of_reference
    if not isinstance(job, CellJob):
        return 2000 + manifest_mb + (0 if job.owns_folder else 2000)
    processes = job.cell.workers + 1
    queued_samples = 4 * processes * job.cell.batch_size + 1000  # the prefetch queues and a shuffle buffer
    per_rank = 1500 + processes * (500 + manifest_mb) + queued_samples * job.sizes.image_bytes / 1e6
    per_rank += 4000 if isinstance(job, MeasureJob) and job.consumer.real else 0
    ranks = max(job.cell.ranks_per_node, 2 * isinstance(job, ResumeJob))  # it may go on with a second
    # The page cache counts against a job's memory, and a warm store must fit in it.
    return (ranks * per_rank + job.sizes.bytes / FITS / 1e6) * _sides(job)


def _sides(job: Job) -> int:
    return 2 if isinstance(job, MeasureJob) and job.beside else 1


def _seconds(job: Job) -> float:
    sizes = job.sizes
    one_pass = sizes.count / SLOW_SAMPLES_PER_S + sizes.bytes / SLOW_BYTES_PER_S
    if isinstance(job, CellJob) and job.remote:  # at worst one request after another, over a slow link
        storage = job.remote.storage
        one_pass += sizes.count * (OWN_BUCKET_RTT_MS if storage.bucket else storage.rtt_ms) / 1000
        one_pass += sizes.bytes / 1e6 / (storage.bandwidth_mb_s or math.inf)
    if isinstance(job, ShrinkJob):  # its sizes are the copy's, and the originals may be huge
        one_pass *= 10
    if isinstance(job, ResumeJob):
        return 1200 + 16 * one_pass
    if not isinstance(job, MeasureJob):
        return 600 + one_pass * (3 if isinstance(job, AuditJob) else 1)
    bound, staging = job.bound, sizes.bytes / (5 * SLOW_BYTES_PER_S)
    batches = (bound.batches or 0) * job.cell.batch_size / SLOW_SAMPLES_PER_S
    warm_up = 100 * job.cell.workers  # a slow model takes long to get through each worker's shuffle buffer
    # A loader that can fetch the whole dataset ahead warms up for one epoch, and is timed over the next.
    epochs = bound.epochs or (2 if bound.seconds and job.remote and job.remote.copied else 0)
    timed = 3 * (bound.seconds or 0) * (LONGEST if job.precision else 1) + batches + epochs * one_pass
    return 600 + _sides(job) * (warm_up + staging + timed)
