"""Turning the waits of a background thread that reads a loader into those of the training loop."""

from bisect import bisect_right
from collections import defaultdict

from loaderbench.profile.agent.events.loader_events import Batch, Learned, LoopWait, ReadOnThread
from loaderbench.profile.analysis.loaders import Epoch


def use_the_loops_waits(
    epochs: list[Epoch], readers: list[ReadOnThread], waits: list[LoopWait], learned: list[Learned]
) -> None:
    """Marks one process's epochs that a background thread reads, and retimes them if the loop was seen to wait."""
    learning_threads = {event.thread for event in learned}
    reading_threads = {reader.epoch: reader.thread for reader in readers if reader.thread not in learning_threads}
    waits_by_epoch = defaultdict(list)
    for wait in waits:
        is_the_loop = wait.thread in learning_threads or not learning_threads
        if is_the_loop and wait.thread != reading_threads.get(wait.epoch):
            waits_by_epoch[wait.epoch].append(wait)

    threaded = [epoch for epoch in epochs if epoch.start.number in reading_threads]
    sites_with_waits = {epoch.start.site for epoch in threaded if waits_by_epoch[epoch.start.number]}
    for epoch in threaded:
        epoch.is_read_on_thread = True
        epoch.has_the_loops_waits = epoch.start.site in sites_with_waits
        if epoch.has_the_loops_waits:
            _retime(epoch, waits_by_epoch[epoch.start.number])


def _retime(epoch: Epoch, waits: list[LoopWait]) -> None:
    """Gives each batch the waits that the loop began since the batch before it was made. The first keeps its own."""
    calls = [*epoch.batches, epoch.end] if epoch.end else epoch.batches
    times = [call.got for call in calls]
    waited_s = [0.0] * (len(calls) + 1)  # the last is for waits after the last call
    for wait in waits:
        seconds = wait.got - wait.asked
        waited_s[bisect_right(times, wait.asked)] += min(epoch.gpu_idle.get(wait.asked, seconds), seconds)
    is_on_gpu = any(wait.asked in epoch.gpu_idle for wait in waits)
    cpu_times = _mean_cpu_times(times, waits)

    retimed: list[Batch] = calls[:1]
    for call, seconds in zip(calls[1:], waited_s[1:], strict=False):
        asked = max(call.got - seconds, retimed[-1].got)
        retimed.append(call._replace(asked=asked, watching_s=0.0, cpu_times=cpu_times))
        if is_on_gpu:
            epoch.gpu_idle[asked] = call.got - asked
    if epoch.end:
        epoch.end = retimed.pop()
    epoch.batches = retimed


def _mean_cpu_times(times: list[float], waits: list[LoopWait]) -> tuple[float, float, float] | None:
    """Returns the loop's CPU times for one step. The process's is given as the thread's, as it includes the loading."""
    if not waits:
        return None
    first = waits[0]
    last = waits[-1]
    steps = bisect_right(times, last.got) - bisect_right(times, first.got)
    if not steps:
        return None
    thread_s = (last.cpu_clocks[0] - first.cpu_clocks[0]) / steps
    queued_s = (last.cpu_clocks[2] - first.cpu_clocks[2]) / steps
    return thread_s, thread_s, queued_s
