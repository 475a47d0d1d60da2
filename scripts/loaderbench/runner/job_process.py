"""Starting a job's processes: their command line and their environment variables. worker.py is what they run."""

import json
import os
import re
import site
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from loaderbench.host.hardware import usable_cores
from loaderbench.runner.heartbeat import HEARTBEAT_VARIABLE
from loaderbench.runner.job_output import JobOutput
from loaderbench.runner.placement import Placement, Rendezvous
from loaderbench.runner.processes import SUPERVISOR_VARIABLE, shared_memory_prefix
from loaderbench.schema.jobs import CellJob, DownloadJob, Job, MeasureJob, job_to_json
from loaderbench.schema.serial import Json, to_json
from loaderbench.timing.run_clock import SHARED_STATE_VARIABLE, SharedState
from loaderbench.timing.turns import Side
from loaderkit.files.s3_credentials import NO_PROFILES

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS")
# The placement supplies the AWS settings of jobs that need them, and inherited ranks would confuse libraries.
NOT_INHERITED = re.compile(r"AWS_.*(?<!_CA_BUNDLE)|(LOCAL_|GLOBAL_)?RANK|(LOCAL_)?WORLD_SIZE")


@dataclass(frozen=True)
class Outcome:
    """What a job's process leaves when it succeeds."""

    result: Json
    packages: Any  # the versions of the packages that it used


class JobProcess:
    """A job's process, which is started on construction. With several ranks it is torchrun, which starts them.

    `python` is the command that starts Python in the job's env, if that is not the current env. An `interleaved` job
    waits until it is given turns, which timing/turns.py does through the attribute `side`.
    """

    def __init__(
        self,
        job: Job,
        placement: Placement,
        scratch: Path,
        log: IO[str],
        python: list[str] | None = None,
        interleaved: bool = False,
    ) -> None:
        if isinstance(job, CellJob) and placement.store:
            job = replace(job, store=placement.store)
        (scratch / "job.json").write_text(json.dumps(job_to_json(job), default=to_json))
        self.scratch = scratch
        self.heartbeat = scratch / "heartbeat"
        self.heartbeat.touch()
        variables = job_variables(job, scratch) | placement.variables | {HEARTBEAT_VARIABLE: str(self.heartbeat)}
        state = None
        if interleaved:
            state_file = scratch / "shared-state"
            state = SharedState(state_file)
            variables[SHARED_STATE_VARIABLE] = str(state_file)
        self.process = subprocess.Popen(
            [*(python or [sys.executable]), *_arguments(job, scratch, placement.rendezvous)],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="backslashreplace",
            process_group=0 if interleaved else None,  # a group of its own can be frozen as a whole
        )
        self.side = Side(self.process, state, self.heartbeat, _ranks_on_node(job)) if state else None
        self.output = JobOutput(self.process, log, variables, placement.secrets, echo=isinstance(job, DownloadJob))

    def now(self) -> float:
        """Returns the time on the job's own clock, which stands still while the job is frozen."""
        return self.side.now() if self.side else time.monotonic()

    def outcome(self) -> Outcome | None:
        """Returns what the job has left, or None unless it has ended well."""
        path = self.scratch / "result.json"
        if self.process.poll() != 0 or not path.exists():
            return None
        result, packages = json.loads(path.read_text())
        return Outcome(result, packages)


def _ranks_on_node(job: Job) -> int:
    return job.cell.ranks_per_node if isinstance(job, CellJob) else 1


def _arguments(job: Job, scratch: Path, rendezvous: Rendezvous | None) -> list[str]:
    """Returns Python's arguments. Several ranks are started through torchrun."""
    worker = ["-m", "loaderbench.runner.worker", str(scratch)]
    ranks = _ranks_on_node(job)
    if rendezvous:
        meeting_options = [
            f"--node-rank={rendezvous.node}",
            f"--master-addr={rendezvous.address}",
            f"--master-port={rendezvous.port}",
        ]
    elif ranks > 1:  # port 0 has the kernel pick a free one, so jobs on one node can't collide
        meeting_options = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    else:
        return worker
    torchrun = ["-m", "torch.distributed.run", f"--nnodes={job.nodes}", f"--nproc-per-node={ranks}"]
    return [*torchrun, *meeting_options, *worker]


def job_variables(job: Job, scratch: Path) -> dict[str, str]:
    """Returns the job's environment variables, but for those of its placement."""
    variables = {name: value for name, value in os.environ.items() if not NOT_INHERITED.fullmatch(name)}
    variables |= NO_PROFILES  # or the default profile's endpoint would get another profile's keys
    variables |= dict.fromkeys(THREAD_VARIABLES, str(_threads(job)))  # Snakemake has set these from --cores
    variables |= {
        SUPERVISOR_VARIABLE: str(os.getpid()),
        "TMPDIR": str(scratch),
        "LOADERKIT_SHM_PREFIX": shared_memory_prefix(),
        "PYTHONUNBUFFERED": "1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    if job.nodes == 1:
        variables |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    if job.packages is not None:  # it runs a loader library, whose caches must start empty and stay the job's own
        variables |= _model_caches()
        variables |= {"HOME": str(scratch), "XDG_CACHE_HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}
    return variables | job.variables


def _threads(job: Job) -> int:
    """Returns how many threads a rank gets for its tensors. Only a model on the CPU gets more than one."""
    if isinstance(job, MeasureJob) and job.consumer.real and job.device == "cpu":
        return max(usable_cores() // _ranks_on_node(job), 1)
    return 1


def _model_caches() -> dict[str, str]:
    """Returns the user's usual caches of weights, so that they are downloaded once, and found on an offline node."""
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    hugging_face_home = os.environ.get("HF_HOME") or f"{cache}/huggingface"
    return {
        "TORCH_HOME": os.environ.get("TORCH_HOME") or f"{cache}/torch",
        "HF_HUB_CACHE": os.environ.get("HF_HUB_CACHE") or f"{hugging_face_home}/hub",
    }
