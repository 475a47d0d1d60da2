"""What each job asks the scheduler for."""

import math
import shlex
from collections.abc import Mapping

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
from loaderbench.timing.precision import LONGEST_RUN
from loaderkit.parallel import is_large

RESOURCE_NAMES = (
    "mem_mb",
    "runtime",
    "cpus_per_task",
    "nodes",
    "tasks",
    "mpi",
    "constraint",
    "slurm_partition",
    "slurm_account",
    "slurm_extra",
)

CONVERTING_CPUS = 8
HEAD_CPUS = 2  # on the ranks' node, for the head of a cluster with loading nodes
AGENT_CPUS = 1  # on each loading node, for the library's own services
SERVER_CPUS = 2  # for the embedded server and its link

BASE_MB = 2000  # for a job that prepares data; other jobs that run no loader get twice this, for torch or matplotlib
RANK_MB = 1500
PROCESS_MB = 500  # of each worker
CEILING_MB_PER_CPU = 200
MODEL_MB = 4000
LIBRARY_MB = 2000  # for a library's own services, on each node of a cell with loading nodes
MANIFEST_MB_PER_SAMPLE = 0.01
QUEUED_BATCHES = 4  # in each worker's prefetch queue
SHUFFLE_BUFFER_SAMPLES = 1000
# With loading nodes, for each worker and each rank. A library may send blocks that are much larger than a batch.
BUFFERED_BATCHES = 12
SMALLEST_BUFFER_BYTES = 700_000_000

BASE_S = 600
SLOW_SAMPLES_PER_S = 100  # time limits are met by loaders as slow as this
SLOW_BYTES_PER_S = 10e6
STAGING_BYTES_PER_S = 50e6
OWN_BUCKET_RTT_MS = 50  # the round-trip time that is assumed for a user's own bucket
WARM_UP_S_PER_WORKER = 100  # a slow model takes long to get through each worker's shuffle buffer
TIMING_MARGIN = 3  # a run is allowed this many times its `seconds`
# How many passes over the dataset to allow for.
AUDIT_PASSES = 3
SHRINK_PASSES = 10  # the job's sizes are those of the shrunk copy, and the originals may be far larger
RESUME_PASSES = 16


def cluster_resources(job: Job, cluster: Cluster, attempt: int) -> dict[str, object]:
    """Returns a value for each of RESOURCE_NAMES, or None. Memory and time double with every retry."""
    needs_study_hardware = isinstance(job, MachineJob)
    return {
        "mem_mb": _grown(_memory_mb(job), attempt, cluster.max_memory_mb),
        "runtime": _grown(_seconds(job) / 60, attempt, cluster.max_minutes),
        "cpus_per_task": cpus_on_a_node(job, cluster),
        "nodes": job.nodes,
        "tasks": job.nodes,  # not one per GPU: torchrun starts the ranks
        "mpi": "srun" if job.nodes > 1 else None,  # the executor then leaves srun to the job
        "constraint": cluster.constraint if needs_study_hardware else None,
        "slurm_partition": cluster.partition if needs_study_hardware else cluster.partition_for_cpus,
        "slurm_account": None if cluster.account is None else str(cluster.account),
        "slurm_extra": shlex.join(_sbatch_flags(job, cluster)) or None,
    }


def _grown(amount: float, attempt: int, cap: int | None) -> int:
    """Returns the amount, rounded up and doubled for each retry, but at most the cap."""
    grown = math.ceil(amount) * 2 ** (attempt - 1)
    return min(grown, cap) if cap else grown


def components_with_loading_nodes(job: CellJob, cluster: Cluster, attempt: int) -> tuple[list[str], list[str]]:
    """Returns sbatch's options for the ranks' node, and those for the loading nodes."""
    of_both = {
        "account": cluster.account,
        "time": _grown(_seconds(job) / 60, attempt, cluster.max_minutes),
        "ntasks-per-node": 1,
    }
    of_ranks = {
        "partition": cluster.partition,
        "constraint": cluster.constraint,
        "nodes": 1,
        "cpus-per-task": cpus_on_a_node(job, cluster),
        "mem": _grown(_memory_mb(job), attempt, cluster.max_memory_mb),
    }
    of_loading = {
        "partition": cluster.partition_for_cpus,
        "nodes": job.cell.loading_nodes,
        "cpus-per-task": cpus_on_a_loading_node(job),
        "mem": _grown(_memory_mb_of_loading_node(job), attempt, cluster.max_memory_mb),
    }
    ranks_options = [*_as_options(of_both | of_ranks), *_sbatch_flags(job, cluster)]
    # Partitions may overlap, and SLURM may then put both components on one node, unless one takes its nodes whole.
    return ranks_options, [*_as_options(of_both | of_loading), "--exclusive"]


def _as_options(values: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def cpus_on_a_loading_node(job: CellJob) -> int:
    """Returns the CPUs that the job asks for there. `cpus_per_node` describes the ranks' nodes, and caps only those."""
    return job.cell.workers_per_loading_node + AGENT_CPUS


def buffer_bytes(job: CellJob, processes: int) -> int:
    """Returns a node's memory for batches on their way, which this many processes make or receive there."""
    batch_bytes = job.cell.batch_size * job.sizes.image_bytes
    return processes * max(BUFFERED_BATCHES * batch_bytes, SMALLEST_BUFFER_BYTES)


def cpus_on_a_node(job: Job, cluster: Cluster) -> int:
    """Returns the CPUs that the job asks for on each of its nodes, other than loading nodes."""
    return min(_cpus(job), cluster.cpus_per_node or _cpus(job))


def _sbatch_flags(job: Job, cluster: Cluster) -> list[str]:
    flags = []
    if cluster.exclusive and job.timed:
        flags.append("--exclusive")
    if isinstance(job, MachineJob) and job.device == "cuda":
        # The SLURM executor's `gpu` resource is not used: it refuses a GPU type with a hyphen, and counts the GPUs over
        # all nodes.
        gpus = job.cell.ranks_per_node if isinstance(job, CellJob) else 1
        flags.append(f"--gpus-per-node={cluster.gpu_type}:{gpus}" if cluster.gpu_type else f"--gpus-per-node={gpus}")
    return flags


def _cpus(job: Job) -> int:
    if isinstance(job, CellJob) and job.cell.loading_nodes:
        return job.cell.cpus + HEAD_CPUS
    if isinstance(job, CellJob):
        has_server = job.remote and job.remote.minio
        return job.cell.cpus + SERVER_CPUS if has_server else job.cell.cpus
    if isinstance(job, CeilingJob):
        return job.cpus
    if isinstance(job, ShrinkJob):
        return CONVERTING_CPUS
    if isinstance(job, DatasetJob | ConvertJob) and is_large(job.sizes.count, job.sizes.bytes):
        return CONVERTING_CPUS
    if isinstance(job, UploadJob) and job.minio:
        return 1 + SERVER_CPUS
    return 1


def _memory_mb(job: Job) -> float:
    manifest_mb = job.sizes.count * MANIFEST_MB_PER_SAMPLE
    page_cache_mb = _page_cache_mb(job)
    if isinstance(job, CeilingJob):
        reference_mb = RANK_MB + PROCESS_MB * job.cpus + page_cache_mb if job.beside else 0
        return 2 * BASE_MB + manifest_mb + CEILING_MB_PER_CPU * job.cpus + reference_mb
    if not isinstance(job, CellJob):
        return manifest_mb + (BASE_MB if job.owns_folder else 2 * BASE_MB)

    processes = 1 if job.cell.loading_nodes else job.cell.workers + 1
    queued_samples = QUEUED_BATCHES * processes * job.cell.batch_size + SHUFFLE_BUFFER_SAMPLES
    rank_mb = RANK_MB + processes * (PROCESS_MB + manifest_mb) + queued_samples * job.sizes.image_bytes / 1e6
    if isinstance(job, MeasureJob) and job.consumer.real:
        rank_mb += MODEL_MB
    ranks = job.cell.ranks_per_node
    if isinstance(job, ResumeJob):  # the audit may resume the loader with two ranks
        ranks = max(ranks, 2)
    if job.cell.loading_nodes:  # the store is read there, and the ranks' node only receives batches
        return ranks * rank_mb + LIBRARY_MB + buffer_bytes(job, ranks) / 1e6
    return (ranks * rank_mb + page_cache_mb) * _loaders_in(job)


def _memory_mb_of_loading_node(job: CellJob) -> float:
    workers = job.cell.workers_per_loading_node
    worker_mb = PROCESS_MB + job.sizes.count * MANIFEST_MB_PER_SAMPLE
    return LIBRARY_MB + workers * worker_mb + buffer_bytes(job, workers) / 1e6 + _page_cache_mb(job)


def _page_cache_mb(job: Job) -> float:
    """Returns the memory for a warm store, as the page cache counts against a job's memory."""
    return job.sizes.bytes / FITS / 1e6


def _loaders_in(job: Job) -> int:
    """Returns 2 for a run that is interleaved with its reference, and otherwise 1."""
    return 2 if isinstance(job, MeasureJob) and job.beside else 1


def _seconds(job: Job) -> float:
    one_pass = _seconds_of_a_pass(job)
    if isinstance(job, MeasureJob):
        return BASE_S + _loaders_in(job) * _seconds_of_a_run(job, one_pass)
    if isinstance(job, ResumeJob):
        return 2 * BASE_S + RESUME_PASSES * one_pass
    if isinstance(job, ShrinkJob):
        return BASE_S + SHRINK_PASSES * one_pass
    if isinstance(job, AuditJob):
        return BASE_S + AUDIT_PASSES * one_pass
    return BASE_S + one_pass


def _seconds_of_a_pass(job: Job) -> float:
    sizes = job.sizes
    seconds = sizes.count / SLOW_SAMPLES_PER_S + sizes.bytes / SLOW_BYTES_PER_S
    if isinstance(job, CellJob) and job.remote:  # at worst one request after another, over a slow link
        storage = job.remote.storage
        seconds += sizes.count * (OWN_BUCKET_RTT_MS if storage.bucket else storage.rtt_ms) / 1000
        seconds += sizes.bytes / 1e6 / (storage.bandwidth_mb_s or math.inf)
    return seconds


def _seconds_of_a_run(job: MeasureJob, one_pass: float) -> float:
    bound = job.bound
    seconds = WARM_UP_S_PER_WORKER * job.cell.workers_per_rank + job.sizes.bytes / STAGING_BYTES_PER_S
    if bound.seconds:
        seconds += TIMING_MARGIN * bound.seconds * (LONGEST_RUN if job.precision else 1)
        # A loader that can fetch the whole dataset ahead warms up for one epoch, and is timed over the next.
        if job.remote and job.remote.copied:
            seconds += 2 * one_pass
    elif bound.batches:
        seconds += bound.batches * job.cell.batch_size / SLOW_SAMPLES_PER_S
    elif bound.epochs:
        seconds += bound.epochs * one_pass
    return seconds
