"""The stage that exports each run's timeline in the Trace Event Format, which Perfetto and Chromium open.

A trace has one process, and a thread for each of its tracks. With a process for each rank, Perfetto would open with
all tracks hidden. Viewers colour a slice by a hash of its name, so the names of waits and steps are chosen to look
different in both. docs/results.md describes the tracks.
"""

import csv
import gzip
import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import median

from loaderbench.errors import UserError
from loaderbench.host.disk import replacing_files
from loaderbench.report.metrics import GpuReading, memory_curve
from loaderbench.report.phrases import format_rate, join_present
from loaderbench.results.records import read_record
from loaderbench.results.tables import read_tables
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.findings import Code
from loaderbench.schema.jobs import TraceJob
from loaderbench.schema.records import Record, Result, RunResult, Timeline, Turns
from loaderbench.schema.rows import Curve
from loaderbench.schema.serial import Json
from loaderbench.timing.pace import STAMP_PRECISION_S, waiting_fraction

TRACE_NAMES = re.compile(r".+-w\d+-b\d+-r\d+-[0-9a-f]+\.json\.gz")  # each is named after its run
PROCESS_ID = 1
FIRST_THREAD_ID = 2  # Perfetto would label a thread that has its process's id as the main thread
CATEGORY = "loaderbench"  # Chromium can't show the details of a slice that has none
FIRST_MICROSECOND = 1  # Chromium takes the time 0 for unknown, and would cut off the trace's start

CsvRow = dict[str, str]


@dataclass
class Slice:
    """A stretch of time on a track, in seconds from the start of the run."""

    name: str
    start: float
    end: float
    details: Json = field(default_factory=dict)  # a viewer shows them when the slice is selected


@dataclass
class Track:
    """Slices that follow one another."""

    name: str
    slices: list[Slice]


@dataclass
class Counter:
    """One quantity over time. Each has a name of its own, as the format stacks the values that share a name."""

    name: str
    unit: str
    readings: Curve


def run(job: TraceJob) -> Result:
    study_folder = Path(job.folder)
    table = study_folder / "runs.csv"
    rows = _rows_by_trace(table)
    with replacing_files(study_folder / "traces", TRACE_NAMES) as folder:
        for name, path in read_tables(study_folder).traces.items():
            beat()
            if name not in rows:
                raise UserError(f"{table} has no row for the trace {name}; delete that file, and run the study again")
            write_trace(folder / name, read_record(path, RunResult), rows[name])
    return Result()


def _rows_by_trace(table: Path) -> dict[str, CsvRow]:
    """Returns the rows of runs.csv by the names of their traces, without their empty columns."""
    rows: dict[str, CsvRow] = {}
    with table.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            if row.get("trace"):
                filled = {column: value for column, value in row.items() if value}
                rows.setdefault(Path(row["trace"]).name, filled)  # a run has a row for each of its experiments
    return rows


def write_trace(path: Path, record: Record[RunResult], row: CsvRow) -> None:
    """Writes the trace of a run, from its record and its row of runs.csv."""
    content = json.dumps({"traceEvents": list(events(record, row))}, separators=(",", ":"))
    path.write_bytes(gzip.compress(content.encode(), compresslevel=1, mtime=0))


def events(record: Record[RunResult], row: CsvRow) -> Iterator[Json]:
    """Yields the events of a run's trace, with the tracks in the order that Perfetto shows."""
    title = _title(record, row)
    yield {"ph": "M", "name": "process_name", "pid": PROCESS_ID, "args": {"name": title}}
    # The title is a slice too, as Perfetto cuts a process's name short.
    whole_run = Slice(title, 0, record.result.total_s, details=row)
    tracks = [Track("title", [whole_run]), _phases(record.result), _window(record.result)]
    if record.turns:
        tracks.append(_turns(record.turns))
    tracks += [_batches(record, rank) for rank in range(len(record.result.ranks))]
    for thread_id, track in enumerate(tracks, start=FIRST_THREAD_ID):
        yield from _track_events(track, thread_id)
    for counter in [_memory(record), *_gpu_counters(record.result)]:
        yield from _counter_events(counter)


def _title(record: Record[RunResult], row: CsvRow) -> str:
    """Returns which run this is, with the labels that its numbers have wherever they are shown."""
    assert record.cell
    labels = [row.get("synthetic", "")]
    if Code.NOT_AUDITED in row.get("codes", "").split():
        labels.append("not audited")
    if row.get("outdated"):
        labels.append("outdated")
    title = f"run {record.repeat} of {record.cell.title(timed=True)}"
    return f"{title} [{join_present(labels)}]" if any(labels) else title


def _phases(result: RunResult) -> Track:
    edges = [result.init_s, *result.epoch_ends_s]
    last_step_end = result.ranks[0].consumed_s[-1]
    stopped_within_epoch = last_step_end - STAMP_PRECISION_S > edges[-1]
    slices = [Slice("build the loader", 0, result.init_s)]
    for epoch, (start, end) in enumerate(pairwise(edges), start=1):
        slices.append(Slice(f"epoch {epoch}", start, end))
    if stopped_within_epoch:
        slices.append(Slice(f"part of epoch {len(edges)}", edges[-1], last_step_end))
    slices.append(Slice("wrap-up", slices[-1].end, result.total_s))
    return Track("phases", slices)


def _window(result: RunResult) -> Track:
    window = result.window
    rate = window.samples / window.seconds
    name = f"timed window: {format_rate(rate)} samples/s, {waiting_fraction(result, rate):.0%} waiting"
    if not window.steady:
        name += ", start-up included"
    details = {"steps": window.steps, "samples": window.samples}
    return Track("window", [Slice(name, window.start_s, window.start_s + window.seconds, details)])


def _turns(turns: Turns) -> Track:
    """Returns the turns of an interleaved run. They touch, because the run's clock stands still while it is frozen."""
    details = {"reference": turns.cell.title(timed=True)}
    slices = []
    for number, (start, end) in enumerate(turns.own_s, start=1):
        slices.append(Slice(f"turn {number}", start, end, details))
    return Track("turns (frozen time is left out)", slices)


def _batches(record: Record[RunResult], rank: int) -> Track:
    """Returns what one rank was doing at each moment: waiting for a batch, waiting for other ranks, or stepping."""
    result = record.result
    timeline = result.ranks[rank]
    step_name = _step_name(record)
    skipped = set(timeline.skipped)
    clock_leads = _clock_leads(result, timeline)
    # `held_s` is on the host's clock. The host runs ahead of a GPU, so its waits are not parts of the GPU's.
    shows_other_ranks = timeline.held_s and not result.on_device_clock

    slices = []
    waiting_since = min(result.init_s, timeline.arrived_s[0] - clock_leads[0])
    for step, samples in enumerate(timeline.samples):
        details = {"batch": step + 1, "samples": samples}
        arrived = max(timeline.arrived_s[step] - clock_leads[step], waiting_since)
        consumed = arrived + timeline.consumed_s[step] - timeline.arrived_s[step]
        if step in skipped:
            slices.append(Slice("drain", waiting_since, consumed, details))
        else:
            ready = max(arrived - timeline.held_s[step], waiting_since) if shows_other_ranks else arrived
            slices.append(Slice("wait for the loader", waiting_since, ready, details))
            slices.append(Slice("wait for other ranks", ready, arrived))
            if step_name:
                slices.append(Slice(step_name, arrived, consumed, details))
        waiting_since = consumed
    # Perfetto puts the thread's id after this name, so the name must not end in the rank's number.
    return Track(f"rank {rank}'s {'GPU' if result.on_device_clock else 'loop'}", slices)


def _step_name(record: Record[RunResult]) -> str | None:
    """Returns the name of the consumer's steps, or None if it only drops each batch."""
    if record.consumer is None:  # it was not recorded
        return "step"
    if record.consumer.real:
        return "model step"
    return "emulated step" if record.consumer.step_s else None


def _clock_leads(result: RunResult, timeline: Timeline) -> list[float]:
    """Returns how far a rank's clock was ahead of rank 0's at each of its steps.

    Each rank starts its own clock, and may pause it between two epochs, so the clocks differ by milliseconds. But the
    ranks meet before every step. So the usual gap between their steps' starts in an epoch is that of their clocks.
    """
    leader = result.ranks[0]
    gaps = [arrived - leaders for arrived, leaders in zip(timeline.arrived_s, leader.arrived_s, strict=True)]
    steps_before_ends = [bisect_left(leader.consumed_s, end + STAMP_PRECISION_S) for end in result.epoch_ends_s]
    leads: list[float] = []
    for first, last in pairwise([0, *steps_before_ends, len(gaps)]):
        if last > first:
            leads += [median(gaps[first:last])] * (last - first)
    return leads


def _memory(record: Record[RunResult]) -> Counter:
    result = record.result
    readings = memory_curve(record)
    if result.clock_start is None or not record.watching or not result.last_memory_mb:
        return Counter("memory, timed from the process's start", "MB", readings)
    if result.still_cached or result.accuracies:
        # The run's clock was paused after each epoch, to empty the page cache or to validate, and the readings' clock
        # was not. The record lacks the pauses' lengths, so they are taken out evenly.
        last_reading_s = result.last_memory_mb[0] - result.clock_start
        shrinking = result.ranks[0].consumed_s[-1] / last_reading_s
        readings = [(seconds * shrinking, megabytes) for seconds, megabytes in readings]
    return Counter("memory of all ranks", "MB", _within_run(readings, result))


def _gpu_counters(result: RunResult) -> Iterator[Counter]:
    for rank, timeline in enumerate(result.ranks):
        readings = [GpuReading(*entry) for entry in timeline.gpu]
        utilisation: Curve = [(reading.seconds, round(100 * reading.busy)) for reading in readings]
        memory = [(reading.seconds, reading.megabytes) for reading in readings]
        yield Counter(f"rank {rank}'s GPU busy", "%", _within_run(utilisation, result))
        yield Counter(f"rank {rank}'s GPU memory", "MB", _within_run(memory, result))


def _within_run(readings: Curve, result: RunResult) -> Curve:
    """Returns the readings with the last early one moved to the run's start, and the last late one to its end."""
    by_time = {min(max(seconds, 0), result.total_s): value for seconds, value in readings}
    return list(by_time.items())


def _track_events(track: Track, thread_id: int) -> Iterator[Json]:
    thread = {"pid": PROCESS_ID, "tid": thread_id}
    yield {"ph": "M", "name": "thread_name", **thread, "args": {"name": track.name}}
    earliest = FIRST_MICROSECOND
    for piece in track.slices:
        start = max(_microseconds(piece.start), earliest)  # rounding must not make two slices overlap
        end = _microseconds(piece.end)
        if end > start:  # viewers draw a slice of no length as a marker, nested in its neighbour
            times = {"ts": start, "dur": end - start}
            yield {"ph": "X", "name": piece.name, "cat": CATEGORY, **thread, **times, "args": piece.details}
            earliest = end


def _counter_events(counter: Counter) -> Iterator[Json]:
    for seconds, value in counter.readings:
        time = _microseconds(seconds)
        yield {"ph": "C", "name": counter.name, "pid": PROCESS_ID, "ts": time, "args": {counter.unit: value}}


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)
