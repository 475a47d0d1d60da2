"""The ways in which real code reads its loaders. Each function trains with one loader, and may validate with one."""

import queue
import threading
import time

import torch
from common import WEIGHT, Indexed, run_cases, sample, train
from torch.utils.data import DataLoader


class Forever:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        while True:
            yield from self.batches


class Endless(DataLoader):
    """Keeps one iterator, which it starts at once or at its first use."""

    def __init__(self, *arguments, start, is_lazy=False, **options):
        super().__init__(*arguments, **options)
        self.steps = len(self.batch_sampler)
        object.__setattr__(self, "batch_sampler", Forever(self.batch_sampler))
        self.start = start
        self.running = None if is_lazy else start(self)

    def __iter__(self):
        if self.running is None:
            self.running = self.start(self)
        for _ in range(self.steps):
            yield next(self.running)


def alternate(training, validation):
    for _ in range(4):
        train(training, epochs=1)
        with torch.no_grad():
            list(validation)


def endless_by_iter():
    options = {"start": DataLoader.__iter__, "num_workers": 2}
    training = Endless(Indexed(), 20, shuffle=True, **options)
    validation = Endless(Indexed(lambda number: sample(8 * number + 1, 512), count=64), 16, **options)
    alternate(training, validation)


def endless_by_get_iterator():
    options = {"start": DataLoader._get_iterator, "is_lazy": True}
    training = Endless(Indexed(), 20, shuffle=True, **options)
    validation = Endless(Indexed(lambda number: sample(8 * number + 1, 512), count=64), 16, **options)
    alternate(training, validation)


def slowly(number):
    time.sleep(0.01)
    return sample(number, count=64)


def ahead(loader):
    batches = queue.Queue(2)

    def read(iterator):
        for batch in iterator:
            batches.put(batch)
        batches.put(None)

    threading.Thread(target=read, args=(iter(loader),)).start()
    yield from iter(batches.get, None)


def stopwatch(name, loader, step_s):
    waited_s = 0
    began = asked = time.monotonic()
    for _ in ahead(loader):
        waited_s += time.monotonic() - asked
        WEIGHT.sum().backward()
        time.sleep(step_s)
        asked = time.monotonic()
    print(f"{name} waited {waited_s / (asked - began)}")


def thread_that_falls_behind():
    stopwatch("thread_that_falls_behind", DataLoader(Indexed(slowly, 128), 4, shuffle=True), step_s=0.025)


def thread_that_keeps_up():
    stopwatch("thread_that_keeps_up", DataLoader(Indexed(slowly, 128), 4, shuffle=True), step_s=0.06)


def peek_and_train():
    next(iter(DataLoader(Indexed(), 4)))
    train(DataLoader(Indexed(), 16, shuffle=True))


def brief_validation():
    with torch.no_grad():
        list(DataLoader(Indexed(slowly, count=8), 2))


run_cases(globals())
