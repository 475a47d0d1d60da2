"""How often each of several pieces of work can be done in a second."""

import multiprocessing
from collections.abc import Callable, Sequence

from loaderbench.host.hardware import usable_cores
from loaderbench.runner.heartbeat import beat
from loaderbench.timing.seat import may_stop, now

SECONDS_EACH = 0.5

Work = Callable[[], object]


def on_every_core(works: Sequence[Work], in_turns: bool = False) -> list[float]:
    """With a process on each core. Cores may share hardware, so one can't speak for all."""
    context, cores = multiprocessing.get_context("fork"), usable_cores()
    together, rates = context.Barrier(cores), [context.Array("d", len(works)) for _ in range(cores)]

    def measure(core: int) -> None:
        rates[core][:] = on_this_core(works, together.wait, in_turns)

    processes = [context.Process(target=measure, args=(core,)) for core in range(cores)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    if not all(own[0] for own in rates):
        raise RuntimeError("a process died while a stage was timed")
    return [sum(own[place] for own in rates) for place in range(len(works))]


def on_this_core(works: Sequence[Work], ready: Work = lambda: None, in_turns: bool = False) -> list[float]:
    """Round after round, so that all of them meet the same machine."""
    for work in works:
        work()  # a forked process pays for each page that it first writes to
    ready()
    seconds, rounds, done = [0.0] * len(works), 0, False
    while not done:
        beat()
        for place, work in enumerate(works):
            started = now()
            work()
            seconds[place] += now() - started
        rounds, enough = rounds + 1, sum(seconds) >= SECONDS_EACH * len(works)
        done = may_stop(True, enough) if in_turns else enough
    return [rounds / each for each in seconds]
