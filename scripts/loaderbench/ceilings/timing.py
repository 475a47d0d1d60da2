"""How often each of several pieces of work can be done in a second."""

import multiprocessing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from loaderbench.host.hardware import usable_cores
from loaderbench.runner.heartbeat import beat
from loaderbench.timing.run_clock import may_stop, now

SECONDS_EACH = 0.5

Work = Callable[[], object]


@dataclass(frozen=True)
class WithSetUp:
    """A work that has to be set up anew before each pass. The set-up is not timed."""

    set_up: Work
    work: Work

    def __call__(self) -> object:
        return self.work()


def for_each(function: Callable[..., object], calls: Sequence[tuple[Any, ...]]) -> Work:
    """Returns the work of calling the function with each of these arguments. It keeps no result."""

    def work() -> None:
        for arguments in calls:
            function(*arguments)

    return work


def on_every_core(works: Sequence[Work], interleaved: bool = False) -> list[float]:
    """Returns each work's passes per second, added up over one process on each core.

    Cores may share hardware, so one core's rate times the number of cores would be too high.
    """
    context = multiprocessing.get_context("fork")
    cores = usable_cores()
    barrier = context.Barrier(cores)
    rates = [context.Array("d", len(works)) for _ in range(cores)]

    def measure(core: int) -> None:
        rates[core][:] = on_this_core(works, barrier.wait, interleaved)

    processes = [context.Process(target=measure, args=(core,)) for core in range(cores)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if not all(of_core[0] for of_core in rates):
        raise RuntimeError("a process died while a stage was timed")
    return [sum(of_core[place] for of_core in rates) for place in range(len(works))]


def on_this_core(works: Sequence[Work], ready: Work = lambda: None, interleaved: bool = False) -> list[float]:
    """Returns each work's passes per second. The works alternate, so that the machine's drift affects all alike.

    `ready` is called after the warm-up. `interleaved` means that this job takes turns with a reference, and so must go
    on until the supervisor lets it stop.
    """
    for work in works:
        work()  # warm up, as a forked process copies each page that it first writes to
    ready()
    seconds = [0.0] * len(works)
    rounds = 0
    began = now()
    done = False
    while not done:
        beat()
        for place, work in enumerate(works):
            if isinstance(work, WithSetUp):
                work.set_up()
            started = now()
            work()
            seconds[place] += now() - started
        rounds += 1
        enough = now() - began >= SECONDS_EACH * len(works)
        done = may_stop(True, enough) if interleaved else enough
    return [rounds / spent for spent in seconds]
