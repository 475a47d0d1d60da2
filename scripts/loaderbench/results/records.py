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
PLAN_VARIABLE, SNAKEMAKE_VARIABLE = "LOADERBENCH_PLAN", "LOADERBENCH_SNAKEMAKE"  # its path, and a process id
STATE = Path(".snakemake", "loaderbench")
FINISHED = "Its record is written."  # a log's last line


def write_record(path: Path, content: Any) -> None:
    """`content` is a dataclass or a dictionary."""
    keys = content if isinstance(content, dict) else to_json(content)
    write_atomically(path, json.dumps({"format_version": FORMAT_VERSION, **keys}, default=to_json))


def without_nan(content: Any) -> Json:
    """For a file that other programs read, as NaN is no JSON."""
    return json.loads(json.dumps(content, default=to_json), parse_constant=lambda _: None)


def read_json(path: str | Path) -> Json:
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
    """The record if its job went well. Otherwise only its result, which says why not."""
    content = read_json(path)
    if content["result"].get("status", "ok") != "ok":
        return from_json(Result, content["result"])
    return from_json(Record[kind], content)  # type: ignore[valid-type]


def write_plan(path: Path, plan: Plan) -> None:
    write_record(path, to_json(plan) | {"jobs": {name: job_to_json(job) for name, job in plan.jobs.items()}})


def read_plan() -> Plan:
    """The plan of the study that this job belongs to."""
    content = read_json(os.environ[PLAN_VARIABLE])
    return replace(from_json(Plan, content), jobs=StoredJobs(content["jobs"]))


def job_writing(output: str) -> tuple[Job, Plan]:
    """And its plan, without the rows, which are slow to read. Run by hand, a job is looked for in the latest plans."""
    given = os.environ.get(PLAN_VARIABLE)
    for path in [Path(given)] if given else sorted(STATE.glob("plans/*.json"), key=os.path.getmtime, reverse=True):
        content = read_json(path)
        if job := (jobs := StoredJobs(content["jobs"])).writing(output):
            os.environ[PLAN_VARIABLE] = str(path.absolute())
            return job, replace(from_json(Plan, content | {"rows": []}), jobs=jobs)
    raise UserError(f"no study that was run in this folder makes {output}")
