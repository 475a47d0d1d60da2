"""The rules and files that a command line names."""

import os
from pathlib import Path

from loaderbench.errors import UserError, unknown
from loaderbench.schema.jobs import Job
from loaderbench.schema.plan import Plan
from loaderbench.workflow.private import Running


def spell_targets(running: Running, plan: Plan) -> None:
    """Snakemake matches a file by its spelling, but a person may give its path from here or in full."""
    if not running.named:
        return
    outputs = {os.path.abspath(path): path for job in plan.jobs.values() for path in _outputs(job)}  # noqa: PTH100

    def spelt(name: str) -> str:
        if not (running.is_module or name in running.rules or "/" in name or Path(name).exists()):
            raise UserError(unknown("rule", name, running.rules))
        return outputs.get(os.path.abspath(name), name)  # noqa: PTH100

    running.respell(spelt)


def forced_jobs(running: Running, plan: Plan) -> set[str]:
    """Those that Snakemake's options ask to run again, and all that follow from them."""
    asked, forced = running.forced, set[str]()
    for job in plan.jobs.values() if asked or running.forces_all else ():
        by_rule = job.rule and any(name.endswith(job.rule) for name in asked)  # a module's rules may have a prefix
        if running.forces_all or by_rule or asked.intersection(_outputs(job)):
            forced.add(job.id)
    while forced and (more := {job.id for job in plan.jobs.values() if forced.intersection(job.needs)} - forced):
        forced |= more
    return forced


def _outputs(job: Job) -> list[str]:
    return [job.output, *[str(Path(job.output).parent)] * job.owns_folder]
