"""The stage that exports each run's timeline in the Trace Event Format, which Perfetto opens."""

import gzip
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from loaderbench.host.disk import replacing_files
from loaderbench.report.metrics import memory_curve
from loaderbench.results.records import read_record
from loaderbench.results.tables import read_tables
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.jobs import TraceJob
from loaderbench.schema.records import Record, Result, RunResult, Timeline
from loaderbench.schema.serial import Json

# Each rank is a process of the trace, and has a track for its loop. The first also has those of the whole run.
FIRST_RANK = 1
LOOP_TRACK = 1
PHASES_TRACK = 2
WINDOW_TRACK = 3
TRACE_NAMES = re.compile(r".+-w\d+-b\d+-r\d+-[0-9a-f]+\.json\.gz")  # each is named after its run


def run(job: TraceJob) -> Result:
    study_folder = Path(job.folder)
    with replacing_files(study_folder / "traces", TRACE_NAMES) as folder:
        for name, path in read_tables(study_folder).traces.items():
            beat()
            record = read_record(path, RunResult)
            trace = json.dumps({"traceEvents": list(events(record))})
            (folder / name).write_bytes(gzip.compress(trace.encode(), compresslevel=1, mtime=0))
    return Result()


def events(record: Record[RunResult]) -> Iterator[Json]:
    result = record.result
    for rank, timeline in enumerate(result.ranks):
        yield from _events_of_rank(rank, timeline, result.init_s)
    yield _track_name("phases", FIRST_RANK, PHASES_TRACK)
    yield _track_name("window", FIRST_RANK, WINDOW_TRACK)
    yield from _phases(result)
    window = result.window
    yield _slice("timed window", FIRST_RANK, WINDOW_TRACK, window.start_s, window.start_s + window.seconds)
    for seconds, megabytes in memory_curve(record):
        yield _counter("memory of all ranks", FIRST_RANK, seconds, {"MB": megabytes})


def _events_of_rank(rank: int, timeline: Timeline, init_s: float) -> Iterator[Json]:
    pid = FIRST_RANK + rank
    yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"rank {rank}"}}
    yield _track_name("loop", pid, LOOP_TRACK)
    skipped = set(timeline.skipped)
    waiting_since = min(init_s, timeline.arrived_s[0])
    batches = zip(timeline.arrived_s, timeline.consumed_s, timeline.samples, strict=True)
    for step, (arrived, consumed, samples) in enumerate(batches):
        yield _slice("wait for a batch", pid, LOOP_TRACK, waiting_since, arrived)
        name = "drain" if step in skipped else "consume"
        yield _slice(name, pid, LOOP_TRACK, arrived, consumed) | {"args": {"samples": samples}}
        waiting_since = consumed
    for seconds, busy, megabytes, _ in timeline.gpu:
        yield _counter("GPU", pid, seconds, {"busy %": 100 * busy, "MB": megabytes})


def _phases(result: RunResult) -> Iterator[Json]:
    yield _slice("build the loader", FIRST_RANK, PHASES_TRACK, 0, result.init_s)
    edges = [result.init_s, *result.epoch_ends_s]
    last_batch = result.ranks[0].consumed_s[-1]
    if last_batch > edges[-1]:  # the run stopped within an epoch
        edges.append(last_batch)
    for epoch, (start, end) in enumerate(pairwise(edges), start=1):
        yield _slice(f"epoch {epoch}", FIRST_RANK, PHASES_TRACK, start, end)
    yield _slice("wrap-up", FIRST_RANK, PHASES_TRACK, edges[-1], result.total_s)


def _track_name(name: str, pid: int, track: int) -> Json:
    return {"ph": "M", "name": "thread_name", "pid": pid, "tid": track, "args": {"name": name}}


def _slice(name: str, pid: int, track: int, start: float, end: float) -> Json:
    begins = round(start * 1e6)
    return {"ph": "X", "name": name, "pid": pid, "tid": track, "ts": begins, "dur": round(end * 1e6) - begins}


def _counter(name: str, pid: int, seconds: float, values: Json) -> Json:
    return {"ph": "C", "name": name, "pid": pid, "ts": round(max(seconds, 0) * 1e6), "args": values}
