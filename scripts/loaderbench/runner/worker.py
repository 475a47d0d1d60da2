"""The process that does a job's work: `python -m loaderbench.runner.worker SCRATCH`, once per rank."""

import faulthandler
import importlib
import json
import os
import sys
import traceback
from importlib import metadata
from pathlib import Path

from loaderbench.errors import Unsupported, UserError
from loaderbench.runner.importing import importing
from loaderbench.schema.findings import Code, Finding
from loaderbench.schema.jobs import CellJob, Job, job_from_json
from loaderbench.schema.records import Result
from loaderbench.schema.serial import to_json
from loaderkit import telemetry

ALWAYS_REPORTED = ("torch", "torchvision", "numpy", "pillow")
LONGEST_MESSAGE = 300


def main(scratch: Path) -> int:
    """Runs the stage of the job in scratch/job.json, and leaves its result or its error in that folder."""
    faulthandler.enable()
    telemetry.opt_out()
    job = job_from_json(json.loads((scratch / "job.json").read_text()))
    rank = int(os.environ.get("RANK", 0))
    try:
        with importing():
            stage = importlib.import_module(job.module_name())
        result = stage.run(job)
    except Unsupported as error:
        if not isinstance(job, CellJob):
            raise
        result = Result(status="unsupported", reason=str(error), headline=f"unsupported, {error}")
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        finding = Finding(_code(error), describe(error))
        (scratch / f"error-{rank}.json").write_text(json.dumps(finding, default=to_json))
        return 1
    if os.environ.get("LOCAL_RANK", "0") == "0":
        (scratch / "result.json").write_text(json.dumps([result, versions(job)], default=to_json))
    return 0


def _code(error: Exception) -> Code:
    if isinstance(error, ModuleNotFoundError):
        return Code.MISSING_MODULE
    return Code.S3_AS_FILE if "s3:" in str(error) else Code.OTHER  # as a library quotes the path that it can't open


def describe(error: Exception) -> str:
    """Returns an error's cause in one line."""
    if isinstance(error, UserError):
        return str(error)
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # DataLoader passes a worker's error on with its traceback, whose last line is the cause.
    message = lines[-1] if "Traceback" in str(error) else f"{type(error).__name__}: {lines[0]}"
    if isinstance(error, MemoryError) or "out of memory" in message or "allocate memory" in message:
        return f"out of memory ({message[:LONGEST_MESSAGE]})"
    return f"crashed with {message[:LONGEST_MESSAGE]}"


def versions(job: Job) -> dict[str, str]:
    """Returns the versions of Python and of the job's packages, as far as they are installed."""
    installed = {"python": sys.version.split()[0]}
    for package in (*ALWAYS_REPORTED, *(job.packages or ())):
        for name in package.split("|"):  # a package may go by several names
            for distribution in metadata.distributions(name=name):
                installed.setdefault(name, distribution.version)
    return installed


if __name__ == "__main__":
    status = main(Path(sys.argv[1]))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # some libraries' threads would keep a finished interpreter alive
