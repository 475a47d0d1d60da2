"""The rows on where a loader's time goes."""

from typing import NamedTuple

from loaderbench.profile.output.rows import Row, format_count, format_ms
from loaderbench.profile.types import HotLine, Limit, LoaderProfile, SlowSample, Workers
from loaderbench.report.phrases import format_duration, format_rate

SMALLEST_STAGE = 0.005  # the share of a sample's time from which a stage has a line in the terminal
SMALLEST_LINE = 0.05  # the same for a line of code
MOST_LINES = 5
SLOW_SAMPLE = 5  # how many times the median a sample must take to be named
SHORTEST_SLOW_MS = 1  # and how long, as any sample may take less than this by chance
SMALLEST_SLOW_SHARE = 0.002  # and how much of all samples' time
LIMITS = {Limit.COMPUTING: "busy computing", Limit.CORES: "short of CPU", Limit.STORAGE: "waiting on storage"}


class StageRow(NamedTuple):
    name: str
    ms: str
    share: float


def time_rows(loader: LoaderProfile) -> list[Row]:
    """Returns the rows on where the time goes."""
    rows = []
    if loader.samples_per_s:
        seen = f"{format_count(loader.batches, 'batch', 'batches')} in {format_count(loader.epochs, 'epoch', 'epochs')}"
        speed = f"{format_rate(loader.samples_per_s)} samples/s, over {seen} and {format_duration(loader.seconds)}"
        rows.append(Row("Speed", speed))
    if loader.step_ms is not None and loader.wait_ms is not None:
        rows.append(
            Row("Each step", f"{format_ms(loader.wait_ms)} ms waiting, {format_ms(loader.step_ms)} ms in your code")
        )
    if loader.epoch_start_s is not None:
        start = format_duration(loader.epoch_start_s)
        if loader.epoch_s:
            start += f", {loader.epoch_start_s / loader.epoch_s:.0%} of an epoch"
        rows.append(Row("Epoch start", start))
    if loader.workers:
        rows.append(_workers_row(loader, loader.workers))
    return rows


def _workers_row(loader: LoaderProfile, workers: Workers) -> Row:
    shares = [f"{workers.computing:.0%} computing"]
    if workers.queueing is not None:
        shares.append(f"{workers.queueing:.0%} queueing for a core")
    shares.append(f"{workers.blocked:.0%} blocked")
    if loader.num_workers and loader.is_bottleneck is False:
        summary = f"at work {workers.busy:.0%} of the time"
    else:
        summary = LIMITS[workers.limit]
    return Row("Workers" if loader.num_workers else "Loading", f"{summary}: {', '.join(shares)}")


def stage_rows(loader: LoaderProfile) -> list[StageRow]:
    total_ms = sum(stage.ms_per_sample for stage in loader.stages)
    return [
        StageRow(stage.name, ms=f"{stage.ms_per_sample:.3f}", share=stage.ms_per_sample / total_ms)
        for stage in loader.stages
    ]


def stage_table(loader: LoaderProfile) -> list[Row]:
    stages = [stage for stage in stage_rows(loader) if stage.share >= SMALLEST_STAGE]
    width = max((len(stage.name) for stage in stages), default=0)
    texts = [f"{stage.name:{width}} {stage.ms:>8} ms {stage.share:4.0%}" for stage in stages]
    return _under_one_label("Each sample", texts)


def line_table(loader: LoaderProfile) -> list[Row]:
    lines = [line for line in loader.hot_lines[:MOST_LINES] if line.share >= SMALLEST_LINE]
    width = max((len(line.line) for line in lines), default=0)
    texts = [f"{line.line:{width}} {line.share:4.0%}  {describe_function(line)}" for line in lines]
    return _under_one_label("Slow lines", texts)


def _under_one_label(label: str, texts: list[str]) -> list[Row]:
    """Returns a row for each text. Only the first has the label."""
    return [Row(label if position == 0 else "", text) for position, text in enumerate(texts)]


def describe_function(line: HotLine) -> str:
    return f"{line.function}, in {line.inside}" if line.inside else line.function


def sample_rows(loader: LoaderProfile) -> list[Row]:
    """Returns the row on how the samples' times vary. It names those that are far slower than the others."""
    times = loader.sample_times
    if not times:
        return []
    text = f"median {format_ms(times.median_ms)} ms, 99th percentile {format_ms(times.p99_ms)} ms"
    shortest_ms = max(SLOW_SAMPLE * times.median_ms, SHORTEST_SLOW_MS)
    slow = [sample for sample in loader.slowest_samples if sample.ms >= shortest_ms]
    slow = [sample for sample in slow if sample.share >= SMALLEST_SLOW_SHARE]
    if sum(sample.share for sample in slow) >= SMALLEST_LINE:
        names = [f"{_name_of(sample)} ({format_ms(sample.ms)} ms)" for sample in slow]
        text += f"; {sum(sample.share for sample in slow):.0%} of the time went to {', '.join(names)}"
        if all(sample.readings == 1 for sample in slow):
            text += "; each was timed only once, so it may have been slow by chance"
    return [Row("Samples", text)]


def _name_of(sample: SlowSample) -> str:
    return sample.sample if isinstance(sample.sample, str) else f"sample {sample.sample}"
