"""The JSON files in which jobs leave their results. docs/results.md describes the format."""

import json
import os
from pathlib import Path
from typing import Any

from loaderbench.disk import write_atomically
from loaderbench.errors import UserError

FORMAT_VERSION = 1
PLAN_VARIABLE = "LOADERBENCH_PLAN"

Json = dict[str, Any]


def write_record(path: Path, content: Json) -> None:
    write_atomically(path, json.dumps({"format_version": FORMAT_VERSION, **content}))


def read_record(path: str | Path) -> Json:
    try:
        record: Json = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}); delete it and run again") from None
    if record.get("format_version") != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {record.get('format_version')}, and this release reads "
            f"version {FORMAT_VERSION}; update loaderbench"
        )
    return record


def read_plan() -> Json:
    """The plan of the study that this job belongs to."""
    return read_record(os.environ[PLAN_VARIABLE])


def failure_path(job: Json) -> Path:
    """Where a job that failed leaves its cause."""
    return Path(job["log"]).with_suffix(".failure.json")
