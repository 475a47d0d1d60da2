"""Export each run's timeline in the Trace Event Format, which Perfetto opens."""

import gzip
import json
import re
from collections.abc import Iterator
from pathlib import Path

from loaderbench.host.disk import replacing_files
from loaderbench.report.metrics import memory_curve
from loaderbench.results.records import read_json, read_record
from loaderbench.runner.heartbeat import beat
from loaderbench.schema.jobs import TraceJob
from loaderbench.schema.records import Record, Result, RunResult
from loaderbench.schema.serial import Json

LOOP, PHASES, WINDOW = 1, 2, 3  # a rank's tracks
TRACE_NAMES = re.compile(r".+-w\d+-b\d+-r\d+-[0-9a-f]+\.json\.gz")  # each is named after its run


def run(job: TraceJob) -> Result:
    with replacing_files(Path(job.folder, "traces"), TRACE_NAMES) as folder:
        for name, path in read_json(Path(job.folder, "tables.json"))["traces"].items():
            beat()
            trace = json.dumps({"traceEvents": list(events(read_record(path, RunResult)))})
            (folder / name).write_bytes(gzip.compress(trace.encode(), compresslevel=1, mtime=0))
    return Result()


def events(record: Record[RunResult]) -> Iterator[Json]:
    result, window = record.result, record.result.window
    for number, rank in enumerate(result.ranks):
        pid = number + 1
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": f"rank {number}"}}
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": LOOP, "args": {"name": "loop"}}
        ready = min(result.init_s, rank.arrived_s[0])
        skipped, steps = set(rank.skipped), zip(rank.arrived_s, rank.consumed_s, rank.samples, strict=True)
        for step, (arrived, consumed, samples) in enumerate(steps):
            yield _slice("wait for a batch", pid, LOOP, ready, arrived)
            name = "drain" if step in skipped else "consume"
            yield _slice(name, pid, LOOP, arrived, ready := consumed) | {"args": {"samples": samples}}
        for seconds, busy, megabytes, _ in rank.gpu:
            yield _counter("GPU", pid, seconds, {"busy %": 100 * busy, "MB": megabytes})

    for track, name in ((PHASES, "phases"), (WINDOW, "window")):
        yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
    ends = [0, result.init_s, *result.epoch_ends_s]
    ends += [last] if (last := result.ranks[0].consumed_s[-1]) > ends[-1] else []
    names = ["build the loader", *(f"epoch {number + 1}" for number in range(len(ends) - 2)), "wrap-up"]
    for name, start, end in zip(names, ends, [*ends[1:], result.total_s], strict=True):
        yield _slice(name, 1, PHASES, start, end)
    yield _slice("timed window", 1, WINDOW, window.start_s, window.start_s + window.seconds)
    for seconds, megabytes in memory_curve(record):
        yield _counter("memory of all ranks", 1, max(seconds, 0), {"MB": megabytes})


def _slice(name: str, pid: int, track: int, start: float, end: float) -> Json:
    begins = round(start * 1e6)
    return {"ph": "X", "name": name, "pid": pid, "tid": track, "ts": begins, "dur": round(end * 1e6) - begins}


def _counter(name: str, pid: int, seconds: float, values: Json) -> Json:
    return {"ph": "C", "name": name, "pid": pid, "ts": round(max(seconds, 0) * 1e6), "args": values}
