"""One GPU's utilisation, memory and energy over a run, through NVML."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

INTERVAL_S = 0.25

Reading = tuple[float, float, float, float | None]  # time, utilisation from 0 to 1, MB in use, joules so far


@contextmanager
def watch_gpu(uuid: str | None, now: Callable[[], float]) -> Iterator[list[Reading]]:
    """The list fills while the block runs. It stays empty without a GPU, or if NVML can't read this one."""
    readings: list[Reading] = []
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(uuid, now, readings, done), daemon=True)
    if uuid:
        watcher.start()
    try:
        yield readings
    finally:
        done.set()
        if uuid:
            watcher.join()


def _watch(uuid: str, now: Callable[[], float], readings: list[Reading], done: threading.Event) -> None:
    try:
        import pynvml
    except ImportError:
        print("No GPU readings: nvidia-ml-py is not in this env", file=sys.stderr)
        return
    try:
        pynvml.nvmlInit()
        gpu, last = pynvml.nvmlDeviceGetHandleByUUID(uuid), False
        while True:
            busy, memory = pynvml.nvmlDeviceGetUtilizationRates(gpu), pynvml.nvmlDeviceGetMemoryInfo(gpu)
            readings.append((now(), busy.gpu / 100, memory.used / 1e6, _joules(pynvml, gpu)))
            if last:
                return
            last = done.wait(INTERVAL_S)
    except pynvml.NVMLError as error:
        print(f"No GPU readings: {error}", file=sys.stderr)


def _joules(nvml: Any, gpu: Any) -> float | None:
    try:
        return nvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1000
    except nvml.NVMLError:  # cards before Volta don't count it
        return None
