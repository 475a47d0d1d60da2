"""The process that does a job's work: `python -m loaderbench.running.worker SCRATCH`, once per rank."""

import faulthandler
import importlib
import json
import os
import sys
import traceback
from importlib import metadata
from pathlib import Path

from loaderbench.errors import Unsupported, UserError
from loaderbench.records import Json

ALWAYS_REPORTED = ("torch", "torchvision", "numpy", "pillow")


def main(scratch: Path) -> int:
    faulthandler.enable()
    job = json.loads((scratch / "job.json").read_text())
    rank = int(os.environ.get("RANK", 0))
    try:
        result = importlib.import_module(f"loaderbench.stages.{job['stage']}").run(job)
    except Unsupported as error:
        if "cell" not in job:
            raise
        result = {"status": "unsupported", "reason": str(error), "headline": f"unsupported, {error}"}
    except Exception as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        (scratch / f"error-{rank}.txt").write_text(describe(error), errors="backslashreplace")
        return 1
    if rank == 0:
        (scratch / "result.json").write_text(json.dumps({"result": result, "packages": versions(job)}))
    return 0


def describe(error: Exception) -> str:
    if isinstance(error, UserError):
        return str(error)
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # DataLoader passes a worker's error on with its traceback, whose last line is the cause.
    message = lines[-1] if "Traceback" in str(error) else f"{type(error).__name__}: {lines[0]}"
    if isinstance(error, MemoryError) or "out of memory" in message or "allocate memory" in message:
        return f"out of memory ({message[:300]})"
    return f"crashed with {message[:300]}"


def versions(job: Json) -> dict[str, str]:
    found = {"python": sys.version.split()[0]}
    for name in "|".join((*ALWAYS_REPORTED, *job.get("packages", ()))).split("|"):
        for distribution in metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found


if __name__ == "__main__":
    status = main(Path(sys.argv[1]))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # some libraries' threads would keep a finished interpreter alive
