"""Finding the lines and the samples on which a loader's time goes."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from loaderbench.profile.agent.events.loader_events import SampleRead
from loaderbench.profile.analysis.batch_costs import typical_fetches
from loaderbench.profile.analysis.loaders import Loader, workers_of
from loaderbench.profile.checks.outcomes import relative_place
from loaderbench.profile.types import HotLine, SampleTimes, SlowSample

FEWEST_SAMPLED_S = 0.3  # of making batches, which is about a dozen of the first samples of the stack
MOST_LINES = 10
SMALLEST_SHARE = 0.02
MOSTLY_INSIDE = 0.5  # of a line's time, for a library's function to be named with it
FEWEST_TIMED_SAMPLES = 16
MOST_SLOW_SAMPLES = 5
MOST_REREAD_SAMPLES = 12  # more than are shown, as some were slow only by chance


def hot_lines(loader: Loader) -> list[HotLine]:
    """Returns the lines that take the most time, the slowest first."""
    seconds: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for fetch in typical_fetches(loader):
        for (place, function, inside), sampled_s in (fetch.lines or {}).items():
            seconds[place, function][inside] += sampled_s
    total_s = sum(sum(by_inside.values()) for by_inside in seconds.values())
    if total_s < FEWEST_SAMPLED_S:
        return []
    lines = []
    for (place, function), by_inside in seconds.items():
        line_s = sum(by_inside.values())
        inside = max(by_inside, key=lambda name: by_inside[name])
        is_mostly_inside = inside and by_inside[inside] >= MOSTLY_INSIDE * line_s
        if line_s >= SMALLEST_SHARE * total_s:
            share = line_s / total_s
            lines.append(HotLine(relative_place(place), function, share, inside if is_mostly_inside else None))
    return sorted(lines, key=lambda line: -line.share)[:MOST_LINES]


@dataclass
class TimedSamples:
    seconds: list[float]  # of every sample that was timed
    seconds_by_index: dict[int, list[float]]  # of the first rank's, if the Dataset has indices


def timed_samples(loader: Loader) -> TimedSamples:
    """Returns the first rank's times. A worker's first sample is left out, as it may open what the others use."""
    timed = TimedSamples([], defaultdict(list))
    for worker in workers_of(loader.epochs):
        for position, fetch in enumerate(worker.fetches):
            skipped = 1 if position == 0 else 0
            seconds = [end - began for began, end in pairwise(array("d", fetch.sample_times))][skipped:]
            timed.seconds += seconds
            for index, sample_s in zip(array("q", fetch.sample_indices)[skipped:], seconds, strict=False):
                timed.seconds_by_index[index].append(sample_s)
    return timed


def indices_to_reread(loader: Loader) -> list[int]:
    return _slowest_indices(timed_samples(loader).seconds_by_index)[:MOST_REREAD_SAMPLES]


def slowest_samples(loader: Loader) -> tuple[SampleTimes | None, list[SlowSample]]:
    """Returns the usual times of a sample, and the samples that are slowest each time that they are read."""
    timed = timed_samples(loader)
    if len(timed.seconds) < FEWEST_TIMED_SAMPLES:
        return None, []
    rereads = {read.sample: read for read in loader.rereads}
    times_by_index = timed.seconds_by_index
    if rereads:
        times_by_index = {index: [*times_by_index[index], read.seconds] for index, read in rereads.items()}
    files = _own_files(list(rereads.values()))
    total_s = sum(timed.seconds)
    slowest = []
    for index in _slowest_indices(times_by_index)[:MOST_SLOW_SAMPLES]:
        readings = times_by_index[index]
        sample = SlowSample(
            sample=files.get(index, index),
            index=index,
            ms=1000 * min(readings),
            share=sum(timed.seconds_by_index[index]) / total_s,
            readings=len(readings),
        )
        slowest.append(sample)
    in_order = sorted(timed.seconds)
    times = SampleTimes(median_ms=1000 * median(in_order), p99_ms=1000 * in_order[int(0.99 * len(in_order))])
    return times, slowest


def _slowest_indices(seconds_by_index: dict[int, list[float]]) -> list[int]:
    return sorted(seconds_by_index, key=lambda index: -min(seconds_by_index[index]))


def _own_files(reads: list[SampleRead]) -> dict[int, str]:
    """Returns the file of each sample that has one of its own. A mosaic opens other samples' files after it."""
    openings = Counter(file for read in reads for file in set(read.files))
    files = {}
    for read in reads:
        own = [file for file in read.files if openings[file] == 1]
        if own and len(reads) > 1:
            files[read.sample] = relative_place(own[0])
    return files
