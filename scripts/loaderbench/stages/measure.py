"""One timed repeat of a cell, in a fresh process."""

import importlib

from loaderbench.records import Json, read_record
from loaderbench.running.ranks import join_ranks
from loaderbench.running.request import make_request
from loaderbench.running.timing import time_cached_step, time_run
from loaderbench.toolkit.importing import import_file


def run(job: Json) -> Json:
    audit = read_record(job["audit"])["result"]
    settings = job["consumer"]
    with join_ranks(job["device"], job["cell"]["ranks"]) as ranks:
        adapter = import_file(job["adapter"])
        request = make_request(job, ranks)
        consumer = importlib.import_module(f"loaderbench.consumers.{settings['module']}")
        step = consumer.build(settings, request.dataset, ranks.device, ranks.count)
        result, batch = time_run(adapter.read, request, step, ranks, job, audit["delivered"])
        if settings["real"]:
            cached_step_s = time_cached_step(step, batch, ranks)
            result["cached_samples_per_s"] = ranks.add_up(len(batch.images))[0] / cached_step_s
    if window := result.get("window"):
        result["headline"] = f"{window['samples'] / window['seconds']:,.1f} samples/s"
    return {"status": "ok", **result}
