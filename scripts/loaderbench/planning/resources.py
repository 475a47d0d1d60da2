"""What each job asks the scheduler for."""

import math

from loaderbench.records import Json

CLUSTER_DEFAULTS: Json = {
    "name": "cluster",
    "account": None,
    "partition": None,
    "cpu_partition": None,
    "gpu_type": None,
    "constraint": None,
    "gpus_per_node": 2,
    "cpus_per_node": None,
    "max_memory_mb": None,
    "max_minutes": None,
    "exclusive": True,
    "cuda_version": "12.9",
}
RESOURCE_NAMES = (
    *("mem_mb", "runtime", "cpus_per_task", "tasks", "gpu", "gpu_model"),
    *("constraint", "slurm_partition", "slurm_account", "slurm_extra"),
)
SLOW_SAMPLES_PER_S = 100  # time limits are met by loaders as slow as this
SLOW_BYTES_PER_S = 10e6
OWN_BUCKET_RTT_MS = 50


def cluster_resources(job: Json, cluster: Json, attempt: int) -> Json:
    """A value for each of RESOURCE_NAMES, or None. Memory and time double with every retry."""
    cell, growth = job.get("cell"), 2 ** (attempt - 1)
    on_hardware = "device" in job  # it must run on the hardware that the study is about
    gpus = (cell["ranks"] if cell else 1) if job.get("device") == "cuda" else None
    cpus = cpus_of(cell) if cell else job.get("cpus", 1)
    cpus += 2 if job.get("minio") else 0  # the embedded server and its link
    exclusive = cluster["exclusive"] and job["stage"] in ("measure", "ceiling")
    return {
        "mem_mb": min(math.ceil(_memory_mb(job)) * growth, cluster["max_memory_mb"] or math.inf),
        "runtime": min(math.ceil(_seconds(job) / 60) * growth, cluster["max_minutes"] or math.inf),
        "cpus_per_task": min(cpus, cluster["cpus_per_node"] or math.inf),
        "tasks": 0 if gpus else 1,  # not one per GPU: torchrun starts the ranks
        "gpu": gpus,
        "gpu_model": _text(cluster["gpu_type"]) if gpus else None,
        "constraint": cluster["constraint"] if on_hardware else None,
        "slurm_partition": cluster["partition"] if on_hardware else cluster["cpu_partition"] or cluster["partition"],
        "slurm_account": _text(cluster["account"]),
        "slurm_extra": "--exclusive" if exclusive else None,
    }


def cpus_of(cell: Json) -> int:
    return cell["ranks"] * (max(cell["workers"], 1) + 1)


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _memory_mb(job: Json) -> float:
    sizes, cell = job.get("sizes", {"count": 0}), job.get("cell")
    manifest_mb = sizes["count"] * 0.01
    if not cell:
        return 2000 + manifest_mb + (0 if job["owns_folder"] else 2000) + 200 * job.get("cpus", 0)
    processes = cell["workers"] + 1
    queued_samples = 4 * processes * cell["batch_size"] + 1000  # the prefetch queues and a shuffle buffer
    per_rank = 1500 + processes * (500 + manifest_mb) + queued_samples * sizes["image_bytes"] / 1e6
    per_rank += 4000 if job.get("consumer", {}).get("real") else 0
    # The page cache counts against a job's memory, and a warm store must fit in it.
    return cell["ranks"] * per_rank + sizes["bytes"] / 1e6


def _seconds(job: Json) -> float:
    sizes = job.get("sizes", {"count": 0, "bytes": 0})
    one_pass = sizes["count"] / SLOW_SAMPLES_PER_S + sizes["bytes"] / SLOW_BYTES_PER_S
    storage = job.get("storage") or {}
    if "cell" in job and storage:  # at worst one request after another, over a slow link
        one_pass += sizes["count"] * storage.get("rtt_ms", OWN_BUCKET_RTT_MS) / 1000
        one_pass += sizes["bytes"] / 1e6 / (storage.get("bandwidth_mb_s") or math.inf)
    if job["stage"] != "measure":
        return 600 + one_pass * (3 if job["stage"] == "audit" else 1)
    bound, staging = job["bound"], sizes["bytes"] / (5 * SLOW_BYTES_PER_S)
    batches = bound.get("batches", 0) * job["cell"]["batch_size"] / SLOW_SAMPLES_PER_S
    warm_up = 100 * job["cell"]["workers"]  # a slow model takes long to get through each worker's shuffle buffer
    return 600 + warm_up + staging + 3 * bound.get("seconds", 0) + batches + bound.get("epochs", 0) * one_pass
