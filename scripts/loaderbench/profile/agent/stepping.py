"""An emulated training step. It takes as long as the script's own did, and as much of the CPU."""

from __future__ import annotations

import itertools
import time
import zlib
from typing import Any

import torch

from . import device, marks

BURNT = bytes(32_000)  # large enough for zlib to let other threads run, as torch's operators do
SIDE = 192  # of a matrix whose product is shared among torch's threads

_product_s = 0.0


class Steps:
    def __init__(self, steps: list[list[float]], is_parallel: bool, scale: float) -> None:
        """Each step is its seconds on the CPU and off it. `scale` fits the former to what was seen."""
        self.steps, self.is_parallel, self.scale = itertools.cycle(steps), is_parallel, scale
        self.matrix = torch.ones(SIDE, SIDE) if is_parallel else None
        self.product_s = self._time_a_product() if is_parallel else 0.0
        self.copy_s = 0.0

    def take(self, batch: Any) -> float:
        """Returns how long that step took in the script."""
        busy, idle = next(self.steps)
        self._copy(batch)
        if self.is_parallel:  # threads that wait for each other lose more to a busy core than their share of it
            for _ in range(round(self.scale * busy / self.product_s)):
                torch.mm(self.matrix, self.matrix)
        else:
            until = time.thread_time() + self.scale * busy
            while time.thread_time() < until:
                zlib.crc32(BURNT)
        time.sleep(idle)
        return busy + idle

    def _copy(self, batch: Any) -> None:
        """To the GPU, which is what pinning speeds up."""
        if device.stream is not None:
            began = time.monotonic()
            for _, value in marks.fields(batch):
                if isinstance(value, torch.Tensor):
                    value.to(device.stream.device, non_blocking=True)
            device.stream.synchronize()
            self.copy_s += time.monotonic() - began

    def _time_a_product(self) -> float:
        global _product_s
        if not _product_s:
            seconds = []
            for _ in range(200):
                began = time.perf_counter()
                torch.mm(self.matrix, self.matrix)
                seconds.append(time.perf_counter() - began)
            _product_s = sorted(seconds)[100]
        return _product_s
