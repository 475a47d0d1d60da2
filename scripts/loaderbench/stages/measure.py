"""One timed repeat of a cell, in a fresh process."""

import importlib
from pathlib import Path

from loaderbench.errors import Unsupported
from loaderbench.records import Json, read_record
from loaderbench.running import page_cache
from loaderbench.running.accuracy import validation_accuracy
from loaderbench.running.ranks import join_ranks
from loaderbench.running.request import make_request
from loaderbench.running.timing import time_cached_step, time_run
from loaderbench.toolkit.importing import import_file


def run(job: Json) -> Json:
    audit = read_record(job["audit"])["result"]
    settings, target, cold = job["consumer"], job["target_accuracy"], job["cell"]["cache"] == "cold"
    accuracies: list[float] = []
    still_cached: list[float] = []  # before each epoch
    with join_ranks(job["device"], job["cell"]["ranks"]) as ranks:
        adapter = import_file(job["adapter"])
        request = make_request(job, ranks)
        consumer = importlib.import_module(f"loaderbench.consumers.{settings['module']}")
        step = consumer.build(settings, request.dataset, ranks.device, ranks.count)

        def between_epochs() -> bool:
            if cold:
                still_cached.append(page_cache.evict(Path(job["store"])))
            if target:
                accuracies.append(validation_accuracy(step.model, request.dataset, request.batch_size, ranks.device))
            return bool(target and accuracies[-1] >= target)

        if cold and (left := max(ranks.gather(page_cache.evict(Path(job["store"]))))) > page_cache.COLD_ENOUGH:
            raise Unsupported(f"{left:.0%} of the store stays in memory after eviction, as it does on tmpfs")
        hook = between_epochs if cold or target else None
        result, batch = time_run(adapter.read, request, step, ranks, job, audit["delivered"], hook)
        if settings["real"]:
            cached_step_s = time_cached_step(step, batch, ranks)
            result["cached_samples_per_s"] = ranks.add_up(len(batch.images))[0] / cached_step_s
    if window := result.get("window"):
        result["headline"] = f"{window['samples'] / window['seconds']:,.1f} samples/s"
        result["headline"] += f", {accuracies[-1]:.1%} right after {len(accuracies)} epochs" if accuracies else ""
    return {"status": "ok", **result, "accuracies": accuracies, "still_cached": still_cached}
