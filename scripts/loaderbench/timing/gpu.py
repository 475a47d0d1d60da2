"""One GPU's utilisation, memory and energy over a run, through NVML."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

INTERVAL_S = 0.25


class Reading(NamedTuple):
    time: float
    utilisation: float  # from 0 to 1
    memory_mb: float
    joules: float | None  # used so far; None if the card doesn't count them


@contextmanager
def watch_gpu(uuid: str | None, now: Callable[[], float]) -> Iterator[list[Reading]]:
    """Yields a list that fills while the block runs. It stays empty without a GPU, or if NVML can't read this one."""
    readings: list[Reading] = []
    if not uuid:
        yield readings
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(uuid, now, readings, done), daemon=True)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()


def _watch(uuid: str, now: Callable[[], float], readings: list[Reading], done: threading.Event) -> None:
    try:
        import pynvml
    except ImportError:
        print("No GPU readings: nvidia-ml-py is not in this env", file=sys.stderr)
        return
    try:
        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        readings.append(_read(pynvml, gpu, now))
        while not done.wait(INTERVAL_S):
            readings.append(_read(pynvml, gpu, now))
        readings.append(_read(pynvml, gpu, now))  # so that the readings cover the run's end
    except pynvml.NVMLError as error:
        print(f"No GPU readings: {error}", file=sys.stderr)


def _read(nvml: Any, gpu: Any, now: Callable[[], float]) -> Reading:
    utilisation = nvml.nvmlDeviceGetUtilizationRates(gpu).gpu / 100
    memory_mb = nvml.nvmlDeviceGetMemoryInfo(gpu).used / 1e6
    return Reading(now(), utilisation, memory_mb, _joules(nvml, gpu))


def _joules(nvml: Any, gpu: Any) -> float | None:
    try:
        return nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000
    except nvml.NVMLError:  # cards before Volta don't count energy
        return None
