"""NVML's answers about the pretended GPUs."""

import time
from types import SimpleNamespace


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlDeviceGetHandleByUUID(uuid):
    if uuid not in ("GPU-0", "GPU-1"):
        raise NVMLError("Not Found")
    return uuid


def nvmlDeviceGetUtilizationRates(gpu):
    return SimpleNamespace(gpu=50)


def nvmlDeviceGetMemoryInfo(gpu):
    return SimpleNamespace(used=2_000_000_000)


def nvmlDeviceGetTotalEnergyConsumption(gpu):
    return round(100_000 * time.monotonic())  # millijoules, at 100 W
