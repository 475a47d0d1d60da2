"""The check that the workers may use the machine's cores. A library or a launcher can tie them all to one."""

from loaderbench.host.hardware import usable_cores
from loaderbench.profile.analysis.loaders import Loader, workers_of
from loaderbench.profile.checks.outcomes import Outcome, fault
from loaderbench.schema.findings import Code

CODE = Code.WORKERS_SHARE_A_CORE
PASSED = CODE
RESET = "`os.sched_setaffinity(0, range(os.cpu_count()))`"


def check(loader: Loader) -> Outcome:
    settings = loader.settings
    worker_count = settings.workers * len(loader.ranks)
    if worker_count < 2:
        return None
    allowed: set[int] = set()
    workers = workers_of(loader.epochs_of_all_ranks())
    for worker in workers:
        allowed.update(worker.cores)
    seen_count = min(len(workers), worker_count)
    if not allowed or len(allowed) > min(seen_count, usable_cores()) / 2:
        return PASSED
    where = f"core {min(allowed)}" if len(allowed) == 1 else f"{len(allowed)} cores"
    evidence = f"All {worker_count} workers may run only on {where}, of the {usable_cores()} that are there"
    cause = "`taskset`, OMP_PROC_BIND, KMP_AFFINITY or a library may have set that"
    if len(allowed) < settings.cores and settings.places.get("worker_init_fn"):
        return fault(CODE, evidence, settings.places["worker_init_fn"], f"end `worker_init_fn` with {RESET}")
    return fault(CODE, evidence, settings.site, f"pass a `worker_init_fn` that calls {RESET}; {cause}")
