"""Reading and writing records and plans."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from loaderbench.errors import UserError
from loaderbench.host.disk import write_atomically
from loaderbench.schema.jobs import Job, job_to_json
from loaderbench.schema.plan import Plan, StoredJobs
from loaderbench.schema.records import Outcome, Record, Result
from loaderbench.schema.serial import Json, from_json, to_json

FORMAT_VERSION = 1
PLAN_VARIABLE = "LOADERBENCH_PLAN"  # the path of the plan that a job belongs to
SNAKEMAKE_VARIABLE = "LOADERBENCH_SNAKEMAKE"  # the process id of the Snakemake that started it
STATE = Path(".snakemake", "loaderbench")
FINISHED = "Its record is written."  # a log's last line


def write_record(path: Path, content: Any) -> None:
    """Writes a dataclass or a dictionary as JSON, atomically, so that the file is never half written."""
    keys = content if isinstance(content, dict) else to_json(content)
    write_atomically(path, json.dumps({"format_version": FORMAT_VERSION, **keys}, default=to_json))


def without_nan(content: Any) -> Json:
    """Returns the content with None for NaN, which is no JSON, for a file that other programs read."""
    return json.loads(json.dumps(content, default=to_json), parse_constant=lambda _: None)


def read_json(path: str | Path) -> Json:
    """Returns what `write_record` wrote. Raises a UserError if it is damaged or of another format."""
    try:
        content: Json = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}); delete it and run again") from None
    if content.get("format_version") != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {content.get('format_version')}, and this release reads "
            f"version {FORMAT_VERSION}; update loaderbench"
        )
    return content


def read_record(path: str | Path, kind: type[Outcome]) -> Record[Outcome]:
    return from_json(Record[kind], read_json(path))  # type: ignore[valid-type]


def read_outcome(path: str | Path, kind: type[Outcome]) -> Record[Outcome] | Result:
    """Returns the record if its job went well. Otherwise returns only its result, which says why not."""
    content = read_json(path)
    if content["result"].get("status", "ok") != "ok":
        return from_json(Result, content["result"])
    return from_json(Record[kind], content)  # type: ignore[valid-type]


def write_plan(path: Path, plan: Plan) -> None:
    write_record(path, to_json(plan) | {"jobs": {name: job_to_json(job) for name, job in plan.jobs.items()}})


def read_plan(path: Path | None = None) -> Plan:
    """Returns the plan in this file, or else that of the study that this job belongs to."""
    content = read_json(path or os.environ[PLAN_VARIABLE])
    return replace(from_json(Plan, content), jobs=StoredJobs(content["jobs"]))


def job_writing(output: str) -> tuple[Job, Plan]:
    """Returns the job that writes this record, and its plan without the rows, which are slow to read.

    A job that is run by hand is looked for in the latest plans of this folder.
    """
    if os.environ.get(PLAN_VARIABLE):
        paths = [Path(os.environ[PLAN_VARIABLE])]
    else:
        paths = sorted(STATE.glob("plans/*.json"), key=os.path.getmtime, reverse=True)
    for path in paths:
        content = read_json(path)
        jobs = StoredJobs(content["jobs"])
        job = jobs.writing(output)
        if job:
            os.environ[PLAN_VARIABLE] = str(path.absolute())
            return job, replace(from_json(Plan, content | {"rows": []}), jobs=jobs)
    raise UserError(f"no study that was run in this folder makes {output}")
