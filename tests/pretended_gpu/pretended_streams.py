"""CUDA's streams and events, for a GPU that is always as far behind as CUDA's rules allow.

The work itself is done at once, on the CPU. Each stream counts its steps, and knows up to which step of the other
streams it has waited. What would be a race on a real GPU is an error here. Each stream also has a clock, which
`_sleep` puts ahead of the CPU's.
"""

import os
import threading
import time
from collections import Counter, deque
from contextlib import contextmanager

import torch

GPUS = 2
CYCLES_PER_SECOND = 2e9
MOST_QUEUED_COPIES = 64

lock = threading.RLock()
host_knows = Counter()  # by stream, the last step that the CPU has waited for
queued_copies = deque()  # from pinned memory: the stream, the step, the source, and a copy of the source


class State:
    started_by = None  # the process that first used CUDA
    forbids_waiting = False


class ThisThread(threading.local):
    def __init__(self):
        self.device = 0
        self.streams = {}


this_thread = ThisThread()


def start():
    State.started_by = State.started_by or os.getpid()
    if State.started_by != os.getpid():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")


def index_of(device=None):
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    if index is not None and not 0 <= index < GPUS:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return this_thread.device if index is None else index


class Stream:
    def __init__(self, device=None):
        self.index = index_of(device)
        self.device = torch.device("cuda", self.index)
        self.knows = Counter()
        self.busy_until = 0.0
        self.freed_in_use = []  # of its memory: another stream, and the step of that stream that still reads it
        all_streams.append(self)

    def is_capturing(self):
        return False

    def step(self):
        start()
        self.knows[self] += 1
        return self.knows[self]

    def clock(self):
        """Returns the time at which it would start work that is queued now."""
        return max(self.busy_until, time.perf_counter())

    def keep_busy(self, cycles):
        with lock:
            self.step()
            self.busy_until = self.clock() + cycles / CYCLES_PER_SECOND

    def comes_after(self, stream, step):
        return max(self.knows[stream], host_knows[stream]) >= step

    def record_event(self):
        event = Event()
        event.record(self)
        return event

    def wait_event(self, event):
        with lock:
            self.knows |= event.knows
            self.busy_until = max(self.busy_until, event.time)

    def wait_stream(self, stream):
        self.wait_event(stream.record_event())

    def synchronize(self):
        if State.forbids_waiting:
            raise RuntimeError("called a synchronizing CUDA operation")
        self.record_event().synchronize()


class Event:
    def __init__(self, enable_timing=False):
        self.is_timed = enable_timing
        self.was_queried = False
        self.time = 0.0
        self.knows = Counter()

    def record(self, stream=None):
        with lock:
            stream = stream or current_stream()
            stream.step()
            self.knows = stream.knows.copy()
            self.time = stream.clock()

    def wait(self, stream=None):
        (stream or current_stream()).wait_event(self)

    def synchronize(self):
        self._reach()

    def _reach(self):
        time.sleep(max(self.time - time.perf_counter(), 0))
        with lock:
            host_knows.__ior__(self.knows)
            for copy in list(queued_copies):
                if host_knows[copy[0]] >= copy[1]:
                    queued_copies.remove(copy)
                    _finish_copy(*copy[2:])

    def query(self):
        """The GPU has reached an event by the second time that it is asked about it."""
        if self.was_queried:
            self._reach()
        self.was_queried = True
        return self.knows <= host_knows

    def elapsed_time(self, later):
        if not (self.is_timed and later.is_timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'")
        if not (self.knows <= host_knows and later.knows <= host_knows):
            raise RuntimeError("Both events must be completed before calculating elapsed time")
        return 1000 * (later.time - self.time)


all_streams = []
default_streams = [Stream(index) for index in range(GPUS)]


def current_stream(device=None):
    index = index_of(device)
    return this_thread.streams.get(index, default_streams[index])


@contextmanager
def use_stream(stream):
    before = this_thread.device, this_thread.streams
    this_thread.device = stream.index
    this_thread.streams = this_thread.streams | {stream.index: stream}
    try:
        yield
    finally:
        this_thread.device, this_thread.streams = before


def synchronize(device=None):
    for stream in list(all_streams):
        if stream.index == index_of(device):
            stream.record_event().synchronize()


def queue_copy(stream, source):
    """The GPU may read pinned memory at any time until the CPU has waited for the copy."""
    with lock, torch._C.DisableTorchFunction():
        queued_copies.append((stream, stream.step(), source, source.clone()))
        if len(queued_copies) > MOST_QUEUED_COPIES:
            _finish_copy(*queued_copies.popleft()[2:])


def _finish_copy(source, as_queued):
    with torch._C.DisableTorchFunction():
        if not torch.allclose(source, as_queued, rtol=0, atol=0, equal_nan=True):
            raise RuntimeError("pinned memory was overwritten before the GPU had copied it")


class Memory:
    """What is known of one allocation on a GPU."""

    def __init__(self, stream):
        start()
        if not all(stream.comes_after(*use) for use in stream.freed_in_use):
            stream.freed_in_use.clear()
            raise RuntimeError("memory may be handed out again while the training stream reads it: no record_stream")
        stream.freed_in_use.clear()
        self.home = stream
        self.recorded = {stream}
        self.uses = {}
        self.written = (stream, stream.knows[stream])  # the stream's work so far may have had this memory

    def read(self, stream):
        if not stream.comes_after(*self.written):
            raise RuntimeError("a stream reads a tensor without having waited for the stream that writes it")
        self.uses[stream] = stream.step()

    def write(self, stream):
        if not stream.comes_after(*self.written):
            raise RuntimeError("a stream writes to memory without having waited for the stream that had it before")
        self.written = (stream, stream.step())

    def __del__(self):
        for stream, step in getattr(self, "uses", {}).items():
            if stream not in self.recorded and stream in default_streams:
                self.home.freed_in_use.append((stream, step))
