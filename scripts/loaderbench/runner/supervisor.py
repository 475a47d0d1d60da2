"""Start a job's processes, watch them, and say why if they fail."""

import json
import os
import re
import signal
import site
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from loaderbench.errors import JobFailed, OutOfTime, UserError
from loaderbench.host.hardware import usable_cores
from loaderbench.runner.heartbeat import HEARTBEAT_VARIABLE
from loaderbench.runner.placement import Placement, Rendezvous
from loaderbench.runner.processes import SUPERVISOR_VARIABLE, shared_memory_prefix, tree_memory_mb
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import CellJob, DownloadJob, Job, MeasureJob, job_to_json
from loaderbench.schema.records import Record, Watching
from loaderbench.schema.serial import from_json, to_json
from loaderbench.timing.seat import SEAT_VARIABLE, Seat
from loaderbench.timing.turns import Pair, Side
from loaderbench.workflow.telling import say
from loaderkit.files.s3_credentials import NO_PROFILES

POLL_S = 0.5
SAMPLING_SHARE = 0.007  # of a core, at most, goes into watching a timed run
SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS")
FULL_SHARED_MEMORY = (
    r"(insufficient|out of|unable to allocate) shared memory",  # PyTorch
    r"</torch_.*No space left",
    r"/dev/shm\b.*No space left|No space left.*/dev/shm\b",
    r"failed to extend /dev/shm/nccl-\w+ to \d+ bytes$",  # an NCCL that gives no cause
    r"NCCL WARN Call to posix_fallocate failed.*No space left",  # an NCCL that gives no path
)
# A library's worker may only print these, and leave its parent waiting for ever. The first that matches counts.
FATAL_OUTPUT = {
    re.compile("|".join(FULL_SHARED_MEMORY)): (
        "out of shared memory: enlarge /dev/shm, or use fewer workers, fewer ranks or smaller batches"
    ),
    re.compile("No space left on device|Disk quota exceeded"): "the disk is full",
}


class Worker:
    """A job's processes, from their start."""

    def __init__(
        self, job: Job, placement: Placement, scratch: Path, log: IO[str], python: list[str] | None, seated: bool
    ) -> None:
        if isinstance(job, CellJob) and placement.store:
            job = replace(job, store=placement.store)
        (scratch / "job.json").write_text(json.dumps(job_to_json(job), default=to_json))
        self.scratch, self.heartbeat = scratch, scratch / "heartbeat"
        self.heartbeat.touch()
        variables = _variables(job, scratch) | placement.variables | {HEARTBEAT_VARIABLE: str(self.heartbeat)}
        if seated:
            variables[SEAT_VARIABLE], seat = str(scratch / "seat"), Seat(scratch / "seat")
        self.process = subprocess.Popen(
            [*(python or [sys.executable]), *_arguments(job, scratch, placement.rendezvous)],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="backslashreplace",
            process_group=0 if seated else None,
        )
        self.side = Side(self.process, seat, self.heartbeat, _ranks(job)) if seated else None
        self.output = Output(self.process, log, variables, placement.secrets, echo=isinstance(job, DownloadJob))

    def now(self) -> float:
        return self.side.now() if self.side else time.monotonic()

    def result(self) -> Any:
        """With its packages' versions. None if it left none."""
        path = self.scratch / "result.json"
        return json.loads(path.read_text()) if self.process.poll() == 0 and path.exists() else None


@dataclass(frozen=True)
class Companion:
    """A reference that is ready to run."""

    job: MeasureJob
    placement: Placement
    scratch: Path
    python: list[str] | None


def supervise(
    job: Job, placement: Placement, scratch: Path, log: IO[str], record: Record[Any], companion: Companion | None
) -> None:
    """Run the job, and put its result and the memory that it took into the record. Raises UserError with the cause."""
    oom_kills = _oom_kills()
    worker = Worker(job, placement, scratch, log, None, seated=bool(companion))
    if companion:
        other = Worker(companion.job, companion.placement, companion.scratch, log, companion.python, seated=True)
        assert worker.side and other.side
        pair = Pair(worker.side, other.side, companion.job.bound.seconds or 0, job.limits.timeout_seconds)
        (playing := threading.Thread(target=pair.play, daemon=True)).start()
    _watch(worker, job, placement, record)
    worker.output.reader.join(timeout=1)  # an orphaned worker may keep the pipe open

    if fault := placement.fault() or worker.output.fault:
        raise UserError(fault)
    if not (found := worker.result()):
        cause = _cause(worker.process.returncode, scratch, _oom_kills() > oom_kills)
        raise JobFailed(replace(cause, message=worker.output.redact(cause.message)))
    record.result, record.packages = found
    if companion and record.result["status"] == "ok":
        playing.join()
        pair.note(record, companion.job.cell, (other.result() or [None])[0])


def _watch(worker: Worker, job: Job, placement: Placement, record: Record[Any]) -> None:
    limits, output = job.limits, worker.output
    started, on_the_wall, cpu_s, sample_cost = worker.now(), time.monotonic(), time.thread_time(), 0.0
    rationed = isinstance(job, MeasureJob) and not limits.memory_mb
    memory: list[tuple[float, float]] = []
    while not output.ended.wait(POLL_S):
        elapsed, spent = worker.now() - started, time.thread_time() - cpu_s
        if not (rationed and memory) or spent + sample_cost <= SAMPLING_SHARE * elapsed:
            memory.append((round(elapsed, 2), round(tree_memory_mb(worker.process.pid), 1)))
            sample_cost = time.thread_time() - cpu_s - spent  # which grows with the memory
        if fault := placement.fault() or output.fault:
            raise UserError(fault)
        if memory[-1][1] > (limits.memory_mb or float("inf")):
            raise UserError(f"out of memory: it took {memory[-1][1]:,.0f} MB, past `memory_limit_mb`")
        if limits.deadline and time.time() > limits.deadline:
            raise OutOfTime
        if time.time() - worker.heartbeat.stat().st_mtime > limits.timeout_seconds:
            raise UserError(f"hung: no progress for {limits.timeout_seconds:g} s (`timeout_seconds`)")
    record.watching = Watching(started, (time.thread_time() - cpu_s) / (time.monotonic() - on_the_wall))
    record.memory_mb = memory


class Output:
    """Copies a process's output to the log, without credentials."""

    def __init__(
        self,
        process: subprocess.Popen[str],
        log: IO[str],
        variables: dict[str, str],
        later_secrets: list[str],
        echo: bool,
    ) -> None:
        self.fault = ""
        self.ended = threading.Event()
        self._secrets = [variables[name] for name in SECRET_VARIABLES if variables.get(name)]
        self._later_secrets = later_secrets  # grows as credentials are renewed
        self.reader = threading.Thread(target=self._copy, args=(process.stdout, log, echo), daemon=True)
        self.reader.start()
        threading.Thread(target=self._await_end, args=(process,), daemon=True).start()

    def redact(self, text: str) -> str:
        for secret in (*self._secrets, *self._later_secrets):
            text = text.replace(secret, "***")
        return text

    def _await_end(self, process: subprocess.Popen[str]) -> None:
        process.wait()
        self.ended.set()

    def _copy(self, pipe: IO[str], log: IO[str], echo: bool) -> None:
        for line in map(self.redact, pipe):
            self.fault = self.fault or next((why for sign, why in FATAL_OUTPUT.items() if sign.search(line)), "")
            try:
                log.write(line)
            except (OSError, ValueError) as error:
                self.fault = f"cannot write the log ({error})"
            if echo and line.strip():
                say(line)


def _ranks(job: Job) -> int:
    """On this node."""
    return job.cell.ranks_per_node if isinstance(job, CellJob) else 1


def _arguments(job: Job, scratch: Path, meeting: Rendezvous | None) -> list[str]:
    worker = ["-m", "loaderbench.runner.worker", str(scratch)]
    if meeting:
        rendezvous = [
            f"--node-rank={meeting.node}",
            f"--master-addr={meeting.address}",
            f"--master-port={meeting.port}",
        ]
    elif _ranks(job) > 1:  # port 0 has the kernel pick a free one, so jobs on one node can't collide
        rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    else:
        return worker
    torchrun = ["-m", "torch.distributed.run", f"--nnodes={job.nodes}", f"--nproc-per-node={_ranks(job)}"]
    return [*torchrun, *rendezvous, *worker]


def _variables(job: Job, scratch: Path) -> dict[str, str]:
    # The placement supplies the AWS settings of jobs that need them. Inherited ranks would confuse libraries.
    inherited = re.compile(r"AWS_.*(?<!_CA_BUNDLE)|(LOCAL_|GLOBAL_)?RANK|(LOCAL_)?WORLD_SIZE")
    variables = {name: value for name, value in os.environ.items() if not inherited.fullmatch(name)}
    # Snakemake sets these from --cores. Only a model on the CPU gets more than one thread for its tensors.
    threads = 1
    if isinstance(job, MeasureJob) and job.consumer.real and job.device == "cpu":
        threads = max(usable_cores() // _ranks(job), 1)
    variables |= NO_PROFILES  # or the default profile's endpoint would get another profile's keys
    variables |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    variables |= {
        SUPERVISOR_VARIABLE: str(os.getpid()),
        "TMPDIR": str(scratch),
        "LOADERBENCH_SHM_PREFIX": shared_memory_prefix(),
        "PYTHONUNBUFFERED": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    if job.nodes == 1:
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    if job.packages is not None:  # it runs a loader library, whose caches must start empty and stay the job's own
        variables |= _model_caches()
        variables |= {"HOME": str(scratch), "XDG_CACHE_HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}
    return variables | job.variables


def _model_caches() -> dict[str, str]:
    """The user's usual ones, so that weights are downloaded once, and are there on a node with no network."""
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    usual = {
        "TORCH_HOME": f"{cache}/torch",
        "HF_HUB_CACHE": f"{os.environ.get('HF_HOME') or f'{cache}/huggingface'}/hub",
    }
    return {name: os.environ.get(name) or path for name, path in usual.items()}


def _cause(status: int, scratch: Path, kernel_killed_for_memory: bool) -> Finding:
    if kernel_killed_for_memory:
        return Finding(Code.OTHER, "out of memory: the kernel killed one of its processes")
    errors = sorted(scratch.glob("error-*.json"), key=lambda path: path.stat().st_mtime_ns)
    if errors and (first := errors[0].read_text()):  # the other ranks fail because the first did
        return from_json(Finding, json.loads(first))
    if status < 0:
        return Finding(Code.OTHER, f"crashed with {signal.Signals(-status).name}")
    return Finding(Code.OTHER, f"exited with status {status} and no result")


def _oom_kills() -> int:
    try:
        counters = Path("/proc/vmstat").read_text()
    except OSError:  # gVisor has none
        return 0
    found = re.search(r"^oom_kill (\d+)", counters, re.MULTILINE)
    return int(found[1]) if found else 0
