"""What became of a job: its result, or why it has none."""

from pathlib import Path

from loaderbench.errors import UserError
from loaderbench.records import Json, failure_path, read_record


def result_of(plan: Json, name: str) -> Json:
    job = plan["jobs"][name]
    return read_record(job["output"])["result"] if Path(job["output"]).exists() else failure_of(plan, job)


def failure_of(plan: Json, job: Json) -> Json:
    """Why a job has no record: its own cause, or that of the job it waited for."""
    if log := plan["broken_envs"].get(job["env"]):
        return {"status": "failed", "reason": "its conda env could not be created", "log": log}
    for needed in map(plan["jobs"].get, job["needs"]):
        if not Path(needed["output"]).exists():
            return failure_of(plan, needed)
    try:
        cause = read_record(failure_path(job))["cause"]
    except (OSError, UserError):
        cause = "it left no result: interrupted, never started, or stopped by the scheduler"
    step = "" if "cell" in job else f"{job['title']}: "
    return {"status": "failed", "reason": step + cause, "log": job["log"]}
