"""The GPU's clock, its readings, and how a job or an export claims it."""

import sys
import time
from types import SimpleNamespace

import pytest
import torch
from material import BUSY_CYCLES, never_waiting

from loaderbench.errors import UserError
from loaderbench.runner.ranks import join_ranks
from loaderbench.timing.device_clock import DeviceClock
from loaderbench.timing.gpu import watch_gpu
from loaderkit.training.devices import DeviceChoice


def test_the_gpus_clock_agrees_with_the_cpus(gpu):
    clock = DeviceClock(time.perf_counter)
    clock.mark()
    clock.settle()  # CUDA has started by now
    queued = []
    with never_waiting():
        for _ in range(3):
            queued.append(time.perf_counter())
            clock.mark()
            torch.cuda._sleep(BUSY_CYCLES)
            time.sleep(0.05)
    clock.settle()
    ended = time.perf_counter()
    times = clock.times()[1:]
    assert times == sorted(times)
    assert all(moment - 0.005 <= reached <= ended for moment, reached in zip(queued, times, strict=True))
    assert times[-1] <= ended - 0.045


def test_marks_are_where_the_gpu_reached_them_and_not_where_they_were_queued(gpu):
    clock = DeviceClock(time.perf_counter)
    torch.cuda._sleep(BUSY_CYCLES)  # loads the kernel
    clock.settle()
    with never_waiting():
        started = time.perf_counter()
        clock.mark()
        torch.cuda._sleep(100 * BUSY_CYCLES)
        clock.mark()
        queueing = time.perf_counter() - started
    clock.settle()
    before, after = clock.times()
    assert after - before > queueing
    assert started - 0.005 <= before < after <= time.perf_counter()


def test_every_way_to_wait_is_noticed(gpu):
    stream = torch.cuda.current_stream()
    event = stream.record_event()
    one = torch.ones(1, device=gpu)
    waits = (lambda: torch.cuda.synchronize(), lambda: stream.synchronize(), lambda: event.synchronize(), one.item)
    for wait in waits:
        with pytest.raises(RuntimeError, match="synchronizing"), never_waiting():
            wait()
        wait()


def test_a_job_claims_its_gpu(gpu):
    with join_ranks("cuda", 1) as ranks:
        ranks.synchronise_device()
        assert ranks.device == torch.device("cuda", torch.cuda.current_device())
        assert ranks.gpu_uuid.startswith("GPU-")


def test_a_job_on_the_cpu_reads_no_gpu_though_the_machine_has_one():
    with join_ranks("cpu", 1) as ranks, watch_gpu(ranks.gpu_uuid, time.monotonic) as readings:
        pass
    assert readings == []


@pytest.mark.parametrize(
    ("owner", "name", "value", "cause"),
    [
        (torch.version, "cuda", None, "is a CPU build"),
        (torch.cuda, "is_available", lambda: False, "finds no working GPU"),
        (torch.cuda, "device_count", lambda: 0, "planned with 1 GPUs, but sees 0"),
    ],
)
def test_a_job_without_its_gpu_says_why(monkeypatch, owner, name, value, cause):
    monkeypatch.setattr(owner, name, value)
    with pytest.raises(UserError, match=cause), join_ranks("cuda", 1):
        pass


def test_an_export_takes_the_gpu_that_is_fixed_or_that_its_launcher_names(gpu, monkeypatch):
    def chosen(fixed):
        torch.cuda.set_device(0)
        choice = DeviceChoice(fixed)
        choice.start()
        return choice.current(), torch.cuda.current_device()

    monkeypatch.delenv("LOCAL_RANK", raising=False)
    assert chosen(None) == (torch.device("cuda", 0), 0)
    assert chosen(gpu) == (gpu, gpu.index)
    monkeypatch.setenv("LOCAL_RANK", str(gpu.index))
    assert chosen(None) == (gpu, gpu.index)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert DeviceChoice(None).current() == torch.device("cpu")
    monkeypatch.undo()  # before the GPU is waited for


def test_readings_do_without_whatever_nvml_lacks(monkeypatch, capsys):
    def refuse(*arguments):
        raise LookupError("Not Supported")

    def read_with(nvml):
        monkeypatch.setitem(sys.modules, "pynvml", nvml)
        with watch_gpu("GPU-any", lambda: 7) as readings:
            pass
        return set(readings), capsys.readouterr().err

    nvml = SimpleNamespace(
        NVMLError=LookupError,
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByUUID=str,
        nvmlDeviceGetUtilizationRates=lambda handle: SimpleNamespace(gpu=50),
        nvmlDeviceGetMemoryInfo=lambda handle: SimpleNamespace(used=3e6),
        nvmlDeviceGetTotalEnergyConsumption=refuse,
    )
    assert read_with(nvml) == ({(7, 0.5, 3, None)}, "")
    nvml.nvmlInit = refuse
    assert read_with(nvml) == (set(), "No GPU readings: Not Supported\n")
    assert read_with(None) == (set(), "No GPU readings: nvidia-ml-py is not in this env\n")
