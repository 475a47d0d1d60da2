"""An emulated training step for the trials. It takes as long as the script's own step did, and as much of the CPU."""

from __future__ import annotations

import functools
import itertools
import time
import zlib
from typing import Any

import torch

from ..delivery import fingerprints
from ..loop import gpu_idle

BUSY_WORK = bytes(32_000)  # large enough for zlib to let other threads run, as torch's operators do
MATRIX_SIDE = 192  # large enough for a product to be shared among torch's threads
TIMED_PRODUCTS = 200


class EmulatedSteps:
    """Replays the script's steps in a cycle."""

    def __init__(self, steps: list[list[float]], is_parallel: bool, cpu_scale: float) -> None:
        """Each step is [seconds on the CPU, seconds off it]. The seconds on the CPU are multiplied by `cpu_scale`."""
        self.steps = itertools.cycle(steps)
        self.is_parallel = is_parallel  # whether the script's step used several threads
        self.cpu_scale = cpu_scale
        self.matrix = torch.ones(MATRIX_SIDE, MATRIX_SIDE) if is_parallel else None
        self.product_s = _seconds_per_product() if is_parallel else 0.0
        self.copy_s = 0.0  # spent on copying batches to the GPU
        self.release_s = 0.0  # CPU time, spent on freeing batches
        self._batch: Any = None

    def hold(self, batch: Any) -> None:
        """Keeps the batch in place of the last one, as a loop's variable does. That frees the last one's memory."""
        began = time.thread_time()
        self._batch = batch
        self.release_s += time.thread_time() - began

    def take(self, batch: Any) -> float:
        """Emulates the next step, and returns how long that step took in the script."""
        busy_s, idle_s = next(self.steps)
        self._copy_to_gpu(batch)
        # A parallel step is a fixed amount of work, as threads that wait for each other are slowed by a busy core more
        # than their CPU time shows.
        if self.is_parallel:
            for _ in range(round(self.cpu_scale * busy_s / self.product_s)):
                torch.mm(self.matrix, self.matrix)
        else:
            until = time.thread_time() + self.cpu_scale * busy_s
            while time.thread_time() < until:
                zlib.crc32(BUSY_WORK)
        time.sleep(idle_s)
        return busy_s + idle_s

    def _copy_to_gpu(self, batch: Any) -> None:
        """Copies the batch to the script's GPU, if it has one. This is what pinning speeds up."""
        if gpu_idle.stream is not None:
            began = time.monotonic()
            for _, value in fingerprints.fields(batch):
                if isinstance(value, torch.Tensor):
                    value.to(gpu_idle.stream.device, non_blocking=True)
            gpu_idle.stream.synchronize()
            self.copy_s += time.monotonic() - began


@functools.lru_cache(maxsize=1)
def _seconds_per_product() -> float:
    """Returns the median time of one matrix product."""
    matrix = torch.ones(MATRIX_SIDE, MATRIX_SIDE)
    seconds = []
    for _ in range(TIMED_PRODUCTS):
        began = time.perf_counter()
        torch.mm(matrix, matrix)
        seconds.append(time.perf_counter() - began)
    return sorted(seconds)[TIMED_PRODUCTS // 2]
