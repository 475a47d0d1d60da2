"""Locking a working folder, and recording which files each study uses, so that `clean` keeps them."""

from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from loaderbench.errors import UserError
from loaderbench.host.disk import locked
from loaderbench.results.records import STATE, read_json, write_record
from loaderbench.schema.jobs import ReportJob
from loaderbench.schema.plan import Plan
from loaderbench.schema.serial import from_json

USES = ".uses.json"


@dataclass(frozen=True)
class Uses:
    """The files that a study used when it last started."""

    data_dir: str
    folders: list[str]  # under `data_dir`
    records: list[str]  # under the results


def lock_folder() -> TextIO:
    """Locks the working folder until the returned file is closed or the process ends.

    Snakemake's own lock won't do, as it stays behind after a SIGKILL.
    """
    STATE.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        return locked(STATE / "lock", wait=False)
    except BlockingIOError:
        raise UserError("another study is running in this folder; wait for it, or stop it first") from None


def folders_of(plan: Plan) -> list[str]:
    """Returns the study's datasets, stores and downloads, relative to its `data_dir`."""
    jobs = [job for job in plan.jobs.values() if job.owns_folder]
    return [str(Path(job.output).parent.relative_to(plan.data_dir)) for job in jobs]


def note_uses(plan: Plan) -> None:
    """Writes down which files the study uses, for `clean` to keep."""
    jobs = [job for job in plan.jobs.values() if not isinstance(job, ReportJob)]
    records = [job.output.removeprefix(f"{plan.results_dir}/") for job in jobs if not job.owns_folder]
    write_record(Path(plan.folder, USES), Uses(plan.data_dir, folders_of(plan), records))


def read_uses(results_dir: Path) -> list[Uses]:
    return [from_json(Uses, read_json(path)) for path in results_dir.glob(f"*/{USES}")]
