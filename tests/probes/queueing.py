"""The timed loop beside a pretended GPU, whose steps are queued at once and take 40 ms each. Prints their times."""

import json
import os
import sys
import time
import types

import torch

from loaderbench.runner.processes import SUPERVISOR_VARIABLE
from loaderbench.schema.parts import Bound, Consumer
from loaderbench.timing import timing
from loaderbench.timing.pace import stall_fraction
from loaderkit.feeding.batches import Batch
from loaderkit.feeding.request import Feed

LOAD_S, STEP_S, STEPS = float(sys.argv[1]), 0.04, 30
now = free_at = 0.0


def wait_until(moment):
    global now
    now = max(now, moment)


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.at = max(now, free_at)

    def synchronize(self):
        wait_until(self.at)

    def elapsed_time(self, later):
        return 1000 * (later.at - self.at)


def step(batch):
    global free_at
    free_at = max(now, free_at) + STEP_S


def epoch(number):
    for _ in range(STEPS):
        wait_until(now + LOAD_S)
        yield Batch(torch.zeros(4), torch.zeros(4, 1), torch.zeros(4))


def validate():
    wait_until(now + 100)
    return False


os.environ[SUPERVISOR_VARIABLE] = str(os.getpid())
time.monotonic, torch.cuda.Event, Batch.to = lambda: now, Event, lambda batch, device: batch
ranks = types.SimpleNamespace(rank=0, count=1, device=torch.device("cuda"), gpu_uuid=None, gather=lambda own: [own])
ranks.local_rank = 0
ranks.add_up, ranks.synchronise_device = lambda *values: list(values), lambda: wait_until(free_at)
job = types.SimpleNamespace(bound=Bound(epochs=3), warm_up_s=0, target_accuracy=None, whole_samples=None)
job.consumer, request = Consumer("model", "classifier", True), types.SimpleNamespace(filter_method="", filter_setup_s=0)
request.dataset, request.feed_from = types.SimpleNamespace(units=0, units_per_sample=1), lambda read: read(request)
result, _ = timing.time_run(lambda request: Feed(epoch, 0), request, step, ranks, job, 4 * STEPS, validate)
own = result.ranks[0]
lengths = {round(ended - began, 4) for began, ended in zip(own.arrived_s, own.consumed_s, strict=True)}
print(json.dumps({"steps": sorted(lengths), "waiting": stall_fraction(result, None), "last": own.consumed_s[-1]}))
