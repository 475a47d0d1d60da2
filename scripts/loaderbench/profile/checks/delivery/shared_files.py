"""The check that the workers don't read from one open file, whose position they would move for each other."""

from loaderbench.profile.analysis.loaders import Epoch, Loader
from loaderbench.profile.checks.context import Context
from loaderbench.profile.checks.outcomes import Outcome, dataset_line, fault, remark
from loaderbench.profile.types import Unchecked
from loaderbench.schema.findings import Code

CODE = Code.SHARED_OPEN_FILE
PASSED = CODE
REMEDY = "keep only the path, and open the file in each worker: in `worker_init_fn`, or when `os.getpid()` has changed"


def check(loader: Loader, context: Context) -> Outcome:
    settings = loader.settings
    if settings.workers < 2 or settings.start_method != "fork":
        return None
    doubtful: Outcome = None
    for epoch in loader.epochs:
        if sum(bool(worker.fetches) for worker in epoch.workers) < 2:
            continue
        for worker in epoch.workers:
            for read in worker.inherited_reads:
                holder = f" (`{read.holder}`)" if read.holder else ""
                evidence = (
                    f"{settings.workers} workers read {read.name}{holder}, which was opened before they started, "
                    "so they move one position and can get each other's bytes"
                )
                place = read.place or dataset_line(settings)
                if read.has_lock:
                    advice = f"that is fine if a lock guards each seek with its unbuffered read; otherwise {REMEDY}"
                    doubtful = remark(CODE, evidence, place, advice)
                elif read.holder or _is_the_only_reader(epoch, read.name, context):
                    return fault(CODE, evidence, place, REMEDY)
    if doubtful:
        return doubtful
    if not any(len(epoch.workers) > 1 for epoch in loader.epochs):
        return Unchecked(CODE, "too few batches were seen")
    if any(worker.inherited_reads for worker in loader.epochs[0].workers):
        return Unchecked(CODE, "a file that the workers share was read, but perhaps by other code")
    return PASSED


def _is_the_only_reader(epoch: Epoch, file: str, context: Context) -> bool:
    """Returns whether all workers saw the file move, before the loop went on and while no other loader ran."""
    if not all(any(read.name == file for read in worker.inherited_reads) for worker in epoch.workers):
        return False
    first = epoch.batches[0]
    if first.asked - epoch.start.ready > first.got - first.asked:  # the loop did other things in the meantime
        return False
    for loader in context.loaders:
        for other in loader.epochs_of_all_ranks():
            has_ended = other.is_over and other.batches[-1].got < epoch.start.began
            if other is not epoch and other.pid == epoch.pid and other.start.began < first.got and not has_ended:
                return False
    return True
