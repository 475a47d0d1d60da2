"""The timed loop beside a simulated GPU, whose steps are queued at once and run later."""

import os
import time
from types import SimpleNamespace

import pytest
import torch

from loaderbench.runner.processes import SUPERVISOR_VARIABLE
from loaderbench.schema.parts import Bound, Consumer
from loaderbench.timing import loop
from loaderbench.timing.pace import stall_fraction
from loaderbench.toolkit.api import Batch, Feed

STEP_S = 0.04
STEPS = 30
BATCH_SIZE = 4
EPOCHS = 3


class Machine:
    """A clock that moves only when the program waits, and a GPU that works through its queue meanwhile."""

    def __init__(self):
        self.now = 0.0
        self.queue_ends = 0.0

    def sleep(self, seconds):
        self.now += seconds

    def wait_until(self, moment):
        self.now = max(self.now, moment)

    def gpu_free_at(self):
        return max(self.now, self.queue_ends)

    def queue_step(self, batch):
        self.queue_ends = self.gpu_free_at() + STEP_S


class Event:
    def __init__(self, machine):
        self.machine = machine

    def record(self):
        self.at = self.machine.gpu_free_at()

    def synchronize(self):
        self.machine.wait_until(self.at)

    def elapsed_time(self, later):
        return 1000 * (later.at - self.at)


def time_a_run(machine, load_s):
    def epoch(number):
        for _ in range(STEPS):
            machine.sleep(load_s)
            yield Batch(torch.zeros(BATCH_SIZE), torch.zeros(BATCH_SIZE, 1), torch.zeros(BATCH_SIZE))

    def validate():
        machine.sleep(100)
        return False

    ranks = SimpleNamespace(
        rank=0,
        local_rank=0,
        count=1,
        device=torch.device("cuda"),
        gpu_uuid=None,
        gather=lambda value: [value],
        add_up=lambda *values: list(values),
        wait_for_all=lambda: None,
        synchronise_device=lambda: machine.wait_until(machine.queue_ends),
    )
    job = SimpleNamespace(
        bound=Bound(epochs=EPOCHS),
        warm_up_s=0,
        target_accuracy=None,
        whole_samples=None,
        consumer=Consumer("model", module="classifier", real=True),
    )
    request = SimpleNamespace(
        filter_method="",
        filter_setup_s=0,
        dataset=SimpleNamespace(units=0, units_per_sample=1),
        feed_from=lambda read: read(request),
    )
    samples = BATCH_SIZE * STEPS
    result, _ = loop.time_run(lambda _: Feed(epoch, 0), request, machine.queue_step, ranks, job, samples, validate)
    return result


@pytest.mark.parametrize(("load_s", "epoch_s"), [(0.001, 0.001 + STEPS * STEP_S), (0.1, STEPS * 0.1 + STEP_S)])
def test_a_gpus_steps_are_timed_when_they_run_and_not_when_they_are_queued(monkeypatch, load_s, epoch_s):
    machine = Machine()
    with monkeypatch.context() as patch:
        patch.setenv(SUPERVISOR_VARIABLE, str(os.getpid()))
        patch.setattr(time, "monotonic", lambda: machine.now)
        patch.setattr(torch.cuda, "Event", lambda enable_timing: Event(machine))
        patch.setattr(Batch, "to", lambda batch, device: batch)
        result = time_a_run(machine, load_s)

    [rank] = result.ranks
    assert {round(end - start, 4) for start, end in zip(rank.arrived_s, rank.consumed_s, strict=True)} == {STEP_S}
    assert stall_fraction(result, None) == pytest.approx(1 - STEPS * STEP_S / epoch_s, abs=1e-4)
    assert rank.consumed_s[-1] == pytest.approx(EPOCHS * epoch_s, abs=1e-4)  # without the pauses between epochs
