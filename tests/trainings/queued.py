"""A pretended GPU. The loop only queues its steps, so it spends nearly all its time in the loader either way."""

import time

import torch
from common import Indexed
from torch.utils.data import DataLoader

free_at = 0.0


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self, stream):
        assert stream == "of GPU 1"
        self.at = max(time.monotonic(), free_at)

    def query(self):
        return time.monotonic() >= self.at

    def synchronize(self):
        time.sleep(max(self.at - time.monotonic(), 0))

    def elapsed_time(self, later):
        assert later.query()
        return 1000 * (later.at - self.at)


def train(loader, step_s):
    global free_at
    free_at = 0.0
    for _ in loader:
        free_at = max(time.monotonic(), free_at) + step_s


def slow(number):
    time.sleep(0.08)
    return number


vars(torch.cuda).update(Event=Event, is_initialized=lambda: True, device_count=lambda: 2)
vars(torch.cuda).update(memory_reserved=lambda index: index, default_stream=lambda index: f"of GPU {index}")
train(DataLoader(Indexed(slow, 10)), 0.4)
time.sleep(max(free_at - time.monotonic(), 0))
train(DataLoader(Indexed(slow, 10)), 0.001)
